//! Passes the text of one reply through its stream filters, in order.

use std::hash::{DefaultHasher, Hasher};

use super::watch::Watch;
use super::{Interruption, Stage};
use crate::{Conversation, Filter, Meter, Stop, json_text};

/// The `output_stream` phase of one reply. Dropping it ends the phase.
#[derive(Default)]
pub struct Filters<'a>(Vec<Link<'a>>);

/// One stage's filter in the chain.
struct Link<'a> {
    /// The stage's filter, or `None` once it has failed open.
    filter: Option<Box<dyn Filter + 'a>>,
    watch: Watch<'a>,
    /// Hashes of the text that the filter took and gave. If they differ at the end, the filter
    /// changed something.
    taken: DefaultHasher,
    given: DefaultHasher,
}

impl<'a> Filters<'a> {
    /// Takes more of the reply's text, and gives what may go to the client.
    pub fn push(&mut self, mut text: String) -> Result<String, Interruption> {
        for link in &mut self.0 {
            text = link.pass(text, false)?;
        }
        Ok(text)
    }

    /// Takes the last part of a text, and gives all of that text that is yet to be sent.
    pub fn finish(&mut self, mut text: String) -> Result<String, Interruption> {
        for link in &mut self.0 {
            text = link.pass(text, true)?;
        }
        Ok(text)
    }

    /// Filters the strings of structured output.
    pub fn finish_json(&mut self, json: String) -> Result<String, Interruption> {
        let change =
            |text: &str| Ok(Some(self.finish(text.to_owned())?).filter(|changed| changed != text));
        Ok(json_text::rewrite_with_keys(&json, change)?.unwrap_or(json))
    }

    /// See [`Filter::follow`].
    pub fn follow(&mut self, earlier: &str) {
        if earlier.is_empty() {
            return;
        }
        for link in &mut self.0 {
            if let Some(filter) = &mut link.filter {
                filter.follow(earlier);
            }
        }
    }

    /// Whether any filter reads what the run has cost.
    pub fn is_metered(&self) -> bool {
        self.0
            .iter()
            .filter_map(|link| link.filter.as_ref())
            .any(|filter| filter.is_metered())
    }

    /// See [`Filter::meter`]. The cost is worked out only if some filter wants it.
    pub fn meter(&mut self, meter: impl FnOnce() -> Meter) -> Result<(), Interruption> {
        if !self.is_metered() {
            return Ok(());
        }
        let meter = meter();
        for link in &mut self.0 {
            link.work(|filter| filter.meter(meter))?;
        }
        Ok(())
    }

    pub(super) fn add(
        &mut self,
        stage: &'a Stage,
        mut watch: Watch<'a>,
        conversation: &Conversation,
    ) -> Result<(), Interruption> {
        watch.start();
        let filter = stage.processor.filter(conversation, watch.context.clone());
        watch.pause();
        let filter = match filter {
            Ok(filter) => Some(filter),
            Err(stop) => {
                watch.stopped(stop, false)?;
                None
            }
        };
        self.0.push(Link {
            filter,
            watch,
            taken: DefaultHasher::new(),
            given: DefaultHasher::new(),
        });
        Ok(())
    }
}

impl Link<'_> {
    fn pass(&mut self, text: String, is_last: bool) -> Result<String, Interruption> {
        let mut out = String::new();
        let has_worked = self.work(|filter| {
            filter.push(&text, &mut out)?;
            if is_last {
                filter.flush(&mut out)
            } else {
                Ok(())
            }
        })?;
        if !has_worked {
            return Ok(text);
        }
        self.taken.write(text.as_bytes());
        self.given.write(out.as_bytes());
        if is_last {
            self.watch
                .passed(self.taken.finish() != self.given.finish());
        }
        Ok(out)
    }

    /// Runs `work` on the filter and times it. Returns false if the filter has failed open, now or
    /// earlier.
    fn work(
        &mut self,
        work: impl FnOnce(&mut dyn Filter) -> Result<(), Stop>,
    ) -> Result<bool, Interruption> {
        let Some(filter) = &mut self.filter else {
            return Ok(false);
        };
        self.watch.start();
        let outcome = work(filter.as_mut());
        self.watch.pause();
        match outcome {
            Ok(()) => Ok(true),
            Err(stop) => {
                self.filter = None;
                self.watch.stopped(stop, false)?;
                Ok(false)
            }
        }
    }
}
