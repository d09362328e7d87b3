//! The console's cookies.

use axum::http::{HeaderMap, HeaderName, header};

/// A cookie. The prefix of its name makes a browser refuse it from any other host, and over plain HTTP
/// from any but localhost. It is `Lax`, so that it comes with a link in a notice or a provider's redirect.
#[derive(Clone, Copy)]
pub(crate) struct Cookie {
    name: &'static str,
    /// Absent: until the browser closes.
    seconds: Option<u32>,
}

/// Holds the token of a sign-in.
pub(crate) const SIGN_IN: Cookie = Cookie {
    name: "__Host-wardkey",
    seconds: None,
};
/// Binds the answer of the company's provider to the browser that asked for it.
pub(crate) const COMPANY: Cookie = Cookie {
    name: "__Host-wardkey-company",
    seconds: Some(600),
};
/// Binds an authorization server's answer to the browser that opened a link to connect an account.
pub(crate) const CONNECTION: Cookie = Cookie {
    name: "__Host-wardkey-connection",
    seconds: Some(600),
};

impl Cookie {
    pub(crate) fn read(self, headers: &HeaderMap) -> Option<&str> {
        let lines = headers.get_all(header::COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        cookies.find_map(|cookie| {
            str::from_utf8(cookie)
                .ok()?
                .trim()
                .strip_prefix(self.name)?
                .strip_prefix('=')
        })
    }

    pub(crate) fn set(self, value: &str) -> (HeaderName, String) {
        let age = self
            .seconds
            .map(|seconds| format!("; Max-Age={seconds}"))
            .unwrap_or_default();
        (
            header::SET_COOKIE,
            format!(
                "{}={value}; Path=/; Secure; HttpOnly; SameSite=Lax{age}",
                self.name
            ),
        )
    }

    pub(crate) fn remove(self) -> (HeaderName, String) {
        Self {
            seconds: Some(0),
            ..self
        }
        .set("")
    }
}
