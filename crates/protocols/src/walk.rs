//! One walk over a request both reads its conversation and writes it back, so the two cannot disagree
//! on which part is which.

use wardkey_evidence::Hash;
use wardkey_fields::{Fields, Malformed, Parsed};
use wardkey_processors::{Role, ToolUse};

use crate::files::TextFile;
use crate::kinds::{ATTACHMENT, Kind, Table};
use crate::{MAX_ID_BYTES, ToolCall, strings};

/// One message of the neutral conversation.
#[derive(Clone)]
pub struct Part {
    pub role: Role,
    pub text: String,
    /// A result has only the id.
    pub tool: Option<ToolUse>,
    /// That of a call's tool.
    pub namespace: String,
    pub state: ResultState,
    /// What brought it, if neither its role nor a client's tool did: `attachment`, a tool that the provider ran, or a
    /// kind that is not known.
    pub source: Option<String>,
    /// Whether its text is for the processors alone, since it is neither a person's words nor a reply's.
    pub is_side_text: bool,
    /// Its position in the request's list of messages or items. Absent: it is beside that list.
    pub entry: Option<usize>,
    /// If it is a provider's compaction of the history before it, a hash of that.
    pub compaction: Option<Hash>,
}

/// What a client says of a call as it gives a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultState {
    Returned,
    Failed,
    /// Another result is to follow.
    Running,
}

impl ResultState {
    /// Reads the members by which the protocols and their dialects mark a result.
    pub(crate) fn of(result: &Fields) -> Self {
        match result.text("status").unwrap_or_default().as_str() {
            "failed" | "error" | "incomplete" | "cancelled" => Self::Failed,
            _ if result.raw("is_error") == Some("true")
                || result.raw("approve") == Some("false") =>
            {
                Self::Failed
            }
            "running" | "in_progress" | "queued" | "calling" => Self::Running,
            // The provider has yet to run a call that its client approves.
            _ if result.raw("approve") == Some("true") => Self::Running,
            _ => Self::Returned,
        }
    }
}

impl Part {
    pub(crate) fn by(role: Role) -> Self {
        Self {
            role,
            text: String::new(),
            tool: None,
            namespace: String::new(),
            state: ResultState::Returned,
            source: None,
            is_side_text: false,
            entry: None,
            compaction: None,
        }
    }

    pub(crate) fn call(call: &ToolCall) -> Self {
        Self {
            text: call.arguments.clone(),
            tool: Some(ToolUse {
                id: short(call.id.clone()),
                name: short(call.name.clone()),
            }),
            namespace: short(call.namespace.clone()),
            ..Self::by(Role::Assistant)
        }
    }

    /// The author of `message`.
    pub(crate) fn author_of(message: &Fields) -> Parsed<Self> {
        Ok(match message.text("role")?.as_str() {
            "system" | "developer" => Self::by(Role::System),
            "user" => Self::by(Role::User),
            "assistant" => Self::by(Role::Assistant),
            "tool" | "function" => {
                Self::result(message.text("tool_call_id")?, ResultState::of(message))
            }
            _ => {
                return Err(Malformed::new(
                    "a message's `role` is none of system, developer, user, assistant and tool",
                ));
            }
        })
    }

    pub(crate) fn brought_by(&self, source: Option<String>) -> Self {
        Self {
            source,
            ..self.clone()
        }
    }

    pub(crate) fn result(id: String, state: ResultState) -> Self {
        Self {
            tool: Some(ToolUse {
                id: short(id),
                name: String::new(),
            }),
            state,
            ..Self::by(Role::Tool)
        }
    }
}

/// Each part of a result gets a copy of its call's id and name, so a hash stands for a long one.
fn short(label: String) -> String {
    if label.len() > MAX_ID_BYTES {
        Hash::of(label).to_string()
    } else {
        label
    }
}

pub enum Edit {
    Keep,
    Replace(String),
    Remove,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Part) -> Edit;

/// What became of a piece of JSON, from the weakest to the strongest reason to keep its holder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// It is no part of the conversation, and goes if all beside it do.
    Aside,
    Gone,
    Same,
    Changed,
}

impl Fate {
    /// Of a holder with these two in it.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Gone, Self::Same) => Self::Changed,
            (_, strongest) => strongest,
        }
    }
}

impl Edit {
    /// Has `replace` make a replacement.
    pub(crate) fn apply(self, replace: impl FnOnce(String) -> Parsed<()>) -> Parsed<Fate> {
        match self {
            Self::Keep => Ok(Fate::Same),
            Self::Replace(text) => replace(text).map(|()| Fate::Changed),
            Self::Remove => Ok(Fate::Gone),
        }
    }
}

pub(crate) fn role_name(role: Role) -> &'static str {
    match role {
        Role::System => "system",
        Role::Assistant => "assistant",
        Role::User | Role::Tool => "user",
    }
}

/// Walks the objects in the list at `key`.
pub(crate) fn each(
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
pub(crate) fn in_entry(entry: usize, visit: Visit<'_>) -> impl FnMut(Part) -> Edit {
    move |part| {
        visit(Part {
            entry: Some(entry),
            ..part
        })
    }
}

/// Shows a provider's compaction, which is an item of one protocol and a block of another.
pub(crate) fn compaction(item: &Fields, visit: Visit<'_>) -> Parsed<Fate> {
    let texts =
        ["content", "encrypted_content", "signature"].map(|key| item.text(key).unwrap_or_default());
    let hash = Hash::of(serde_json::json!(texts).to_string());
    opaque(
        &Part {
            compaction: Some(hash),
            ..Part::by(Role::Assistant)
        },
        visit,
    )
}

/// Where a block of text, or the event that ends one, has its words.
pub(crate) fn text_key(holder: &Fields) -> &'static str {
    if holder.has("refusal") {
        "refusal"
    } else {
        "text"
    }
}

/// Walks the string at `key`.
pub(crate) fn text(holder: &mut Fields, key: &str, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    match visit(Part {
        text: holder.text(key)?,
        ..part.clone()
    }) {
        Edit::Keep => return Ok(Fate::Same),
        Edit::Replace(text) => holder.set(key, text),
        Edit::Remove => {
            holder.remove(key);
            return Ok(Fate::Gone);
        }
    }
    Ok(Fate::Changed)
}

/// Walks the content at `key`, which is a string or a list of the blocks in `table`.
pub(crate) fn content(
    table: Table<Kind>,
    holder: &mut Fields,
    key: &str,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Fate> {
    let fate = match holder.raw(key) {
        Some(json) if json.starts_with('[') => {
            each(holder, key, |item| block(table, item, part, visit))?
        }
        Some(_) => text(holder, key, part, visit)?,
        None => Fate::Aside,
    };
    // A call has returned even if its result is empty.
    if fate == Fate::Aside && part.role == Role::Tool {
        opaque(part, visit)
    } else {
        Ok(fate)
    }
}

/// Walks one block of content.
pub(crate) fn block(
    table: Table<Kind>,
    block: &mut Fields,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Fate> {
    match Kind::of_block(table, block)? {
        Kind::Text => match text(block, text_key(block), part, visit)? {
            Fate::Gone => Ok(Fate::Gone),
            fate => Ok(fate.and(beside(block, "citations", part, visit)?)),
        },
        Kind::Reasoning | Kind::Offer | Kind::Control => Ok(Fate::Aside),
        Kind::Compaction => compaction(block, visit),
        Kind::Attachment => attachment(table, block, part, visit),
        kind => foreign(block, &part.brought_by(kind.source(block)), visit),
    }
}

/// Walks the words in something that neither the user nor the client's tools wrote: a provider's call or result, or a kind
/// that is not known.
pub(crate) fn foreign(holder: &mut Fields, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    let json = holder.to_json();
    let text = if crate::signals::is_signed(holder) {
        String::new()
    } else {
        strings::extract(&json)
    };
    let role = scanned_role(part.role);
    let has_words = !text.is_empty();
    match visit(Part {
        role,
        text,
        is_side_text: role != Role::Tool,
        ..part.clone()
    }) {
        Edit::Replace(_) if !has_words => Ok(Fate::Same),
        edit => edit.apply(|edited| {
            Fields::parse(strings::put_back(&json, edited).as_bytes())
                .map(|changed| *holder = changed)
        }),
    }
}

/// Walks the words in the member `key`, if it has any. They stand beside the conversation, and only the processors read them.
pub(crate) fn beside(
    holder: &mut Fields,
    key: &str,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Fate> {
    if !holder.has(key) || strings::extract(&holder.only(&[key]).to_json()).is_empty() {
        return Ok(Fate::Aside);
    }
    let mut member = holder.only(&[key]);
    match foreign(&mut member, part, visit)? {
        Fate::Gone => holder.remove(key),
        Fate::Changed => holder.overlay(member),
        Fate::Aside | Fate::Same => return Ok(Fate::Aside),
    }
    Ok(Fate::Changed)
}

/// No processor scans a system prompt, so whatever else stands in one is shown as the user's.
fn scanned_role(role: Role) -> Role {
    if role == Role::System {
        Role::User
    } else {
        role
    }
}

/// Walks a document, a file, an image or a sound. A client's tool answers for the text in its result, and for nothing that
/// the gateway cannot read.
fn attachment(
    table: Table<Kind>,
    block: &mut Fields,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Fate> {
    let unreadable = Part {
        role: scanned_role(part.role),
        ..part.brought_by(Some(ATTACHMENT.to_owned()))
    };
    let readable = if part.role == Role::Tool {
        part
    } else {
        &unreadable
    };
    let mut fate = filename(block, readable, visit)?;
    for key in ["title", "context", "source"] {
        if block.raw(key).is_some_and(|json| json.starts_with('"')) {
            fate = fate.and(text(block, key, readable, visit)?);
        }
    }
    let walk_body = |body: &mut Fields, visit: Visit<'_>| {
        if body.text("type")? == "text" {
            return text(body, "data", readable, visit);
        }
        if body
            .raw("content")
            .is_some_and(|json| json.starts_with('['))
        {
            return each(body, "content", |inner| {
                match Kind::of_block(table, inner)? {
                    Kind::Text => text(inner, "text", readable, visit),
                    Kind::Attachment => opaque(&unreadable, visit),
                    _ => foreign(inner, &unreadable, visit),
                }
            });
        }
        if body.has("content") {
            return text(body, "content", readable, visit);
        }
        let key = ["file_data", "data", "document_url"]
            .into_iter()
            .find(|key| body.has(key))
            .unwrap_or_default();
        let encoded = body.text(key)?;
        match TextFile::read(&encoded, &body.text("media_type")?).filter(|_| !encoded.is_empty()) {
            Some(file) => visit(Part {
                text: file.text.clone(),
                ..readable.clone()
            })
            .apply(|text| {
                body.set(key, file.encode(text));
                Ok(())
            }),
            None => opaque(&unreadable, visit),
        }
    };
    let nested = ["source", "file"]
        .into_iter()
        .find(|key| block.raw(key).is_some_and(|json| json.starts_with('{')));
    let Some(key) = nested else {
        return Ok(fate.and(walk_body(block, visit)?));
    };
    let mut body: Fields = block.or_empty(key)?;
    let named = filename(&mut body, readable, visit)?;
    let inner = walk_body(&mut body, visit)?;
    let inner = if inner == Fate::Gone {
        inner
    } else {
        inner.and(named)
    };
    if inner == Fate::Changed {
        block.set(key, body);
    }
    // A title is nothing without its document.
    Ok(if inner == Fate::Gone {
        inner
    } else {
        fate.and(inner)
    })
}

/// Walks a file's name. Its extension stays, since providers go by that.
fn filename(file: &mut Fields, part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    let Ok(Some(name)) = file.get::<String>("filename") else {
        return Ok(Fate::Aside);
    };
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    visit(Part {
        text: stem.to_owned(),
        ..part.clone()
    })
    .apply(|stem| {
        file.set("filename", stem + extension);
        Ok(())
    })
}

/// Shows something that has no text. It can be removed, but not changed.
pub(crate) fn opaque(part: &Part, visit: Visit<'_>) -> Parsed<Fate> {
    Ok(if matches!(visit(part.clone()), Edit::Remove) {
        Fate::Gone
    } else {
        Fate::Same
    })
}
