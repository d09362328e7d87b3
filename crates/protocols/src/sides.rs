//! Passes the texts that stand beside a reply's own through the processors: reasoning, citations, the calls and results of the
//! provider's tools, and all of a kind that is not known.
//!
//! It works on the provider's frames, before they are taken apart. Each protocol's `sides.rs` says where such texts are.

use std::collections::HashSet;

use wardkey_fields::{Fields, Malformed};
use wardkey_processors::{Interruption, SideText, json_text};

use crate::error::Scanned;
use crate::signals::is_signed;
use crate::{ScanError, strings};

/// How many texts of one reply may be arriving in pieces at once.
const MAX_OPEN: usize = 64;
/// The place of each text that is read in one piece.
const WHOLE: &str = "";

type Check<'a> = Box<dyn FnMut(&SideText<'_>) -> Result<String, Interruption> + Send + 'a>;

/// The side texts of one reply.
pub struct Sides<'a> {
    check: Check<'a>,
    open: Vec<Open>,
    /// The blocks that are a client's calls. Their arguments are the gate's to judge.
    pub(crate) calls: HashSet<String>,
    /// Frames with the ends of texts, which go before the frame in hand.
    ready: Vec<Fields>,
}

/// How a text that arrives in pieces is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    Plain,
    Signed,
    /// It is gathered, since an escape could hide a match and a replacement could break the syntax.
    Json,
}

/// Where a piece stands.
pub(crate) struct Spot<'a> {
    /// The block or item that it belongs to.
    pub(crate) block: &'a str,
    /// Tells it from that block's other texts.
    pub(crate) name: &'a str,
    pub(crate) manner: Manner,
    pub(crate) is_last: bool,
}

/// A frame that can carry more of a text: its objects from the outermost in, each with the key that leads on. A key that
/// ends in `[]` holds a list of one.
pub(crate) type Carrier = Vec<(Fields, String)>;

struct Open {
    block: String,
    place: String,
    manner: Manner,
    carrier: Carrier,
    gathered: String,
}

impl<'a> Sides<'a> {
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

    /// The frames that go before the one that was just scanned.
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
        let mut is_own_key = true;
        let changed = json_text::rewrite_scalars(&wrapped, |scalar| {
            if std::mem::take(&mut is_own_key) || !(is_arguments || strings::is_words(scalar)) {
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

    /// Has `scan` work on the object at `key`, or on each in the list there.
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
            list.iter_mut().try_for_each(|inner| scan(self, inner))?;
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
        Spot {
            block,
            name,
            manner,
            is_last,
        }: Spot<'_>,
        carrier: impl FnOnce(&Fields) -> Carrier,
    ) -> Scanned<()> {
        if !holder.raw(key).is_some_and(|raw| raw.starts_with('"')) {
            return self.member(holder, key, manner == Manner::Signed);
        }
        let (text, place) = (
            holder.text(key).map_err(ScanError::Unreadable)?,
            format!("{block}/{name}/{key}"),
        );
        let mut open = match self.open.iter().position(|open| open.place == place) {
            Some(at) => self.open.remove(at),
            None => Open {
                block: block.to_owned(),
                place,
                manner,
                carrier: carrier(holder),
                gathered: String::new(),
            },
        };
        holder.set(key, self.advance(&mut open, &text, is_last)?);
        self.open.extend((!is_last).then_some(open));
        if self.open.len() > MAX_OPEN {
            return Err(ScanError::Unreadable(Malformed(format!(
                "it has more than {MAX_OPEN} unfinished texts"
            ))));
        }
        Ok(())
    }

    fn end(&mut self, is_ended: impl Fn(&Open) -> bool) -> Scanned<()> {
        for mut open in Vec::from_iter(self.open.extract_if(.., |open| is_ended(open))) {
            let rest = self.advance(&mut open, "", true)?;
            self.ready.extend(
                (!rest.is_empty())
                    .then(|| fill(open.carrier, &rest))
                    .flatten(),
            );
        }
        Ok(())
    }

    fn advance(&mut self, open: &mut Open, text: &str, is_last: bool) -> Scanned<String> {
        if open.manner != Manner::Json {
            let is_signed = open.manner == Manner::Signed;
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

fn fill(mut carrier: Carrier, text: &str) -> Option<Fields> {
    let (innermost, key) = carrier.pop()?;
    Some(
        carrier
            .into_iter()
            .rfold(
                innermost.with(&key, text),
                |inner, (outer, key)| match key.strip_suffix("[]") {
                    Some(key) => outer.with(key, [inner]),
                    None => outer.with(&key, inner),
                },
            ),
    )
}
