//! The address of a database, as libpq writes it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::tls::{self, Check};

/// A `postgres://` URL. Neither it nor its errors show a password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub(crate) config: Box<Config>,
    pub(crate) tls: Option<MakeRustlsConnect>,
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let url = url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("give a URL such as postgres://USER@HOST/DATABASE".to_owned());
        }
        // The driver knows only some of libpq's modes, and reads no certificates.
        let (base, query) = url.rsplit_once('?').unwrap_or((url, ""));
        let (tls_options, driver_options): (Vec<_>, Vec<_>) = query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let option = |name| {
            let value = tls_options
                .iter()
                .rev()
                .find_map(|pair| pair.strip_prefix(name));
            value.map(|value| percent_decode_str(value).decode_utf8_lossy())
        };
        let mut config: Config = format!("{base}?{}", driver_options.join("&")).parse().map_err(|_| {
            "the URL is malformed or has an unknown option; in a password, write characters such as @ / ? as %XX"
        })?;
        let roots = option("sslrootcert=").filter(|path| path != "system");
        let is_on_this_machine = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let defaults_to_plaintext = is_on_this_machine && tls_options.is_empty();
        let default_mode = if defaults_to_plaintext {
            "disable"
        } else {
            "verify-full"
        };
        let (mode, check) = match option("sslmode=").as_deref().unwrap_or(default_mode) {
            "disable" => (SslMode::Disable, None),
            "allow" | "prefer" => (SslMode::Prefer, Some(Check::Nothing)),
            "require" if option("sslrootcert=").is_none() => {
                (SslMode::Require, Some(Check::Nothing))
            }
            "require" | "verify-ca" if roots.is_some() => (SslMode::Require, Some(Check::Chain)),
            "require" | "verify-ca" | "verify-full" => {
                (SslMode::Require, Some(Check::ChainAndName))
            }
            _ => {
                return Err(
                    "`sslmode` is one of disable, prefer, require, verify-ca and verify-full"
                        .to_owned(),
                );
            }
        };
        if check == Some(Check::Nothing) {
            tracing::warn!("the database's certificate is not checked; use sslmode=verify-full");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("wardkey");
        }
        // A standby has an older state, from which nothing may be granted.
        config
            .ssl_mode(mode)
            .target_session_attrs(TargetSessionAttrs::ReadWrite);
        // A short timeout leaves time to try the next host when one is gone.
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(std::time::Duration::from_secs(3));
        }
        let tls = check
            .map(|check| tls::connector(check, roots.as_deref()))
            .transpose()?;
        Ok(Self {
            config: Box::new(config),
            tls,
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
