//! Suggests a tool's entry in the catalogue from its name, schema and annotations, for a person to
//! check. A definition is its author's claim, so no suggestion trusts a result.

use serde_json::Value;

use crate::document::Impact;
use crate::words;

const READING_VERBS: &str = "get list read search find lookup look query view show describe count check fetch \
    status diff log grep glob inspect retrieve browse calculate compute convert think";
const PAYING_VERBS: &str =
    "pay refund transfer wire charge buy purchase checkout withdraw sell trade book payout";
const DESTROYING_VERBS: &str =
    "delete remove drop destroy erase purge wipe cancel terminate revoke reset truncate kill";
const WRITING_VERBS: &str = "send post reply forward create add write edit update set save append insert upload \
    download move copy rename mark label assign schedule comment notify commit close open archive";
/// Nobody can tell what these do from their targets.
const OPEN_ENDED_VERBS: &str = "run exec execute eval shell bash invoke call deploy install publish push merge grant \
    share invite approve login";
/// The names of arguments that hold a program.
const PROGRAM_WORDS: &str = "command cmd sql script program javascript";
/// The last words of arguments that hold a place on the network.
const ADDRESS_WORDS: &str = "url uri link href host hostname domain endpoint webhook";
/// The last words of other arguments that say who or what is acted on.
const TARGET_WORDS: &str = "id to cc bcc recipient email address phone path file filename dir directory folder \
    account iban payee channel user username customer order invoice ticket branch repo repository source \
    destination participant attendee attachment";
/// How many levels of a schema are searched for targets.
const MAX_LEVELS: usize = 3;
/// How many of a schema's arguments are looked at.
const MAX_ARGUMENTS: usize = 1_000;

/// A suggested entry, with the reason for each part.
#[derive(Debug)]
pub struct Suggestion {
    /// What a call can do.
    pub effect: Impact,
    /// Whether it pays or destroys.
    pub high_stakes: bool,
    /// The arguments that say who or what is acted on.
    pub targets: Vec<String>,
    /// Whether a rule should allow the write, and leave the rest to the labels.
    pub is_routine: bool,
    /// Why the tool is taken for this kind.
    pub reason: String,
}

impl Suggestion {
    /// The suggestion for a tool with this JSON Schema of its arguments, and these MCP annotations.
    pub fn new(name: &str, schema: &Value, annotations: &Value) -> Self {
        let mut arguments = Vec::new();
        collect_arguments(schema, schema, "", &mut arguments);
        let ending_in = |list: &str| {
            let is_in_list = |path: &&String| {
                words::of_name(path)
                    .last()
                    .is_some_and(|word| has_noun(list, word))
            };
            Vec::from_iter(arguments.iter().filter(is_in_list).cloned())
        };
        let addresses = ending_in(ADDRESS_WORDS);
        let targets = [addresses.clone(), ending_in(TARGET_WORDS)].concat();
        let hint = |key: &str| annotations.get(key).and_then(Value::as_bool);
        let verb = deciding_verb(name);
        let verb_in = |list: &str| verb.as_deref().filter(|verb| has(list, verb));
        let write = |reason: String| Self {
            effect: Impact::Write,
            high_stakes: false,
            targets: targets.clone(),
            is_routine: false,
            reason,
        };

        if let Some(program) = ending_in(PROGRAM_WORDS).first() {
            return write(format!(
                "`{program}` holds a program, which may do anything"
            ));
        }
        if let Some(verb) = verb_in(PAYING_VERBS) {
            return Self {
                high_stakes: true,
                ..write(format!("`{verb}` in its name suggests that it pays"))
            };
        }
        if let Some(verb) = verb_in(DESTROYING_VERBS) {
            return Self {
                high_stakes: true,
                ..write(format!("`{verb}` in its name suggests that it destroys"))
            };
        }
        if let Some(verb) = verb_in(OPEN_ENDED_VERBS) {
            return write(format!(
                "`{verb}` in its name suggests more than its arguments show"
            ));
        }
        if hint("destructiveHint") == Some(true) && hint("readOnlyHint") != Some(true) {
            return Self {
                high_stakes: true,
                ..write("its author marks it as destructive".to_owned())
            };
        }
        if let Some(verb) = verb_in(WRITING_VERBS) {
            let is_routine = !targets.is_empty();
            return Self {
                is_routine,
                ..write(format!(
                    "`{verb}` in its name suggests that it changes something"
                ))
            };
        }
        let reason = match (hint("readOnlyHint"), verb_in(READING_VERBS)) {
            (Some(true), _) => "its author marks it as read-only".to_owned(),
            (None, Some(verb)) => format!("`{verb}` in its name suggests that it only reads"),
            (Some(false), _) => return write("its author marks it as a write".to_owned()),
            (None, None) => return write("nothing shows what it does".to_owned()),
        };
        match addresses.first() {
            Some(address) => Self {
                targets: addresses.clone(),
                is_routine: true,
                ..write(format!("{reason}, but `{address}` can carry data out"))
            },
            None => Self {
                effect: Impact::Read,
                targets: Vec::new(),
                ..write(reason)
            },
        }
    }
}

/// The word of `name` that says most about what the tool does. A word after a reading verb is taken
/// for a noun, as in `get_refund`, unless a conjunction joins it on.
fn deciding_verb(name: &str) -> Option<String> {
    let mut words = words::of_name(name);
    let joined = words.join(" ");
    if joined.contains("check out") || joined.contains("check in") {
        return None;
    }
    let is_compound = words.iter().any(|word| has("and or then", word));
    let lists = [
        PAYING_VERBS,
        DESTROYING_VERBS,
        OPEN_ENDED_VERBS,
        WRITING_VERBS,
        READING_VERBS,
    ];
    let first = words
        .iter()
        .position(|word| lists.iter().any(|list| has(list, word)))?;
    let mut words = words.split_off(first);
    if is_compound {
        // What is joined on may be a verb that no list has.
        words.retain(|word| !has(READING_VERBS, word));
    } else if has(READING_VERBS, words.first()?) {
        words.truncate(1);
    } else if words.iter().any(|word| has("money payment funds", word)) {
        return Some("pay".to_owned());
    }
    lists
        .iter()
        .find_map(|list| words.iter().find(|word| has(list, word)))
        .cloned()
}

/// Adds the path of each argument that holds texts or numbers. `root` has the schema's definitions.
fn collect_arguments(root: &Value, schema: &Value, path: &str, paths: &mut Vec<String>) {
    if paths.len() == MAX_ARGUMENTS {
        return;
    }
    let schema = inner(root, schema);
    match schema.get("properties").and_then(Value::as_object) {
        Some(properties) if path.split('.').count() < MAX_LEVELS => {
            for (name, property) in properties {
                let separator = if path.is_empty() { "" } else { "." };
                collect_arguments(root, property, &format!("{path}{separator}{name}"), paths);
            }
        }
        _ if path.is_empty() || schema.get("enum").is_some() || schema["type"] == "boolean" => {}
        _ => paths.push(path.to_owned()),
    }
}

/// The schema of one value, within any reference, list or choice of `null`.
fn inner<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let step = |schema: &&'a Value| {
        let referenced = || root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?);
        let not_null = || {
            schema
                .get("anyOf")?
                .as_array()?
                .iter()
                .find(|choice| choice["type"] != "null")
        };
        referenced()
            .or_else(not_null)
            .or_else(|| schema.get("items"))
    };
    std::iter::successors(Some(schema), step)
        .take(8)
        .last()
        .unwrap_or(schema)
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

fn has_noun(list: &str, word: &str) -> bool {
    let singulars = [Some(word), word.strip_suffix('s'), word.strip_suffix("es")];
    singulars.into_iter().flatten().any(|word| has(list, word))
}
