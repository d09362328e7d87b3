//! `wardkey witness`: runs a server that cosigns the checkpoints of other logs.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::output::Output;
use super::serve::stop_signal;
use crate::server::logging::Logging;
use crate::server::{self, listen};

const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct Witness {
    /// The name that its cosignatures carry, such as witness.example.com
    #[arg(long)]
    name: String,
    /// The logs that it cosigns: on each line, what `wardkey public-key --log` prints. Changes apply at once
    #[arg(long, value_name = "FILE")]
    logs: PathBuf,
    /// The folder for its key and the checkpoints that it has cosigned
    #[arg(long, value_name = "DIR", default_value = "witness-data")]
    data: PathBuf,
    /// The address to serve plain HTTP on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7342")]
    listen: String,
    #[command(flatten)]
    logging: Logging,
}

impl Witness {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let _traces = self.logging.start()?;
        let witness = wardkey_transparency::Witness::open(&self.data, self.name, self.logs)?;
        let key = witness.verifier_key();
        server::runtime()?.block_on(async {
            let stop = stop_signal()?;
            let listener = listen::bind(&self.listen).await?;
            out.show(&json!({ "key": key }), |_| {
                format!("Give this key to the log's operator and its auditors:\n{key}")
            })?;
            tracing::info!("listening on http://{}", listener.local_addr()?);
            let closing = listen::serve(listener, witness.router(), stop).await;
            let _ = tokio::time::timeout(GRACE, closing).await;
            Ok(())
        })
    }
}
