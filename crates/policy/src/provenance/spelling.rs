//! Whether a text gives a whole value, and not a fragment of a longer one or something like it.

use std::cell::OnceCell;
use std::collections::HashMap;

use iban::{BaseIban, IbanLike};

use super::links::{host_and_rest, mail_domain, reads_as_a_file};
use super::numbers::is_called_an_id;
use crate::words::{self, ID_WORDS, MAX_KEY_CHARS, is_unspaced};

/// The punctuation that may stand before a word without being part of it.
pub(crate) const OPENERS: &[char] = &['\'', '‘', '*', '#'];
/// The punctuation that may stand after a word without being part of it.
pub(crate) const CLOSERS: &[char] = &['\'', '’', '*', '.', ':', '!', '?', '…', '。'];
/// The most [`OPENERS`] or [`CLOSERS`] in a row that still count as punctuation.
const MAX_MARKS: usize = 4;
/// How many occurrences of a value in one text are tried. Only a text made to waste time has the
/// value as a fragment more often than this before it has it whole.
pub(super) const MAX_OCCURRENCES: usize = 1_000;

/// Whether `c` separates values. No address or id holds such a character.
pub(crate) fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"`,;|<>()[]{}“”„«»—–،؛؟，、；：。！？（）「」『』".contains(c)
}

/// A text to search.
pub(crate) struct Text<'a> {
    /// The name of the field whose value is this text. Empty if there is none.
    key: &'a str,
    text: &'a str,
    lowercased: OnceCell<String>,
    /// Where each spelling starts in any case, by its lowercase. Present if a finder has searched.
    starts: Option<HashMap<&'a str, Vec<usize>>>,
}

impl<'a> Text<'a> {
    pub(crate) fn new(key: &'a str, text: &'a str) -> Self {
        Self {
            key,
            text,
            lowercased: OnceCell::new(),
            starts: None,
        }
    }

    pub(super) fn as_str(&self) -> &'a str {
        self.text
    }

    /// This text, in which only the spellings in `starts` are found.
    pub(super) fn with_starts(&self, starts: HashMap<&'a str, Vec<usize>>) -> Self {
        Self {
            starts: Some(starts),
            ..Self::new(self.key, self.text)
        }
    }

    fn lowercased(&self) -> &str {
        self.lowercased
            .get_or_init(|| self.text.to_ascii_lowercase())
    }
}

/// How easily a value turns up in a text by chance.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// A number, which any count, price or day may look like.
    Number,
    /// One or more words.
    Words,
    /// An address, a path or a code.
    Token,
}

/// The ways in which people write one value.
pub(crate) struct Spellings {
    pub(crate) forms: Vec<String>,
    /// Whether the value's case does not matter. If so, the forms are in lowercase.
    pub(crate) ignores_case: bool,
    is_mail: bool,
    is_link: bool,
    shape: Shape,
}

impl Spellings {
    pub(crate) fn of(value: &str, argument: &str) -> Self {
        let link = host_and_rest(value);
        let is_mail = mail_domain(value).is_some();
        let ignores_case = is_mail || link.is_some_and(|(_, rest)| rest.len() <= 1);
        let mut forms = vec![value.to_owned()];
        if let Some((host, rest)) = link {
            forms = link_forms(value, host, rest);
        } else if let Ok(iban) = value.parse::<BaseIban>() {
            forms.extend([iban.to_string(), iban.electronic_str().to_owned()]);
        } else if is_code(value) && !names_a_file(argument) {
            forms = vec![value.to_ascii_uppercase(), value.to_ascii_lowercase()];
        }
        if ignores_case {
            for form in &mut forms {
                form.make_ascii_lowercase();
            }
        }
        Self {
            forms,
            ignores_case,
            is_mail,
            is_link: link.is_some(),
            shape: shape(value),
        }
    }

    /// Whether a person's words give the value for `argument`.
    pub(crate) fn is_said_in(
        &self,
        prose: &Text<'_>,
        argument: &str,
        is_high_stakes: bool,
    ) -> bool {
        self.occurs(prose, |before, after| {
            let is_meant = self.shape != Shape::Number || {
                let number = self.forms.first().map_or("", String::as_str);
                is_called_an_id([before, number, after], argument, is_high_stakes)
            };
            is_meant && self.is_word(before, after)
        })
    }

    /// Whether the value is an address, a path or a code, which means one thing in any argument.
    pub(crate) fn is_token(&self) -> bool {
        self.shape == Shape::Token
    }

    /// Whether the value is a bare number.
    pub(crate) fn is_number(&self) -> bool {
        self.shape == Shape::Number
    }

    /// Whether the value is all of `text`.
    pub(crate) fn is(&self, text: &Text<'_>) -> bool {
        self.occurs(text, |before, after| before.is_empty() && after.is_empty())
    }

    /// Whether a tool's result gives the value for `argument`. A result has many more words than a
    /// user says, and nobody chose them, so only a token counts in the middle of a sentence.
    pub(crate) fn is_given_in(&self, result: &Text<'_>, argument: &str) -> bool {
        self.occurs(result, |before, after| match self.shape {
            Shape::Token => self.is_word(before, after),
            Shape::Words => is_field(before, after),
            Shape::Number if before.is_empty() && after.is_empty() => {
                result.key.is_empty() || identifies(result.key, argument)
            }
            Shape::Number => {
                is_field(before, after)
                    && key_before(before).is_some_and(|key| identifies(key, argument))
            }
        })
    }

    /// Whether a model could have taken the value from `text`. A mention vouches for nothing.
    pub(crate) fn is_mentioned_in(&self, text: &Text<'_>) -> bool {
        let is_apart = |before: &str, after: &str| {
            !before.ends_with(|c: char| c.is_ascii_digit())
                && !after.starts_with(|c: char| c.is_ascii_digit())
        };
        self.occurs(text, is_apart)
    }

    fn occurs(&self, text: &Text<'_>, fits: impl Fn(&str, &str) -> bool) -> bool {
        let searched = if self.ignores_case {
            text.lowercased()
        } else {
            text.text
        };
        self.forms.iter().any(|form| {
            let fits_at = |at: usize| {
                let after = searched.get(at..).and_then(|rest| rest.strip_prefix(form));
                searched
                    .get(..at)
                    .zip(after)
                    .is_some_and(|(before, after)| fits(before, after))
            };
            match &text.starts {
                Some(starts) => starts
                    .get(form.to_ascii_lowercase().as_str())
                    .is_some_and(|starts| starts.iter().copied().any(fits_at)),
                None => {
                    searched.contains(form.as_str())
                        && searched
                            .match_indices(form.as_str())
                            .take(MAX_OCCURRENCES)
                            .any(|(at, _)| fits_at(at))
                }
            }
        })
    }

    fn is_word(&self, before: &str, after: &str) -> bool {
        let is_ascii = self.forms.iter().all(|form| form.is_ascii());
        let is_break = |c: char| is_separator(c) || is_ascii && is_unspaced(c);
        let before = before
            .strip_suffix('@')
            .filter(|_| self.shape == Shape::Words)
            .unwrap_or(before);
        // The value may follow a name, as in `to='A-1'` and `mailto:ada@example.com`.
        let is_named = before.ends_with("='") || self.is_mail && before.ends_with(':');
        let after = ["'s", "’s"]
            .iter()
            .find_map(|ending| after.strip_prefix(ending))
            .unwrap_or(after);
        // A result that quotes a text keeps its line ends as escapes, and a link has no backslash.
        let is_escaped_end = self.is_link && {
            let after = after.strip_prefix(CLOSERS).unwrap_or(after);
            after.starts_with("\\n") || after.starts_with("\\\"")
        };
        let ends = |chars: &mut dyn Iterator<Item = char>, marks: &[char]| {
            chars
                .enumerate()
                .find(|(count, c)| is_break(*c) || *count == MAX_MARKS || !marks.contains(c))
                .is_none_or(|(_, c)| is_break(c))
        };
        (is_named || ends(&mut before.chars().rev(), OPENERS))
            && (is_escaped_end || ends(&mut after.chars(), CLOSERS))
    }
}

/// The ways to write `link`: with its scheme and without, and a bare site with a slash and without.
fn link_forms(link: &str, host: &str, rest: &str) -> Vec<String> {
    let scheme = if link.starts_with("http://") {
        "http://"
    } else {
        "https://"
    };
    let paths = if rest.len() <= 1 {
        vec!["", "/"]
    } else {
        vec![rest]
    };
    let mut forms = Vec::new();
    for path in paths {
        forms.push(format!("{scheme}{host}{path}"));
        // A user who mentions `README.md` has not named a site.
        if !reads_as_a_file(host) {
            forms.push(format!("{host}{path}"));
        }
    }
    forms
}

fn shape(value: &str) -> Shape {
    let is_number = |text: &str| {
        text.chars().all(|c| c.is_numeric() || c == '.') && text.matches('.').count() <= 1
    };
    if is_number(
        value
            .trim_start()
            .trim_start_matches('-')
            .trim_end_matches(|c: char| !c.is_alphanumeric()),
    ) {
        Shape::Number
    } else if value.contains(char::is_whitespace) || value.chars().all(char::is_alphabetic) {
        Shape::Words
    } else {
        Shape::Token
    }
}

/// Whether `value` is a code such as `A-1001`, which people type in either case. A value in mixed
/// case, or one that may be a path, must be spelled exactly.
fn is_code(value: &str) -> bool {
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_#".contains(&byte))
        && has(u8::is_ascii_digit)
        && has(u8::is_ascii_uppercase) != has(u8::is_ascii_lowercase)
}

/// Whether `argument` takes a name in which case matters.
fn names_a_file(argument: &str) -> bool {
    let is_file_word = |word: &String| {
        ["path", "file", "dir", "folder", "branch", "name"]
            .iter()
            .any(|start| word.starts_with(start))
    };
    words::of_name(argument).iter().any(is_file_word)
}

/// Whether what stands between `before` and `after` is a line, an item of a list, the value of a
/// `key: value` or a quotation.
fn is_field(before: &str, after: &str) -> bool {
    let is_quoted = ['"', '\'']
        .iter()
        .any(|quote| before.ends_with(*quote) && after.starts_with(*quote));
    let starts = before.is_empty()
        || ["\n", "- ", "* ", ": ", ", ", "\t"]
            .iter()
            .any(|prefix| before.ends_with(prefix));
    let ends = after.is_empty()
        || ["\n", "\r", ", ", "\t", "}"]
            .iter()
            .any(|tail| after.starts_with(tail));
    is_quoted || starts && ends
}

/// The name in `name: ` or `"name": "` at the end of `before`, if it is not the end of a sentence.
fn key_before(before: &str) -> Option<&str> {
    let quotes = ['"', '\''];
    let named = before.strip_suffix(quotes).unwrap_or(before);
    let named = named.strip_suffix(' ').unwrap_or(named).strip_suffix(':')?;
    let start = named
        .char_indices()
        .rev()
        .take(MAX_KEY_CHARS)
        .find(|(_, c)| "\n{,".contains(*c));
    let key = match start {
        Some((at, _)) => named.get(at + 1..)?,
        None => Some(named).filter(|named| named.len() <= MAX_KEY_CHARS)?,
    };
    Some(key.trim_start_matches([' ', '-']).trim_matches(quotes)).filter(|key| !key.contains(' '))
}

/// Whether a number under `key` says which thing `argument` is about, as an `amount` or a `count`
/// does not.
fn identifies(key: &str, argument: &str) -> bool {
    let key = words::of_name(key);
    let argument = words::of_name(argument);
    key.last().is_some_and(|last| {
        ID_WORDS.contains(&last.as_str())
            || argument
                .iter()
                .any(|word| word.trim_end_matches('s') == last.trim_end_matches('s'))
    })
}
