//! The manual says what is so.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::wardkey;
use crate::harness::{BINARY, STARTER};

pub(crate) fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn list(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(root().join(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let paths = list("docs")
        .chain(list("docs/guides"))
        .chain(["README.md", "CONTRIBUTING.md"].map(|name| root().join(name)))
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// Each text that lies between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open)
        .skip(1)
        .map(move |rest| rest.split(close).next().unwrap())
}

#[test]
fn every_policy_in_the_docs_and_examples_is_sound() {
    let files = list("examples").flat_map(|folder| {
        fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    });
    let files = files.filter(|file| file.extension().is_some_and(|kind| kind == "toml"));
    let mut policies = Vec::from_iter(files.map(|file| fs::read_to_string(file).unwrap()));
    let shop = fs::read_to_string(root().join("examples/shop-mastra/wardkey.toml")).unwrap();
    for (page, text) in pages() {
        let blocks = between(&text, "```toml\n", "```");
        if page.ends_with("tutorial.md") {
            blocks
                .flat_map(str::lines)
                .for_each(|line| assert!(shop.contains(line), "{line}"));
        } else {
            policies.extend(blocks.map(str::to_owned));
        }
    }
    assert!(policies.len() >= 4);
    let folder = tempfile::tempdir().unwrap();
    let schema = schema();
    for policy in policies {
        schema
            .validate(&toml::from_str(&policy).unwrap())
            .unwrap_or_else(|error| panic!("{error} in {policy}"));
        fs::write(folder.path().join("wardkey.toml"), policy).unwrap();
        wardkey(folder.path(), "check").says(0, "is sound");
    }
}

fn schema() -> jsonschema::Validator {
    let printed = Command::new(BINARY).arg("schema").output().unwrap().stdout;
    let kept = fs::read(root().join("docs/wardkey.schema.json")).unwrap();
    assert!(
        printed == kept,
        "write it again: wardkey schema > docs/wardkey.schema.json"
    );
    jsonschema::validator_for(&serde_json::from_slice(&kept).unwrap()).unwrap()
}

#[test]
fn the_schema_refuses_a_misspelled_key_or_word() {
    let schema = schema();
    assert!(schema.is_valid(&toml::from_str(STARTER).unwrap()));
    for mistake in [
        "tool.refund = {}",
        "tools.refund.efect = 'read'",
        "rules = [{ id = 'a', tools = ['*'], then = 'permit' }]",
        "agents.a.budget.steps = 'many'",
        "processors.a.type = 'pi'",
        "pipelines.a.input = [{ parallel = 'a' }]",
        "mcp.a.headers.key = { variable = 'KEY' }",
    ] {
        assert!(
            !schema.is_valid(&toml::from_str(mistake).unwrap()),
            "{mistake}"
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        try() { COMP_WORDS=(wardkey "$@") COMP_CWORD=$#; _wardkey wardkey "${@: -1}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"; }
        try che; try serve --datab"#;
    let printed = Command::new("bash")
        .args(["-c", script, BINARY])
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        String::from_utf8(printed).unwrap(),
        "check checkpoint\n--database\n"
    );
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    for (page, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.starts_with("https:")) {
            let file = link.split('#').next().unwrap();
            assert!(
                page.parent().unwrap().join(file).exists(),
                "{link} in {}",
                page.display()
            );
        }
    }
}

#[test]
fn every_test_that_the_threat_model_names_exists() {
    let text = fs::read_to_string(root().join("docs/threat-model.md")).unwrap();
    let mut named = 0;
    for (file, names) in between(&text, "](../", "|").filter_map(|cell| cell.split_once("): ")) {
        let source = fs::read_to_string(root().join(file)).unwrap();
        for name in names.split('`').skip(1).step_by(2) {
            assert!(
                source.contains(&format!(" {name}(")),
                "{name} is not in {file}"
            );
            named += 1;
        }
    }
    assert!(named >= 30);
}
