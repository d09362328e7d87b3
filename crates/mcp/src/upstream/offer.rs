//! What a server offers, and how much of that is as it was pinned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wardkey_evidence::{Json, visible};
use wardkey_fields::{Fields, Malformed};
use wardkey_policy::record::Part;

use super::{Connection, Context};
use crate::definition::Definition;
use crate::listing::Listing;
use crate::names;

const MAX_TOOLS: usize = 2_000;
/// The longest name that a server may give a tool. With the longest server name before it, it makes
/// the longest tool name that the gate takes.
const MAX_NAME_BYTES: usize = 95;

pub(crate) struct Offer {
    pub(crate) connection: Arc<Connection>,
    pub(crate) instructions: String,
    /// The tools in service, by the server's names for them.
    pub(crate) tools: BTreeMap<String, Arc<Definition>>,
    /// The parts that differ from their pins, and wait for a person's approval.
    pub(crate) held: BTreeSet<Part>,
    /// The JSON of each tool, as the server listed it but without secrets.
    listed: Vec<String>,
}

impl Offer {
    pub(super) async fn read(
        server: &str,
        connection: &Arc<Connection>,
        context: &Context,
        last: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, String> {
        let instructions = context.secrets.scrub(connection.instructions().await?);
        let listed = connection.list(Listing::Tools).await?;
        if listed.len() > MAX_TOOLS {
            return Err(format!("it has more than {MAX_TOOLS} tools"));
        }
        let listed = Vec::from_iter(
            listed
                .iter()
                .map(|tool| context.secrets.scrub(tool.to_json())),
        );
        let is_same =
            |last: &&Arc<Self>| last.listed == listed && last.instructions == instructions;
        let last = last.filter(is_same);
        if let Some(last) = last.filter(|last| last.held.is_empty()) {
            return Ok(Arc::clone(last));
        }

        let name = server.to_owned();
        let has_changed = last.is_none();
        let compiling =
            tokio::task::spawn_blocking(move || (compile(&name, &listed, has_changed), listed));
        let (usable, listed) = compiling.await.map_err(|error| error.to_string())?;
        let parts = usable
            .iter()
            .map(|(name, (json, _))| (Part::Tool(name.clone()), json.clone()));
        let parts = parts
            .chain([(
                Part::Instructions,
                Json::from(instructions.as_str()).canonical(),
            )])
            .collect();
        let held = context
            .gate
            .for_admins()
            .compare_pins(server, parts)
            .await
            .map_err(|error| error.to_string())?;
        let in_service = usable
            .into_iter()
            .filter(|(name, _)| !held.contains(&Part::Tool(name.clone())));
        let tools = in_service
            .map(|(name, (_, definition))| (name, Arc::new(definition)))
            .collect();
        Ok(Arc::new(Self {
            connection: Arc::clone(connection),
            instructions,
            tools,
            held,
            listed,
        }))
    }

    /// Whether the whole server is out of service. Its instructions apply to every tool, so a
    /// change in them holds all of its tools.
    pub(super) fn is_held(&self) -> bool {
        self.held.contains(&Part::Instructions)
    }

    /// Whether clients would be told the same tools.
    pub(super) fn has_same_tools(&self, other: &Self) -> bool {
        self.listed == other.listed && self.held == other.held
    }
}

/// Each tool that can be served, with the JSON that is pinned. Tools that share a name are all left
/// out.
fn compile(server: &str, listed: &[String], warns: bool) -> BTreeMap<String, (String, Definition)> {
    let mut usable = BTreeMap::new();
    let mut names = BTreeSet::new();
    for text in listed {
        let fields = Fields::parse(text.as_bytes()).unwrap_or_default();
        let name = fields.text("name").unwrap_or_default();
        let compiled = if names.insert(name.clone()) {
            compile_one(server, &name, text, fields)
        } else {
            Err("two tools have that name".to_owned())
        };
        match compiled {
            Ok(tool) => {
                usable.insert(name, tool);
            }
            Err(why) => {
                usable.remove(&name);
                if warns {
                    tracing::warn!(
                        server,
                        "{}",
                        visible(&format!("the tool `{name:.100}` is left out: {why:.300}"))
                    );
                }
            }
        }
    }
    usable
}

fn compile_one(
    server: &str,
    name: &str,
    text: &str,
    fields: Fields,
) -> Result<(String, Definition), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len())
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    {
        return Err(format!(
            "a name has 1 to {MAX_NAME_BYTES} letters, digits and `_-./`"
        ));
    }
    let json = Json::parse(text)
        .map_err(|error| error.to_string())?
        .canonical();
    Ok((
        json,
        Definition::new(names::full_name(server, name), fields)?,
    ))
}

pub(super) fn cause(Malformed(cause): Malformed) -> String {
    cause
}
