//! What the console does with decisions, for a person who is signed in.

use wardkey_evidence::passkey::Assertion;
use wardkey_gate::Caller;
use wardkey_query::BundleOptions;
use wardkey_verify::Report;

use crate::access::Access;
use crate::decisions::{Decision, Selection, evidence};
use crate::scope::Scope;
use crate::workspace_access::WorkspaceAccess;
use crate::{DecisionId, Door, Error, Listing, Result, Summary};

const PAGE: usize = 20;
/// Waiting decisions are counted up to this many.
const MAX_COUNTED: usize = 100;
pub(crate) const MAX_REASON_CHARS: usize = 1_000;

impl Door {
    /// A page of the decisions in the caller's workspace.
    pub async fn decisions(
        &self,
        caller: &Caller,
        only_waiting: bool,
        before: Option<DecisionId>,
    ) -> Result<Listing> {
        let selection = Selection {
            only_waiting,
            before,
            limit: PAGE,
        };
        self.access_to_own_workspace(&caller.into(), Scope::Read)?
            .read(move |view| selection.list(view))
            .await
    }

    /// Counts the decisions in the caller's workspace that wait for a person. The count is zero
    /// while the API is off.
    pub async fn waiting(&self, caller: &Caller) -> Result<usize> {
        if !self.settings().enabled || caller.key().agents.is_some() {
            return Ok(0);
        }
        let selection = Selection {
            only_waiting: true,
            ..Selection::newest(MAX_COUNTED)
        };
        self.access_to_own_workspace(&caller.into(), Scope::Read)?
            .read(move |view| Ok(selection.keys(view)?.len()))
            .await
    }

    /// The summary of one decision in the caller's workspace.
    pub async fn summary(&self, caller: &Caller, id: DecisionId) -> Result<Summary> {
        self.access_to_own_workspace(&caller.into(), Scope::Read)?
            .read(move |view| Summary::load(view, Decision::load(view, &id)?))
            .await
    }

    /// The server's own check of a decision's evidence.
    pub async fn report(&self, caller: &Caller, id: DecisionId) -> Result<Report> {
        self.access_to_own_workspace(&caller.into(), Scope::Read)?
            .read(move |view| evidence::report(view, &id))
            .await
    }

    /// A decision's evidence, as a signed ZIP.
    pub async fn bundle(
        &self,
        caller: &Caller,
        id: DecisionId,
        options: BundleOptions,
    ) -> Result<Vec<u8>> {
        self.access_to_own_workspace(&caller.into(), Scope::Read)?
            .bundle(id, options)
            .await
    }

    /// Approves a decision if `approval` is given, and otherwise rejects it. `approval` is the
    /// answer of the caller's passkey to the decision's [`Summary::challenge`].
    pub async fn answer(
        &self,
        caller: &Caller,
        id: DecisionId,
        approval: Option<Assertion>,
        reason: String,
    ) -> Result<()> {
        if reason.chars().count() > MAX_REASON_CHARS {
            return Err(Error::invalid_at(
                &["body", "reason"],
                format_args!("a reason has at most {MAX_REASON_CHARS} characters"),
            ));
        }
        let access = Access::from(caller);
        let caller = caller.clone();
        let workspace_access = self.access_to_own_workspace(&access, Scope::Review)?;
        workspace_access
            .write(move |tx, _| {
                let mut decision = Decision::load(tx, &id)?;
                if !decision.state.is_waiting() {
                    return Err(Error::conflict(
                        "this decision waits for no answer; load the page again",
                    ));
                }
                if let Some(assertion) = &approval {
                    let account = caller
                        .key()
                        .account
                        .as_ref()
                        .ok_or_else(|| Error::conflict("this key has no passkey"))?;
                    account
                        .passkey
                        .check(assertion, &Summary::load(tx, decision.clone())?.challenge())?;
                }
                decision.answer(tx, caller.actor(), approval.is_some(), reason)?;
                Ok(())
            })
            .await
    }

    fn access_to_own_workspace<'a>(
        &'a self,
        access: &'a Access,
        scope: Scope,
    ) -> Result<WorkspaceAccess<'a>> {
        self.workspace_access(
            access,
            scope,
            access.workspace().cloned().unwrap_or_default(),
        )
    }
}

impl From<&Caller> for Access {
    fn from(caller: &Caller) -> Self {
        Self::Caller(caller.clone())
    }
}
