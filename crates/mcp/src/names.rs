//! The names under which the policy and agents know a server's tools, resources and prompts.

/// The name under which the policy and agents know what a server calls `own`.
pub(crate) fn full_name(server: &str, own: &str) -> String {
    format!("{server}_{own}")
}

/// The name `full` without the prefix of `server`, or `None` if it lacks that prefix.
pub(crate) fn own_name<'a>(server: &str, full: &'a str) -> Option<&'a str> {
    full.strip_prefix(server)?.strip_prefix('_')
}

/// The tool name under which the policy judges a read of this server's resources. It cannot
/// collide, since no server's own tool has a colon in its name.
pub(crate) fn resources_of(server: &str) -> String {
    full_name(server, "resources:read")
}

/// The tool name under which the policy judges a request for one of this server's prompts.
pub(crate) fn prompts_of(server: &str) -> String {
    full_name(server, "prompts:get")
}
