//! What each part of a message and each tool is, in Chat Completions and its dialects.

use crate::kinds::{Kind, Table, Tool};

pub(crate) const BLOCKS: Table<Kind> = &[
    ("text", Kind::Text),
    ("refusal", Kind::Text),
    ("image_url", Kind::Attachment),
    ("input_audio", Kind::Attachment),
    ("file", Kind::Attachment),
    // The types that providers other than OpenAI use.
    ("input_text", Kind::Text),
    ("output_text", Kind::Text),
    ("audio_url", Kind::Attachment),
    ("video_url", Kind::Attachment),
    ("document_url", Kind::Attachment),
    ("thinking", Kind::Reasoning),
    ("redacted_thinking", Kind::Reasoning),
];

/// The client's tools. Any other tool is untraced, since a reply in this protocol has no place for
/// a call that the provider ran.
pub(crate) const TOOLS: Table<Tool> = &[("function", Tool::Client), ("custom", Tool::Client)];

/// Members of a request that have the provider read from outside, each with the name under which
/// that labels a session.
pub(super) const UNTRACED_MEMBERS: Table<&str> = &[
    ("web_search_options", "web_search"),
    ("search_parameters", "web_search"),
    ("search_settings", "web_search"),
    ("enable_search", "web_search"),
    ("documents", "attachment"),
    ("plugins", "plugins"),
    ("data_sources", "data_sources"),
];

/// Parts of the names of the models that search the web unasked.
pub(super) const SEARCHING_MODELS: &[&str] = &[":online", "-search-", "deep-research", "sonar"];

/// Members of a reply or of its message that show that the provider has read from outside, each
/// with the name under which that labels a session.
pub(super) const TRACES: Table<&str> = &[
    ("citations", "web_search"),
    ("search_results", "web_search"),
    ("executed_tools", "executed_tools"),
];

/// Parts of the `native_finish_reason` of a reply that was stopped.
pub(super) const STOPPED_WORDS: &[&str] = &[
    "max_",
    "length",
    "incomplete",
    "filter",
    "safety",
    "refusal",
    "malformed",
    "error",
    "fail",
    "timeout",
];
