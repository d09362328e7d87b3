//! Runs inside a jail, and lets its programs reach the proxy. They know how to use a proxy on a port,
//! and not one on a socket file.

use std::ffi::OsString;
use std::io;

/// The first argument with which this process's own program must call [`run_bridge`].
pub const BRIDGE_COMMAND: &str = "sandbox-bridge";
/// Where a jail shows that program, and the proxy's socket.
pub(crate) const PROGRAM: &str = "/run/wardkey/bridge";
pub(crate) const SOCKET: &str = "/run/wardkey/proxy";

/// Runs `command` to its end, with the proxy's address in its environment. Gives its status as a
/// shell would.
#[cfg(unix)]
pub async fn run_bridge(command: &[OsString]) -> io::Result<u8> {
    use std::os::unix::process::ExitStatusExt;

    use tokio::net::{TcpListener, UnixStream};

    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let names = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .envs(names.map(|name| (name, &url)))
        .spawn()?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut proxy = UnixStream::connect(SOCKET).await?;
                tokio::io::copy_bidirectional(&mut client, &mut proxy).await
            });
        }
    });
    let status = child.wait().await?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(u8::MAX, |code| code as u8))
}

/// Fails, since the sandbox needs Linux.
#[cfg(not(unix))]
pub async fn run_bridge(_: &[OsString]) -> io::Result<u8> {
    Err(io::ErrorKind::Unsupported.into())
}
