//! What the gateway says that it has: all that its servers offer and the agent was granted.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;
use wardkey_fields::{Fields, fields};

use super::{ProtocolVersion, RequestContext};
use crate::listing::Listing;
use crate::rpc::{self, Error, LEGACY, LEGACY_VERSIONS, MODERN, Reply, code};
use crate::upstream::{Fit, Offer, Server};
use crate::{Gateway, names, shapes};

/// A server that takes longer to list its prompts or resources is left out of that answer.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_URI_BYTES: usize = 8 << 10;

impl Gateway {
    /// The result of `initialize` or `server/discover`. Servers come and go, so it declares all that any may have.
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
        let instructions = Vec::from_iter(self.offers(|_| true).await.into_iter().filter_map(
            |(server, offer)| {
                let (name, text) = (&server.name, offer.instructions.trim());
                let is_told = !text.is_empty()
                    && (is_in_use(&offer) || context.may_use(&names::resources_of(name)));
                is_told
                    .then(|| format!("About the tools whose names start with `{name}_`:\n\n{text}"))
            },
        ));
        if !instructions.is_empty() {
            greeting.set("instructions", instructions.join("\n\n"));
        }
        Ok(greeting.with("capabilities", capabilities))
    }

    /// All in one page.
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
        let (offers, running) = (self.offers(|_| true).await, self.running());
        let upstream = offers.iter().flat_map(|(_, offer)| offer.tools.values());
        let requests = running
            .setup
            .http_tools
            .values()
            .map(|tool| &tool.definition);
        let builtin = running
            .sandbox
            .iter()
            .flat_map(|sandbox| &sandbox.definitions)
            .map(|(_, tool)| tool);
        let is_screened = self
            .runtime
            .screens_results(&context.policy, context.agent());
        let all = upstream.chain(requests).chain(builtin);
        all.filter(|tool| !tool.name.contains(':') && context.may_use(&tool.name))
            .map(|tool| context.protocol_version.tool(&tool.fields, is_screened))
            .collect()
    }

    /// A prompt gets its server's prefix. A resource keeps its URI, which results may mention, so of two
    /// servers that list the same one the first by name has it.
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
        let (mut items, mut keys) = (Vec::new(), HashSet::new());
        for ((server, _), listed) in offers.iter().zip(lists) {
            let Ok(Ok(listed)) = listed else { continue };
            server.resources.note(listing, &listed);
            for mut item in listed.into_iter().filter_map(|item| {
                shapes::conform(listing, self.secrets.scrub_fields(item).ok()?).ok()
            }) {
                let Ok(Some(mut own)) = item.get::<String>(key) else {
                    continue;
                };
                if listing == Listing::Prompts {
                    own = names::full_name(&server.name, &own);
                    item.set(key, &own);
                }
                items.extend(keys.insert(own).then_some(item));
            }
        }
        items
    }

    /// A URI can hold data, so it goes to one server alone: the one that lists it, or has a template for it, or
    /// else has others of its scheme, as a link in a result may be.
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
        let (running, is_granted) = (self.running(), |server: &Server| {
            context.may_use(&names::resources_of(&server.name))
        });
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
