//! Connects accounts by a link, lists them and removes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use reqwest::Url;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::{Caller, Erased, GateError, Turn};
use wardkey_ledger::Workspace;
use wardkey_oauth::{Callback, Error, Request};
use wardkey_policy::Permission;
use wardkey_policy::record::Part;
use wardkey_query::{Erasable, GateQueries};

use crate::Gateway;
use crate::accounts::{Account, Authorizer, Bearer, Grant, Holder, User};
use crate::upstream::Server;

/// The path of the page that a link leads to.
pub const CONNECT_PATH: &str = "/connect";
/// The path to which an authorization server sends a browser back.
pub const CALLBACK_PATH: &str = "/connect/callback";
const LINK_SECONDS: u32 = 10 * 60;

/// An account that is connected, or that a link would connect.
pub struct Connected {
    /// The server's name in the config.
    pub server: String,
    /// Absent: the account is the server's own.
    pub user: Option<User>,
    /// When the account was connected, if it is.
    pub since: Option<Timestamp>,
}

impl From<Account> for Connected {
    fn from(Account { holder, grant, .. }: Account) -> Self {
        Self {
            server: holder.server,
            user: holder.user,
            since: grant.map(|grant| grant.connected_at),
        }
    }
}

/// A link that can still be used.
struct Link {
    workspace: Workspace,
    secret: Hash,
    account: Account,
    server: Arc<Server>,
    authorizer: Arc<Authorizer>,
}

fn refusal(error: Error) -> GateError {
    match error {
        Error::Unavailable(why) => GateError::ProviderDown(why),
        refused => GateError::Conflict(format!("the account cannot be connected: {refused}")),
    }
}

fn no_server() -> GateError {
    GateError::NotFound(
        "no server of that name has `oauth` in its section; `wardkey tools` lists the servers",
    )
}

fn no_link() -> GateError {
    GateError::NotFound("this link has been used, has expired or is cut short; ask for another")
}

/// Whether an agent reaches the accounts of verified end users, or the others. An admin reaches both.
fn verification_of(caller: &Caller) -> Option<bool> {
    (!caller.may(Permission::Administer)).then(|| caller.verified_end_user().is_some())
}

impl Gateway {
    /// A link by which `end_user` connects their account at `server` for `agent`, which is the caller unless
    /// that is an admin. With no end user, an admin gets the link for the server's own account. Only an
    /// admin's `is_verified` counts, since an agent's token says that itself.
    pub async fn connection_link(
        &self,
        caller: &Caller,
        server: &str,
        agent: Option<String>,
        end_user: Option<String>,
        is_verified: bool,
    ) -> Result<Url, GateError> {
        let (agent, end_user) = self.confine(caller, agent, end_user).await?;
        let (_, authorizer) = self.oauth_server(server).await?;
        let invalid = |why: &str| Err(GateError::Invalid(why.to_owned()));
        let user = match (agent, end_user) {
            (_, Some(_)) if !authorizer.config.per_user => {
                return invalid(
                    "all share one account at that server; leave `end_user` out, or set `oauth.per_user`",
                );
            }
            (Some(agent), Some(name)) => Some(User {
                agent,
                name,
                is_verified: verification_of(caller).unwrap_or(is_verified),
            }),
            (None, None) if authorizer.config.client_credentials => {
                return invalid("that server's own account is its client, so nobody connects it");
            }
            (None, None) => None,
            _ => return invalid("an end user's account is for one agent, so name both"),
        };
        let bearer =
            Bearer::new(&authorizer, caller.workspace(), user).map_err(GateError::Conflict)?;
        authorizer.check().await.map_err(refusal)?;
        self.link_for(&bearer).await
    }

    /// The link of an account. It stays the same for the first half of its life, unless it is used.
    pub(crate) async fn link_for(&self, bearer: &Bearer) -> Result<Url, GateError> {
        let (holder, fresh) = (bearer.holder().clone(), wardkey_ledger::random()?);
        let open = move |account: &mut Option<Account>, now: Timestamp| {
            let account = account.get_or_insert_with(|| Account::new(holder));
            let recent = account
                .link
                .filter(|(_, end)| now.plus_seconds(LINK_SECONDS / 2) < *end);
            account
                .link
                .insert(recent.unwrap_or((fresh, now.plus_seconds(LINK_SECONDS))))
                .0
        };
        let secret = self
            .gate
            .for_server()
            .change_credential(&bearer.slot, open)
            .await?;
        let mut url = self.site.console_url(CONNECT_PATH);
        url.query_pairs_mut().append_pair(
            "link",
            &format!("{}.{}.{secret}", bearer.slot.workspace, bearer.slot.tag),
        );
        Ok(url)
    }

    /// Whose account `link` would connect, and where the browser that has `seed` grants it.
    pub async fn begin_connection(
        &self,
        link: &str,
        seed: &Hash,
    ) -> Result<(Connected, Url), GateError> {
        let link = self.open_link(link).await?;
        let url = link
            .authorizer
            .authorization_url(&self.request(&link, seed))
            .await
            .map_err(refusal)?;
        Ok((link.account.into(), url))
    }

    /// Takes the authorization server's answer to that browser, and uses the link up.
    pub async fn finish_connection(
        &self,
        link: &str,
        seed: &Hash,
        callback: Callback,
    ) -> Result<Connected, GateError> {
        let link = self.open_link(link).await?;
        let (issuer, tokens) = link
            .authorizer
            .redeem(&self.request(&link, seed), callback)
            .await
            .map_err(refusal)?;
        let connect = move |account: &mut Option<Account>, now| {
            let account = account.as_mut().filter(|account| {
                account
                    .link
                    .is_some_and(|(secret, _)| secret == link.secret)
            })?;
            *account = Account {
                grant: Some(Grant::new(issuer, tokens, None, now)),
                ..Account::new(account.holder.clone())
            };
            Some(account.clone())
        };
        let slot = link.account.holder.slot(&self.gate, &link.workspace);
        let account = self
            .gate
            .for_server()
            .change_credential(&slot, connect)
            .await?
            .ok_or_else(no_link)?;
        let is_users = account.holder.user.is_some();
        tracing::info!(
            server = account.holder.server,
            is_users,
            "an account was connected"
        );
        if !is_users {
            link.server.reconsider().await;
        }
        Ok(account.into())
    }

    /// The connected accounts of an end user, or else the servers' own.
    pub async fn connections(
        &self,
        caller: &Caller,
        agent: Option<String>,
        end_user: Option<String>,
    ) -> Result<Vec<Connected>, GateError> {
        let accounts = self.accounts(caller, agent, end_user).await?.into_iter();
        Ok(accounts
            .filter(|account| account.grant.is_some())
            .map(Connected::from)
            .collect())
    }

    /// Removes those accounts at `server`, or at all servers, with their links. Gives each that was connected, and whether its
    /// authorization server has revoked its tokens too.
    pub async fn disconnect(
        &self,
        caller: &Caller,
        server: Option<&str>,
        agent: Option<String>,
        end_user: Option<String>,
    ) -> Result<Vec<(Connected, bool)>, GateError> {
        let mut removed = Vec::new();
        for Account { holder, .. } in self.accounts(caller, agent, end_user).await? {
            if server.is_some_and(|server| holder.server != server) {
                continue;
            }
            let authorizer = self
                .oauth_server(&holder.server)
                .await
                .ok()
                .map(|(_, authorizer)| authorizer);
            let slot = holder.slot(&self.gate, caller.workspace());
            let taken = self
                .gate
                .for_server()
                .change_credential(&slot, |account: &mut Option<Account>, _| account.take());
            let Some(account) = taken.await?.filter(|account| account.grant.is_some()) else {
                continue;
            };
            let is_revoked = match authorizer.as_ref().zip(account.grant.as_ref()) {
                Some((authorizer, grant)) => authorizer.revoke(grant).await,
                None => false,
            };
            tracing::info!(
                server = holder.server,
                by = caller.key().name,
                is_revoked,
                "an account was removed"
            );
            removed.push((account.into(), is_revoked));
        }
        if removed.is_empty()
            && server.is_some_and(|name| !self.running().servers.contains_key(name))
        {
            return Err(no_server());
        }
        Ok(removed)
    }

    /// Erases an end user or a session. An end user's tokens are first revoked where they were given.
    pub async fn erase(&self, caller: &Caller, what: Erasable) -> Result<Erased, GateError> {
        caller.require(Permission::Administer)?;
        // An erasure that is refused for a late index must not have removed the accounts already.
        self.gate.queries().complete_index(caller).await?;
        let (mut removed, mut unrevoked) = (0, 0);
        match &what {
            Erasable::EndUser(name) if self.is_open_to(caller) => {
                for (_, is_revoked) in self
                    .disconnect(caller, None, None, Some(name.clone()))
                    .await?
                {
                    removed += 1;
                    unrevoked += usize::from(!is_revoked);
                }
            }
            // The workspace may no longer reach the servers, so its tokens are only deleted.
            Erasable::EndUser(name) => {
                let store = self.gate.for_server();
                let accounts: Vec<Account> =
                    store.credentials(caller.workspace(), Some(name)).await?;
                unrevoked = accounts
                    .iter()
                    .filter(|account| account.grant.is_some())
                    .count();
            }
            Erasable::Session { .. } => {}
        }
        let mut erased = self.gate.queries().erase(caller, what).await?;
        erased.stored_values += removed;
        erased.unrevoked = unrevoked;
        Ok(erased)
    }

    /// Makes Wardkey register itself anew at a server's authorization server, which has forgotten it.
    pub async fn forget_registration(
        &self,
        caller: &Caller,
        server: &str,
    ) -> Result<(), GateError> {
        self.confine(caller, None, None).await?;
        self.oauth_server(server)
            .await?
            .1
            .forget_registration(None)
            .await
            .map_err(refusal)
    }

    async fn accounts(
        &self,
        caller: &Caller,
        agent: Option<String>,
        end_user: Option<String>,
    ) -> Result<Vec<Account>, GateError> {
        let (agent, end_user) = self.confine(caller, agent, end_user).await?;
        let mut accounts: Vec<Account> = self
            .gate
            .for_server()
            .credentials(caller.workspace(), end_user.as_deref())
            .await?;
        let verification = verification_of(caller);
        let is_reached = |user: &User| {
            agent.as_ref().is_none_or(|agent| *agent == user.agent)
                && verification.is_none_or(|is_verified| is_verified == user.is_verified)
        };
        accounts.retain(|account| match &account.holder.user {
            Some(user) => is_reached(user),
            None => agent.is_none(),
        });
        Ok(accounts)
    }

    /// The agent and the end user whose accounts a request may be about. An agent reaches only those of its
    /// own end users, and only the operator's admins reach a server's own.
    async fn confine(
        &self,
        caller: &Caller,
        agent: Option<String>,
        end_user: Option<String>,
    ) -> Result<(Option<String>, Option<String>), GateError> {
        let end_user = caller.end_user(end_user)?;
        Turn::check_end_user(&end_user)?;
        let agent = if caller.may(Permission::Act) && end_user.is_some() {
            let own = &caller.key().name;
            if agent.is_some_and(|agent| agent != *own) {
                return Err(GateError::Invalid(
                    "an agent reaches only its own accounts; leave `agent` out".to_owned(),
                ));
            }
            Some(own.clone())
        } else {
            caller.require(Permission::Administer)?;
            agent
        };
        let is_operators = *caller.workspace() == Workspace::default();
        if !(is_operators || end_user.is_some() && self.is_open_to(caller)) {
            return Err(GateError::NotOperator("connect that account"));
        }
        self.gate.confirm(caller).await?;
        Ok((agent, end_user))
    }

    fn is_open_to(&self, caller: &Caller) -> bool {
        *caller.workspace() == Workspace::default() || self.runtime.admits(caller.workspace())
    }

    /// The server of this name, if it takes OAuth and no change of its section waits for approval.
    async fn oauth_server(&self, name: &str) -> Result<(Arc<Server>, Arc<Authorizer>), GateError> {
        let server = self.running().servers.get(name).cloned();
        let authorizer = server.as_ref().and_then(|server| server.authorizer.clone());
        let (server, authorizer) = server.zip(authorizer).ok_or_else(no_server)?;
        let launch = BTreeMap::from([(Part::Launch, server.config.launch.clone())]);
        if !self
            .gate
            .for_admins()
            .compare_pins(name, launch)
            .await?
            .is_empty()
        {
            return Err(GateError::Conflict(format!(
                "the server `{name}` has changed; `wardkey tools` shows what waits for approval"
            )));
        }
        Ok((server, authorizer))
    }

    async fn open_link(&self, link: &str) -> Result<Link, GateError> {
        let parse = || {
            let (workspace, rest) = link.split_once('.')?;
            let (tag, secret) = rest.split_once('.')?;
            Some((
                workspace.parse::<Workspace>().ok()?,
                tag.parse().ok()?,
                secret.parse::<Hash>().ok()?,
            ))
        };
        let (workspace, tag, secret) = parse().ok_or_else(no_link)?;
        let (account, now) = self
            .gate
            .for_server()
            .credential::<Account>(&workspace, &tag)
            .await?;
        let is_it = |(stored, end): (Hash, Timestamp)| {
            Hash::of(stored.as_bytes()) == Hash::of(secret.as_bytes()) && now < end
        };
        let account = account
            .filter(|account| account.link.is_some_and(is_it))
            .ok_or_else(no_link)?;
        let Holder { server, user, .. } = &account.holder;
        let (server, authorizer) = self.oauth_server(server).await?;
        if authorizer.holder(user.clone()).map_err(refusal)? != account.holder {
            return Err(no_link());
        }
        Ok(Link {
            workspace,
            secret,
            account,
            server,
            authorizer,
        })
    }

    /// The state and the secret of PKCE, which bind an answer to one link and one browser.
    fn request(&self, link: &Link, seed: &Hash) -> Request {
        let tagger = self.gate.ledger.tagger(&link.workspace);
        let derive = |name: &str| {
            tagger
                .tag(
                    "connection",
                    &[name.as_bytes(), link.secret.as_bytes(), seed.as_bytes()],
                )
                .to_string()
        };
        Request {
            state: derive("state"),
            verifier: derive("verifier"),
            nonce: None,
        }
    }
}
