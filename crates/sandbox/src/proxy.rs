//! An HTTP proxy that leads only to named hosts. It listens on a socket file, which is all that a
//! jail sees of the network.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

const SOCKET: &str = "proxy";
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
/// The time for a request's head to arrive and its host to answer.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// A host that commands may reach, on one port or else on those of HTTP and HTTPS.
#[derive(Clone, Debug)]
pub struct Host {
    name: String,
    port: Option<u16>,
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = || {
            format!(
                "{text:?} is not a host; write a name such as `pypi.org` or `mirror.internal:8080`, with no scheme, path or `*`"
            )
        };
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| fault())?)),
            None => (text, None),
        };
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(fault());
        }
        Ok(Self {
            name: name.to_ascii_lowercase(),
            port,
        })
    }
}

impl Host {
    fn is(&self, name: &str, port: u16) -> bool {
        self.name == name
            && self
                .port
                .map_or([HTTP_PORT, HTTPS_PORT].contains(&port), |own| own == port)
    }
}

/// A running proxy, which stops when it is dropped.
pub struct Proxy {
    folder: TempDir,
    _listening: JoinSet<()>,
}

impl Proxy {
    /// Starts a proxy to `hosts`.
    #[cfg(unix)]
    pub fn start(hosts: Vec<Host>) -> io::Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let listener = tokio::net::UnixListener::bind(folder.path().join(SOCKET))?;
        let hosts = Arc::<[Host]>::from(hosts);
        let mut listening = JoinSet::new();
        listening.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                if connections.len() < MAX_CONNECTIONS {
                    connections.spawn(serve(client, Arc::clone(&hosts)));
                }
            }
        });
        Ok(Self {
            folder,
            _listening: listening,
        })
    }

    /// Fails, since the sandbox needs Linux.
    #[cfg(not(unix))]
    pub fn start(_: Vec<Host>) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The socket file on which the proxy listens.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(SOCKET)
    }
}

/// What a client asks for.
struct Request {
    host: String,
    port: u16,
    /// The head of a plain request, as its host gets it. Absent for a tunnel.
    head: Option<String>,
}

async fn serve(client: impl AsyncRead + AsyncWrite + Unpin, hosts: Arc<[Host]>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let opening = async {
        let Request { host, port, head } = read_request(&mut client)
            .await
            .ok_or("400 Not a request for a proxy")?;
        if !hosts.iter().any(|allowed| allowed.is(&host, port)) {
            return Err("403 That host is not in the sandbox's `hosts`");
        }
        let server = TcpStream::connect((host, port)).await;
        Ok((server.map_err(|_| "502 That host cannot be reached")?, head))
    };
    match timeout(OPENING_TIMEOUT, opening).await? {
        Ok((mut server, head)) => {
            match head {
                Some(head) => server.write_all(head.as_bytes()).await?,
                None => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
            }
            tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .map(drop)
        }
        Err(status) => {
            let answer =
                format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            client.write_all(answer.as_bytes()).await
        }
    }
}

/// Reads the head of `CONNECT HOST:PORT`, or of a request for `http://HOST/PATH`.
async fn read_request(client: &mut BufReader<impl AsyncRead + Unpin>) -> Option<Request> {
    let mut lines = client.take(MAX_HEAD_BYTES).lines();
    let first = lines.next_line().await.ok()??;
    let mut headers = String::new();
    loop {
        let line = lines.next_line().await.ok()??;
        let name = line.split(':').next()?.to_ascii_lowercase();
        match name.as_str() {
            "" => break,
            "connection" | "proxy-connection" | "keep-alive" => {}
            _ => headers += &format!("{line}\r\n"),
        }
    }
    let [method, target, version] = *Vec::from_iter(first.split(' ')) else {
        return None;
    };
    let (authority, head) = if method == "CONNECT" {
        (target, None)
    } else {
        let rest = target.strip_prefix("http://")?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // The client's next request may be for another host, so it must come on a new connection.
        let head = format!("{method} /{path} {version}\r\n{headers}connection: close\r\n\r\n");
        (authority, Some(head))
    };
    let Host { name, port } = authority.parse().ok()?;
    Some(Request {
        host: name,
        port: port.unwrap_or(HTTP_PORT),
        head,
    })
}
