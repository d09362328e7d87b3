//! What a processor is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::{Conversation, Event, Host, Phase, Step};

/// Checks or changes some phases of an agent's loop. One value serves all requests at once.
#[async_trait]
pub trait Processor: Send + Sync {
    /// The phases that a pipeline may list it in.
    fn phases(&self) -> &[Phase];

    /// Its work in every phase but `output_stream`. The future is dropped if its time runs out, if
    /// a parallel processor aborts, or if the client leaves.
    async fn process(
        &self,
        _conversation: &mut Conversation,
        _context: &Context<'_>,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Its work in `output_stream`, for one reply. This is called before the model is.
    fn filter<'a>(
        &'a self,
        _conversation: &Conversation,
        _context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        Err(Stop::Failed("it cannot filter a stream".to_owned()))
    }

    /// Whether its filter also reads the texts that stand beside a reply's own, such as reasoning. It is then asked for
    /// a filter for each, in whichever output phase it is listed.
    fn scans_side_texts(&self) -> bool {
        false
    }

    /// Whether it is quick, and guards old messages too, the same way each time. It is then run on
    /// every request, and nothing needs to be remembered for it.
    fn guards_history(&self) -> bool {
        false
    }

    /// Whether, in this step, it may do more to the reply than add text. In `output_step` and
    /// `output_result`, a streamed reply is then held until it has passed.
    fn holds_reply(&self, _step: &Step) -> bool {
        true
    }
}

/// Works on the text of one reply as it arrives.
pub trait Filter: Send {
    /// Takes more text, and appends to `out` what may go on.
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop>;

    /// Ends the text, and appends all that it holds. Another text of the same reply may follow.
    fn flush(&mut self, _out: &mut String) -> Result<(), Stop> {
        Ok(())
    }

    /// Learns that the next text may be shown right after `earlier`, which has left. What begins there
    /// may end here.
    fn follow(&mut self, _earlier: &str) {}

    /// Whether it wants [`Self::meter`] called.
    fn is_metered(&self) -> bool {
        false
    }

    /// Learns what the run has cost: before the model is called, as its reply grows, and at its end.
    fn meter(&mut self, _meter: Meter) -> Result<(), Stop> {
        Ok(())
    }
}

/// What a run has cost, with the call in progress.
#[derive(Clone, Copy, Debug)]
pub struct Meter {
    /// In dollars.
    pub run_usd: f64,
    /// Whether the call's price is not known, so that its part is a guess.
    pub is_guess: bool,
    /// Whether the call has ended. Until then its part is an estimate.
    pub is_final: bool,
}

/// Why a processor does not let a phase go on.
#[derive(Debug)]
pub enum Stop {
    /// It blocks. The client sees both fields, so they must not quote what is being kept from it.
    Abort {
        /// In a few words.
        reason: String,
        /// For programs.
        metadata: Value,
    },
    /// The model should answer again, with this feedback. Outside `output_step` it blocks.
    Retry(String),
    /// It could not do its work, for this reason.
    Failed(String),
}

/// One processor's place in one request.
#[derive(Clone)]
pub struct Context<'a> {
    /// Its name in the config.
    pub name: &'a str,
    /// The phase.
    pub phase: Phase,
    /// The step.
    pub step: &'a Step,
    /// The program that runs it.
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

    /// Tells the client and the evidence of something that is let through.
    pub fn warn(&self, reason: &str, metadata: Value) {
        self.has_warned.store(true, Ordering::Relaxed);
        self.emit(
            "warning",
            json!({ "phase": self.phase, "reason": reason, "metadata": metadata }),
        );
    }
}
