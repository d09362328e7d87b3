//! Remembers where the matches are in the old messages of conversations, which a client sends again
//! with every step. Only positions are kept, under a keyed hash of the message.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;
use wardkey_evidence::Hash;

use super::{Finder, Scan, Span, Stretch};

/// How many messages one processor remembers.
const MAX_MESSAGES: usize = 32_768;
/// A message with more matches than this is scanned each time.
const MAX_MATCHES: usize = 16;

/// Each match of a message, with the number of the text that holds it. A message of JSON has a text
/// for each of its scalars.
type Matches = Vec<(usize, Span)>;

/// The matches of the messages that were scanned most lately.
pub(crate) struct ScanHistory(Mutex<LruCache<Hash, Matches>>);

impl Default for ScanHistory {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_MESSAGES)))
    }
}

impl ScanHistory {
    /// Begins the scan of a message. Without a `key`, it is neither looked up nor remembered.
    pub(crate) fn begin(&self, key: Option<Hash>) -> MessageScan {
        let known = key.and_then(|key| self.lock().get(&key).cloned());
        MessageScan {
            key,
            is_known: known.is_some(),
            matches: known.unwrap_or_default(),
            texts_done: 0,
        }
    }

    /// Remembers the matches of a scan that has been given all of its message's texts.
    pub(crate) fn finish(&self, scan: MessageScan) {
        if let Some(key) = scan.key
            && !scan.is_known
            && scan.matches.len() <= MAX_MATCHES
        {
            self.lock().insert(key, scan.matches);
        }
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Hash, Matches>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The scan of one message. The same message must give it the same texts, in the same order.
pub(crate) struct MessageScan {
    key: Option<Hash>,
    /// Whether `matches` are from an earlier scan. If not, they are those found so far.
    is_known: bool,
    matches: Matches,
    texts_done: usize,
}

impl MessageScan {
    /// Whether an earlier scan found nothing in the message.
    pub(crate) fn is_known_clean(&self) -> bool {
        self.is_known && self.matches.is_empty()
    }

    /// Hands `take` each stretch of the message's next text, in order.
    pub(crate) fn next_text<'a>(
        &mut self,
        text: &str,
        finders: impl FnOnce() -> Vec<Box<dyn Finder + 'a>>,
        take: impl FnMut(Stretch<'_>),
    ) {
        if self.is_known {
            self.replay(text, take);
        } else {
            self.scan(text, finders(), take);
        }
        self.texts_done += 1;
    }

    fn scan(
        &mut self,
        text: &str,
        finders: Vec<Box<dyn Finder + '_>>,
        mut take: impl FnMut(Stretch<'_>),
    ) {
        let mut end = 0;
        Scan::new(finders).push(text, true, |stretch| {
            let (Stretch::Clean(part) | Stretch::Found(_, part)) = stretch;
            let start = end;
            end += part.len();
            if let Stretch::Found(kind, _) = stretch
                && self.matches.len() <= MAX_MATCHES
            {
                self.matches
                    .push((self.texts_done, Span { start, end, kind }));
            }
            take(stretch);
        });
    }

    fn replay(&self, text: &str, mut take: impl FnMut(Stretch<'_>)) {
        let part = |start, end| text.get(start..end).unwrap_or_default();
        let mut done = 0;
        for (number, span) in &self.matches {
            if *number == self.texts_done {
                take(Stretch::Clean(part(done, span.start)));
                take(Stretch::Found(span.kind, part(span.start, span.end)));
                done = span.end;
            }
        }
        take(Stretch::Clean(part(done, text.len())));
    }
}
