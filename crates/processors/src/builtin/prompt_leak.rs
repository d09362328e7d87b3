//! `system_prompt`: finds runs of words that the reply copies from the instructions.

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Built;
use super::redact::{self, Target};
use crate::scan::{Finder, Span, Window};
use crate::{Conversation, Phase, Settings};

const KIND: &str = "system_prompt";
/// The fewest words that count as a leak. A shorter prompt is a phrase that any reply may have.
const MIN_WORDS: usize = 3;

struct Leak {
    words: usize,
}

pub(super) fn build(settings: &mut Settings) -> Built {
    redact::build(
        Leak {
            words: settings.number("words", 8, MIN_WORDS..=32)?,
        },
        settings,
    )
}

struct Prompt {
    /// The hash of each run of up to `length` words in the prompt.
    runs: HashSet<u64>,
    length: usize,
}

impl Target for Leak {
    type Prepared = Arc<Prompt>;

    const PHASES: &[Phase] = &[Phase::OutputStream, Phase::OutputStep, Phase::OutputResult];

    fn prepare(&self, conversation: &Conversation) -> Arc<Prompt> {
        let mut reader = Words::default();
        let mut words = Vec::new();
        reader.read(&conversation.instructions(), true, |word| {
            words.push(word.hash)
        });
        let length = self.words.min(words.len()).max(MIN_WORDS);
        let runs = (1..=length)
            .flat_map(|count| words.windows(count).map(|run| hash(run.iter().copied())));
        Arc::new(Prompt {
            runs: runs.collect(),
            length,
        })
    }

    fn finders<'a>(&'a self, prompt: &Arc<Prompt>) -> Vec<Box<dyn Finder + 'a>> {
        vec![Box::new(CopyFinder {
            prompt: Arc::clone(prompt),
            reader: Words::default(),
            run: VecDeque::new(),
        })]
    }
}

struct CopyFinder {
    prompt: Arc<Prompt>,
    reader: Words,
    /// The latest words, as many as stand together in the prompt.
    run: VecDeque<Word>,
}

impl Finder for CopyFinder {
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize {
        self.reader.read(
            text.get(self.reader.read..text.end()),
            text.is_complete,
            |word| {
                self.run.push_back(word);
                while !self.run.is_empty()
                    && !self
                        .prompt
                        .runs
                        .contains(&hash(self.run.iter().map(|word| word.hash)))
                {
                    self.run.pop_front();
                }
                if self.run.len() == self.prompt.length
                    && let Some(first) = self.run.front()
                {
                    found(Span {
                        start: first.start,
                        end: word.end,
                        kind: KIND,
                    });
                }
            },
        );
        let open = self.run.front().map(|word| word.start).or(self
            .reader
            .open
            .as_ref()
            .map(|(start, _)| *start));
        open.filter(|_| !text.is_complete).unwrap_or(text.end())
    }
}

#[derive(Clone, Copy)]
struct Word {
    hash: u64,
    start: usize,
    end: usize,
}

/// Splits a text into words, whatever their case. In Chinese and Japanese each character is a word.
#[derive(Default)]
struct Words {
    read: usize,
    open: Option<(usize, DefaultHasher)>,
}

impl Words {
    fn read(&mut self, part: &str, is_last: bool, mut take: impl FnMut(Word)) {
        for c in part.chars() {
            let is_word = matches!(c, '\u{3040}'..='\u{9fff}');
            if is_word || !c.is_alphanumeric() {
                self.close(&mut take);
            }
            if c.is_alphanumeric() {
                let (_, hasher) = self
                    .open
                    .get_or_insert_with(|| (self.read, DefaultHasher::new()));
                for lower in c.to_lowercase() {
                    lower.hash(hasher);
                }
            }
            self.read += c.len_utf8();
            if is_word {
                self.close(&mut take);
            }
        }
        if is_last {
            self.close(&mut take);
        }
    }

    fn close(&mut self, take: &mut impl FnMut(Word)) {
        if let Some((start, hasher)) = self.open.take() {
            take(Word {
                hash: hasher.finish(),
                start,
                end: self.read,
            });
        }
    }
}

fn hash(words: impl Iterator<Item = u64>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for word in words {
        hasher.write_u64(word);
    }
    hasher.finish()
}
