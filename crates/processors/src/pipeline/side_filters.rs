//! Filters side texts, which stand beside a reply's own text: reasoning, citations, and the calls
//! and results of the tools that a provider ran.

use std::collections::HashMap;

use serde_json::json;

use super::watch::Watch;
use super::{Interruption, Stage};
use crate::{Conversation, Filter, Stop};

const LEFT_UNCHANGED: &str = "it found something in text that the provider has signed, which cannot be changed, and let it through";

/// One piece of a text that stands beside the reply's own.
pub struct SideText<'a> {
    /// Where the text stands in the reply. Pieces with the same place are one text.
    pub place: &'a str,
    /// The text of this piece.
    pub text: &'a str,
    /// Whether the provider signed the text. It will refuse a signed text that comes back changed,
    /// so a filter can only block or warn.
    pub is_signed: bool,
    /// Whether the text ends with this piece.
    pub is_last: bool,
}

/// The processors of the output phases that scan side texts. Each leaves a trace only if it finds
/// something or fails.
pub struct SideFilters<'a> {
    conversation: &'a Conversation,
    links: Vec<Link<'a>>,
}

/// One stage in the chain, with a filter for each side text.
struct Link<'a> {
    stage: &'a Stage,
    watch: Watch<'a>,
    has_failed_open: bool,
    /// The texts that have begun and not ended.
    places: HashMap<String, TextState<'a>>,
    /// The states of texts that have ended. A filter can be costly to make, so it is used again.
    spare: Vec<TextState<'a>>,
}

/// One text on its way through one filter.
struct TextState<'a> {
    filter: Box<dyn Filter + 'a>,
    /// What the filter has taken and not given back.
    held: String,
    /// Whether the filter has given something other than it took.
    has_diverged: bool,
}

impl<'a> SideFilters<'a> {
    pub(super) fn new(conversation: &'a Conversation) -> Self {
        Self {
            conversation,
            links: Vec::new(),
        }
    }

    /// Adds `stage`, unless an earlier phase has it too.
    pub(super) fn add(&mut self, stage: &'a Stage, watch: impl FnOnce() -> Watch<'a>) {
        if !self
            .links
            .iter()
            .any(|link| std::ptr::eq(link.stage, stage))
        {
            let watch = watch().quiet();
            self.links.push(Link {
                stage,
                watch,
                has_failed_open: false,
                places: HashMap::new(),
                spare: Vec::new(),
            });
        }
    }

    /// Takes a piece of a text, and gives what of that text may now go to the client.
    pub fn push(&mut self, piece: &SideText<'_>) -> Result<String, Interruption> {
        let mut text = piece.text.to_owned();
        for link in self.links.iter_mut().filter(|link| !link.has_failed_open) {
            link.watch.start();
            let passed = link.pass(
                &SideText {
                    text: &text,
                    ..*piece
                },
                self.conversation,
            );
            link.watch.pause();
            match passed {
                Ok(passed) => text = passed,
                Err(stop) => {
                    link.watch.stopped(stop, false)?;
                    link.has_failed_open = true;
                }
            }
        }
        Ok(text)
    }
}

impl Link<'_> {
    fn pass(&mut self, piece: &SideText<'_>, conversation: &Conversation) -> Result<String, Stop> {
        let mut state = match self.places.remove(piece.place).or_else(|| self.spare.pop()) {
            Some(state) => state,
            None => {
                let filter = self
                    .stage
                    .processor
                    .filter(conversation, self.watch.context.clone())?;
                TextState {
                    filter,
                    held: String::new(),
                    has_diverged: false,
                }
            }
        };
        let mut out = String::new();
        state.filter.push(piece.text, &mut out)?;
        if piece.is_last {
            state.filter.flush(&mut out)?;
        }

        state.held.push_str(piece.text);
        let is_same = if piece.is_last {
            state.held == out
        } else {
            state.held.starts_with(&out)
        };
        if is_same && !state.has_diverged {
            state.held.drain(..out.len());
        } else {
            let unchanged = std::mem::take(&mut state.held);
            if piece.is_signed {
                if !self.watch.has_warned() {
                    self.watch
                        .context
                        .warn(LEFT_UNCHANGED, json!({ "signed": true }));
                }
                out = unchanged;
            }
            state.has_diverged = !piece.is_last;
            self.watch.passed(!self.watch.has_warned());
        }
        if self.watch.has_warned() {
            self.watch.passed(false);
        }
        if piece.is_last {
            self.spare.push(state);
        } else {
            self.places.insert(piece.place.to_owned(), state);
        }
        Ok(out)
    }
}
