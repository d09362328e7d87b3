//! `cost`: reports what a run costs as it goes, and stops it at a limit.

use serde_json::json;

use super::Built;
use crate::{Context, Conversation, Filter, Meter, Phase, Processor, Settings, Step, Stop};

/// The cost is estimated for each part of a stream, and one in this many estimates is reported.
const READINGS_PER_EVENT: u32 = 25;

struct Cost {
    limit_usd: f64,
}

pub(super) fn build(settings: &mut Settings) -> Built {
    Ok(Box::new(Cost {
        limit_usd: settings.number("limit_usd", 1.0, 0.0..=1_000_000.0)?,
    }))
}

impl Processor for Cost {
    fn phases(&self) -> &[Phase] {
        &[Phase::OutputStream]
    }

    fn holds_reply(&self, _: &Step) -> bool {
        false
    }

    fn filter<'a>(
        &'a self,
        conversation: &Conversation,
        context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        Ok(Box::new(Tracker {
            limit_usd: self.limit_usd,
            model: conversation.model().to_owned(),
            context,
            readings: 0,
            has_guessed: false,
        }))
    }
}

struct Tracker<'a> {
    limit_usd: f64,
    model: String,
    context: Context<'a>,
    readings: u32,
    has_guessed: bool,
}

impl Filter for Tracker<'_> {
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop> {
        out.push_str(text);
        Ok(())
    }

    fn is_metered(&self) -> bool {
        true
    }

    fn meter(
        &mut self,
        Meter {
            run_usd,
            is_guess,
            is_final,
        }: Meter,
    ) -> Result<(), Stop> {
        if is_guess && !self.has_guessed {
            self.has_guessed = true;
            let reason = format!(
                "the price of this call to `{}` is a guess; give it one under [prices]",
                self.model
            );
            self.context.warn(&reason, json!({ "model": self.model }));
        }
        // A reply that has ended is already paid for, so it is let through. The next step is
        // blocked.
        if run_usd >= self.limit_usd && !is_final {
            return Err(Stop::Abort {
                reason: format!("the run has reached its limit of ${}", self.limit_usd),
                metadata: json!({ "run_usd": run_usd, "limit_usd": self.limit_usd }),
            });
        }
        if is_final || self.readings.is_multiple_of(READINGS_PER_EVENT) {
            let mut data =
                json!({ "run_usd": run_usd, "limit_usd": self.limit_usd, "final": is_final });
            if is_guess && let Some(members) = data.as_object_mut() {
                members.insert("guessed".to_owned(), true.into());
            }
            self.context.emit("cost", data);
        }
        self.readings = self.readings.wrapping_add(1);
        Ok(())
    }
}
