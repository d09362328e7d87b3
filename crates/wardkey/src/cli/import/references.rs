//! Fills in the references that MCP clients allow in a value: `${…}`, `$NAME` and `{env:NAME}`.

use std::collections::BTreeMap;

/// A value with its references filled in, but for a variable at its end, which may be a secret.
pub(super) struct Filled {
    pub(super) text: String,
    pub(super) variable: Option<String>,
}

/// Fills in the references in `written`. `server_env` has the variables in the server's `env`, by
/// which some bridges pass a header.
pub(super) fn fill(
    written: &str,
    server_env: &BTreeMap<String, String>,
    project: &str,
) -> Result<Filled, String> {
    if written.contains("{file:") {
        return Err("a `{file:…}` in it is not read; import it with any value there, and write `{ file = \"PATH\" }` for that".to_owned());
    }
    let braced = with_braces(written);
    let mut text = String::new();
    let mut rest = braced.as_str();
    while let Some((before, (reference, after))) = rest
        .split_once("${")
        .and_then(|(before, tail)| Some((before, tail.split_once('}')?)))
    {
        text.push_str(before);
        rest = after;
        let (name, default) = reference
            .split_once(":-")
            .map_or((reference, None), |(name, default)| (name, Some(default)));
        let name = match name.split_once(':') {
            Some(("input", id)) => id
                .to_ascii_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
            Some(("env", name)) => name.to_owned(),
            _ => name.to_owned(),
        };
        let set = std::env::var(&name).ok();
        let plain = set
            .clone()
            .filter(|value| wardkey_mcp::written_secrets(&name, value).is_empty());
        text.push_str(&match (
            name.as_str(),
            server_env.get(&name),
            default.filter(|_| set.is_none()),
        ) {
            ("workspaceFolder" | "PWD" | "CLAUDE_PROJECT_DIR", ..) => project.to_owned(),
            ("HOME" | "userHome", ..) => std::env::home_dir()
                .unwrap_or_default()
                .display()
                .to_string(),
            (_, Some(value), _) if !value.contains("${") => value.clone(),
            (_, Some(value), _) if rest.is_empty() => {
                return fill(&(text + value), &BTreeMap::new(), project);
            }
            (_, _, Some(default)) => default.to_owned(),
            _ if rest.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                return Ok(Filled {
                    text,
                    variable: Some(name),
                });
            }
            _ => plain.ok_or(format!(
                "`${{{reference}}}` cannot be filled in; write its value there, and import again"
            ))?,
        });
    }
    Ok(Filled {
        text: text + rest,
        variable: None,
    })
}

/// Rewrites `$NAME` and `{env:NAME}` in the `${…}` form. A password may hold a `$`, so `$NAME`
/// counts only in capitals, and only where a value starts.
fn with_braces(written: &str) -> String {
    let written = written
        .replace("${env:", "{env:")
        .replace("{env:", "${env:");
    let Some((before, tail)) = written.split_once('$') else {
        return written;
    };
    let after =
        tail.trim_start_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let name = tail.strip_suffix(after).unwrap_or_default();
    let starts_value = ["", "bearer ", "basic ", "token "]
        .contains(&before.to_ascii_lowercase().as_str())
        || before.starts_with('-') && before.ends_with('=');
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && (after.is_empty() || after.starts_with('/'));
    if starts_value && is_name {
        format!("{before}${{{name}}}{after}")
    } else {
        written
    }
}
