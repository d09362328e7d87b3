//! `wardkey mcp`: bridges an MCP client on standard input and output to the server's MCP gateway.

use anyhow::Context;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Mcp {
    /// The session of its calls [default: one for each key, which never ends]
    #[arg(long)]
    session: Option<String>,
}

impl Mcp {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (url, authorization) = Client::from_env()?.into_mcp()?;
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, authorization)]);
        if let Some(session) = self.session {
            headers.insert(
                "x-wardkey-session",
                HeaderValue::try_from(session).context("--session must be one line")?,
            );
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let served = runtime.block_on(wardkey_mcp::bridge::run(
            url.as_str(),
            headers,
            tokio::io::stdin(),
            tokio::io::stdout(),
        ));
        // A read of standard input cannot be interrupted, so do not wait for the runtime's threads.
        runtime.shutdown_background();
        Ok(served?)
    }
}
