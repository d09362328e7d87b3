//! A decision's event, read back.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::{Body, entry};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, Timestamp, object};
use wardkey_ledger::{LedgerError, Snapshot, View, Wanted};

use super::Decision;
use crate::integrity::{Flaw, hash_before};
use crate::{DecisionId, Result, record_keys};

const MAX_PREFETCHED: usize = 256;

/// Where an event is, and what became of its encrypted payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Slot {
    pub(super) seq: u64,
    /// When the encrypted payload expires. Only an event recorded in the mode `full` has one.
    pub(super) expires_at: Option<Timestamp>,
    /// When and why the encrypted payload was erased.
    pub(super) erased: Option<(Timestamp, String)>,
}

impl Slot {
    pub(super) fn load(view: &View<'_>, id: &DecisionId, number: u32) -> Result<Self> {
        let missing = || LedgerError::Damaged(format!("event {number} of {id} is not listed"));
        Ok(view
            .get(&record_keys::slot(id, number))?
            .ok_or_else(missing)?)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(super) number: u32,
    pub(super) entry: entry::Entry,
    pub(crate) body: Body,
    slot: Slot,
    /// The payload as it was sent, if that is encrypted and not erased.
    original: Option<Json>,
}

impl Event {
    pub(super) fn load(view: &View<'_>, id: &DecisionId, number: u32) -> Result<Self> {
        Ok(Self::at(view, number, Slot::load(view, id, number)?)?)
    }

    fn at(view: &View<'_>, number: u32, slot: Slot) -> std::result::Result<Self, LedgerError> {
        let entry = view.entry(slot.seq)?;
        let original = entry
            .payload
            .as_ref()
            .map(|payload| Json::parse(payload.as_str()))
            .transpose()?;
        Ok(Self {
            number,
            body: entry.event.unverified_body()?,
            entry,
            slot,
            original,
        })
    }

    /// The payload as it was sent if that can be read, or else the signed payload.
    pub(super) fn payload(&self) -> &Json {
        self.original.as_ref().unwrap_or(&self.body.payload)
    }

    pub(crate) fn to_json(&self) -> Result<Object> {
        let signed = Json::parse_document(&self.entry.event.body)?.into_object()?;
        let mut shown = signed.with(
            object! { "proof": Json::encode(&self.entry.event.proof)?, "seq": self.slot.seq },
        );
        if self.slot.expires_at.is_some() {
            shown = shown.with(
                object! { "payload_available": self.original.is_some(), "payload_status": self.status() },
            );
        }
        Ok(match &self.original {
            Some(original) => {
                shown.with(object! { "payload": original, "signed_payload": &self.body.payload })
            }
            None => shown,
        })
    }

    /// What became of the event's encrypted payload.
    pub(crate) fn status(&self) -> Object {
        let Some(expires_at) = self.slot.expires_at else {
            return object! { "mode": "not_vaulted", "available": false };
        };
        let (erased_at, reason) = self.slot.erased.clone().unzip();
        object! {
            "mode": "encrypted_vault",
            "payload_id": self.body.payload.get("payload_ref"),
            "available": self.original.is_some(),
            "sha256": self.body.payload_commitment,
            "expires_at": expires_at,
            "erased_at": erased_at,
            "erasure_reason": reason,
        }
    }
}

impl Decision {
    /// The events with these numbers, and a flaw in place of each that can no longer be read.
    pub(super) fn some_events(
        &self,
        view: &View<'_>,
        numbers: impl IntoIterator<Item = u32>,
    ) -> Result<(Vec<Event>, Vec<Flaw>)> {
        let mut events = Vec::new();
        let mut flaws = Vec::new();
        let numbers = Vec::from_iter(numbers);
        view.prefetch(|| {
            Wanted::records(
                numbers
                    .iter()
                    .map(|number| record_keys::slot(&self.id, *number)),
            )
        })?;
        let seqs = numbers
            .iter()
            .filter_map(|number| Some(Slot::load(view, &self.id, *number).ok()?.seq));
        view.prefetch(|| Wanted {
            entries: seqs.take(MAX_PREFETCHED).collect(),
            ..Wanted::default()
        })?;
        for number in numbers {
            let slot = Slot::load(view, &self.id, number)?;
            let seq = slot.seq;
            match Event::at(view, number, slot) {
                Ok(event) => events.push(event),
                Err(LedgerError::Damaged(_)) => flaws.push(Flaw::new(
                    seq,
                    view.event(seq).ok().as_ref(),
                    "event_unreadable",
                )),
                Err(other) => return Err(other.into()),
            }
        }
        Ok((events, flaws))
    }

    /// Loads and checks all of the decision's events, and returns them with their flaws.
    pub(crate) fn checked_events(&self, view: &Snapshot<'_>) -> Result<(Vec<Event>, Vec<Flaw>)> {
        let (events, mut flaws) = self.some_events(view, 1..=self.events)?;
        let id = self.id.to_string();
        for Event {
            entry: entry::Entry { event, .. },
            body,
            ..
        } in &events
        {
            if let Some(flaw) = Flaw::find(view, event, hash_before(view, event.seq)?) {
                flaws.push(flaw);
            } else if body.subject != id {
                flaws.push(Flaw::new(
                    event.seq,
                    Some(event),
                    "event_of_another_decision",
                ));
            }
        }
        Ok((events, flaws))
    }
}
