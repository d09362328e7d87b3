//! Finds the line of a TOML file that a finding is about.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;
use wardkey_policy::{Finding, Place, Severity, Turn};

use super::Located;

/// The most tables and lists that a file may have. Even the smallest takes over a kilobyte in
/// memory.
const MAX_TABLES: usize = 100_000;

/// A config file's text, and the position of each value in it.
pub(super) struct Source<'a> {
    name: &'a str,
    text: &'a str,
    /// The offset at which each line ends.
    breaks: Vec<usize>,
    tree: Option<Spanned<DeValue<'a>>>,
}

impl<'a> Source<'a> {
    /// Indexes `text`. Fails if it has too many tables, and leaves syntax errors to
    /// [`Self::parse`].
    pub(super) fn new(name: &'a str, text: &'a str) -> Result<Self, Vec<Located>> {
        let source = Self {
            name,
            text,
            breaks: text.match_indices('\n').map(|(at, _)| at).collect(),
            tree: None,
        };
        let opens = |kind| {
            matches!(
                kind,
                TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket | TokenKind::Dot
            )
        };
        if let Some(token) = toml_parser::Source::new(text)
            .lex()
            .filter(|token| opens(token.kind()))
            .nth(MAX_TABLES)
        {
            let message =
                format!("there are more than {MAX_TABLES} tables and lists by here; merge some");
            return Err(vec![source.at(
                token.span().start(),
                Severity::Error,
                message,
            )]);
        }
        let tree = DeTable::parse(text).ok();
        Ok(Self {
            tree: tree.map(|table| Spanned::new(table.span(), DeValue::Table(table.into_inner()))),
            ..source
        })
    }

    /// Deserializes the text, or returns its errors with their lines.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Vec<Located>> {
        let mut errors = Vec::new();
        if let Some(tree) = &self.tree {
            self.find_non_json(tree, &mut errors);
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        toml::from_str(self.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let message = if self.tree.is_some() {
                with_remedy(error.message())
            } else {
                self.syntax_error(at, error.message())
            };
            vec![self.at(at, Severity::Error, message)]
        })
    }

    /// Describes a syntax error, and points out any odd character on its line. Text pasted from a
    /// page or a word processor has look-alikes for quotes and spaces.
    fn syntax_error(&self, offset: usize, cause: &str) -> String {
        let line = self
            .text
            .lines()
            .nth(self.line(offset) - 1)
            .unwrap_or_default();
        let odd = line.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric());
        let remedy = odd.map_or("correct that line".to_owned(), |c| {
            format!(
                "if its U+{:04X} stands for a plain quote or space, retype it",
                u32::from(c)
            )
        });
        format!("this is not valid TOML: {cause}; {remedy}")
    }

    /// Gives a finding its line. A place that the file does not spell out, such as a default, is
    /// shown at its parent.
    pub(super) fn locate(
        &self,
        Finding {
            severity,
            place,
            message,
        }: Finding,
    ) -> Located {
        self.at(
            self.values_toward(&place)
                .last()
                .map_or(0, |node| node.span().start),
            severity,
            message,
        )
    }

    /// Whether the file spells out a value at `place`.
    pub(super) fn has(&self, place: &Place) -> bool {
        self.values_toward(place).count() > place.0.len()
    }

    /// Whether the file itself has the tool, rule or other entry in which `place` lies.
    pub(super) fn has_entry_of(&self, place: &Place) -> bool {
        self.has(&Place(place.0.iter().take(2).cloned().collect()))
    }

    /// Returns the values on the path from the root to `place`, as far as the file has them.
    fn values_toward(&self, place: &Place) -> impl Iterator<Item = &Spanned<DeValue<'a>>> {
        let mut turns = place.0.iter();
        std::iter::successors(self.tree.as_ref(), move |node| match turns.next()? {
            Turn::Key(key) => node.get_ref().get(key.as_str()),
            Turn::Index(index) => node.get_ref().get(*index),
        })
    }

    /// Reports each date, time and non-finite number under `node`. Rules see JSON, where such
    /// values would silently turn into something else.
    fn find_non_json(&self, node: &Spanned<DeValue<'_>>, errors: &mut Vec<Located>) {
        let message = match node.get_ref() {
            DeValue::Table(table) => {
                for inner in table.values() {
                    self.find_non_json(inner, errors);
                }
                return;
            }
            DeValue::Array(items) => {
                for inner in items.iter() {
                    self.find_non_json(inner, errors);
                }
                return;
            }
            DeValue::Datetime(_) => {
                "rules have no type for dates and times; put this one in quotes"
            }
            DeValue::Float(number) if !number.as_str().parse().is_ok_and(f64::is_finite) => {
                "use a finite number here"
            }
            DeValue::Float(_) | DeValue::Integer(_) | DeValue::String(_) | DeValue::Boolean(_) => {
                return;
            }
        };
        errors.push(self.at(node.span().start, Severity::Error, message.to_owned()));
    }

    fn at(&self, offset: usize, severity: Severity, message: String) -> Located {
        Located {
            file: self.name.to_owned(),
            line: self.line(offset),
            severity,
            message,
        }
    }

    fn line(&self, offset: usize) -> usize {
        self.breaks.partition_point(|end| *end < offset) + 1
    }
}

/// Adds a remedy to the parser's message. The parser speaks of Rust's types, and cannot know which
/// key belongs where.
fn with_remedy(message: &str) -> String {
    let remedies = [
        (
            "map, expected a sequence",
            "; a list of tables is written with double brackets, as in [[rules]]",
        ),
        (
            "expected a sequence",
            "; put it in brackets, as in [\"refund\"]",
        ),
        (
            "expected u32",
            "; write a whole number with no quotes or unit",
        ),
        ("unknown field `mode`", "; move it above the first [table]"),
        (
            "unknown field `retention_days`",
            "; move it above the first [table]",
        ),
        (
            "unknown field `presets`",
            "; move it above the first [table]",
        ),
        ("missing field", "; add it to this table"),
    ];
    let remedy = remedies
        .iter()
        .find(|(cause, _)| message.contains(cause))
        .map(|(_, remedy)| *remedy);
    format!("{message}{}", remedy.unwrap_or_default())
}
