//! The code is laid out as `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::docs::root;

/// The code of the Rust file at `path`, or of all those below it, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// For each top-level module of the crate in `src`, the others that it names.
fn imports(src: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::new();
    for entry in fs::read_dir(src).unwrap() {
        let path = entry.unwrap().path();
        modules.insert(
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            code(&path),
        );
    }
    let lib = modules.remove("lib").unwrap_or_default();

    // A name at the crate's root is a module, or is re-exported from one.
    let mut homes = BTreeMap::from_iter(modules.keys().map(|name| (name.as_str(), name.as_str())));
    for export in lib.split("pub use ").skip(1) {
        let export = export.split(';').next().unwrap();
        let module = words(export).next().unwrap();
        for name in words(export.rsplit("::").next().unwrap()) {
            homes.entry(name).or_insert(module);
        }
    }

    let mut imports = BTreeMap::new();
    for (module, code) in &modules {
        let mut named = BTreeSet::new();
        for path in code.split("crate::").skip(1) {
            match path.strip_prefix('{') {
                Some(list) => named.extend(words(list.split('}').next().unwrap())),
                None => named.extend(words(path).next()),
            }
        }
        let others = named
            .iter()
            .filter_map(|name| homes.get(name))
            .filter(|home| *home != module);
        imports.insert(module.clone(), others.map(ToString::to_string).collect());
    }
    imports
}

#[test]
fn no_folder_is_part_of_a_circle_of_imports() {
    let mut folders = 0;
    for entry in fs::read_dir(root().join("crates")).unwrap() {
        let src = entry.unwrap().path().join("src");
        let imports = imports(&src);
        for folder in imports.keys().filter(|module| src.join(module).is_dir()) {
            let mut reached = BTreeSet::new();
            let mut to_visit = vec![folder];
            while let Some(module) = to_visit.pop() {
                for other in imports.get(module).into_iter().flatten() {
                    assert_ne!(
                        other,
                        folder,
                        "{}: `{folder}` uses `{module}`, which uses it",
                        src.display()
                    );
                    if reached.insert(other) {
                        to_visit.push(other);
                    }
                }
            }
            folders += 1;
        }
    }
    assert!(folders >= 40);
}

#[test]
fn the_architecture_page_names_every_crate_and_only_files_that_exist() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    for entry in fs::read_dir(root().join("crates")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(page.contains(&format!("| `{name}` |")), "{name}");
    }
    for path in page.split('`').skip(1).step_by(2) {
        if path.contains("/src/") && !path.contains('*') {
            assert!(root().join("crates").join(path).exists(), "{path}");
        }
    }
}
