//! The traits that a processor implements, and the types that it is given and returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::{Conversation, Event, Host, Phase, Step};

/// Checks or changes some phases of an agent's loop. One value serves all requests at once.
#[async_trait]
pub trait Processor: Send + Sync {
    /// The phases in which a pipeline may list this processor.
    fn phases(&self) -> &[Phase];

    /// Does the processor's work in every phase but `output_stream`. The future is dropped if its
    /// time runs out, if a parallel processor aborts, or if the client leaves.
    async fn process(
        &self,
        _conversation: &mut Conversation,
        _context: &Context<'_>,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Makes the filter that does the processor's work in `output_stream`, for one reply. This is
    /// called before the model is.
    fn filter<'a>(
        &'a self,
        _conversation: &Conversation,
        _context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        Err(Stop::Failed("it cannot filter a stream".to_owned()))
    }

    /// Whether the processor also filters side texts, such as reasoning, which stand beside the
    /// reply's own text. If so, [`Self::filter`] is also called for those texts, in whichever
    /// output phase the processor is listed.
    fn scans_side_texts(&self) -> bool {
        false
    }

    /// Whether the processor is quick and also guards old messages, with the same result each time.
    /// If so, it runs on every request, and its results need not be remembered.
    fn guards_history(&self) -> bool {
        false
    }

    /// Whether, in this step, the processor may do more to the reply than add text. If so, in
    /// `output_step` and `output_result` a streamed reply is held until the processor has passed
    /// it.
    fn holds_reply(&self, _step: &Step) -> bool {
        true
    }
}

/// Works on the text of one reply as it arrives.
pub trait Filter: Send {
    /// Takes more text, and appends to `out` the text that may be passed on.
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop>;

    /// Ends the text, and appends to `out` all that the filter still holds. Another text of the
    /// same reply may follow.
    fn flush(&mut self, _out: &mut String) -> Result<(), Stop> {
        Ok(())
    }

    /// Tells the filter that the next text may be shown right after `earlier`, which has already
    /// been sent. A match that begins in `earlier` may end in the next text.
    fn follow(&mut self, _earlier: &str) {}

    /// Whether the filter needs [`Self::meter`] to be called.
    fn is_metered(&self) -> bool {
        false
    }

    /// Tells the filter what the run has cost: before the model is called, as the reply grows, and
    /// when the reply ends.
    fn meter(&mut self, _meter: Meter) -> Result<(), Stop> {
        Ok(())
    }
}

/// What a run has cost, with the call in progress.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    /// The run's cost, in dollars.
    pub run_usd: f64,
    /// Whether the call's price is unknown, so that its part of the cost is a guess.
    pub is_guess: bool,
    /// Whether the call has ended. Until then its part of the cost is an estimate.
    pub is_final: bool,
}

/// Why a processor does not let a phase go on.
#[derive(Debug)]
pub enum Stop {
    /// The processor blocks the request. The client sees both fields, so they must not quote what
    /// is being kept from it.
    Abort {
        /// The reason for the block, in a few words.
        reason: String,
        /// Details of the block, for programs to read.
        metadata: Value,
    },
    /// The model should answer again, with this feedback. Outside `output_step` it blocks.
    Retry(String),
    /// The processor could not do its work, for this reason.
    Failed(String),
}

/// What a processor is told about the request in which it runs.
#[derive(Clone)]
pub struct Context<'a> {
    /// The processor's name in the config.
    pub name: &'a str,
    /// The phase that is running.
    pub phase: Phase,
    /// The agent's current step.
    pub step: &'a Step,
    /// The program that runs the processor.
    pub host: &'a dyn Host,
    pub(crate) has_warned: Arc<AtomicBool>,
}

impl Context<'_> {
    /// Sends the client a data event.
    pub fn emit(&self, kind: &str, data: Value) {
        self.host.emit(Event {
            kind: kind.to_owned(),
            processor: Some(self.name.to_owned()),
            data,
        });
    }

    /// Warns the client of something that is let through, and notes the warning for the evidence.
    pub fn warn(&self, reason: &str, metadata: Value) {
        self.has_warned.store(true, Ordering::Relaxed);
        self.emit(
            "warning",
            json!({ "phase": self.phase, "reason": reason, "metadata": metadata }),
        );
    }
}
