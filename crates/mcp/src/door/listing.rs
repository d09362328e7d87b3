//! Answers greetings and listings with all that the servers offer and the agent was granted.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;
use wardkey_fields::{Fields, fields};

use super::{ProtocolVersion, RequestContext};
use crate::definition::Definition;
use crate::listing::Listing;
use crate::rpc::{self, Error, LEGACY, LEGACY_VERSIONS, MODERN, Reply, code};
use crate::upstream::{Fit, Offer, Server};
use crate::{Gateway, names, shapes};

/// A server that takes longer to list its prompts or resources is left out of that answer.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_URI_BYTES: usize = 8 << 10;

impl Gateway {
    /// The result of `initialize` or `server/discover`. Servers come and go, so it declares every
    /// capability that a server may have.
    pub(super) async fn greet(&self, context: &RequestContext, params: &Fields) -> Reply {
        let changing = json!({ "listChanged": true });
        let capabilities = json!({
            "tools": changing,
            "prompts": changing,
            "resources": { "listChanged": true, "subscribe": true },
            "completions": {},
            "logging": {},
        });
        let mut greeting = match context.protocol_version {
            ProtocolVersion::Modern => fields! { "supportedVersions": [MODERN] },
            ProtocolVersion::Legacy => {
                let asked = params.text("protocolVersion")?;
                let version = LEGACY_VERSIONS
                    .iter()
                    .find(|version| **version == asked)
                    .unwrap_or(&LEGACY);
                fields! { "protocolVersion": version, "serverInfo": rpc::identity() }
            }
        };
        let is_in_use =
            |offer: &Offer| offer.tools.values().any(|tool| context.may_use(&tool.name));
        let mut instructions = Vec::new();
        for (server, offer) in self.offers(|_| true).await {
            let name = &server.name;
            let text = offer.instructions.trim();
            let is_told = !text.is_empty()
                && (is_in_use(&offer) || context.may_use(&names::resources_of(name)));
            if is_told {
                instructions.push(format!(
                    "About the tools whose names start with `{name}_`:\n\n{text}"
                ));
            }
        }
        if !instructions.is_empty() {
            greeting.set("instructions", instructions.join("\n\n"));
        }
        Ok(greeting.with("capabilities", capabilities))
    }

    /// Answers a listing request, with every item in one page.
    pub(super) async fn list(
        &self,
        context: &RequestContext,
        listing: Listing,
        params: &Fields,
    ) -> Reply {
        if !params.text("cursor")?.is_empty() {
            return Err(Error::invalid(
                "Wardkey gives each list whole, so there is no such cursor",
            ));
        }
        let items = match listing {
            Listing::Tools => self.tools(context).await,
            _ => self.gather(context, listing).await,
        };
        Ok(Fields::default().with(listing.names().2, items))
    }

    async fn tools(&self, context: &RequestContext) -> Vec<Fields> {
        let is_screened = self
            .runtime
            .screens_results(&context.policy, context.agent());
        let listed = |tool: &Definition| {
            let is_listed = !tool.name.contains(':') && context.may_use(&tool.name);
            is_listed.then(|| context.protocol_version.tool(&tool.fields, is_screened))
        };
        self.served_tools(listed).await
    }

    /// The name and the JSON of each tool that is in service.
    pub async fn definitions(&self) -> Vec<(String, String)> {
        self.served_tools(|tool| Some((tool.name.clone(), tool.fields.to_json())))
            .await
    }

    /// What `select` gives for the tools that are in service.
    async fn served_tools<T>(&self, select: impl Fn(&Definition) -> Option<T>) -> Vec<T> {
        let offers = self.offers(|_| true).await;
        let running = self.running();
        let upstream = offers.iter().flat_map(|(_, offer)| offer.tools.values());
        let http_tools = running
            .setup
            .http_tools
            .values()
            .map(|tool| &tool.definition);
        let builtin = running
            .sandbox
            .iter()
            .flat_map(|sandbox| &sandbox.definitions)
            .map(|(_, tool)| tool);
        upstream
            .chain(http_tools)
            .chain(builtin)
            .filter_map(|tool| select(tool))
            .collect()
    }

    /// Lists the prompts, resources or templates of the granted servers. A prompt gets its server's
    /// prefix. A resource keeps its URI, which results may mention, so if two servers list the same
    /// URI, the first by name has it.
    async fn gather(&self, context: &RequestContext, listing: Listing) -> Vec<Fields> {
        let (grant, key): (fn(&str) -> String, _) = match listing {
            Listing::Resources => (names::resources_of, "uri"),
            Listing::Templates => (names::resources_of, "uriTemplate"),
            Listing::Prompts | Listing::Tools => (names::prompts_of, "name"),
        };
        let offers = self
            .offers(|server| context.may_use(&grant(&server.name)))
            .await;
        let lists = join_all(
            offers
                .iter()
                .map(|(_, offer)| timeout(LIST_TIMEOUT, offer.connection.list(listing))),
        )
        .await;
        let mut items = Vec::new();
        let mut keys = HashSet::new();
        for ((server, _), listed) in offers.iter().zip(lists) {
            let Ok(Ok(listed)) = listed else { continue };
            server.resources.note(listing, &listed);
            for mut item in listed.into_iter().filter_map(|item| {
                shapes::conform(listing, self.secrets.scrub_fields(item).ok()?).ok()
            }) {
                let Ok(Some(mut identifier)) = item.get::<String>(key) else {
                    continue;
                };
                if listing == Listing::Prompts {
                    identifier = names::full_name(&server.name, &identifier);
                    item.set(key, &identifier);
                }
                if keys.insert(identifier) {
                    items.push(item);
                }
            }
        }
        items
    }

    /// Finds the server for `uri`. A URI can hold data, so it goes to one server alone: the one
    /// that lists it, or has a template for it, or else has other URIs of its scheme. The last case
    /// serves a link in a result.
    pub(super) async fn resource_owner(
        &self,
        context: &RequestContext,
        uri: &str,
    ) -> Result<Arc<Server>, Error> {
        if !(1..=MAX_URI_BYTES).contains(&uri.len()) {
            return Err(Error::invalid(format_args!(
                "give a `uri` of 1 to {MAX_URI_BYTES} bytes"
            )));
        }
        let running = self.running();
        let is_granted = |server: &Server| context.may_use(&names::resources_of(&server.name));
        let best = || {
            let fits = running.servers.values().filter(|server| is_granted(server));
            fits.filter_map(|server| Some((server.resources.fit(uri)?, server)))
                .min_by(|a, b| a.0.cmp(&b.0))
        };
        if best().is_none_or(|(fit, _)| fit == Fit::Scheme) {
            tokio::join!(
                self.gather(context, Listing::Resources),
                self.gather(context, Listing::Templates)
            );
        }
        let missing = || {
            Error::new(code::LEGACY_NO_RESOURCE, "there is no such resource")
                .with_data(json!({ "uri": uri }))
        };
        best()
            .map(|(_, server)| Arc::clone(server))
            .ok_or_else(missing)
    }

    /// The servers that are up, after each has been asked for its tools again.
    async fn offers(&self, is_wanted: impl Fn(&Server) -> bool) -> Vec<(Arc<Server>, Arc<Offer>)> {
        let servers = Vec::from_iter(
            self.running()
                .servers
                .values()
                .filter(|server| is_wanted(server))
                .cloned(),
        );
        let offers = join_all(servers.iter().map(|server| server.refreshed())).await;
        servers
            .into_iter()
            .zip(offers)
            .filter_map(|(server, offer)| Some((server, offer?)))
            .collect()
    }
}
