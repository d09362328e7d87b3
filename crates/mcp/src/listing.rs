//! The kinds of things that an MCP server lists.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Listing {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    /// The capability that this listing needs, its method, and the key of its items in a result.
    pub(crate) fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Tools => ("tools", "tools/list", "tools"),
            Self::Prompts => ("prompts", "prompts/list", "prompts"),
            Self::Resources => ("resources", "resources/list", "resources"),
            Self::Templates => ("resources", "resources/templates/list", "resourceTemplates"),
        }
    }
}
