//! The end of an exchange: what is kept for later requests, and which of its session's actions are withdrawn.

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
    /// Ends the reply. The client may send it back as soon as it has it, so what is kept of it is on disk first.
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
            let memos = self.memos(calls)?;
            self.context.remember(memos).await?;
            Ok(cancel(
                &self.context.runtime.gate,
                &self.context.caller,
                unreachable,
                UNREACHABLE,
            )
            .await?)
        };
        match kept.await {
            // A call that is claimed is delivered. Its next request is then taken as one with a history that is unknown.
            Err(crate::Failure { message, .. }) if has_calls => {
                tracing::error!(message, "a reply was not kept")
            }
            kept => kept?,
        }
        self.client.finish(frames).await
    }

    /// Keeps what there is of a reply that ends in an error. That error is the answer, whatever becomes of this.
    pub(super) async fn keep_unfinished(&mut self) {
        if let Some(work) = self.unfinished_work() {
            work.await;
        }
    }

    /// Withdraws each approval that the model was offered after its user had spoken, and has now answered without.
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

    /// The actions that this request has left unclaimed, if no later request could find their session.
    fn take_unreachable(&mut self) -> Vec<ActionId> {
        let unclaimed = std::mem::take(&mut lock(&self.holds).unclaimed);
        if self.continuity.can_be_resent() || self.client.mark.is_some() {
            Vec::new()
        } else {
            unclaimed
        }
    }

    fn memos(&mut self, calls: Vec<ToolCall>) -> Result<Vec<SessionValue>> {
        self.is_kept = true;
        let response = self.client.response()?;
        let mut memos = self.bindings.take_memos();
        if !lock(&self.holds).calls.is_empty() {
            memos.extend(self.continuity.held_memos(&[]));
        }
        // Only in the Responses API is a reply several entries of a history.
        let mut other_entries = 0;
        if let Some(response) = response.filter(|_| self.request.protocol == Protocol::Responses) {
            let items = response
                .or_empty::<Vec<serde::de::IgnoredAny>>("output")?
                .len();
            other_entries = items.saturating_sub(calls.len());
            memos.extend(self.history.memos(&self.continuity.session, &response));
        }
        let delivered = Delivered {
            text: std::mem::take(&mut self.client.text),
            text_mark: self.client.mark.take(),
            turns: std::mem::take(&mut self.turns),
            calls,
            other_entries,
        };
        memos.extend(self.continuity.memos(
            self.request.protocol,
            delivered,
            &self.context.labels(),
        )?);
        Ok(memos)
    }

    /// Queues the memos of a reply that did not end, since its client may use the part that it got. Gives the rest of
    /// the work.
    fn unfinished_work(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.is_kept {
            return None;
        }
        self.turns.clear();
        if !self.request.is_streamed {
            (self.client.text, self.client.mark) = (String::new(), None);
        }
        // A call that is still being waited for is not yet among the session's.
        self.continuity.add_held(&lock(&self.holds).calls);
        let unreachable = self.take_unreachable();
        let queued = self
            .memos(Vec::new())
            .and_then(|memos| Ok(self.context.queue_memos(memos)?));
        let (gate, caller) = (
            Arc::clone(&self.context.runtime.gate),
            self.context.caller.clone(),
        );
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

/// A client that leaves ends its exchange here.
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
