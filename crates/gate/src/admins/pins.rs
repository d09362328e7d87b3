//! Pins each tool server to what it was first seen to be, or was approved as, and finds what has
//! changed since. The servers are the operator's, so their pins are in the default workspace.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Json, Timestamp, json};
use wardkey_ledger::{Private, Sealed, Transaction, View, Workspace};
use wardkey_policy::Permission;
use wardkey_policy::record::{Definition, Notice, Part};

use crate::notices::announce;
use crate::{AdminOperations, Caller, GateError, Result, record_keys};

/// A part that keeps changing is reported by at most one event in this time.
const REPORT_SECONDS: u32 = 60;
/// The most changes of one server that are reported within [`REPORT_SECONDS`]. The rest follow
/// later.
const MAX_REPORTS: usize = 100;
/// The shortest prefix of a digest that may name a change. Half of a digest is too long for anyone
/// to craft another change that matches it.
const LEAST_DIGEST_CHARS: usize = 32;
/// The keywords of JSON Schema whose list is a set, so that its order means nothing.
const SCHEMA_SETS: &[&str] = &["required", "enum", "type", "anyOf", "oneOf", "allOf"];
/// The keywords of JSON Schema whose value is data, in which order matters.
const SCHEMA_LITERALS: &[&str] = &["const", "default", "examples"];

/// A part of a server that is out of service until a person approves it.
#[derive(Clone, Debug)]
pub struct Change {
    /// The server, the part and the digest of what is offered now.
    pub definition: Definition,
    /// The JSON that is pinned. Absent: the part is new.
    pub pinned: Option<String>,
    /// The JSON that is offered now.
    pub offered: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Pin {
    pinned: Option<Version>,
    /// What the server offers, for as long as that differs from what is pinned.
    offered: Option<Version>,
    /// When a difference was last reported by an event, and the digest that was reported.
    reported: Option<(Timestamp, Hash)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Version {
    digest: Hash,
    json: String,
}

impl Version {
    /// Whether two definitions of a tool differ in no more than the order of a schema's sets.
    fn is_equivalent(&self, other: &Self) -> bool {
        if self == other {
            return true;
        }
        if self.json.len() != other.json.len() {
            return false;
        }
        let normalized = |version: &Self| {
            Json::parse(&version.json)
                .map(|json| with_sorted_sets(json).canonical())
                .ok()
        };
        normalized(self).is_some_and(|json| Some(json) == normalized(other))
    }
}

fn with_sorted_sets(json: Json) -> Json {
    let member = |(key, value): (String, Json)| {
        let mut value = if SCHEMA_LITERALS.contains(&key.as_str()) {
            value
        } else {
            with_sorted_sets(value)
        };
        if let Json::Array(items) = &mut value
            && SCHEMA_SETS.contains(&key.as_str())
        {
            items.sort_by_cached_key(Json::canonical);
        }
        (key, value)
    };
    match json {
        Json::Array(items) => Json::Array(items.into_iter().map(with_sorted_sets).collect()),
        Json::Object(members) => Json::Object(members.into_iter().map(member).collect()),
        other => other,
    }
}

type Pins = BTreeMap<Part, Pin>;

impl AdminOperations<'_> {
    /// Compares the JSON of a server's launch, or of its instructions and all of its tools, with
    /// their pins, and names the parts that differ. The launch is pinned when it is first seen, and
    /// so are the instructions with the tools.
    pub async fn compare_pins(
        self,
        server: &str,
        offered: BTreeMap<Part, String>,
    ) -> Result<BTreeSet<Part>> {
        let workspace = Workspace::default();
        let server = server.to_owned();
        let tagger = self.gate.ledger.tagger(&workspace);
        let version = |(part, json): (Part, String)| {
            let name = Hash::of(serde_json::json!([server, part]).to_string());
            (
                part,
                Version {
                    digest: tagger.tag("pin", &[name.as_bytes(), json.as_bytes()]),
                    json,
                },
            )
        };
        let offered = BTreeMap::from_iter(offered.into_iter().map(version));
        self.gate
            .ledger
            .write(&workspace, move |tx| compare(tx, &server, offered))
            .await
    }

    /// The parts of these servers that wait for a person.
    pub async fn changes(self, caller: &Caller, servers: Vec<String>) -> Result<Vec<Change>> {
        require_operator(caller)?;
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                changes(view, &servers)
            })
            .await
    }

    /// Pins the changes whose digests start with these texts, all or none.
    pub async fn approve_changes(
        self,
        caller: &Caller,
        servers: Vec<String>,
        digests: Vec<String>,
    ) -> Result<Vec<Change>> {
        require_operator(caller)?;
        if digests.is_empty()
            || digests
                .iter()
                .any(|digest| digest.len() < LEAST_DIGEST_CHARS)
        {
            return Err(GateError::Invalid(format!(
                "name each change by its digest, or by the first {LEAST_DIGEST_CHARS} characters of that"
            )));
        }
        self.gate
            .write(caller, Permission::ApproveTools, move |tx, caller| {
                approve(tx, caller, &servers, &digests)
            })
            .await
    }
}

/// Pins the waiting changes of `servers` that `digests` name. Fails if a digest names none.
fn approve(
    tx: &mut Transaction<'_>,
    caller: &Caller,
    servers: &[String],
    digests: &[String],
) -> Result<Vec<Change>> {
    let is_named =
        |change: &Change, digest: &str| change.definition.digest.to_string().starts_with(digest);
    let mut approved = changes(tx, servers)?;
    for digest in digests {
        if !approved.iter().any(|change| is_named(change, digest)) {
            return Err(GateError::NotFound(
                "no waiting change has that digest; it may have changed again, so read the differences anew",
            ));
        }
    }
    approved.retain(|change| digests.iter().any(|digest| is_named(change, digest)));
    for of_server in approved.chunk_by(|a, b| a.definition.server == b.definition.server) {
        let Some(server) = of_server.first().map(|first| &first.definition.server) else {
            continue;
        };
        let mut pins = load(tx, server)?;
        for change in of_server {
            let definition = &change.definition;
            let version = Version {
                digest: definition.digest,
                json: change.offered.clone(),
            };
            pins.insert(
                definition.part.clone(),
                pin(tx, definition.clone(), version, caller.actor())?,
            );
        }
        save(tx, server, &pins)?;
    }
    Ok(approved)
}

/// Updates a server's pins for what it offers, reports new differences, and gives the parts that
/// differ.
fn compare(
    tx: &mut Transaction<'_>,
    server: &str,
    mut offered: BTreeMap<Part, Version>,
) -> Result<BTreeSet<Part>> {
    let before = load(tx, server)?;
    for (part, version) in offered
        .iter_mut()
        .filter(|(part, _)| matches!(part, Part::Tool(_)))
    {
        if let Some(pinned) = before
            .get(part)
            .and_then(|pin| pin.pinned.as_ref())
            .filter(|pinned| pinned.is_equivalent(version))
        {
            version.clone_from(pinned);
        }
    }
    let is_launch = offered.contains_key(&Part::Launch);
    let is_first_sight = !before.contains_key(if is_launch {
        &Part::Launch
    } else {
        &Part::Instructions
    });
    let mut pins = before.clone();
    let mut differing = BTreeSet::new();
    let now = tx.now();
    let is_recently_reported = |pin: &Pin| {
        pin.reported
            .is_some_and(|(at, _)| now < at.plus_seconds(REPORT_SECONDS))
    };
    let mut reports = pins
        .values()
        .filter(|pin| is_recently_reported(pin))
        .count();
    // The pin of a tool that has gone stays, since the tool may come back changed.
    pins.retain(|part, pin| {
        if (*part == Part::Launch) == is_launch
            && offered
                .get(part)
                .is_none_or(|version| pin.pinned.as_ref() == Some(version))
        {
            pin.offered = None;
            if !is_recently_reported(pin) {
                pin.reported = None;
            }
        }
        *pin != Pin::default()
    });
    for (part, version) in offered {
        let definition = Definition {
            server: server.to_owned(),
            part: part.clone(),
            digest: version.digest,
        };
        let current = pins.entry(part.clone()).or_default();
        if is_first_sight {
            *current = pin(tx, definition, version, Actor::server())?;
        } else if current.pinned.as_ref() != Some(&version) {
            if reports < MAX_REPORTS
                && !is_recently_reported(current)
                && current
                    .reported
                    .is_none_or(|(_, digest)| digest != version.digest)
            {
                let content = Private::erasable(&version.json)?;
                announce(
                    tx,
                    Notice::DefinitionChanged(definition),
                    Actor::server(),
                    Some(content),
                )?;
                current.reported = Some((now, version.digest));
                reports += 1;
            }
            current.offered = Some(version);
            differing.insert(part);
        }
    }
    if pins != before {
        save(tx, server, &pins)?;
    }
    Ok(differing)
}

/// Records that `version` is pinned, and gives the pin to store.
fn pin(
    tx: &mut Transaction<'_>,
    definition: Definition,
    version: Version,
    actor: Actor,
) -> Result<Pin> {
    announce(
        tx,
        Notice::DefinitionPinned(definition),
        actor,
        Some(Private::lasting(&version.json)?),
    )?;
    Ok(Pin {
        pinned: Some(version),
        ..Pin::default()
    })
}

fn changes(view: &View<'_>, servers: &[String]) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for server in servers {
        for (part, pin) in load(view, server)? {
            let Some(Version { digest, json }) = pin.offered else {
                continue;
            };
            let definition = Definition {
                server: server.clone(),
                part,
                digest,
            };
            changes.push(Change {
                definition,
                pinned: pin.pinned.map(|version| version.json),
                offered: json,
            });
        }
    }
    Ok(changes)
}

fn require_operator(caller: &Caller) -> Result<()> {
    if *caller.workspace() == Workspace::default() {
        Ok(())
    } else {
        Err(GateError::NotOperator("see or approve a changed tool"))
    }
}

fn load(view: &View<'_>, server: &str) -> Result<Pins> {
    let key = record_keys::pins(server);
    let Some(sealed) = view.get::<Sealed>(&key)? else {
        return Ok(Pins::new());
    };
    Ok(
        json::decode::<Vec<(Part, Pin)>>(&view.unseal(&key, &sealed)?)?
            .into_iter()
            .collect(),
    )
}

fn save(tx: &mut Transaction<'_>, server: &str, pins: &Pins) -> Result<()> {
    let key = record_keys::pins(server);
    let sealed = tx.seal(
        &key,
        &serde_json::to_string(&Vec::from_iter(pins)).map_err(GateError::damaged)?,
    )?;
    Ok(tx.put(key, &sealed)?)
}
