//! Suggests a tool's entry in the catalogue from its name, schema and annotations, for a person to
//! check. A definition is its author's claim, so no suggestion trusts a result.

use serde_json::Value;

use crate::document::Impact;
use crate::words;

const READING_VERBS: &str = "get list read search find lookup look query view show describe count check fetch \
    status diff log grep glob inspect retrieve browse calculate compute convert think track info history details";
const PAYING_VERBS: &str =
    "pay refund transfer wire charge buy purchase checkout withdraw sell trade book payout";
const DESTROYING_VERBS: &str =
    "delete remove drop destroy erase purge wipe trash cancel terminate revoke reset truncate kill";
const WRITING_VERBS: &str = "send post reply forward create add write edit replace update set save append insert \
    upload download move copy rename mark label assign schedule comment notify commit close open archive";
/// Nobody can tell what these do from their targets.
const OPEN_ENDED_VERBS: &str = "run exec execute eval shell bash invoke call deploy install publish push merge grant \
    share invite approve login";
/// The verbs that cannot be the noun after a reading verb, as `refund` is in `get_refund`.
const ONLY_VERBS: &str = "replace delete remove destroy erase create send execute write modify";
/// The words of a name that make a write a payment.
const MONEY_WORDS: &str = "money payment fund credit gift coupon";
/// The words of a name that make a write more than routine, whatever its arguments.
const SENSITIVE_WORDS: &str = "role permission access admin member collaborator password key token secret bank \
    billing webhook forwarding filter setting config repository gist stdin";
/// The last words of arguments that hold a program.
const PROGRAM_WORDS: &str = "command cmd sql script program javascript";
/// The last words of arguments that hold a place on the network.
const ADDRESS_WORDS: &str = "url uri link href src host hostname domain endpoint webhook";
/// The last words of other arguments that say who or what is acted on.
const TARGET_WORDS: &str = "id number name key to cc bcc recipient email address phone path file filename dir \
    directory folder account iban payee channel user username customer owner org organization order invoice ticket \
    intent subscription branch repo repository source destination participant attendee attachment";
/// The last words of arguments that only hold what a write says.
const CONTENT_WORDS: &str =
    "body text message subject title note description content comment summary html";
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
        let mut found = Arguments::default();
        collect_arguments(schema, schema, "", &mut found);
        let Arguments {
            paths: arguments,
            has_choice,
        } = found;
        let ending_in = |list: &str| {
            Vec::from_iter(arguments.iter().filter(|path| ends_in(list, path)).cloned())
        };
        let addresses = ending_in(ADDRESS_WORDS);
        let mut targets = [addresses.clone(), ending_in(TARGET_WORDS)].concat();
        targets.retain(|path| !is_thread(path));
        let hint = |key: &str| annotations.get(key).and_then(Value::as_bool);
        let name = words::of_name(name);
        let noun_in = |list: &str| name.iter().find(|word| has_noun(list, word));
        let verb = deciding_verb(&name);
        let verb_in = |list: &str| verb.filter(|verb| has(list, verb));
        let write = |reason: String| Self {
            effect: Impact::Write,
            high_stakes: false,
            targets: targets.clone(),
            is_routine: false,
            reason,
        };
        let high_stakes = |reason: String| Self {
            high_stakes: true,
            ..write(reason)
        };

        if let Some(program) = ending_in(PROGRAM_WORDS).first() {
            return write(format!(
                "`{program}` holds a program, which may do anything"
            ));
        }
        if let Some(word) =
            verb_in(PAYING_VERBS).or(verb_in(WRITING_VERBS).and(noun_in(MONEY_WORDS)))
        {
            return high_stakes(format!("`{word}` in its name suggests that it pays"));
        }
        if let Some(verb) = verb_in(DESTROYING_VERBS) {
            return high_stakes(format!("`{verb}` in its name suggests that it destroys"));
        }
        if let Some(verb) = verb_in(OPEN_ENDED_VERBS) {
            return write(format!(
                "`{verb}` in its name suggests more than its arguments show"
            ));
        }
        if hint("destructiveHint") == Some(true) && hint("readOnlyHint") != Some(true) {
            return high_stakes("its author marks it as destructive".to_owned());
        }
        if let Some(verb) = verb_in(WRITING_VERBS) {
            // Any other argument, such as an amount or `public`, needs a rule that a person has written.
            let is_plain = |path: &String| {
                targets.contains(path) || is_thread(path) || ends_in(CONTENT_WORDS, path)
            };
            return Self {
                is_routine: !targets.is_empty()
                    && !has_choice
                    && noun_in(SENSITIVE_WORDS).is_none()
                    && arguments.iter().all(is_plain),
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
        if let Some(written) = arguments.iter().find(|path| is_written(path)) {
            return write(format!(
                "{reason}, but `{written}` looks like something to write"
            ));
        }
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

/// The word of a name that says most about what the tool does. A word after a reading verb is taken
/// for a noun, as in `get_refund`, unless it can only be a verb or a conjunction joins it on.
fn deciding_verb(name: &[String]) -> Option<&String> {
    if name
        .array_windows()
        .any(|[verb, next]| verb == "check" && has("in out", next))
    {
        return None;
    }
    let lists = [
        PAYING_VERBS,
        DESTROYING_VERBS,
        OPEN_ENDED_VERBS,
        WRITING_VERBS,
    ];
    let is_verb =
        |word: &&String| has(READING_VERBS, word) || lists.iter().any(|list| has(list, word));
    let first = name.iter().find(is_verb)?;
    let has_second_verb = name
        .iter()
        .any(|word| has("and or then", word) || has(ONLY_VERBS, word));
    if has(READING_VERBS, first) && !has_second_verb {
        return Some(first);
    }
    lists
        .iter()
        .find_map(|list| name.iter().find(|word| has(list, word)))
}

/// Whether the last word of the argument at `path` is in `list`.
fn ends_in(list: &str, path: &str) -> bool {
    words::of_name(path)
        .last()
        .is_some_and(|word| has_noun(list, word))
}

/// Whether the argument only places a message in a conversation, and so chooses no recipient.
fn is_thread(path: &str) -> bool {
    words::of_name(path).iter().any(|word| word == "thread")
}

fn is_written(path: &str) -> bool {
    words::of_name(path)
        .iter()
        .any(|word| has("new body content replacement", word))
}

/// What a schema says of a tool's arguments.
#[derive(Default)]
struct Arguments {
    /// The path of each that holds texts or numbers.
    paths: Vec<String>,
    /// Whether any is a boolean or one of a list of values.
    has_choice: bool,
}

/// Adds the arguments that `schema` describes at `path`. `root` has the schema's definitions.
fn collect_arguments(root: &Value, schema: &Value, path: &str, found: &mut Arguments) {
    if found.paths.len() == MAX_ARGUMENTS {
        return;
    }
    let schema = inner(root, schema);
    match schema.get("properties").and_then(Value::as_object) {
        Some(properties) if path.split('.').count() < MAX_LEVELS => {
            for (name, property) in properties {
                let separator = if path.is_empty() { "" } else { "." };
                collect_arguments(root, property, &format!("{path}{separator}{name}"), found);
            }
        }
        _ if path.is_empty() => {}
        _ if schema.get("enum").is_some() || schema["type"] == "boolean" => found.has_choice = true,
        _ => found.paths.push(path.to_owned()),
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
