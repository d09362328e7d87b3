//! `wardkey presets`: lists the presets, or prints one.

use anyhow::anyhow;
use serde_json::json;

use super::output::{Output, table};
use crate::config::presets::{self, PRESETS};

#[derive(clap::Args)]
pub(super) struct Presets {
    /// The preset to print, such as git@1. Without it, all are listed
    name: Option<String>,
}

impl Presets {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        if let Some(name) = self.name {
            let text = presets::text(&name).map_err(|fault| anyhow!(fault))?;
            return out.show(&json!({ "name": name, "text": text }), |_| text.to_owned());
        }
        let rows = Vec::from_iter(PRESETS.iter().map(|(name, text)| {
            let summary = text.lines().next().unwrap_or_default();
            [*name, summary.trim_start_matches("# ")].map(str::to_owned)
        }));
        let listed = Vec::from_iter(
            rows.iter()
                .map(|[name, summary]| json!({ "name": name, "summary": summary })),
        );
        out.show(&json!({ "presets": listed }), |_| {
            table(["PRESET", "FOR"], rows.iter().cloned(), "")
        })
    }
}
