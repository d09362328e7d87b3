//! `wardkey check` and `wardkey policy`: check a config file, and show, try or activate a policy.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use reqwest::Method;
use serde_json::json;
use wardkey_policy::Severity;

use super::definitions::{self, Sources};
use super::output::{Output, table};
use crate::api::drafts::{Difference, Trial};
use crate::api::workspace::Policy;
use crate::client::Client;
use crate::config::{self, Checked, Origin};

#[derive(clap::Args)]
pub(super) struct Check {
    /// The policy file
    #[arg(default_value = crate::defaults::DEFAULT_CONFIG)]
    file: PathBuf,
    #[command(flatten, next_help_heading = "Find the names that match no real tool")]
    sources: Sources,
}

impl Check {
    pub(super) fn run(self, out: Output) -> anyhow::Result<ExitCode> {
        let text = config::read(&self.file)?;
        let real_tools = self.sources.gather()?.map(definitions::schemas);
        let name = self.file.display().to_string();
        let Checked {
            usable,
            examples,
            findings,
        } = Checked::text_with_tools(&name, &text, Origin::ServerFile, real_tools.as_ref());
        let sound = usable.map(|usable| usable.policy).filter(|_| {
            findings
                .iter()
                .all(|finding| finding.severity == Severity::Warning)
        });
        let digest = sound.as_ref().map(wardkey_policy::Policy::digest);
        out.show(&json!({ "valid": sound.is_some(), "digest": digest, "examples": examples, "findings": findings }), |_| {
            let summary = sound.as_ref().map(|policy| {
                let document = policy.document();
                let tools = document.entries().count();
                let rules = document.rules.len();
                let mode = document.mode;
                let digest = policy.digest();
                format!("{name} is sound. Tools: {tools}, rules: {rules}, examples passed: {examples}, mode: {mode}, digest: {digest:.12}")
            });
            Vec::from_iter(findings.iter().map(ToString::to_string).chain(summary)).join("\n")
        })?;
        Ok(ExitCode::from(if sound.is_some() { 0 } else { 2 }))
    }
}

#[derive(clap::Subcommand)]
pub(super) enum PolicyCommand {
    /// Show the active policy's version, digest and content
    Show,
    /// Make a file the policy of the key's workspace
    Activate {
        /// The policy file
        file: PathBuf,
        /// Take the policy out of a server's config file, in place of refusing its other sections
        #[arg(long)]
        policy_only: bool,
    },
    /// Show which past actions a draft would have judged otherwise. Nothing is activated
    Try {
        /// The draft, which may be a whole config file
        file: PathBuf,
        /// Judge this many of the latest actions, up to 10000
        #[arg(long, default_value_t = 1_000)]
        limit: usize,
        /// Exit with 1 if any verdict would have differed
        #[arg(long)]
        fail_on_change: bool,
    },
}

impl PolicyCommand {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let headline = |policy: &Policy| {
            let warning = if policy.file_differs {
                "\nThe server's config file has another policy. The next edit of that policy replaces this one."
            } else {
                ""
            };
            format!(
                "Version {} is active, in {} mode. Digest: {}{warning}",
                policy.version, policy.mode, policy.digest
            )
        };
        match self {
            Self::Show => out.show(&client.get(&["policy"], &[])?, |policy: &Policy| {
                format!(
                    "{}\n{}",
                    headline(policy),
                    serde_json::to_string_pretty(&policy.policy).unwrap_or_default()
                )
            }),
            Self::Try {
                file,
                limit,
                fail_on_change,
            } => {
                let source = config::read(&file)?;
                Checked::text(&file.display().to_string(), &source, Origin::Draft)
                    .into_usable()
                    .map_err(|faults| anyhow!("the draft has errors:\n{faults}"))?;
                let trial: Trial = client.post(
                    &["policy", "try"],
                    json!({ "source": source, "limit": limit }),
                )?;
                out.show(&trial, describe)?;
                ensure!(
                    !fail_on_change || trial.changed == 0,
                    "the draft changes verdicts"
                );
                Ok(())
            }
            Self::Activate { file, policy_only } => {
                // The server checks the policy too, but its findings cannot name the file.
                let source = config::read(&file)?;
                let origin = if policy_only {
                    Origin::Draft
                } else {
                    Origin::Api
                };
                let checked = Checked::text(&file.display().to_string(), &source, origin);
                for finding in &checked.findings {
                    eprintln!("{finding}");
                }
                if checked.usable.is_none() {
                    return Err(anyhow!(
                        "the policy has errors, so the old one stays active"
                    ));
                }
                out.show(
                    &client.call(
                        Method::PUT,
                        &["policy"],
                        json!({ "source": source, "policy_only": policy_only }),
                    )?,
                    headline,
                )
            }
        }
    }
}

fn describe(
    Trial {
        judged,
        erased,
        changed,
        differences,
    }: &Trial,
) -> String {
    let row = |Difference {
                   id,
                   tool,
                   was,
                   would_be,
                   reason,
                   ..
               }: &Difference| {
        [
            id.clone(),
            tool.clone(),
            was.to_string(),
            would_be.to_string(),
            reason.clone(),
        ]
    };
    let shown = if *changed > differences.len() {
        format!(" These are the newest {}.", differences.len())
    } else {
        String::new()
    };
    let erased = if *erased > 0 {
        format!(" {erased} more actions are erased.")
    } else {
        String::new()
    };
    let listing = table(
        ["ID", "TOOL", "WAS", "WOULD BE", "BECAUSE"],
        differences.iter().map(row),
        "",
    );
    format!("{changed} of {judged} verdicts would have differed.{erased}{shown}\n{listing}")
}
