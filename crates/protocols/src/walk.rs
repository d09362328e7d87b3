//! Walks the conversation in a request. The same walk reads it and writes it back, so reading and
//! writing cannot disagree on which part is which.

use wardkey_evidence::Hash;
use wardkey_fields::{Fields, Malformed, Parsed};
use wardkey_processors::{Role, ToolUse};

use crate::files::TextFile;
use crate::kinds::{ATTACHMENT, Kind, Table};
use crate::{MAX_ID_BYTES, ToolCall, strings};

/// The longest ending of a file name, with its dot, that is kept when the name is redacted.
const MAX_EXTENSION_BYTES: usize = 5;

/// One part of a request's conversation, in a form that is the same for every protocol.
#[derive(Clone)]
pub struct Part {
    /// Who wrote the part.
    pub role: Role,
    /// The part's words, or a call's arguments. Empty if it has nothing that can be read.
    pub text: String,
    /// The call that the part makes or answers. For a result, only the id is set.
    pub tool: Option<ToolUse>,
    /// The namespace of a call's tool, or empty.
    pub namespace: String,
    /// For a result, what the client says became of the call.
    pub state: ResultState,
    /// What brought the part in, if neither its role nor a client's tool did: `attachment`, a tool
    /// that the provider ran, or an unknown kind.
    pub source: Option<String>,
    /// Whether the text is for the processors alone, since it is neither a person's words nor a
    /// reply's.
    pub is_side_text: bool,
    /// The part's position in the request's list of messages or items. `None` means that it is
    /// outside that list.
    pub entry: Option<usize>,
    /// If the part is a provider's compaction of the history before it, the hash of that
    /// compaction.
    pub compaction: Option<Hash>,
}

/// What a client says of a call as it gives a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultState {
    /// The call ran and returned.
    Returned,
    /// The call failed, was cancelled or was not approved.
    Failed,
    /// The call has not finished, and another result is to follow.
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
                id: hash_if_long(call.id.clone()),
                name: hash_if_long(call.name.clone()),
            }),
            namespace: hash_if_long(call.namespace.clone()),
            ..Self::by(Role::Assistant)
        }
    }

    /// An empty part with the role of `message`, and with its call's id if it is a result.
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
                id: hash_if_long(id),
                name: String::new(),
            }),
            state,
            ..Self::by(Role::Tool)
        }
    }
}

/// Returns `label`, or its hash if it is too long. Each part of a result gets a copy of its call's
/// id and name, so their size must be bounded.
fn hash_if_long(label: String) -> String {
    if label.len() > MAX_ID_BYTES {
        Hash::of(label).to_string()
    } else {
        label
    }
}

/// What a visitor wants done with a [`Part`].
pub enum Edit {
    /// Leave the part as it is.
    Keep,
    /// Put this text in place of the part's text.
    Replace(String),
    /// Take the part out of the request.
    Remove,
}

/// A visitor, which is shown each part of a conversation and says what to do with it.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(Part) -> Edit;

/// What became of a piece of JSON, from the weakest to the strongest reason to keep its holder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// The JSON is no part of the conversation, and is removed if all the parts beside it are.
    Aside,
    Gone,
    Same,
    Changed,
}

impl Outcome {
    /// The outcome for a holder whose contents had the outcomes `self` and `other`.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Gone, Self::Same) => Self::Changed,
            (_, strongest) => strongest,
        }
    }
}

impl Edit {
    /// Returns the outcome of this edit, and calls `replace` with the new text if there is one.
    pub(crate) fn apply(self, replace: impl FnOnce(String) -> Parsed<()>) -> Parsed<Outcome> {
        match self {
            Self::Keep => Ok(Outcome::Same),
            Self::Replace(text) => {
                replace(text)?;
                Ok(Outcome::Changed)
            }
            Self::Remove => Ok(Outcome::Gone),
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
    mut walk: impl FnMut(&mut Fields) -> Parsed<Outcome>,
) -> Parsed<Outcome> {
    let mut kept = Vec::new();
    let mut all = Outcome::Aside;
    for mut item in holder.or_empty::<Vec<Fields>>(key)? {
        let outcome = walk(&mut item)?;
        all = all.and(outcome);
        if outcome != Outcome::Gone {
            kept.push(item);
        }
    }
    match all {
        Outcome::Changed => holder.set(key, kept),
        Outcome::Gone => holder.remove(key),
        Outcome::Aside | Outcome::Same => {}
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

/// Shows `visit` a provider's compaction, which is an item in Responses and a block in Messages.
pub(crate) fn compaction(item: &Fields, visit: Visit<'_>) -> Parsed<Outcome> {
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

/// The key under which a block of text, or the event that ends one, has its words.
pub(crate) fn text_key(holder: &Fields) -> &'static str {
    if holder.has("refusal") {
        "refusal"
    } else {
        "text"
    }
}

/// Walks the string at `key`.
pub(crate) fn text(
    holder: &mut Fields,
    key: &str,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    match visit(Part {
        text: holder.text(key)?,
        ..part.clone()
    }) {
        Edit::Keep => return Ok(Outcome::Same),
        Edit::Replace(text) => holder.set(key, text),
        Edit::Remove => {
            holder.remove(key);
            return Ok(Outcome::Gone);
        }
    }
    Ok(Outcome::Changed)
}

/// Walks the content at `key`, which is a string or a list of the blocks in `table`.
pub(crate) fn content(
    table: Table<Kind>,
    holder: &mut Fields,
    key: &str,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    let outcome = match holder.raw(key) {
        Some(json) if json.starts_with('[') => {
            each(holder, key, |item| block(table, item, part, visit))?
        }
        Some(_) => text(holder, key, part, visit)?,
        None => Outcome::Aside,
    };
    // A call has returned even if its result is empty.
    if outcome == Outcome::Aside && part.role == Role::Tool {
        opaque(part, visit)
    } else {
        Ok(outcome)
    }
}

/// Walks one block of content.
pub(crate) fn block(
    table: Table<Kind>,
    block: &mut Fields,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    match Kind::of_block(table, block)? {
        Kind::Text => match text(block, text_key(block), part, visit)? {
            Outcome::Gone => Ok(Outcome::Gone),
            outcome => Ok(outcome.and(beside(block, "citations", part, visit)?)),
        },
        Kind::Reasoning | Kind::Offer | Kind::Control => Ok(Outcome::Aside),
        Kind::Compaction => compaction(block, visit),
        Kind::Attachment => attachment(table, block, part, visit),
        kind => foreign(block, &part.brought_by(kind.source(block)), visit),
    }
}

/// Walks the words in something that neither the user nor the client's tools wrote: a provider's
/// call or result, or a kind that is not known.
pub(crate) fn foreign(holder: &mut Fields, part: &Part, visit: Visit<'_>) -> Parsed<Outcome> {
    let json = holder.to_json();
    let text = if crate::signatures::is_signed(holder) {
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
        Edit::Replace(_) if !has_words => Ok(Outcome::Same),
        edit => edit.apply(|edited| {
            *holder = Fields::parse(strings::put_back(&json, edited).as_bytes())?;
            Ok(())
        }),
    }
}

/// Walks the words in the member `key`, if it has any. They stand beside the conversation, and only
/// the processors read them.
pub(crate) fn beside(
    holder: &mut Fields,
    key: &str,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    if !holder.has(key) || strings::extract(&holder.only(&[key]).to_json()).is_empty() {
        return Ok(Outcome::Aside);
    }
    let mut member = holder.only(&[key]);
    match foreign(&mut member, part, visit)? {
        Outcome::Gone => holder.remove(key),
        Outcome::Changed => holder.overlay(member),
        Outcome::Aside | Outcome::Same => return Ok(Outcome::Aside),
    }
    Ok(Outcome::Changed)
}

/// The role under which foreign content is shown. No processor scans a system prompt, so foreign
/// content in one is shown as the user's.
fn scanned_role(role: Role) -> Role {
    if role == Role::System {
        Role::User
    } else {
        role
    }
}

/// Walks a document, a file, an image or a sound. Readable text in a tool's result counts as that
/// tool's. Anything else, including what the gateway cannot read in a result, has the source
/// `attachment`.
fn attachment(
    table: Table<Kind>,
    block: &mut Fields,
    part: &Part,
    visit: Visit<'_>,
) -> Parsed<Outcome> {
    let unreadable = Part {
        role: scanned_role(part.role),
        ..part.brought_by(Some(ATTACHMENT.to_owned()))
    };
    let readable = if part.role == Role::Tool {
        part
    } else {
        &unreadable
    };
    let mut outcome = filename(block, readable, visit)?;
    for key in ["title", "context", "source"] {
        if block.raw(key).is_some_and(|json| json.starts_with('"')) {
            outcome = outcome.and(text(block, key, readable, visit)?);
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
        return Ok(outcome.and(walk_body(block, visit)?));
    };
    let mut body: Fields = block.or_empty(key)?;
    let named = filename(&mut body, readable, visit)?;
    let inner = walk_body(&mut body, visit)?;
    let inner = if inner == Outcome::Gone {
        inner
    } else {
        inner.and(named)
    };
    if inner == Outcome::Changed {
        block.set(key, body);
    }
    // If the document is removed, its title goes with it.
    Ok(if inner == Outcome::Gone {
        inner
    } else {
        outcome.and(inner)
    })
}

/// Walks a file's name. Its extension stays, since providers go by that.
fn filename(file: &mut Fields, part: &Part, visit: Visit<'_>) -> Parsed<Outcome> {
    let Ok(Some(name)) = file.get::<String>("filename") else {
        return Ok(Outcome::Aside);
    };
    let extension = name.rfind('.').and_then(|dot| name.get(dot..));
    let extension = extension
        .filter(|own| own.len() <= MAX_EXTENSION_BYTES)
        .unwrap_or_default()
        .to_owned();
    match visit(Part {
        text: name,
        ..part.clone()
    }) {
        Edit::Keep => Ok(Outcome::Same),
        Edit::Replace(name) => {
            let name = if name.ends_with(&extension) {
                name
            } else {
                name + &extension
            };
            file.set("filename", name);
            Ok(Outcome::Changed)
        }
        Edit::Remove => {
            file.remove("filename");
            Ok(Outcome::Gone)
        }
    }
}

/// Shows `visit` a part that has no text. The part can be removed, but not changed.
pub(crate) fn opaque(part: &Part, visit: Visit<'_>) -> Parsed<Outcome> {
    Ok(if matches!(visit(part.clone()), Edit::Remove) {
        Outcome::Gone
    } else {
        Outcome::Same
    })
}
