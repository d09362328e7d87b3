//! What each block, event, delta and tool is, in Anthropic's Messages.

use crate::kinds::{Kind, Table, Tool};

pub(crate) const BLOCKS: Table<Kind> = &[
    ("text", Kind::Text),
    ("tool_use", Kind::Call),
    ("tool_result", Kind::Result),
    ("thinking", Kind::Reasoning),
    ("redacted_thinking", Kind::Reasoning),
    ("connector_text", Kind::Reasoning),
    ("image", Kind::Attachment),
    ("document", Kind::Attachment),
    ("search_result", Kind::Attachment),
    ("container_upload", Kind::Attachment),
    ("server_tool_use", Kind::ProviderCall("")),
    ("mcp_tool_use", Kind::ProviderCall("mcp")),
    ("web_search_tool_result", Kind::ProviderResult("web_search")),
    ("web_fetch_tool_result", Kind::ProviderResult("web_fetch")),
    ("advisor_tool_result", Kind::ProviderResult("advisor")),
    (
        "code_execution_tool_result",
        Kind::ProviderResult("code_execution"),
    ),
    (
        "bash_code_execution_tool_result",
        Kind::ProviderResult("bash_code_execution"),
    ),
    (
        "text_editor_code_execution_tool_result",
        Kind::ProviderResult("text_editor_code_execution"),
    ),
    (
        "tool_search_tool_result",
        Kind::ProviderResult("tool_search"),
    ),
    ("mcp_tool_result", Kind::ProviderResult("mcp")),
    ("mcp_tool_listing", Kind::ProviderResult("mcp")),
    // The titles and addresses of a browser's pages, within the result of a client's call.
    ("browser_state", Kind::ProviderResult("browser")),
    ("compaction", Kind::Compaction),
    ("tool_addition", Kind::Offer),
    ("tool_removal", Kind::Offer),
    ("tool_reference", Kind::Offer),
    ("fallback", Kind::Control),
    // The blocks that a reply's `incomplete_content` lists. No client is to run a call among them,
    // or to send it back.
    ("incomplete_text", Kind::Control),
    ("incomplete_thinking", Kind::Control),
    ("incomplete_tool_use", Kind::Control),
    ("incomplete_server_tool_use", Kind::Control),
    ("incomplete_mcp_tool_use", Kind::Control),
];

/// What an event of a stream is.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Event {
    MessageStart,
    BlockStart,
    BlockDelta,
    BlockStop,
    MessageDelta,
    MessageStop,
    Ping,
    Error,
    #[default]
    Unknown,
}

pub(crate) const EVENTS: Table<Event> = &[
    ("content_block_delta", Event::BlockDelta),
    ("content_block_start", Event::BlockStart),
    ("content_block_stop", Event::BlockStop),
    ("message_start", Event::MessageStart),
    ("message_delta", Event::MessageDelta),
    ("message_stop", Event::MessageStop),
    ("ping", Event::Ping),
    ("error", Event::Error),
];

/// What the `delta` of a `content_block_delta` event is.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Delta {
    Text,
    /// A piece of a call's input.
    Json,
    /// A piece of a text that the block's signature will cover.
    Signed,
    Signature,
    /// A member of the block, whole.
    Member,
    #[default]
    Unknown,
}

pub(crate) const DELTAS: Table<Delta> = &[
    ("text_delta", Delta::Text),
    ("input_json_delta", Delta::Json),
    ("thinking_delta", Delta::Signed),
    ("connector_text_delta", Delta::Signed),
    ("signature_delta", Delta::Signature),
    ("citations_delta", Delta::Member),
    ("compaction_delta", Delta::Member),
];

/// What each tool is, by its type without the date at the end.
pub(crate) const TOOLS: Table<Tool> = &[
    ("custom", Tool::Client),
    ("bash", Tool::Client),
    ("computer", Tool::Client),
    ("memory", Tool::Client),
    ("text_editor", Tool::Client),
    ("wait", Tool::Client),
    ("browser_toolset", Tool::Toolset),
    ("computer_toolset", Tool::Toolset),
    ("advisor", Tool::Provider),
    ("code_execution", Tool::Provider),
    ("tool_search_tool_bm25", Tool::Provider),
    ("tool_search_tool_regex", Tool::Provider),
    ("web_fetch", Tool::Provider),
    ("web_search", Tool::Provider),
    // The model reads the server's descriptions of its tools, whether or not it calls one.
    ("mcp_toolset", Tool::Untraced),
];
