//! `wardkey init --mcp`: turns the list of servers that MCP clients keep into sections of the
//! config file.

mod layouts;
mod references;
mod section;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::json;
use toml::Table;

use super::output::Output;
use crate::config::{self, Checked, Origin};
use section::Section;

const SECRETS: &str = "wardkey-secrets";
const HEADER: &str = "\
# A tool that is not declared needs a review for each call. `wardkey tools` lists their names, to declare like this:
#   [tools.NAME]
#   effect = \"read\"
";

/// Appends the servers in `source` to the config file `target`, and saves their secrets in files
/// beside it. Nothing is written if the result would have errors.
pub(super) fn run(source: &Path, target: &Path, out: Output) -> anyhow::Result<()> {
    let name = target.display().to_string();
    let before = if target.exists() {
        Some(config::read(target)?)
    } else {
        None
    };
    let present = before.as_ref().and_then(|text| {
        text.parse::<Table>()
            .ok()?
            .remove("mcp")?
            .try_into::<Table>()
            .ok()
    });
    let mut taken = Vec::from_iter(present.into_iter().flatten().map(|(name, _)| name));
    let mut added = if before.is_some() {
        String::new()
    } else {
        HEADER.to_owned()
    };
    let mut secrets = BTreeMap::new();
    let mut imported = Vec::new();
    let mut skipped = BTreeMap::new();
    let mut warnings = Vec::new();
    let project = project(source)?;
    for (given, entry) in layouts::servers(source)? {
        match Section::new(&given, entry, &project) {
            Ok(section) if taken.contains(&section.name) => {
                skipped.insert(given, format!("{name} has a server of that name"));
            }
            Ok(section) => {
                added.push_str(&section.toml);
                secrets.extend(section.secrets);
                warnings.extend(
                    section
                        .notes
                        .iter()
                        .map(|note| format!("Check [mcp.{}]: {note}.", section.name)),
                );
                taken.push(section.name.clone());
                imported.push(section.name);
            }
            Err(why) => {
                skipped.insert(given, why);
            }
        }
    }
    let checked = Checked::text(
        &name,
        &(before.unwrap_or_default() + &added),
        Origin::ServerFile,
    );
    warnings.extend(checked.findings.iter().map(ToString::to_string));
    checked.into_usable().map_err(|faults| {
        anyhow!("nothing was written, since {name} would have errors:\n{faults}")
    })?;
    save_secrets(target.parent().unwrap_or(Path::new("")), &secrets)?;
    let file = fs::File::options().append(true).create(true).open(target);
    file.and_then(|mut file| file.write_all(added.as_bytes()))
        .with_context(|| format!("cannot write {name}"))?;

    let files = Vec::from_iter(secrets.keys());
    out.show(&json!({ "file": name, "imported": imported, "skipped": skipped, "secrets": files, "warnings": warnings }), |_| {
        let lines = imported.iter().map(|server| format!("Added [mcp.{server}] to {name}."));
        let lines = lines.chain(files.iter().map(|file| format!("Saved a secret as {file}. It will be removed from all results.")));
        let lines = lines.chain(skipped.iter().map(|(server, why)| format!("Left out {server:?}: {why}.")));
        let next = "A running server takes them up within seconds. Replace those servers in your client with one: the command `wardkey mcp`, with an agent's WARDKEY_KEY.";
        let mut lines = Vec::from_iter(lines.chain(warnings.clone()));
        if !imported.is_empty() {
            lines.push(next.to_owned());
        }
        lines.join("\n")
    })
}

/// Returns the folder that an editor calls `workspaceFolder`.
fn project(source: &Path) -> anyhow::Result<String> {
    let source = std::path::absolute(source)?;
    let editor_project = source
        .parent()
        .filter(|folder| folder.ends_with(".vscode") || folder.ends_with(".cursor"))
        .and_then(Path::parent);
    let folder = match editor_project {
        Some(folder) => folder.to_owned(),
        None => std::env::current_dir()?,
    };
    Ok(folder.display().to_string())
}

fn save_secrets(base: &Path, secrets: &BTreeMap<String, String>) -> anyhow::Result<()> {
    for (file, secret) in secrets {
        let folder = base.join(SECRETS);
        let path = base.join(file);
        if fs::read_to_string(&path).is_ok_and(|kept| kept == *secret) {
            continue;
        }
        anyhow::ensure!(
            !path.exists(),
            "{} holds another secret; move it away",
            path.display()
        );
        let saved = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
            .and_then(|()| wardkey_ledger::create_private_file(&path, secret.as_bytes()));
        saved.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
