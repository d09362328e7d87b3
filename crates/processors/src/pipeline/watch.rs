//! Times one processor in one phase, and reports its outcome to the evidence and to the client.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::json;
use wardkey_policy::record::{Conduct, Trace};

use super::{Abort, Interruption, Stage};
use crate::{Context, Host, Phase, Step, Stop};

/// The time and outcome of one processor in one phase. The trace is sent when this is dropped, so a
/// processor that is cancelled leaves one too.
pub(super) struct Watch<'a> {
    pub(super) context: Context<'a>,
    stage: &'a Stage,
    conduct: Conduct,
    spent: Duration,
    since: Option<Instant>,
    /// Whether to send no trace unless the processor has done something.
    is_quiet: bool,
}

impl<'a> Watch<'a> {
    pub(super) fn new(stage: &'a Stage, phase: Phase, step: &'a Step, host: &'a dyn Host) -> Self {
        let context = Context {
            name: &stage.name,
            phase,
            step,
            host,
            has_warned: Arc::default(),
        };
        Self {
            context,
            stage,
            conduct: Conduct::Cancelled,
            spent: Duration::ZERO,
            since: None,
            is_quiet: false,
        }
    }

    pub(super) fn quiet(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    pub(super) fn has_warned(&self) -> bool {
        self.context.has_warned.load(Ordering::Relaxed)
    }

    pub(super) fn start(&mut self) {
        self.since = Some(Instant::now());
    }

    pub(super) fn pause(&mut self) {
        if let Some(since) = self.since.take() {
            self.spent += since.elapsed();
        }
    }

    pub(super) fn passed(&mut self, has_changed: bool) {
        self.conduct = match (has_changed, self.has_warned()) {
            (true, _) => Conduct::Changed,
            (false, true) => Conduct::Warned,
            (false, false) => Conduct::Passed,
        };
    }

    /// Records `stop` and turns it into an interruption. Returns `Ok` for a failure that the config
    /// lets pass.
    pub(super) fn stopped(&mut self, stop: Stop, may_retry: bool) -> Result<(), Interruption> {
        let (conduct, reason, metadata) = match stop {
            Stop::Retry(feedback) if may_retry => {
                self.conduct = Conduct::Retried;
                self.context.emit("retry", json!({ "feedback": feedback }));
                return Err(Interruption::Retry(feedback));
            }
            Stop::Failed(_) if self.stage.fails_open => {
                self.conduct = Conduct::FailedOpen;
                return Ok(());
            }
            Stop::Retry(feedback) => (Conduct::Aborted, feedback, json!({ "retries_left": 0 })),
            Stop::Failed(cause) => (
                Conduct::Failed,
                format!("it failed: {cause}"),
                json!({ "failed": true }),
            ),
            Stop::Abort { reason, metadata } => (Conduct::Aborted, reason, metadata),
        };
        self.conduct = conduct;
        self.context.host.note_block(&reason);
        let Stage {
            name,
            message,
            deliver,
            ..
        } = self.stage;
        let is_failure = conduct == Conduct::Failed;
        // The author's message speaks of what was found, and a failure found nothing.
        let message = message.clone().filter(|_| !is_failure);
        Err(Interruption::Abort(Box::new(Abort {
            processor: name.clone(),
            phase: self.context.phase,
            message: message.unwrap_or_else(|| format!("Blocked by {name}: {reason}")),
            reason,
            metadata,
            deliver: *deliver,
            is_failure,
        })))
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if self.is_quiet && self.conduct == Conduct::Cancelled {
            return;
        }
        self.pause();
        self.context.host.trace(Trace {
            name: self.stage.name.clone(),
            phase: self.context.phase,
            outcome: self.conduct,
            micros: self.spent.as_micros().try_into().unwrap_or(u64::MAX),
            end_micros: None,
        });
    }
}
