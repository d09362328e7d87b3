//! Gives an account's access token, and renews it once however many requests and nodes need that.
//!
//! A refresh token may work only once, so a renewal is claimed in the ledger before it is asked for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::{CredentialSlot, GateError};
use wardkey_ledger::Workspace;
use wardkey_oauth::Error;

use super::{Account, Authorizer, Grant, Holder, User};

/// After this long, a renewal's node is taken to have stopped.
const RENEWAL_SECONDS: u32 = 60;
const MAX_WAIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// One account, as a source of tokens.
#[derive(Clone)]
pub(crate) struct Bearer {
    authorizer: Arc<Authorizer>,
    holder: Holder,
    pub(crate) slot: CredentialSlot,
}

/// What a request does next for its token.
enum Step {
    /// Goes on with this grant, or with none.
    Use(Option<Grant>),
    Wait,
    Renew(Option<Grant>),
}

fn describe(error: GateError) -> String {
    error.for_caller()
}

impl Bearer {
    /// The account of `user` in `workspace`, or else the server's own.
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        workspace: &Workspace,
        user: Option<User>,
    ) -> Result<Self, String> {
        let holder = authorizer.holder(user).map_err(|error| error.to_string())?;
        Ok(Self {
            authorizer: Arc::clone(authorizer),
            slot: holder.slot(&authorizer.gate, workspace),
            holder,
        })
    }

    pub(crate) fn holder(&self) -> &Holder {
        &self.holder
    }

    fn is_client_itself(&self) -> bool {
        self.authorizer.config.client_credentials && self.holder.user.is_none()
    }

    /// The grant to use now, or `None` if nobody has connected the account. `rejected` is an access token
    /// that the server has just refused. The ledger is read each time, so a removal on any node holds at once.
    pub(crate) async fn grant(&self, rejected: Option<String>) -> Result<Option<Grant>, String> {
        let store = self.authorizer.gate.for_server();
        let obtain = async {
            loop {
                let (account, now) = store
                    .credential(&self.slot.workspace, &self.slot.tag)
                    .await
                    .map_err(describe)?;
                match self.step(account.as_ref(), rejected.as_deref(), now) {
                    Step::Use(grant) => return Ok(grant),
                    Step::Wait => sleep(POLL_INTERVAL).await,
                    // A task of its own keeps the new tokens even if this request is dropped.
                    Step::Renew(_) => {
                        match tokio::spawn(self.clone().renew(rejected.clone())).await {
                            Ok(Ok(Step::Use(grant))) => return Ok(grant),
                            Ok(Ok(_)) => {}
                            Ok(Err(why)) => return Err(why),
                            Err(_) => return Err("the renewal of its token broke off".to_owned()),
                        }
                    }
                }
            }
        };
        timeout(MAX_WAIT, obtain)
            .await
            .map_err(|_| "its token was not renewed in time; try again shortly")?
    }

    fn step(&self, account: Option<&Account>, rejected: Option<&str>, now: Timestamp) -> Step {
        let grant = account.and_then(|account| account.grant.clone());
        let needs_renewal = match &grant {
            Some(grant) => {
                Some(grant.access_token.as_str()) == rejected
                    || grant.renew_at.is_some_and(|at| at <= now)
            }
            None => self.is_client_itself(),
        };
        match account.and_then(|account| account.renewal) {
            _ if !needs_renewal => Step::Use(grant),
            Some((_, until)) if now < until => Step::Wait,
            _ => Step::Renew(grant),
        }
    }

    /// Claims the renewal and carries it out, unless another has been quicker.
    async fn renew(self, rejected: Option<String>) -> Result<Step, String> {
        let store = self.authorizer.gate.for_server();
        let id = wardkey_ledger::random().map_err(|error| describe(error.into()))?;
        let this = self.clone();
        let deadline = Instant::now() + Duration::from_secs(RENEWAL_SECONDS.into());
        let may_still_work = rejected.is_none();
        let claim = move |account: &mut Option<Account>, now: Timestamp| {
            let step = this.step(account.as_ref(), rejected.as_deref(), now);
            if matches!(step, Step::Renew(_)) {
                account
                    .get_or_insert_with(|| Account::new(this.holder))
                    .renewal = Some((id, now.plus_seconds(RENEWAL_SECONDS)));
            }
            step
        };
        let earlier = match store
            .change_credential(&self.slot, claim)
            .await
            .map_err(describe)?
        {
            Step::Renew(earlier) => earlier,
            other => return Ok(other),
        };
        let renewed = if self.is_client_itself() {
            self.authorizer.own_token().await
        } else {
            self.authorizer.refresh(earlier.as_ref()).await
        };
        let new_tokens = renewed.clone().ok();
        // This gives `None` if the account was removed meanwhile.
        let finish = move |account: &mut Option<Account>, now| {
            let Some(account) = account else {
                return Ok(None);
            };
            // The account was connected anew, another node took over, or an uncertain commit did succeed.
            if !is_claimed_by(account, id) {
                return Ok(account.grant.as_ref().map(|_| Step::Wait));
            }
            account.renewal = None;
            account.grant = match renewed {
                Ok((issuer, tokens)) => Some(Grant::new(issuer, tokens, earlier, now)),
                Err(Error::InvalidGrant) => None,
                Err(error) => {
                    let usable = earlier.filter(|_| may_still_work);
                    match usable.and_then(|grant| grant.postpone_renewal(now)) {
                        None => return Err(format!("no token could be had for it: {error}")),
                        postponed => postponed,
                    }
                }
            };
            Ok(Some(Step::Use(account.grant.clone())))
        };
        // The old refresh token may be spent, so the new one must outlast a failure of the ledger.
        let stored = loop {
            match store.change_credential(&self.slot, finish.clone()).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                stored => break stored.map_err(describe)?,
            }
        };
        if let (Ok(None), Some((issuer, tokens))) = (&stored, new_tokens) {
            let unwanted = Grant::new(issuer, tokens, None, Timestamp::from_micros(0));
            self.authorizer.revoke(&unwanted).await;
        }
        Ok(stored?.unwrap_or(Step::Wait))
    }
}

fn is_claimed_by(account: &Account, id: Hash) -> bool {
    account.renewal.is_some_and(|(claimed, _)| claimed == id)
}
