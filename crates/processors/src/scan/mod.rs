//! Finds spans in a text that arrives in parts, with the same result however it is split.

mod bridge;
mod history;
mod pattern;
mod prefilter;
mod threads;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use pattern::After;

pub(crate) use bridge::Bridge;
pub(crate) use history::ScanHistory;
pub(crate) use pattern::{Candidate, Pattern, Starts};
pub(crate) use prefilter::Prefilter;
pub(crate) use threads::{MATCH, Threads};

/// How much of the text before a candidate its check may read.
const LOOKBEHIND_BYTES: usize = 64;

/// A match, with its byte positions in the whole text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) kind: &'static str,
}

/// Looks for one sort of match in a text that arrives in parts.
pub(crate) trait Finder: Send {
    /// Reads what is new in `text`, and reports each span of which it is now sure. It returns the
    /// position before which no later span can start, which is the end once the text is complete.
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize;
}

/// The part of the text that is still needed. Positions count from the start of the whole.
#[derive(Default)]
pub(crate) struct Window {
    kept: String,
    dropped: usize,
    pub(crate) is_complete: bool,
}

impl Window {
    pub(crate) fn end(&self) -> usize {
        self.dropped + self.kept.len()
    }

    /// The whole characters within `range`.
    pub(crate) fn get(&self, range: Range<usize>) -> &str {
        let start = self
            .kept
            .ceil_char_boundary(range.start.saturating_sub(self.dropped));
        let end = self
            .kept
            .floor_char_boundary(range.end.saturating_sub(self.dropped));
        self.kept.get(start..end).unwrap_or_default()
    }

    fn bytes_from(&self, at: usize) -> &[u8] {
        self.kept
            .as_bytes()
            .get(at.saturating_sub(self.dropped)..)
            .unwrap_or_default()
    }

    /// The sort of text that comes just before the byte at `at`.
    fn after(&self, at: usize) -> After {
        self.bytes_from(at.saturating_sub(3))
            .iter()
            .take(at.min(3))
            .fold(After::Gap, |after, byte| after.then(*byte))
    }

    fn before(&self, at: usize) -> &str {
        self.get(at.saturating_sub(LOOKBEHIND_BYTES)..at)
    }

    /// Drops the text before `at`, except for the lookbehind. It waits until that is over half of
    /// what is kept, so that the time spent moving the rest stays linear.
    fn drop_before(&mut self, at: usize) {
        let spare = self
            .kept
            .floor_char_boundary(at.saturating_sub(LOOKBEHIND_BYTES + self.dropped));
        if spare > self.kept.len() / 2 {
            self.kept.drain(..spare);
            self.dropped += spare;
        }
    }
}

/// A stretch of the text that later text can no longer affect.
pub(crate) enum Stretch<'a> {
    Clean(&'a str),
    /// A match, with its kind. Spans that overlap are merged, and take the kind of the one that
    /// starts first.
    Found(&'static str, &'a str),
}

/// The scan of one text by some finders.
pub(crate) struct Scan<'a> {
    finders: Vec<Box<dyn Finder + 'a>>,
    text: Window,
    /// The spans that are yet to be handled: the earliest first, and of those the longest.
    found: BinaryHeap<(Reverse<usize>, usize, &'static str)>,
    /// The earliest span, while another may still overlap it.
    open: Option<Span>,
    released: usize,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(finders: Vec<Box<dyn Finder + 'a>>) -> Self {
        Self {
            finders,
            text: Window::default(),
            found: BinaryHeap::new(),
            open: None,
            released: 0,
        }
    }

    /// Takes the next part, and hands `take` each stretch that is now settled, in order.
    pub(crate) fn push(&mut self, part: &str, is_last: bool, mut take: impl FnMut(Stretch<'_>)) {
        self.text.kept.push_str(part);
        self.text.is_complete = is_last;
        let mut report = |span: Span| self.found.push((Reverse(span.start), span.end, span.kind));
        let settled = self
            .finders
            .iter_mut()
            .map(|finder| finder.advance(&self.text, &mut report))
            .min();
        let settled = settled.unwrap_or(self.text.end());

        while let Some((Reverse(start), end, kind)) =
            self.found.peek().copied().filter(|span| span.0.0 < settled)
        {
            self.found.pop();
            match &mut self.open {
                Some(open) if start < open.end => open.end = open.end.max(end),
                _ => {
                    self.close(&mut take);
                    self.open = Some(Span { start, end, kind });
                }
            }
        }
        if self.open.is_some_and(|open| open.end <= settled) {
            self.close(&mut take);
        }
        self.release(self.open.map_or(settled, |open| open.start), &mut take);
        self.text.drop_before(self.released);
    }

    fn close(&mut self, take: &mut impl FnMut(Stretch<'_>)) {
        if let Some(Span { start, end, kind }) = self.open.take() {
            self.release(start, take);
            take(Stretch::Found(kind, self.text.get(start..end)));
            self.released = end;
        }
    }

    fn release(&mut self, until: usize, take: &mut impl FnMut(Stretch<'_>)) {
        if until > self.released {
            take(Stretch::Clean(self.text.get(self.released..until)));
            self.released = until;
        }
    }
}
