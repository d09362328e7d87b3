//! `wardkey init`: writes a starter config, imports MCP servers, or drafts the tool catalogue.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use super::definitions::Sources;
use super::output::Output;
use super::{draft, import};

/// The config file that `wardkey init` writes.
pub(super) const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
pub(super) struct Init {
    /// Where to write. An existing file is kept [default: wardkey.toml; for a draft, print]
    file: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Draft a catalogue")]
    sources: Sources,
    /// Add the servers of an MCP client's config to the file, and move their secrets out of it
    #[arg(long, value_name = "CONFIG", conflicts_with_all = ["observed", "tools"], help_heading = "Options")]
    mcp: Option<PathBuf>,
}

impl Init {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        if let Some(source) = self.mcp {
            return import::run(
                &source,
                &self
                    .file
                    .unwrap_or_else(|| crate::defaults::DEFAULT_CONFIG.into()),
                out,
            );
        }
        let Some(mut definitions) = self.sources.gather()? else {
            return write(
                &self
                    .file
                    .unwrap_or_else(|| crate::defaults::DEFAULT_CONFIG.into()),
                STARTER,
                out,
            );
        };
        if self.sources.observed {
            draft::drop_declared(&mut definitions)?;
        }
        let catalogue = draft::catalogue(&definitions)?;
        match self.file {
            Some(path) => write(&path, &catalogue, out),
            None => out.show(&json!({ "draft": catalogue }), |_| catalogue.clone()),
        }
    }
}

fn write(path: &Path, text: &str, out: Output) -> anyhow::Result<()> {
    let name = path.display();
    std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot make {name} (name a file that does not exist yet)"))?;
    out.show(&json!({ "file": path.to_string_lossy() }), |_| {
        format!("Wrote {name}. Edit it, and test it with: wardkey check {name}\nThen run: wardkey serve --config {name}")
    })
}
