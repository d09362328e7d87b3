//! What a client can ask of a provider, and the path of each.

use wardkey_protocols::Protocol;

/// What a client asks of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A reply.
    Reply(Protocol),
    /// The number of tokens in a request for a reply.
    CountTokens(Protocol),
    /// A shorter history, in the Responses API.
    Compact,
    /// The embeddings of some texts.
    Embeddings,
    /// Whether some texts are harmful.
    Moderations,
}

impl Route {
    /// The route's path at a provider, below the base URL.
    pub fn path(self) -> &'static [&'static str] {
        match self {
            Self::Reply(Protocol::Chat) => &["chat", "completions"],
            Self::Reply(Protocol::Responses) => &["responses"],
            Self::Reply(Protocol::Messages) => &["messages"],
            Self::CountTokens(Protocol::Messages) => &["messages", "count_tokens"],
            Self::CountTokens(_) => &["responses", "input_tokens"],
            Self::Compact => &["responses", "compact"],
            Self::Embeddings => &["embeddings"],
            Self::Moderations => &["moderations"],
        }
    }
}
