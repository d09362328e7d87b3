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
/// With the longest name of a server, this is the longest name of a tool that the gate takes.
const MAX_NAME_BYTES: usize = 95;

pub(crate) struct Offer {
    pub(crate) connection: Arc<Connection>,
    pub(crate) instructions: String,
    /// Those in service, by the server's names for them.
    pub(crate) tools: BTreeMap<String, Arc<Definition>>,
    pub(crate) held: BTreeSet<Part>,
    /// The JSON that was listed.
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

        let (name, is_news) = (server.to_owned(), last.is_none());
        let compiling =
            tokio::task::spawn_blocking(move || (compile(&name, &listed, is_news), listed));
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

    /// Instructions speak for every tool, so a change in them takes all out of service.
    pub(super) fn is_held(&self) -> bool {
        self.held.contains(&Part::Instructions)
    }

    /// Whether clients would be told the same tools.
    pub(super) fn serves_as(&self, other: &Self) -> bool {
        self.listed == other.listed && self.held == other.held
    }
}

/// Each tool that can be served, with the JSON that is pinned. Neither of two with one name can.
fn compile(server: &str, listed: &[String], warns: bool) -> BTreeMap<String, (String, Definition)> {
    let (mut usable, mut names) = (BTreeMap::new(), BTreeSet::new());
    for text in listed {
        let fields = Fields::parse(text.as_bytes()).unwrap_or_default();
        let name = fields.text("name").unwrap_or_default();
        let compiled = match names.insert(name.clone()) {
            true => compile_one(server, &name, text, fields),
            false => Err("two tools have that name".to_owned()),
        };
        match compiled {
            Ok(tool) => _ = usable.insert(name, tool),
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
