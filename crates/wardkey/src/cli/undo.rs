//! `wardkey undo`: takes back an action, or every write of its run.

use anyhow::{bail, ensure};
use serde_json::json;
use wardkey_evidence::Json;
use wardkey_policy::action::{Effect, State};

use super::output::{Output, print};
use crate::api::action::Action;
use crate::api::undo::{UndoPlan, UndoStep};
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Undo {
    /// The action to take back
    id: String,
    /// Take back every write of that action's run, the newest first
    #[arg(long)]
    run: bool,
    /// Show the calls, and propose none
    #[arg(long)]
    dry_run: bool,
}

impl Undo {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let plan: UndoPlan = client.get(
            &["actions", &self.id, "undo"],
            &[("run", self.run.to_string())],
        )?;
        if self.dry_run || plan.steps.is_empty() {
            return out.show(&plan, |plan| match plan.steps.as_slice() {
                [] => "That run has made no write.".to_owned(),
                steps => steps
                    .iter()
                    .map(|step| describe_step(step) + "\n")
                    .collect(),
            });
        }
        let mut undos = Vec::new();
        let outcome = self.carry_out(&client, &plan, &mut undos, |line| {
            if out.json { Ok(()) } else { print(line) }
        });
        out.show(&json!({ "undos": undos }), |_| String::new())
            .and(outcome)
    }

    /// Carries out the plan's steps in order. An earlier write may depend on a later one, so this
    /// stops at the first undo that is not done.
    fn carry_out(
        &self,
        client: &Client,
        plan: &UndoPlan,
        undos: &mut Vec<Action>,
        say: impl Fn(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut lasting: usize = 0;
        for step @ UndoStep {
            action, obstacle, ..
        } in &plan.steps
        {
            if action
                .undo
                .as_ref()
                .is_some_and(|undo| undo.state == State::Returned)
            {
                say(&describe_step(step))?;
                continue;
            }
            if obstacle.is_some() && action.undo.is_none() {
                ensure!(self.run, "{}", describe_step(step));
                say(&describe_step(step))?;
                if action.effect != Some(Effect::None) {
                    lasting += 1;
                }
                continue;
            }
            let undo: Action =
                client.post(&["actions", &action.id.to_string(), "undo"], json!({}))?;
            let done = format!("Undid {} ({}), as {}.", action.id, action.tool, undo.id);
            let trouble = trouble(&undo);
            undos.push(undo);
            match trouble {
                Some(trouble) => bail!("{} ({}) is not undone: {trouble}", action.id, action.tool),
                None => say(&done)?,
            }
        }
        ensure!(
            lasting == 0,
            "{lasting} of the run's writes cannot be undone"
        );
        Ok(())
    }
}

fn describe_step(
    UndoStep {
        action,
        tool,
        arguments,
        obstacle,
    }: &UndoStep,
) -> String {
    let id = &action.id;
    let name = &action.tool;
    match (tool.as_ref().zip(arguments.as_ref()), &action.undo) {
        (_, Some(undo)) if undo.state == State::Returned => {
            format!("{id} ({name}) was already undone, as {}", undo.id)
        }
        (Some((tool, arguments)), _) => {
            format!("{id} ({name}) is undone by {tool} {}", arguments.exact())
        }
        (None, _) => format!(
            "{id} ({name}) cannot be undone: {}",
            obstacle.as_deref().unwrap_or_default()
        ),
    }
}

/// Says why an undo has not taken effect, and what to do. Returns `None` if it has.
fn trouble(undo: &Action) -> Option<String> {
    let id = &undo.id;
    let state = undo.state;
    if state == State::Returned || undo.effect == Some(Effect::Happened) {
        return None;
    }
    Some(match state {
        State::Pending => format!(
            "its undo is pending ({}). Have somebody else run `wardkey review {id}`, and then run this again",
            undo.verdict.reason
        ),
        State::Denied => format!("its undo {id} was denied ({})", undo.verdict.reason),
        State::Allowed => {
            format!(
                "its undo {id} is approved, and {} proposed it; have them run this again",
                undo.agent
            )
        }
        State::Claimed => format!("its undo {id} is still running; run this again later"),
        _ => {
            let text = |result: &Json| match result.get("content") {
                Some(Json::Array(blocks)) => blocks.first()?.get("text").cloned(),
                _ => None,
            };
            let said = undo.result.as_ref().map(|result| {
                format!(
                    ": {:.500}",
                    text(result).as_ref().unwrap_or(result).canonical()
                )
            });
            let remedy = if undo.effect == Some(Effect::Unknown) {
                "; reconcile it"
            } else {
                ""
            };
            format!(
                "its undo {id} is {state}{}{remedy}",
                said.unwrap_or_default()
            )
        }
    })
}
