//! Follows one decision through its events. A bundle has one trail; an audit has one for each decision.

use wardkey_evidence::Json;
use wardkey_evidence::event::{PrivacyMode, VerifiedEvent};

use crate::fault::Fault;
use crate::loopgrid_rules::{DecisionState, Kind, Refusal};

/// An event, with as much of its payload as the evidence shows.
pub(crate) struct Seen<'a> {
    pub(super) event: &'a VerifiedEvent,
    pub(super) kind: Kind,
    pub(super) payload: Option<Json>,
}

impl<'a> Seen<'a> {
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

    /// The course that a decision's first event starts.
    pub(crate) fn start(&self) -> Result<DecisionState, Fault> {
        if self.kind == Kind::DecisionCreated {
            Ok(DecisionState::new(self.payload.as_ref()))
        } else {
            Err(Fault::LeftOut)
        }
    }

    /// Takes a later event into `state`, and says whether it was allowed to follow.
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
