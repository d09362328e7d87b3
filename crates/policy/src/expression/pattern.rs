//! The pattern of a `matches`.

use std::sync::Arc;

use regex_automata::meta::Regex;

/// A compiled pattern.
pub(super) struct CompiledPattern {
    /// With `\w`, `\d`, `\s` and `\b` for any script. Verdicts before format 4 were given by this.
    any_script: Arc<Regex>,
    /// With those classes for ASCII alone, as CEL defines them. Absent if the pattern has none.
    ascii: Option<Arc<Regex>>,
}

impl CompiledPattern {
    pub(super) fn new(source: &str) -> Result<Self, String> {
        let any_script = compile(source)?;
        let narrowed = with_ascii_classes(source);
        let ascii = if narrowed == source {
            None
        } else {
            Some(compile(&narrowed)?)
        };
        Ok(Self { any_script, ascii })
    }

    /// The regex for a [strict](crate::Facts::strict) verdict, or for any other.
    pub(super) fn regex(&self, is_strict: bool) -> Arc<Regex> {
        Arc::clone(
            self.ascii
                .as_ref()
                .filter(|_| is_strict)
                .unwrap_or(&self.any_script),
        )
    }

    /// Whether the pattern has a class whose meaning format 4 narrowed.
    pub(super) fn has_classes(&self) -> bool {
        self.ascii.is_some()
    }

    /// The memory that counts toward a policy's limit. The ASCII form is the smaller, and is left
    /// out so that a recorded policy stays within the limit.
    pub(super) fn bytes(&self) -> usize {
        self.any_script.memory_usage()
    }
}

fn compile(source: &str) -> Result<Arc<Regex>, String> {
    Regex::new(source).map(Arc::new).map_err(|error| {
        let cause = error
            .syntax_error()
            .map_or_else(|| "it is too large".to_owned(), ToString::to_string);
        format!(
            "the pattern of `matches` is not valid: {}",
            cause.lines().last().unwrap_or_default()
        )
    })
}

/// `source` with each class written out. A bracketed class may stand within another.
fn with_ascii_classes(source: &str) -> String {
    let mut written = String::new();
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        match escaped {
            Some('w') => written.push_str("[0-9A-Za-z_]"),
            Some('W') => written.push_str("[^0-9A-Za-z_]"),
            Some('d') => written.push_str("[0-9]"),
            Some('D') => written.push_str("[^0-9]"),
            Some('s') => written.push_str(r"[\t\n\f\r\x20]"),
            Some('S') => written.push_str(r"[^\t\n\f\r\x20]"),
            // `\b{start}` and its like keep their meaning.
            Some(edge @ ('b' | 'B')) if !chars.as_str().starts_with('{') => {
                written.push_str(&format!(r"(?-u:\{edge})"))
            }
            Some(other) => written.extend([c, other]),
            None => written.push(c),
        }
    }
    written
}
