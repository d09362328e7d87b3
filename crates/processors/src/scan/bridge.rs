//! Finds the end of a match that began in an earlier text.

use super::{Finder, Span, Window};

pub(crate) struct Bridge<'a> {
    /// The finders that may still find a match across the seam.
    finders: Vec<Box<dyn Finder + 'a>>,
    /// The earlier text, followed by the new text.
    joined: Window,
    /// Where the new text starts in `joined`.
    seam: usize,
}

impl<'a> Bridge<'a> {
    pub(crate) fn boxed(earlier: &str, finders: Vec<Box<dyn Finder + 'a>>) -> Box<dyn Finder + 'a> {
        let joined = Window {
            kept: earlier.to_owned(),
            ..Window::default()
        };
        Box::new(Self {
            finders,
            joined,
            seam: earlier.len(),
        })
    }
}

impl Finder for Bridge<'_> {
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize {
        if !self.finders.is_empty() {
            self.joined
                .kept
                .push_str(text.get(self.joined.end() - self.seam..text.end()));
            self.joined.is_complete = text.is_complete;
        }
        let seam = self.seam;
        let mut report = |Span { start, end, kind }| {
            if start < seam && seam < end {
                found(Span {
                    start: 0,
                    end: end - seam,
                    kind,
                });
            }
        };
        self.finders
            .retain_mut(|finder| finder.advance(&self.joined, &mut report) < seam);
        if self.finders.is_empty() {
            text.end()
        } else {
            0
        }
    }
}
