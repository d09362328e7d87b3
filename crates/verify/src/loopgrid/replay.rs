//! Follows one decision through its events. The check of a bundle and the audit both use it.

use wardkey_evidence::Json;
use wardkey_evidence::event::{PrivacyMode, VerifiedEvent};

use crate::fault::Fault;
use crate::loopgrid_rules::{DecisionState, Kind, Refusal};

/// An event of a LoopGrid decision, with as much of its payload as the evidence shows.
pub(crate) struct DecisionEvent<'a> {
    pub(super) event: &'a VerifiedEvent,
    pub(super) kind: Kind,
    pub(super) payload: Option<Json>,
}

impl<'a> DecisionEvent<'a> {
    pub(crate) fn new(event: &'a VerifiedEvent) -> Result<Self, Fault> {
        let body = event.body();
        let payload = match event.payload() {
            Some(disclosed) => Some(Json::parse(disclosed.as_str())?),
            None => (body.privacy_mode == PrivacyMode::Redacted).then(|| body.payload.clone()),
        };
        Ok(Self {
            event,
            kind: body.event_type.parse().map_err(|_| Fault::UnknownType)?,
            payload,
        })
    }

    /// The state of a decision that starts with this event, which must be `decision_created`.
    pub(crate) fn start(&self) -> Result<DecisionState, Fault> {
        if self.kind == Kind::DecisionCreated {
            Ok(DecisionState::new(self.payload.as_ref()))
        } else {
            Err(Fault::LeftOut)
        }
    }

    /// Applies this event to `state` even if it is refused, and says whether it was allowed to
    /// follow.
    pub(crate) fn follow(&self, state: &mut DecisionState) -> Result<(), Refusal> {
        let admitted = state.admits(self.kind);
        // A workspace can have the verdict itself redacted.
        let is_plain = |payload: &&Json| {
            payload
                .get("decision")
                .is_none_or(|word| word.as_object().is_none())
        };
        state.take(self.kind, self.payload.as_ref().filter(is_plain));
        admitted
    }
}
