//! `batch`: joins a stream's small parts, so that a client draws less often.

use std::time::Duration;

use tokio::time::Instant;

use super::Built;
use crate::{Context, Conversation, Filter, Phase, Processor, Settings, Step, Stop};

struct Batch {
    chars: usize,
    wait: Duration,
}

pub(super) fn build(settings: &mut Settings) -> Built {
    let chars = settings.number("chars", 80, 1..=1_000_000)?;
    Ok(Box::new(Batch {
        chars,
        wait: Duration::from_millis(settings.number("millis", 200, 1..=60_000)?),
    }))
}

impl Processor for Batch {
    fn phases(&self) -> &[Phase] {
        &[Phase::OutputStream]
    }

    fn holds_reply(&self, _: &Step) -> bool {
        false
    }

    fn filter<'a>(
        &'a self,
        _: &Conversation,
        _: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        Ok(Box::new(Batching {
            batch: self,
            text: String::new(),
            chars: 0,
            since: None,
        }))
    }
}

struct Batching<'a> {
    batch: &'a Batch,
    text: String,
    chars: usize,
    since: Option<Instant>,
}

impl Filter for Batching<'_> {
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop> {
        self.text.push_str(text);
        self.chars += text.chars().count();
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if self.chars >= self.batch.chars || waited >= self.batch.wait {
            self.flush(out)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self, out: &mut String) -> Result<(), Stop> {
        out.push_str(&std::mem::take(&mut self.text));
        self.chars = 0;
        self.since = None;
        Ok(())
    }
}
