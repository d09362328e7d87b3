//! `wardkey tools`: lists the MCP servers' tools, and shows and approves their changes.

use serde_json::{Value, json};
use similar::TextDiff;

use super::output::{Output, table};
use crate::api::tools::{Approved, Change, ToolServer, Tools};
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct ToolsCommand {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Accept changes that you have read, and put their tools back in service
    Approve {
        /// As `wardkey tools` shows them
        #[arg(required = true, value_name = "DIGEST")]
        digests: Vec<String>,
    },
}

impl ToolsCommand {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let Some(Command::Approve { digests }) = self.command else {
            return out.show(&client.get(&["tools"], &[])?, describe);
        };
        out.show(
            &client.post(&["tools", "approve"], json!({ "digests": digests }))?,
            |Approved { approved }| {
                approved
                    .iter()
                    .map(|change| format!("Approved {}.\n", subject(change)))
                    .collect()
            },
        )
    }
}

fn describe(Tools { servers, changes }: &Tools) -> String {
    let rows = |ToolServer {
                    name,
                    status,
                    cause,
                    tools,
                }: &ToolServer| {
        let details = Vec::from_iter(cause.iter().chain(tools).cloned());
        let first = [
            name.clone(),
            status.clone(),
            details.first().cloned().unwrap_or_default(),
        ];
        [first].into_iter().chain(
            details
                .into_iter()
                .skip(1)
                .map(|tool| [String::new(), String::new(), tool]),
        )
    };
    let listing = table(
        ["SERVER", "STATUS", "TOOLS"],
        servers.iter().flat_map(rows),
        "No MCP server is configured.",
    );
    listing + &changes.iter().map(difference).collect::<String>()
}

/// Formats a change as a diff. Every line is shown, since the unchanged lines give the changed ones
/// their meaning.
fn difference(change: &Change) -> String {
    let lines = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => format!("{text}\n"),
        other => format!("{other:#}\n"),
    };
    let pinned = lines(&change.pinned);
    let offered = lines(&change.offered);
    let diff = TextDiff::from_lines(&pinned, &offered);
    let marked: String = diff
        .iter_all_changes()
        .map(|line| format!("{} {}", line.tag(), line.value()))
        .collect();
    let kind = if change.pinned.is_null() {
        "New"
    } else {
        "Changed"
    };
    format!(
        "\n\n{kind}: {}\n{marked}To accept it: wardkey tools approve {:.32}",
        subject(change),
        change.digest
    )
}

fn subject(
    Change {
        server, part, tool, ..
    }: &Change,
) -> String {
    tool.as_ref().map_or_else(
        || format!("the {part} of `{server}`"),
        |tool| format!("the tool `{server}_{tool}`"),
    )
}
