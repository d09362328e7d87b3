//! Runs a pipeline's phases for one step.

use futures_util::future::{BoxFuture, try_join_all};
use serde_json::json;
use wardkey_evidence::Json;
use wardkey_policy::Condition;
use wardkey_policy::record::{Conduct, Trace};

use super::watch::Watch;
use super::{Abort, Delivery, Filters, Interruption, Item, Pipeline, SideFilters, Stage};
use crate::{Conversation, Host, Phase, Step, Stop};

/// What a condition may name.
pub(super) const VARIABLES: &[&str] = &[
    "agent", "session", "model", "step", "text", "tools", "called", "cost_usd",
];
/// Stands for a condition where a processor would be named.
const CONDITION: &str = "when";

/// A pipeline at one attempt of one step.
#[derive(Clone, Copy)]
pub struct Runner<'a> {
    /// The pipeline.
    pub pipeline: &'a Pipeline,
    /// The step.
    pub step: &'a Step,
    /// Whom its processors ask for what they need.
    pub host: &'a dyn Host,
    /// How many of the step's replies have been rejected.
    pub attempt: u32,
}

impl<'a> Runner<'a> {
    /// Runs any phase but `output_stream`. In `input` and `tool_result`, if no message is new, only the
    /// processors that guard history run.
    pub async fn run(
        self,
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let revision = conversation.revision();
        self.sequence(self.pipeline.items(phase), phase, conversation)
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
        let (mut filters, mut stages) = (Filters::default(), Vec::new());
        self.gather(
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

    /// Starts to scan the side texts of that reply, with each processor of the output phases that can.
    pub fn side_filters(
        self,
        conversation: &'a Conversation,
    ) -> Result<SideFilters<'a>, Interruption> {
        let mut filters = SideFilters::new(conversation);
        for phase in [Phase::OutputStream, Phase::OutputStep, Phase::OutputResult] {
            let (mut stages, scans) = (Vec::new(), |stage: &Stage| {
                stage.processor.scans_side_texts()
            });
            self.gather(self.pipeline.items(phase), conversation, scans, &mut stages)?;
            for stage in stages {
                filters.add(stage, || self.watch(stage, phase));
            }
        }
        Ok(filters)
    }

    /// Whether no part of the reply may leave before `output_step` and `output_result` have passed it.
    pub fn holds_reply(self) -> bool {
        [Phase::OutputStep, Phase::OutputResult]
            .iter()
            .any(|phase| self.any_holds(self.pipeline.items(*phase)))
    }

    /// The same for a host that cannot pass its stream through the filters.
    pub fn may_change_reply(self) -> bool {
        self.holds_reply() || self.any_holds(self.pipeline.items(Phase::OutputStream))
    }

    fn any_holds(self, items: &[Item]) -> bool {
        items
            .iter()
            .any(|item| item.any_stage(&|stage| stage.processor.holds_reply(self.step)))
    }

    /// Lists the wanted stages among `items` whose conditions hold before the model is called.
    fn gather(
        self,
        items: &'a [Item],
        conversation: &Conversation,
        is_wanted: fn(&Stage) -> bool,
        stages: &mut Vec<&'a Stage>,
    ) -> Result<(), Interruption> {
        for item in items.iter().filter(|item| item.any_stage(&is_wanted)) {
            match item {
                Item::One(stage) => stages.push(stage),
                Item::When(condition, _)
                    if !self.holds(&condition.1, Phase::OutputStream, conversation)? => {}
                Item::Parallel(items) | Item::When(_, items) => {
                    self.gather(items, conversation, is_wanted, stages)?
                }
            }
        }
        Ok(())
    }

    fn sequence<'b>(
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
                    Item::One(stage) => self.one(stage, phase, conversation).await?,
                    Item::Parallel(items) => self.parallel(items, phase, conversation).await?,
                    Item::When(condition, items) => {
                        if self.holds(&condition.1, phase, conversation)? {
                            self.sequence(items, phase, conversation).await?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    async fn parallel(
        self,
        items: &'a [Item],
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let base = conversation.clone();
        let branches = items.chunks(1).map(|item| {
            let mut branch = base.clone();
            async move {
                self.sequence(item, phase, &mut branch)
                    .await
                    .map(|()| (item, branch))
            }
        });
        for (item, branch) in try_join_all(Vec::from_iter(branches)).await? {
            // Letting either edit win would undo the other's redaction.
            if !conversation.merge(&base, branch) {
                self.sequence(item, phase, conversation).await?;
            }
        }
        Ok(())
    }

    async fn one(
        self,
        stage: &'a Stage,
        phase: Phase,
        conversation: &mut Conversation,
    ) -> Result<(), Interruption> {
        let is_idle = phase <= Phase::ToolResult && conversation.new_messages().next().is_none();
        if is_idle && !stage.processor.guards_history() {
            return Ok(());
        }
        let (mut watch, revision) = (self.watch(stage, phase), conversation.revision());
        let before = stage.fails_open.then(|| conversation.clone());
        watch.start();
        let work = tokio::time::timeout(
            stage.timeout,
            stage.processor.process(conversation, &watch.context),
        )
        .await;
        let late = |_| {
            Err(Stop::Failed(format!(
                "it took more than {} s",
                stage.timeout.as_secs_f64()
            )))
        };
        match work.unwrap_or_else(late) {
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

    fn holds(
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
        // The cause is left out, because it may quote a text that no processor has passed.
        variables
            .and_then(|variables| condition.holds(&variables))
            .map_err(|_| {
                self.host.trace(Trace {
                    name: CONDITION.to_owned(),
                    phase,
                    outcome: Conduct::Failed,
                    micros: 0,
                    end_micros: None,
                });
                let reason =
                    format!("a condition in {phase} could not be evaluated; check its types");
                Interruption::Abort(Box::new(Abort {
                    processor: CONDITION.to_owned(),
                    phase,
                    message: format!("Blocked: {reason}"),
                    reason,
                    metadata: json!({ "failed": true }),
                    deliver: Delivery::Error,
                    is_failure: true,
                }))
            })
    }

    fn watch(self, stage: &'a Stage, phase: Phase) -> Watch<'a> {
        Watch::new(stage, phase, self.step, self.host)
    }
}
