//! Ends an exchange: stores what later requests need, and cancels the actions that will not be
//! claimed.

use std::sync::Arc;

use tokio::runtime::Handle;
use wardkey_gate::{ActionId, Caller, Gate, GateError, SessionValue};
use wardkey_protocols::{Closing, Protocol, ToolCall};
use wardkey_runtime::lock;

use super::Exchange;
use crate::Result;
use crate::continuity::Delivered;
use crate::continuity::held::HeldCall;

const UNREACHABLE: &str = "its client has left, and has nothing by which it could come back for it";
const PASSED_OVER: &str =
    "its user has spoken since, and the model, told of the approval, did not make the call";

impl Exchange {
    /// Ends the reply. The client may send it back at once, so its session values are committed
    /// before its last frames are sent.
    pub(super) async fn end(&mut self, notes: Vec<String>, closing: Closing) -> Result<()> {
        let calls = Vec::from_iter(closing.calls.iter().flatten().cloned());
        let has_calls = !calls.is_empty();
        let frames = self.client.close(notes, closing).await?;
        let unreachable = if has_calls {
            Vec::new()
        } else {
            self.take_unreachable()
        };
        let kept = async {
            let to_store = self.values_to_store(calls)?;
            self.context.remember(to_store).await?;
            Ok(cancel(
                &self.context.runtime.gate,
                &self.context.caller,
                unreachable,
                UNREACHABLE,
            )
            .await?)
        };
        match kept.await {
            // A claimed call must be delivered even if storing fails. The next request then counts
            // as having an unknown history.
            Err(crate::Failure { message, .. }) if has_calls => {
                tracing::error!(message, "a reply was not kept")
            }
            kept => kept?,
        }
        self.client.finish(frames).await
    }

    /// Stores what there is of a reply that ends in an error. The client gets that error whether or
    /// not storing succeeds.
    pub(super) async fn keep_unfinished(&mut self) {
        if let Some(work) = self.unfinished_work() {
            work.await;
        }
    }

    /// Cancels each approved call that the model was offered after its user had spoken again, if
    /// the model has now answered without making it.
    pub(super) async fn withdraw_passed_over(
        &self,
        offered: &[HeldCall],
        delivered: &[Option<ToolCall>],
    ) -> Result<()> {
        let mut calls = delivered.iter().flatten().peekable();
        let has_answer = calls.peek().is_some() || !self.client.text.is_empty();
        if !has_answer
            || !calls.all(|call| self.context.admission.output_tools.contains(&call.name))
        {
            return Ok(());
        }
        let passed_over = offered
            .iter()
            .filter(|held| held.is_approved && held.run != self.continuity.run);
        let ids = passed_over.map(|held| held.action.clone()).collect();
        Ok(cancel(
            &self.context.runtime.gate,
            &self.context.caller,
            ids,
            PASSED_OVER,
        )
        .await?)
    }

    /// The actions that this request has left unclaimed, if no later request could find their
    /// session.
    fn take_unreachable(&mut self) -> Vec<ActionId> {
        let unclaimed = std::mem::take(&mut lock(&self.holds).unclaimed);
        if self.continuity.can_be_resent() || self.client.mark.is_some() {
            Vec::new()
        } else {
            unclaimed
        }
    }

    fn values_to_store(&mut self, calls: Vec<ToolCall>) -> Result<Vec<SessionValue>> {
        self.is_kept = true;
        let response = self.client.response()?;
        let mut to_store = self.bindings.take_values_to_store();
        if !lock(&self.holds).calls.is_empty() {
            to_store.extend(self.continuity.held_values(&[]));
        }
        // Only in the Responses API is a reply several entries of a history.
        let mut other_entries = 0;
        if let Some(response) = response.filter(|_| self.request.protocol == Protocol::Responses) {
            let items = response
                .or_empty::<Vec<serde::de::IgnoredAny>>("output")?
                .len();
            other_entries = items.saturating_sub(calls.len());
            to_store.extend(
                self.history
                    .values_to_store(&self.continuity.session, &response),
            );
        }
        let delivered = Delivered {
            text: std::mem::take(&mut self.client.text),
            text_mark: self.client.mark.take(),
            turns: std::mem::take(&mut self.turns),
            calls,
            other_entries,
        };
        to_store.extend(self.continuity.values_to_store(
            self.request.protocol,
            delivered,
            &self.context.labels(),
        )?);
        Ok(to_store)
    }

    /// Queues the session values of a reply that did not end, since the client may use the part
    /// that it got. Returns a future that waits for the commit and cancels unreachable actions.
    fn unfinished_work(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.is_kept {
            return None;
        }
        self.turns.clear();
        if !self.request.is_streamed {
            self.client.text = String::new();
            self.client.mark = None;
        }
        // A call that is still being waited for is not yet among the session's held calls.
        self.continuity.add_held(&lock(&self.holds).calls);
        let unreachable = self.take_unreachable();
        let queued = self
            .values_to_store(Vec::new())
            .and_then(|to_store| Ok(self.context.queue_session_values(to_store)?));
        let gate = Arc::clone(&self.context.runtime.gate);
        let caller = self.context.caller.clone();
        Some(async move {
            let work = async {
                if let Some(pending) = queued? {
                    pending.committed().await?;
                }
                Ok(cancel(&gate, &caller, unreachable, UNREACHABLE).await?)
            };
            if let Err(crate::Failure { message, .. }) = work.await {
                tracing::error!(message, "an unfinished reply was not kept");
            }
        })
    }
}

/// Stores the unfinished reply when a client disconnects, which drops its exchange.
impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some((work, runtime)) = self.unfinished_work().zip(Handle::try_current().ok()) {
            runtime.spawn(work);
        }
    }
}

/// Cancels those of `actions` that are still unclaimed.
async fn cancel(
    gate: &Gate,
    caller: &Caller,
    actions: Vec<ActionId>,
    reason: &str,
) -> std::result::Result<(), GateError> {
    for id in actions {
        match gate.cancel(caller, id, reason.to_owned()).await {
            Ok(_) | Err(GateError::WrongState(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
