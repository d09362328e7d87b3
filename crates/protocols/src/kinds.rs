//! What the items, blocks and tools of a protocol can be. Each protocol's `table.rs` says which is
//! which.
//!
//! A type that a table lacks is unknown: its strings are scanned, it labels its session, and no
//! client gets to act on it unjudged.

use wardkey_fields::{Fields, Malformed, Parsed};

/// The name under which an image, a sound or a file labels a session.
pub(crate) const ATTACHMENT: &str = "attachment";
/// The name prefixes of the provider's tools that read nothing from outside: they find the client's
/// own tools, or tell the time.
const INWARD_TOOLS: [&str; 2] = ["tool_search", "clock"];
/// The prefixes of Anthropic's ids for the calls that it runs itself.
const PROVIDER_ID_PREFIXES: [&str; 2] = ["srvtoolu_", "mcptoolu_"];

/// The source that each kind of citation shows. It is empty for a place in the request, which has
/// set its own labels.
const CITATIONS: Table<Option<&str>> = &[
    ("url_citation", Some("web_search")),
    ("web_search_result_location", Some("web_search")),
    ("file_citation", Some("file_search")),
    ("container_file_citation", Some("code_interpreter")),
    ("file_path", Some("code_interpreter")),
    ("file", Some(ATTACHMENT)),
    ("char_location", Some("")),
    ("page_location", Some("")),
    ("content_block_location", Some("")),
    ("search_result_location", Some("")),
];

/// Maps each value of a `type` member to its meaning.
pub(crate) type Table<T> = &'static [(&'static str, T)];

/// The meaning of `name` in `table`, or `T::default()` if the table lacks it.
pub(crate) fn look_up<T: Copy + Default>(table: Table<T>, name: &str) -> T {
    table
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, meaning)| *meaning)
        .unwrap_or_default()
}

/// What an item of a history or a block of a message is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A message: blocks, and a role that says who wrote them.
    Message,
    /// Words of whoever wrote the message.
    Text,
    /// The model's thoughts.
    Reasoning,
    /// An image, a sound or a file.
    Attachment,
    /// A call that the client is to run, or to approve.
    Call,
    /// The client's answer to a call.
    Result,
    /// A call of the named tool that the provider ran. If the name is empty, the call's own `name`
    /// member says which tool.
    ProviderCall(&'static str),
    /// What the named tool returned when the provider ran it.
    ProviderResult(&'static str),
    /// A call of the named tool, which either side may run.
    EitherCall(&'static str),
    /// The result of the named tool, which either side may run.
    EitherResult(&'static str),
    /// The provider's summary of the history before it.
    Compaction,
    /// An item or a block that offers tools, or withdraws them.
    Offer,
    /// An item or a block that steers the provider, and has nobody's words.
    Control,
    #[default]
    Unknown,
}

impl Kind {
    /// The kind of a block. Some clients leave the type out of a text.
    pub(crate) fn of_block(table: Table<Self>, block: &Fields) -> Parsed<Self> {
        let name = block.text("type")?;
        Ok(if name.is_empty() && block.has("text") {
            Self::Text
        } else {
            look_up(table, &name)
        })
    }

    /// The name under which `holder` labels its session, if it brings the model something from
    /// outside.
    pub(crate) fn source(self, holder: &Fields) -> Option<String> {
        let name = match self {
            Self::Attachment => ATTACHMENT.to_owned(),
            Self::ProviderCall("") => holder.text("name").unwrap_or_default(),
            Self::ProviderCall(tool) | Self::ProviderResult(tool) | Self::EitherResult(tool) => {
                tool.to_owned()
            }
            Self::Result | Self::Unknown => holder.text("type").unwrap_or_default(),
            _ => return None,
        };
        let is_inward =
            self != Self::Unknown && INWARD_TOOLS.iter().any(|tool| name.starts_with(tool));
        (!is_inward).then(|| format!("{name:.128}"))
    }
}

/// What one of a request's tools is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tool {
    /// A tool that the client runs.
    Client,
    /// A named list of tools that the client runs.
    Namespace,
    /// A family of tools that the provider defines and the client runs.
    Toolset,
    /// A tool that the provider runs, and whose every use shows in the reply.
    Provider,
    /// A tool that either side may run. Its definition or its calls say which.
    Either,
    /// A tool that the provider may use with no trace in the reply.
    #[default]
    Untraced,
}

/// Whether an item, a block or a tool's definition says that the provider runs it. `None`: it does
/// not say.
pub(crate) fn says_provider_runs(holder: &Fields) -> Option<bool> {
    let place = holder
        .get::<Fields>("environment")
        .ok()
        .flatten()
        .and_then(|place| place.text("type").ok());
    match place
        .or_else(|| holder.get("execution").ok().flatten())?
        .as_str()
    {
        "server" | "container_auto" | "container_reference" => Some(true),
        _ => Some(false),
    }
}

/// Whether the id of a call says that the provider runs it.
pub(crate) fn has_provider_id(call: &Fields) -> bool {
    call.text("id").is_ok_and(|id| {
        PROVIDER_ID_PREFIXES
            .iter()
            .any(|prefix| id.starts_with(prefix))
    })
}

/// The name under which `citation` labels its session.
pub(crate) fn cited_source(citation: &Fields) -> Option<String> {
    let name = citation.text("type").unwrap_or_default();
    let source = if name.is_empty() {
        "citation"
    } else {
        look_up(CITATIONS, &name).unwrap_or(&name)
    };
    (!source.is_empty()).then(|| format!("{source:.128}"))
}

/// Whether a client could take something of an unknown kind for a call: it asks for an action, and
/// has no result.
pub(crate) fn is_actionable(unknown: &Fields) -> Parsed<bool> {
    let name = unknown.text("type")?;
    let is_named_a_call = name.ends_with("_request")
        || name.ends_with("tool_use")
        || name.ends_with("_call") && unknown.text("status").unwrap_or_default() != "completed";
    let has_arguments = [
        "arguments",
        "parameters",
        "input",
        "function",
        "command",
        "item",
    ]
    .iter()
    .any(|key| unknown.has(key));
    let has_result = ["output", "result", "results"].iter().any(|key| {
        unknown
            .raw(key)
            .is_some_and(|json| !matches!(json, "[]" | "{}" | "\"\""))
    });
    Ok((is_named_a_call || has_arguments) && !has_result && !has_provider_id(unknown))
}

pub(crate) fn refuse_if_actionable(unknown: &Fields) -> Parsed<()> {
    if is_actionable(unknown)? {
        Err(unknown_call(&unknown.text("type")?))
    } else {
        Ok(())
    }
}

pub(crate) fn unknown_call(name: &str) -> Malformed {
    Malformed(format!(
        "it has a `{name:.64}`, a kind of call that this gateway cannot judge; upgrade Wardkey, or stop offering its tool"
    ))
}
