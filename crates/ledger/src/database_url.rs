//! The address of a database, as libpq writes it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{self, Check};

const MALFORMED: &str =
    "the URL is malformed; in a password, write characters such as @ / ? as %XX";
/// Where PostgreSQL's packages put its socket.
#[cfg(unix)]
const SOCKET_FOLDER: &str = if cfg!(target_os = "linux") {
    "/var/run/postgresql"
} else {
    "/tmp"
};

/// A `postgres://` URL. Neither it nor its errors show a password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(crate) config: Box<Config>,
    pub(crate) tls: Option<MakeRustlsConnect>,
}

/// A URL's options, sorted by who reads them.
#[derive(Default)]
struct Options<'a> {
    /// As `name=value`, still encoded.
    for_driver: Vec<String>,
    /// The driver knows only some of libpq's modes, and reads no certificates.
    for_tls: BTreeMap<&'a str, String>,
}

impl<'a> Options<'a> {
    fn parse(query: &'a str) -> Result<Self, String> {
        let mut options = Self::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(MALFORMED)?;
            let decoded = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match (name, value) {
                ("sslmode" | "sslrootcert" | "sslcert" | "sslkey", _) => {
                    options.for_tls.insert(name, decoded);
                }
                ("ssl", "true") | ("requiressl", "1") => {
                    options.for_tls.insert("sslmode", "require".to_owned());
                }
                ("keepalives_count", _) => options.pass_on(name, "keepalives_retries", value)?,
                // These ask for what is done anyway, or for nothing that Wardkey uses.
                ("gssencmode", "disable" | "prefer")
                | ("sslsni", "1")
                | ("sslcertmode", "allow")
                | ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2")
                | ("ssl_max_protocol_version", "TLSv1.3")
                | (
                    "client_encoding"
                    | "fallback_application_name"
                    | "target_session_attrs"
                    | "sslcompression"
                    | "krbsrvname"
                    | "gsslib"
                    | "gssdelegation",
                    _,
                ) => {}
                _ => options.pass_on(name, name, value)?,
            }
        }
        Ok(options)
    }

    /// Gives an option to the driver under `driver_name`, or says that it does not take it.
    fn pass_on(&mut self, name: &str, driver_name: &str, value: &str) -> Result<(), String> {
        let pair = format!("{driver_name}={value}");
        if format!("postgres://?{pair}").parse::<Config>().is_ok() {
            self.for_driver.push(pair);
            return Ok(());
        }
        // A `?` in a password makes the rest of it look like an option.
        if pair.contains('@')
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        {
            return Err(MALFORMED.to_owned());
        }
        Err(format!(
            "the URL's option `{name}` is not supported, or not with that value; remove it"
        ))
    }

    fn tls(&self, name: &str) -> Option<&str> {
        self.for_tls.get(name).map(String::as_str)
    }

    /// Whether to use TLS with the hosts of `config`, and how to check their certificates.
    fn mode(&self, config: &Config) -> Result<(SslMode, Option<Check>), String> {
        let is_on_this_machine = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let default_mode = if is_on_this_machine && self.for_tls.is_empty() {
            "disable"
        } else {
            "verify-full"
        };
        let mode = match (
            self.tls("sslmode").unwrap_or(default_mode),
            self.tls("sslrootcert"),
        ) {
            ("disable", _) => (SslMode::Disable, None),
            ("allow" | "prefer", _) => (SslMode::Prefer, Some(Check::Nothing)),
            ("require", None) => (SslMode::Require, Some(Check::Nothing)),
            ("require" | "verify-ca", Some(roots)) if roots != "system" => {
                (SslMode::Require, Some(Check::Chain))
            }
            ("require" | "verify-ca" | "verify-full", _) => {
                (SslMode::Require, Some(Check::ChainAndName))
            }
            _ => {
                return Err(
                    "`sslmode` is one of disable, prefer, require, verify-ca and verify-full"
                        .to_owned(),
                );
            }
        };
        // PostgreSQL has no TLS on a socket, where libpq passes over `sslmode`.
        let has_only_sockets = config.get_hostaddrs().is_empty()
            && !config
                .get_hosts()
                .iter()
                .any(|host| matches!(host, Host::Tcp(_)));
        Ok(if has_only_sockets {
            (SslMode::Disable, None)
        } else {
            mode
        })
    }

    fn connector(&self, check: Check) -> Result<MakeRustlsConnect, String> {
        if check == Check::Nothing {
            tracing::warn!("the database's certificate is not checked; use sslmode=verify-full");
        }
        let identity = match (self.tls("sslcert"), self.tls("sslkey")) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => return Err("give both `sslcert` and `sslkey`, or neither".to_owned()),
        };
        let roots = self.tls("sslrootcert").filter(|path| *path != "system");
        tls::connector(check, roots, identity)
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("give a URL such as postgres://USER@HOST/DATABASE".to_owned());
        }
        let (base, query) = url.rsplit_once('?').unwrap_or((url, ""));
        let options = Options::parse(query)?;
        let mut config: Config = format!("{base}?{}", options.for_driver.join("&"))
            .parse()
            .map_err(|_| MALFORMED)?;
        #[cfg(unix)]
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host(std::env::var("PGHOST").unwrap_or_else(|_| SOCKET_FOLDER.to_owned()));
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("wardkey");
        }
        // A short timeout leaves time to try the next host when one is gone.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(std::time::Duration::from_secs(3));
        }
        let (mode, check) = options.mode(&config)?;
        // A standby has an older state, from which nothing may be granted.
        config
            .ssl_mode(mode)
            .target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self {
            config: Box::new(config),
            tls: check.map(|check| options.connector(check)).transpose()?,
        })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the PostgreSQL database")
    }
}
