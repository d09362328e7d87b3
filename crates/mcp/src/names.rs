//! The names under which the policy and agents know a server's tools, resources and prompts.

/// The name under which the policy and agents know what a server calls `own`.
pub(crate) fn full_name(server: &str, own: &str) -> String {
    format!("{server}_{own}")
}

pub(crate) fn own_name<'a>(server: &str, full: &'a str) -> Option<&'a str> {
    full.strip_prefix(server)?.strip_prefix('_')
}

/// The tool that reading one of a server's resources is a call of. No server's own tool has a colon.
pub(crate) fn resources_of(server: &str) -> String {
    full_name(server, "resources:read")
}

/// The same, for getting one of its prompts.
pub(crate) fn prompts_of(server: &str) -> String {
    full_name(server, "prompts:get")
}
