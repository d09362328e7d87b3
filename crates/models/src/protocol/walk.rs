//! One walk over a request both reads its conversation and writes it back, so the two cannot disagree
//! on which part is which.

use wardkey_evidence::Hash;
use wardkey_processors::{Role, ToolUse};
use wardkey_wire::{Fields, Malformed, Parsed};

use crate::calls::MAX_ID_BYTES;

/// The types of the blocks whose text a user passes on, and did not write.
const ATTACHMENTS: &[&str] = &["document", "search_result", "file", "input_file"];

/// One message of the neutral conversation.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) role: Role,
    pub(crate) text: String,
    /// A result has only the id.
    pub(crate) tool: Option<ToolUse>,
    pub(crate) is_error: bool,
    /// What brought it, if neither its role nor a client's tool did: `attachment`, or a tool that the provider ran.
    pub(crate) source: Option<String>,
    /// Its position in the request's list of messages or items. Absent: it is beside that list.
    pub(crate) entry: Option<usize>,
    /// If it is a provider's compaction of the history before it, a hash of that.
    pub(crate) compaction: Option<Hash>,
}

impl Part {
    pub(super) fn by(role: Role) -> Self {
        Self {
            role,
            text: String::new(),
            tool: None,
            is_error: false,
            source: None,
            entry: None,
            compaction: None,
        }
    }

    pub(super) fn call(id: String, name: String, text: String) -> Self {
        Self { text, tool: Some(ToolUse { id: short(id), name: short(name) }), ..Self::by(Role::Assistant) }
    }

    /// The same, as brought by `source`. A client's tool answers for all that is in its result, and a search
    /// for tools finds only the client's own.
    pub(super) fn brought_by(&self, source: &str) -> Self {
        let is_foreign = self.role != Role::Tool && !source.starts_with("tool_search");
        Self { source: is_foreign.then(|| short(source.to_owned())), ..self.clone() }
    }

    pub(super) fn result(id: String, is_error: bool) -> Self {
        Self { tool: Some(ToolUse { id: short(id), name: String::new() }), is_error, ..Self::by(Role::Tool) }
    }
}

/// Each part of a result gets a copy of its call's id and name, so a hash stands for a long one.
fn short(label: String) -> String {
    if label.len() > MAX_ID_BYTES { Hash::of(label).to_string() } else { label }
}

pub(crate) enum Edit {
    Keep,
    Replace(String),
    Remove,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Part) -> Edit;

/// What became of a piece of JSON, from the weakest to the strongest reason to keep its holder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// It is no part of the conversation, and goes if all beside it do.
    Aside,
    Gone,
    Same,
    Changed,
}

impl Fate {
    /// Of a holder with these two in it.
    pub(super) fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Gone, Self::Same) => Self::Changed,
            (_, strongest) => strongest,
        }
    }
}

impl Edit {
    /// Has `replace` make a replacement.
    pub(super) fn apply(self, replace: impl FnOnce(String) -> Parsed<()>) -> Parsed<Fate> {
        match self {
            Self::Keep => Ok(Fate::Same),
            Self::Replace(text) => replace(text).map(|()| Fate::Changed),
            Self::Remove => Ok(Fate::Gone),
        }
    }
}

pub(super) fn role(message: &Fields) -> Parsed<Role> {
    match message.text("role")?.as_str() {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        "tool" | "function" => Ok(Role::Tool),
        _ => Err(Malformed::new("a message's `role` is none of system, developer, user, assistant and tool")),
    }
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::System => "system",
        Role::Assistant => "assistant",
        Role::User | Role::Tool => "user",
    }
}

/// Walks the objects in the list at `key`.
pub(super) fn each(
    holder: &mut Fields,
    key: &str,
    mut walk: impl FnMut(&mut Fields) -> Parsed<Fate>,
) -> Parsed<Fate> {
    let (mut kept, mut all) = (Vec::new(), Fate::Aside);
    for mut item in holder.or_empty::<Vec<Fields>>(key)? {
        let fate = walk(&mut item)?;
        all = all.and(fate);
        kept.extend((fate != Fate::Gone).then_some(item));
    }
    match all {
        Fate::Changed => holder.set(key, kept),
        Fate::Gone => holder.remove(key),
        Fate::Aside | Fate::Same => {}
    }
    Ok(all)
}

/// A visitor that tells `visit` which entry of the history each part is in.
pub(super) fn in_entry(entry: usize, visit: Visit<'_>) -> impl FnMut(Part) -> Edit {
    move |part| visit(Part { entry: Some(entry), ..part })
}

/// Shows a provider's compaction, which is an item of one protocol and a block of another.
pub(super) fn compaction(item: &Fields, visit: Visit<'_>) -> Parsed<Fate> {
    let texts = ["content", "encrypted_content", "signature"].map(|key| item.text(key).unwrap_or_default());
    let hash = Hash::of(serde_json::json!(texts).to_string());
    opaque(&Part { compaction: Some(hash), ..Part::by(Role::Assistant) }, visit)
}

/// Walks the string at `key`.
pub(super) fn text(holder: &mut Fields, key: &str, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    match visit(Part { text: holder.text(key)?, ..part.clone() }) {
        Edit::Keep => return Ok(Fate::Same),
        Edit::Replace(text) => holder.set(key, text),
        Edit::Remove => {
            holder.remove(key);
            return Ok(Fate::Gone);
        }
    }
    Ok(Fate::Changed)
}

/// Walks the content at `key`, which is a string or a list of blocks.
pub(super) fn content(holder: &mut Fields, key: &str, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    let fate = match holder.raw(key) {
        Some(json) if json.starts_with('[') => each(holder, key, |item| block(item, part, visit))?,
        Some(_) => text(holder, key, part, visit)?,
        None => Fate::Aside,
    };
    // A call has returned even if its result is empty.
    if fate == Fate::Aside && part.role == Role::Tool { opaque(part, visit) } else { Ok(fate) }
}

/// Walks one block of content.
pub(super) fn block(block: &mut Fields, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    let kind = block.text("type")?;
    let source =
        kind.strip_suffix("_tool_result").or(ATTACHMENTS.contains(&kind.as_str()).then_some("attachment"));
    let foreign = source.map(|source| part.brought_by(source));
    let part = foreign.as_ref().unwrap_or(part);
    let inner = |item: &mut Fields, visit: Visit<'_>| {
        if item.has("text") { text(item, "text", part, visit) } else { opaque(part, visit) }
    };
    match kind.as_str() {
        "thinking" | "redacted_thinking" => Ok(Fate::Aside),
        "compaction" => compaction(block, visit),
        "search_result" => each(block, "content", |item| inner(item, visit)),
        "document" => {
            let mut source: Fields = block.or_empty("source")?;
            let fate = match source.text("type")?.as_str() {
                "text" => text(&mut source, "data", part, visit)?,
                "content" if source.text("content").is_ok() => text(&mut source, "content", part, visit)?,
                "content" => each(&mut source, "content", |item| inner(item, visit))?,
                _ => return opaque(part, visit),
            };
            block.set("source", source);
            Ok(fate)
        }
        _ => inner(block, visit),
    }
}

/// Shows something that has no text. It can be removed, but not changed.
pub(super) fn opaque(part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    Ok(if matches!(visit(part.clone()), Edit::Remove) { Fate::Gone } else { Fate::Same })
}
