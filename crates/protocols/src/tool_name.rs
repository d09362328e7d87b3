//! The name of a tool that may stand in a namespace, a toolset or a hosted MCP server.

use std::collections::HashMap;

/// A tool's name as its client calls it. A dot in `full` says nothing by itself, since a tool's own
/// name may have one.
#[derive(Clone, Copy)]
pub struct ToolName<'a> {
    /// The namespace, a dot and the tool's own name; or the own name alone.
    pub full: &'a str,
    /// The tool's namespace, or empty if it has none.
    pub namespace: &'a str,
}

impl<'a> ToolName<'a> {
    /// The name that the tool's author gave it, without the namespace.
    pub fn own(self) -> &'a str {
        let rest = self
            .full
            .strip_prefix(self.namespace)
            .filter(|_| !self.namespace.is_empty());
        rest.and_then(|rest| rest.strip_prefix('.'))
            .unwrap_or(self.full)
    }
}

/// The namespace of each tool that a request offers or has called in one, by the tool's full name.
#[derive(Clone, Default)]
pub struct Namespaces(HashMap<String, String>);

impl Namespaces {
    /// Records that the tool named `full` is in `namespace`, unless `namespace` is empty.
    pub fn insert(&mut self, full: &str, namespace: &str) {
        if !namespace.is_empty() {
            self.0.insert(full.to_owned(), namespace.to_owned());
        }
    }

    /// Pairs the name `full` with its recorded namespace, if it has one.
    pub fn name<'a>(&'a self, full: &'a str) -> ToolName<'a> {
        ToolName {
            full,
            namespace: self.0.get(full).map_or("", String::as_str),
        }
    }
}
