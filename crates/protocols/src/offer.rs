//! The tools that a request offers, wherever it lists them.

use std::collections::HashSet;
use std::sync::Arc;

use wardkey_fields::{Fields, Malformed, Parsed};

use crate::kinds::{self, Tool};
use crate::{MAX_ID_BYTES, MAX_TOOLS, Namespaces};

/// The tools of one request.
#[derive(Clone, Default)]
pub struct Offer {
    /// The name of each tool, as it appears in a call of that tool.
    pub names: Vec<String>,
    /// The namespace of each tool that has one.
    pub namespaces: Namespaces,
    /// The names of the tools that the client runs.
    pub client_names: HashSet<String>,
    /// The name and the definition of each tool that the client runs.
    pub client_definitions: Vec<(String, Arc<Fields>)>,
    /// The provider's tools whose use would leave no trace in a reply. Offering one labels the
    /// session at once.
    pub untraced: Vec<String>,
    /// Whether the provider may call an MCP server, and ask the client to approve that.
    pub has_hosted_mcp: bool,
    /// The tools that either side could run, and that are offered as the provider's.
    hosted: HashSet<String>,
    /// The set of `names`, which keeps a name from being listed twice.
    known: HashSet<String>,
}

impl Offer {
    /// Adds a tool of the kind `tool`, which its protocol calls `name`.
    pub(crate) fn add(&mut self, tool: Tool, name: String, definition: &Fields) -> Parsed<()> {
        if name.len() > MAX_ID_BYTES {
            return Err(Malformed(format!(
                "a tool's name has at most {MAX_ID_BYTES} bytes; shorten `{name:.64}…`"
            )));
        }
        if self.names.len() > MAX_TOOLS {
            return Err(Malformed(format!(
                "a request offers at most {MAX_TOOLS} tools; send fewer"
            )));
        }
        match tool {
            Tool::Namespace => {
                for member in definition.or_empty::<Vec<Fields>>("tools")? {
                    let full = qualified(&name, member.text("name")?);
                    self.namespaces.insert(&full, &name);
                    self.add(Tool::Client, full, &member)?;
                }
                return Ok(());
            }
            Tool::Provider => {}
            Tool::Untraced => self.untraced.push(format!("{name:.128}")),
            Tool::Either if kinds::says_provider_runs(definition) == Some(true) => {
                self.hosted.insert(name.clone());
            }
            // A shell with no environment is the client's. For any other tool whose definition does
            // not say who runs it, each call decides.
            Tool::Either if kinds::says_provider_runs(definition).is_none() && name != "shell" => {}
            _ => {
                self.client_names.insert(name.clone());
                self.client_definitions
                    .push((name.clone(), Arc::new(definition.clone())));
            }
        }
        if self.known.insert(name.clone()) {
            self.names.push(name);
        }
        Ok(())
    }

    /// Whether the provider has run `call`, a call of a `tool` that either side could run. False if
    /// the client offered the tool as its own, since it would then run the call whatever the call
    /// says.
    pub(crate) fn is_run_by_provider(&self, tool: &str, call: &Fields) -> bool {
        let is_hosted = self.hosted.contains(tool);
        if self.client_names.contains(tool) && !is_hosted {
            return false;
        }
        kinds::says_provider_runs(call).unwrap_or(is_hosted || !call.has("call_id"))
    }
}

/// The name of a tool in a namespace or a toolset. A tool that was loaded late has its own name for
/// a namespace.
pub(crate) fn qualified(space: &str, name: String) -> String {
    if space.is_empty() || space == name {
        name
    } else {
        format!("{space}.{name}")
    }
}

/// Returns `tools` without the `hidden` ones, also within namespaces.
pub(crate) fn without_hidden(
    tools: Vec<Fields>,
    hidden: &HashSet<&str>,
    classify: impl Fn(&Fields) -> Parsed<(Tool, String)>,
) -> Parsed<Vec<Fields>> {
    let mut shown = Vec::new();
    for tool in tools {
        let (kind, name) = classify(&tool)?;
        if kind == Tool::Namespace {
            let mut members: Vec<Fields> = tool.or_empty("tools")?;
            let is_hidden =
                |member_name: String| hidden.contains(qualified(&name, member_name).as_str());
            members.retain(|member| !member.text("name").is_ok_and(is_hidden));
            if !members.is_empty() {
                shown.push(tool.with("tools", members));
            }
        } else if !hidden.contains(name.as_str()) {
            shown.push(tool);
        }
    }
    Ok(shown)
}
