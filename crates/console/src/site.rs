//! Where browsers reach the console.

use std::net::IpAddr;

use reqwest::Url;

/// The console's one origin. Passkeys are bound to its host.
#[derive(Clone, Debug)]
pub struct Site {
    root: Url,
    pub(crate) origin: String,
    pub(crate) host: String,
    pub(crate) is_https: bool,
}

impl Site {
    /// The site at `public_url`. A passkey cannot be bound to an IP address, so a loopback address
    /// becomes `localhost`.
    pub fn new(mut public_url: Url) -> Self {
        if is_local_address(public_url.host_str().unwrap_or_default()) {
            let _ = public_url.set_host(Some("localhost"));
        }
        public_url.set_path("/");
        Self {
            origin: public_url.origin().ascii_serialization(),
            host: public_url.host_str().unwrap_or_default().to_owned(),
            is_https: public_url.scheme() == "https",
            root: public_url,
        }
    }

    /// The address of a path of the console's, with any query. One that would lead elsewhere gives the
    /// inbox.
    pub fn url(&self, path: &str) -> Url {
        let joined = self
            .root
            .join(path)
            .ok()
            .filter(|url| url.origin() == self.root.origin());
        joined.unwrap_or_else(|| self.root.clone())
    }

    /// Whether only browsers on the server's own machine reach the console.
    pub fn is_local(&self) -> bool {
        self.host == "localhost"
    }

    /// The link by which an invitation is used. Its token is in the fragment, which no server's log
    /// gets.
    pub fn invitation_link(&self, token: &str) -> String {
        format!("{}/join#{token}", self.origin)
    }

    /// Why no browser will use a passkey here, if none will.
    pub fn obstacle(&self) -> Option<&'static str> {
        let is_named = self
            .host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_err();
        (!(self.is_local() || self.is_https && is_named))
            .then_some("Passkeys need localhost, or HTTPS and a host name. Put a TLS proxy before the server, and start it with --public-url.")
    }
}

pub(crate) fn is_local_address(host: &str) -> bool {
    host.trim_matches(['[', ']'])
        .parse()
        .is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
}
