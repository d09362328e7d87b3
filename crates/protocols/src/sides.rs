//! Passes a reply's side texts through the processors. A side text is any text beside the reply's
//! own: reasoning, citations, the calls and results of the provider's tools, and everything of an
//! unknown kind.
//!
//! The scan works on the provider's frames, before they are taken apart. Each protocol's `sides.rs`
//! says where its side texts are.

use std::collections::HashSet;

use wardkey_fields::{Fields, Malformed};
use wardkey_processors::{Interruption, SideText, json_text};

use crate::error::Scanned;
use crate::signatures::is_signed;
use crate::{ScanError, strings};

/// How many texts of one reply may be arriving in pieces at once.
const MAX_OPEN: usize = 64;
/// The `SideText::place` of every text that is read in one piece.
const WHOLE: &str = "";

type Check<'a> = Box<dyn FnMut(&SideText<'_>) -> Result<String, Interruption> + Send + 'a>;

/// Scans the side texts of one reply, which are the texts beside the reply's own.
pub struct SideTextScanner<'a> {
    check: Check<'a>,
    open: Vec<OpenText>,
    /// The blocks that are a client's calls. Their arguments are the gate's to judge.
    pub(crate) calls: HashSet<String>,
    /// Frames that carry the held-back ends of texts. They go before the frame being scanned.
    ready: Vec<Fields>,
}

/// How a text that arrives in pieces is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScanMode {
    Plain,
    Signed,
    /// JSON, which is scanned only once it is whole, since an escape could hide a match and a
    /// replacement could break the syntax.
    Json,
}

/// Which text a piece belongs to, and how to scan it.
pub(crate) struct PieceOf<'a> {
    /// The block or item that the text is in.
    pub(crate) block: &'a str,
    /// Tells the text from the other texts of its block.
    pub(crate) name: &'a str,
    pub(crate) mode: ScanMode,
    pub(crate) is_last: bool,
}

/// A frame that can carry more of a text: its objects from the outermost in, each with the key that
/// leads on. A key that ends in `[]` holds a list of one.
pub(crate) type Carrier = Vec<(Fields, String)>;

/// A text that is still arriving in pieces.
struct OpenText {
    block: String,
    place: String,
    mode: ScanMode,
    carrier: Carrier,
    gathered: String,
}

impl<'a> SideTextScanner<'a> {
    /// A scanner that passes each piece of text to `check`, which returns the text that may go on.
    pub fn new(
        check: impl FnMut(&SideText<'_>) -> Result<String, Interruption> + Send + 'a,
    ) -> Self {
        Self {
            check: Box::new(check),
            open: Vec::new(),
            calls: HashSet::new(),
            ready: Vec::new(),
        }
    }

    /// Takes the frames that must go before the frame that was just scanned.
    pub fn take_ready(&mut self) -> Vec<Fields> {
        std::mem::take(&mut self.ready)
    }

    /// Ends every text that is still arriving.
    pub fn end_all(&mut self) -> Scanned<()> {
        self.end(|_| true)
    }

    pub(crate) fn end_block(&mut self, block: &str) -> Scanned<()> {
        self.end(|open| open.block == block)
    }

    /// Scans each member of `holder` but those in `skipped`.
    pub(crate) fn members(&mut self, holder: &mut Fields, skipped: &[&str]) -> Scanned<()> {
        let is_signed = is_signed(holder);
        for key in holder
            .keys()
            .iter()
            .filter(|key| !skipped.contains(&key.as_str()))
        {
            self.member(holder, key, is_signed)?;
        }
        Ok(())
    }

    /// Scans all the words in one member.
    pub(crate) fn member(
        &mut self,
        holder: &mut Fields,
        key: &str,
        is_signed: bool,
    ) -> Scanned<()> {
        let Some(raw) = holder
            .raw(key)
            .filter(|raw| raw.starts_with(['"', '[', '{']))
        else {
            return Ok(());
        };
        // The model wrote a call's arguments, so each number in those may be a value too.
        let is_arguments = matches!(key, "input" | "arguments") && !raw.starts_with('"');
        let wrapped = format!("{{{}:{raw}}}", serde_json::json!(key));
        let mut is_wrapper_key = true;
        let changed = json_text::rewrite_scalars(&wrapped, |scalar| {
            if std::mem::take(&mut is_wrapper_key) || !(is_arguments || strings::is_words(scalar)) {
                Ok(None)
            } else if json_text::is_json(scalar.value) {
                self.json(scalar.value, is_signed)
            } else {
                scalar.rewrite_with_key(|text| self.whole(text, is_signed))
            }
        })?;
        if let Some(changed) = changed {
            holder.overlay(Fields::parse(changed.as_bytes()).map_err(ScanError::Unreadable)?);
        }
        Ok(())
    }

    /// Runs `scan` on the object at `key`, or on each object in the list there. Any other value is
    /// scanned as a plain member.
    pub(crate) fn within(
        &mut self,
        holder: &mut Fields,
        key: &str,
        mut scan: impl FnMut(&mut Self, &mut Fields) -> Scanned<()>,
    ) -> Scanned<()> {
        if let Ok(Some(mut inner)) = holder.get::<Fields>(key) {
            scan(self, &mut inner)?;
            holder.set(key, inner);
        } else if let Ok(Some(mut list)) = holder.get::<Vec<Fields>>(key) {
            for inner in &mut list {
                scan(self, inner)?;
            }
            holder.set(key, list);
        } else {
            self.member(holder, key, false)?;
        }
        Ok(())
    }

    /// Scans the string at `key` as a piece of a longer text, and leaves there what may go on now.
    pub(crate) fn piece(
        &mut self,
        holder: &mut Fields,
        key: &str,
        PieceOf {
            block,
            name,
            mode,
            is_last,
        }: PieceOf<'_>,
        carrier: impl FnOnce(&Fields) -> Carrier,
    ) -> Scanned<()> {
        if !holder.raw(key).is_some_and(|raw| raw.starts_with('"')) {
            return self.member(holder, key, mode == ScanMode::Signed);
        }
        let text = holder.text(key).map_err(ScanError::Unreadable)?;
        let place = format!("{block}/{name}/{key}");
        let mut open = match self.open.iter().position(|open| open.place == place) {
            Some(at) => self.open.remove(at),
            None => OpenText {
                block: block.to_owned(),
                place,
                mode,
                carrier: carrier(holder),
                gathered: String::new(),
            },
        };
        holder.set(key, self.advance(&mut open, &text, is_last)?);
        if !is_last {
            self.open.push(open);
        }
        if self.open.len() > MAX_OPEN {
            return Err(ScanError::Unreadable(Malformed(format!(
                "it has more than {MAX_OPEN} unfinished texts"
            ))));
        }
        Ok(())
    }

    fn end(&mut self, is_ended: impl Fn(&OpenText) -> bool) -> Scanned<()> {
        for mut open in Vec::from_iter(self.open.extract_if(.., |open| is_ended(open))) {
            let rest = self.advance(&mut open, "", true)?;
            if !rest.is_empty()
                && let Some(frame) = fill(open.carrier, &rest)
            {
                self.ready.push(frame);
            }
        }
        Ok(())
    }

    /// Adds a piece to the `open` text, and returns the text that may go on now.
    fn advance(&mut self, open: &mut OpenText, text: &str, is_last: bool) -> Scanned<String> {
        if open.mode != ScanMode::Json {
            let is_signed = open.mode == ScanMode::Signed;
            return Ok((self.check)(&SideText {
                place: &open.place,
                text,
                is_signed,
                is_last,
            })?);
        }
        open.gathered.push_str(text);
        if !is_last {
            return Ok(String::new());
        }
        Ok(self
            .json(&open.gathered, false)?
            .unwrap_or_else(|| std::mem::take(&mut open.gathered)))
    }

    fn json(&mut self, json: &str, is_signed: bool) -> Scanned<Option<String>> {
        json_text::rewrite_with_keys(json, |text| self.whole(text, is_signed))
    }

    fn whole(&mut self, text: &str, is_signed: bool) -> Scanned<Option<String>> {
        let checked = (self.check)(&SideText {
            place: WHOLE,
            text,
            is_signed,
            is_last: true,
        })?;
        Ok((checked != text).then_some(checked))
    }
}

/// Builds the frame that `carrier` describes, with `text` in its innermost object.
fn fill(mut carrier: Carrier, text: &str) -> Option<Fields> {
    let (innermost, key) = carrier.pop()?;
    let mut frame = innermost.with(&key, text);
    for (outer, key) in carrier.into_iter().rev() {
        frame = match key.strip_suffix("[]") {
            Some(key) => outer.with(key, [frame]),
            None => outer.with(&key, frame),
        };
    }
    Some(frame)
}
