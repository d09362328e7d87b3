//! Works out which tool call each piece of a streamed chat completion belongs to.
//!
//! Providers omit the index, give every call the same one, count every piece, repeat the id and the
//! name in each piece, or make up a new id for each.

use wardkey_fields::{Fields, Parsed};

use super::{kind, read_call};
use crate::dialect::arguments;
use crate::{ToolCall, check_count};

/// The calls of one streamed reply, as far as their pieces have come.
#[derive(Default)]
pub(super) struct Pieces(Vec<PartialCall>);

/// One piece, or the pieces of one call.
#[derive(Default)]
struct PartialCall {
    index: Option<i64>,
    id: String,
    name: String,
    input: String,
    nesting: Nesting,
    /// Whether this began by repeating the name of a call that was already whole. If so, it is no
    /// call unless arguments follow.
    is_echo: bool,
    form: Fields,
    inner: Fields,
}

impl Pieces {
    /// Adds a piece to its call or starts a new call, and returns the size of the piece's
    /// arguments.
    pub(super) fn add(&mut self, form: Fields) -> Parsed<usize> {
        let inner: Fields = form.or_empty(kind(&form))?;
        let index = form.get("index")?;
        let id = form.text("id")?;
        let name = inner.text("name")?;
        let input = arguments(&inner, "arguments")? + &inner.text("input")?;
        let mut piece = PartialCall {
            index,
            id,
            name,
            input,
            form,
            inner,
            ..PartialCall::default()
        };
        let size = piece.input.len();
        match self.find(&piece).and_then(|at| self.0.get_mut(at)) {
            Some(call) if !call.is_ended_by(&piece) => call.join(piece),
            ended => {
                let is_marked = piece.index.is_some() || !piece.id.is_empty();
                piece.is_echo = is_marked && ended.is_some_and(|call| call.name == piece.name);
                piece.nesting.read(&piece.input);
                self.0.push(piece);
            }
        }
        check_count(self.0.len())?;
        Ok(size)
    }

    pub(super) fn finish(&mut self) -> Parsed<Vec<ToolCall>> {
        let whole = |PartialCall {
                         id,
                         name,
                         input,
                         form,
                         inner,
                         ..
                     }| {
            let kind = kind(&form);
            let inner = inner.with("name", name);
            let key = if kind == "custom" {
                "input"
            } else {
                "arguments"
            };
            read_call(form.with("id", id).with(kind, inner.with(key, input)))
        };
        self.0
            .drain(..)
            .filter(|call| !call.is_echo || !call.input.trim().is_empty())
            .map(whole)
            .collect()
    }

    /// The position of the call that `piece` may continue.
    fn find(&self, piece: &PartialCall) -> Option<usize> {
        let has_place = |call: &PartialCall| {
            piece.index.is_none() || call.index.is_none() || piece.index == call.index
        };
        let has_id =
            |call: &PartialCall| piece.id.is_empty() || call.id.is_empty() || piece.id == call.id;
        let found = self
            .0
            .iter()
            .rposition(|call| has_place(call) && has_id(call));
        if found.is_some() || !piece.name.is_empty() {
            return found;
        }
        // A piece without a name starts no call while another call is unfinished.
        (self
            .0
            .iter()
            .rposition(|call| !piece.id.is_empty() && call.id == piece.id))
        .or_else(|| {
            self.0
                .iter()
                .rposition(|call| has_place(call) && !call.nesting.is_whole())
        })
        .or_else(|| {
            self.0
                .iter()
                .rposition(|call| !piece.input.is_empty() && !call.nesting.is_whole())
        })
    }
}

impl PartialCall {
    /// Whether `piece` starts another call, and so does not continue this one.
    fn is_ended_by(&self, piece: &Self) -> bool {
        let is_other = piece.name != self.name && piece.index.is_none() && piece.id.is_empty();
        !piece.name.is_empty() && !self.name.is_empty() && (self.nesting.is_whole() || is_other)
    }

    fn join(&mut self, piece: Self) {
        if self.id.is_empty() {
            self.id = piece.id;
        }
        if piece.name != self.name {
            self.name.push_str(&piece.name);
        }
        self.nesting.read(&piece.input);
        self.input.push_str(&piece.input);
        self.form.overlay(piece.form);
        self.inner.overlay(piece.inner);
    }
}

/// Follows the braces of a JSON object. Parsing it again for each piece would take quadratic time.
#[derive(Default)]
struct Nesting {
    /// How many braces are open. `None` before the first brace.
    depth: Option<usize>,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn read(&mut self, json: &str) {
        for byte in json.bytes() {
            match (byte, self.is_in_string) {
                _ if self.is_escaped => self.is_escaped = false,
                (b'\\', true) => self.is_escaped = true,
                (b'"', _) => self.is_in_string = !self.is_in_string,
                (b'{', false) => self.depth = Some(self.depth.unwrap_or_default() + 1),
                (b'}', false) => self.depth = self.depth.map(|depth| depth.saturating_sub(1)),
                _ => {}
            }
        }
    }

    fn is_whole(&self) -> bool {
        self.depth == Some(0)
    }
}
