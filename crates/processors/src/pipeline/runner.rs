//! Runs a pipeline's phases for one step.

use futures_util::future::{BoxFuture, try_join_all};
use serde_json::json;
use wardkey_evidence::Json;
use wardkey_policy::Condition;
use wardkey_policy::record::{Conduct, Trace};

use super::watch::Watch;
use super::{Abort, Delivery, Filters, Interruption, Item, Pipeline, SideFilters, Stage};
use crate::{Conversation, Host, Phase, Step, Stop};

/// The variables that a condition may name.
pub(super) const VARIABLES: &[&str] = &[
    "agent", "session", "model", "step", "text", "tools", "called", "cost_usd",
];
/// The name that traces and blocks give to a condition, in place of a processor's name.
const CONDITION: &str = "when";

/// Runs a pipeline for one attempt of one step.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    /// The pipeline to run.
    pub pipeline: &'a Pipeline,
    /// The agent's current step.
    pub step: &'a Step,
    /// The host that serves the processors.
    pub host: &'a dyn Host,
    /// How many of the step's replies have been rejected.
    pub attempt: u32,
}

impl<'a> Runner<'a> {
    /// Runs any phase but `output_stream`. In `input` and `tool_result`, if no message is new, only
    /// the processors that guard history run.
    pub async fn run(
        self,
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let revision = conversation.revision();
        self.run_sequence(self.pipeline.items(phase), phase, conversation)
            .await?;
        if phase == Phase::Input
            || phase == Phase::ToolResult && conversation.revision() != revision
        {
            conversation.conceal();
        }
        Ok(())
    }

    /// Starts `output_stream` for the reply to `conversation`.
    pub fn filters(self, conversation: &Conversation) -> Result<Filters<'a>, Interruption> {
        let mut filters = Filters::default();
        let mut stages = Vec::new();
        self.collect_stages(
            self.pipeline.items(Phase::OutputStream),
            conversation,
            |_| true,
            &mut stages,
        )?;
        for stage in stages {
            filters.add(stage, self.watch(stage, Phase::OutputStream), conversation)?;
        }
        Ok(filters)
    }

    /// Starts to scan the side texts of the reply to `conversation`, with each processor of the
    /// output phases that scans side texts.
    pub fn side_filters(
        self,
        conversation: &'a Conversation,
    ) -> Result<SideFilters<'a>, Interruption> {
        let mut filters = SideFilters::new(conversation);
        for phase in [Phase::OutputStream, Phase::OutputStep, Phase::OutputResult] {
            let mut stages = Vec::new();
            let scans = |stage: &Stage| stage.processor.scans_side_texts();
            self.collect_stages(self.pipeline.items(phase), conversation, scans, &mut stages)?;
            for stage in stages {
                filters.add(stage, || self.watch(stage, phase));
            }
        }
        Ok(filters)
    }

    /// Whether no part of the reply may leave before `output_step` and `output_result` have passed
    /// it.
    pub fn holds_reply(self) -> bool {
        [Phase::OutputStep, Phase::OutputResult]
            .iter()
            .any(|phase| self.any_holds(self.pipeline.items(*phase)))
    }

    /// Whether a processor in any output phase, `output_stream` included, may do more to the reply
    /// than add text. A host that cannot pass its stream through the filters asks this in place of
    /// [`Self::holds_reply`].
    pub fn may_change_reply(self) -> bool {
        self.holds_reply() || self.any_holds(self.pipeline.items(Phase::OutputStream))
    }

    fn any_holds(self, items: &[Item]) -> bool {
        items
            .iter()
            .any(|item| item.any_stage(&|stage| stage.processor.holds_reply(self.step)))
    }

    /// Lists the wanted stages among `items` whose conditions hold before the model is called.
    fn collect_stages(
        self,
        items: &'a [Item],
        conversation: &Conversation,
        is_wanted: fn(&Stage) -> bool,
        stages: &mut Vec<&'a Stage>,
    ) -> Result<(), Interruption> {
        for item in items.iter().filter(|item| item.any_stage(&is_wanted)) {
            match item {
                Item::One(stage) => stages.push(stage),
                Item::Parallel(items) => {
                    self.collect_stages(items, conversation, is_wanted, stages)?
                }
                Item::When(condition, items) => {
                    if self.condition_holds(&condition.1, Phase::OutputStream, conversation)? {
                        self.collect_stages(items, conversation, is_wanted, stages)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn run_sequence<'b>(
        self,
        items: &'a [Item],
        phase: Phase,
        conversation: &'b mut Conversation,
    ) -> BoxFuture<'b, Result<(), Interruption>>
    where
        'a: 'b,
    {
        Box::pin(async move {
            for item in items {
                match item {
                    Item::One(stage) => self.run_stage(stage, phase, conversation).await?,
                    Item::Parallel(items) => self.run_parallel(items, phase, conversation).await?,
                    Item::When(condition, items) => {
                        if self.condition_holds(&condition.1, phase, conversation)? {
                            self.run_sequence(items, phase, conversation).await?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    async fn run_parallel(
        self,
        items: &'a [Item],
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let base = conversation.clone();
        let branches = items.chunks(1).map(|item| {
            let mut branch = base.clone();
            async move {
                self.run_sequence(item, phase, &mut branch).await?;
                Ok::<_, Interruption>((item, branch))
            }
        });
        for (item, branch) in try_join_all(Vec::from_iter(branches)).await? {
            // If two edits conflict, letting either win would undo the other's redaction. So the
            // later item runs again, on the merged conversation.
            if !conversation.merge(&base, branch) {
                self.run_sequence(item, phase, conversation).await?;
            }
        }
        Ok(())
    }

    async fn run_stage(
        self,
        stage: &'a Stage,
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let is_idle = phase <= Phase::ToolResult && conversation.new_messages().next().is_none();
        if is_idle && !stage.processor.guards_history() {
            return Ok(());
        }
        let mut watch = self.watch(stage, phase);
        let revision = conversation.revision();
        let before = stage.fails_open.then(|| conversation.clone());
        watch.start();
        let work = tokio::time::timeout(
            stage.timeout,
            stage.processor.process(conversation, &watch.context),
        )
        .await;
        let timed_out = |_| {
            Err(Stop::Failed(format!(
                "it took more than {} s",
                stage.timeout.as_secs_f64()
            )))
        };
        match work.unwrap_or_else(timed_out) {
            Ok(()) => watch.passed(conversation.revision() != revision),
            Err(stop) => {
                watch.stopped(
                    stop,
                    phase == Phase::OutputStep && self.attempt < self.pipeline.retries,
                )?;
                if let Some(before) = before {
                    *conversation = before;
                }
            }
        }
        Ok(())
    }

    fn condition_holds(
        self,
        condition: &Condition,
        phase: Phase,
        conversation: &Conversation,
    ) -> Result<bool, Interruption> {
        let calls = conversation
            .turn()
            .iter()
            .filter(|message| message.is_call());
        let variables = json!({
            "agent": self.step.agent,
            "session": self.step.session,
            "model": conversation.model(),
            "step": self.step.number,
            "text": conversation.new_text(),
            "tools": conversation.tools(),
            "called": Vec::from_iter(calls.filter_map(|call| Some(&call.tool.as_ref()?.name))),
            "cost_usd": self.step.spent_usd,
        });
        let variables = Json::encode(&variables)
            .and_then(Json::into_object)
            .map_err(|error| error.to_string());
        if let Ok(holds) = variables.and_then(|variables| condition.holds(&variables)) {
            return Ok(holds);
        }
        // The error's cause is left out, because it may quote a text that no processor has passed.
        self.host.trace(Trace {
            name: CONDITION.to_owned(),
            phase,
            outcome: Conduct::Failed,
            micros: 0,
            end_micros: None,
        });
        let reason = format!("a condition in {phase} could not be evaluated; check its types");
        self.host.note_block(&reason);
        Err(Interruption::Abort(Box::new(Abort {
            processor: CONDITION.to_owned(),
            phase,
            message: format!("Blocked: {reason}"),
            reason,
            metadata: json!({ "failed": true }),
            deliver: Delivery::Error,
            is_failure: true,
        })))
    }

    fn watch(self, stage: &'a Stage, phase: Phase) -> Watch<'a> {
        Watch::new(stage, phase, self.step, self.host)
    }
}
