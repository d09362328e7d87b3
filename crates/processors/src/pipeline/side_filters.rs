//! The filters for the texts that stand beside a reply's own: reasoning, citations, and the calls and results of the
//! tools that a provider ran.

use std::collections::HashMap;

use serde_json::json;

use super::watch::Watch;
use super::{Interruption, Stage};
use crate::{Conversation, Filter, Stop};

const LEFT_UNCHANGED: &str = "it found something in text that the provider has signed, which cannot be changed, and let it through";

/// One piece of a text that stands beside the reply's own.
pub struct SideText<'a> {
    /// Pieces with the same place are one text.
    pub place: &'a str,
    /// The piece.
    pub text: &'a str,
    /// The provider will refuse the text if it comes back changed, so a filter can only block it or warn.
    pub is_signed: bool,
    /// Whether the text ends with this piece.
    pub is_last: bool,
}

/// The processors of the output phases that scan side texts. One leaves a trace only if it finds something.
pub struct SideFilters<'a> {
    conversation: &'a Conversation,
    links: Vec<Link<'a>>,
}

struct Link<'a> {
    stage: &'a Stage,
    watch: Watch<'a>,
    has_failed_open: bool,
    /// The texts that have begun and not ended.
    places: HashMap<String, Place<'a>>,
    /// The places whose texts have ended. A filter can be dear to make, so it is used again.
    spare: Vec<Place<'a>>,
}

/// One text on its way through one filter.
struct Place<'a> {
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
        let mut place = match self.places.remove(piece.place).or_else(|| self.spare.pop()) {
            Some(place) => place,
            None => {
                let filter = self
                    .stage
                    .processor
                    .filter(conversation, self.watch.context.clone())?;
                Place {
                    filter,
                    held: String::new(),
                    has_diverged: false,
                }
            }
        };
        let mut out = String::new();
        place.filter.push(piece.text, &mut out)?;
        if piece.is_last {
            place.filter.flush(&mut out)?;
        }

        place.held.push_str(piece.text);
        let is_same = if piece.is_last {
            place.held == out
        } else {
            place.held.starts_with(&out)
        };
        if is_same && !place.has_diverged {
            place.held.drain(..out.len());
        } else {
            let unchanged = std::mem::take(&mut place.held);
            if piece.is_signed {
                if !self.watch.has_warned() {
                    self.watch
                        .context
                        .warn(LEFT_UNCHANGED, json!({ "signed": true }));
                }
                out = unchanged;
            }
            place.has_diverged = !piece.is_last;
            self.watch.passed(!self.watch.has_warned());
        }
        if self.watch.has_warned() {
            self.watch.passed(false);
        }
        if piece.is_last {
            self.spare.push(place);
        } else {
            self.places.insert(piece.place.to_owned(), place);
        }
        Ok(out)
    }
}
