//! Records a decision's events. Each is checked and signed in one write, so of two that race only
//! one can win.

use std::collections::BTreeMap;

use wardkey_evidence::event::{Actor, ActorKind, Payload, PrivacyMode};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_gate::is_halted;
use wardkey_ledger::{Draft, Form, Private, Transaction};
use wardkey_verify::loopgrid_rules::{DecisionState, Kind};

use super::decision::Part;
use super::event::Slot;
use super::{Decision, Event, as_name, privacy, strict};
use crate::admin::profile::Profile;
use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{DecisionId, Error, Result, id, record_keys};

/// A decision's size is limited, because reading it loads all its events.
const MAX_EVENTS: u32 = 10_000;
const MAX_BYTES: usize = 32 << 20;
const MAX_ACTOR_CHARS: usize = 1_000;

/// What a client gives to create a decision.
#[derive(Default)]
pub(crate) struct NewDecision {
    pub(crate) decision_type: String,
    pub(crate) service_name: String,
    pub(crate) agent: Object,
    pub(crate) authority: Object,
    pub(crate) model: Object,
    pub(crate) context: Object,
    pub(crate) input: Object,
    pub(crate) proposed_action: Object,
    pub(crate) metadata: Object,
    /// `None` means the workspace's privacy mode.
    pub(crate) privacy_mode: Option<PrivacyMode>,
    pub(crate) idempotency_key: Option<String>,
}

/// An event that is to be recorded.
pub(crate) struct NewEvent {
    pub(crate) kind: Kind,
    pub(crate) actor: Actor,
    pub(crate) payload: Object,
    /// `None` means the decision's privacy mode.
    pub(crate) privacy_mode: Option<PrivacyMode>,
}

impl NewEvent {
    pub(crate) fn new(kind: Kind, actor: Actor, payload: Object) -> Self {
        Self {
            kind,
            actor,
            payload,
            privacy_mode: None,
        }
    }
}

/// The result of a request to record an event. If the request repeats an earlier one, `event` is
/// the earlier request's.
pub(crate) struct Submission {
    pub(crate) decision: DecisionId,
    pub(crate) event: Event,
    pub(crate) is_repeat: bool,
}

/// The record key for a request's idempotency key, if it has one. Decisions and events share one
/// set of idempotency keys, and the requests' bodies are never compared.
struct IdempotencyRecord(Option<String>);

impl IdempotencyRecord {
    fn new(context: &WriteContext, key: Option<&str>) -> Self {
        let tag = |key: &str| {
            record_keys::repeat(
                &context
                    .tagger
                    .tag("loopgrid idempotency", &[key.as_bytes()]),
            )
        };
        Self(key.filter(|key| !key.is_empty()).map(tag))
    }

    /// The result of the earlier request with this idempotency key, if there was one.
    fn earlier(&self, tx: &Transaction<'_>) -> Result<Option<Submission>> {
        let Some(key) = &self.0 else {
            return Ok(None);
        };
        let Some((decision, number)) = tx.get(key)? else {
            return Ok(None);
        };
        Ok(Some(Submission {
            event: Event::load(tx, &decision, number)?,
            decision,
            is_repeat: true,
        }))
    }

    /// Stores `event` as the result for this idempotency key.
    fn save(
        self,
        tx: &mut Transaction<'_>,
        decision: DecisionId,
        event: Event,
    ) -> Result<Submission> {
        if let Some(key) = self.0 {
            tx.put(key, &(&decision, event.number))?;
        }
        Ok(Submission {
            decision,
            event,
            is_repeat: false,
        })
    }
}

impl Decision {
    /// Creates a decision and records its first event, unless the request is a repeat.
    pub(crate) fn open(
        tx: &mut Transaction<'_>,
        context: &WriteContext,
        opening: NewDecision,
    ) -> Result<Submission> {
        let idempotency = IdempotencyRecord::new(context, opening.idempotency_key.as_deref());
        if let Some(earlier) = idempotency.earlier(tx)? {
            return Ok(earlier);
        }
        let id = DecisionId::next(tx);
        if context.is_strict {
            strict::keep_basis(tx, &id, &opening)?;
        }
        let agent = as_name(opening.agent.get("id")).unwrap_or_else(|| "unknown-agent".to_owned());
        let payload = Json::from(object! {
            "spec_version": "loopgrid/3.0-draft",
            "decision_type": opening.decision_type,
            "service_name": opening.service_name,
            "agent": opening.agent,
            "authority": opening.authority,
            "model": opening.model,
            "context": opening.context,
            "input": opening.input,
            "proposed_action": opening.proposed_action,
            "metadata": opening.metadata,
        });
        let mut decision = Self {
            id,
            created_at: tx.now(),
            privacy_mode: match opening.privacy_mode {
                Some(mode) => mode,
                None => Profile::load(tx)?.privacy_mode,
            },
            state: DecisionState::new(Some(&payload)),
            agent: agent.clone(),
            events: 0,
            bytes: 0,
            latest: BTreeMap::new(),
        };
        let actor = context.access.asserted_actor(ActorKind::Agent, agent);
        let event = decision.record(
            tx,
            NewEvent::new(Kind::DecisionCreated, actor, payload.into_object()?),
        )?;
        idempotency.save(tx, decision.id, event)
    }

    /// Appends an event that a client wrote.
    pub(crate) fn submit(
        mut self,
        tx: &mut Transaction<'_>,
        context: &WriteContext,
        mut entry: NewEvent,
        idempotency_key: Option<&str>,
    ) -> Result<Submission> {
        // Some clients take the answer to a repeat as permission to run the tool.
        if entry.kind.is_request() && is_halted(tx, &self.agent)? {
            return Err(Error::coded_conflict(
                "halted",
                "a halt stops this agent's tools, until an admin lifts it",
            ));
        }
        let idempotency = IdempotencyRecord::new(context, idempotency_key);
        match idempotency.earlier(tx)? {
            Some(earlier) if earlier.decision == self.id => return Ok(earlier),
            Some(_) => {
                let message =
                    "another decision of this workspace holds that idempotency key; use a new one";
                return Err(Error::coded_conflict("idempotency_conflict", message));
            }
            None => self.state.admits(entry.kind)?,
        }
        if context.is_strict {
            strict::check(tx, &self, &mut entry)?;
        }
        let event = self.append(tx, entry)?;
        idempotency.save(tx, self.id, event)
    }

    /// Appends a person's answer to a decision that waits for one.
    pub(crate) fn answer(
        &mut self,
        tx: &mut Transaction<'_>,
        reviewer: Actor,
        approves: bool,
        reason: String,
    ) -> Result<Event> {
        let kind = if approves {
            Kind::HumanApproved
        } else {
            Kind::HumanRejected
        };
        self.state.admits(kind).map_err(Error::conflict)?;
        Tally::update(tx, |tally| tally.reviews += 1)?;
        let payload =
            object! { "approved": approves, "reviewer": reviewer.id.as_str(), "reason": reason };
        self.append(tx, NewEvent::new(kind, reviewer, payload))
    }

    /// Appends an event if it may follow, and if there is room. A full decision can still be
    /// rejected.
    pub(super) fn append(&mut self, tx: &mut Transaction<'_>, entry: NewEvent) -> Result<Event> {
        self.state.admits(entry.kind)?;
        if (self.events >= MAX_EVENTS || self.bytes >= MAX_BYTES)
            && entry.kind != Kind::HumanRejected
        {
            let message = format!(
                "a decision holds at most {MAX_EVENTS} events or {} MiB; record a new one",
                MAX_BYTES >> 20
            );
            return Err(Error::coded_conflict("decision_full", message));
        }
        self.record(tx, entry)
    }

    /// Writes an event to the chain and updates the decision's records, without checking the order
    /// of events or the decision's size.
    pub(super) fn record(&mut self, tx: &mut Transaction<'_>, entry: NewEvent) -> Result<Event> {
        let NewEvent {
            kind,
            actor,
            payload,
            privacy_mode,
        } = entry;
        if actor.id.chars().count() > MAX_ACTOR_CHARS {
            return Err(Error::invalid_at(
                &["body"],
                format_args!("an agent's or actor's id has at most {MAX_ACTOR_CHARS} characters"),
            ));
        }
        let payload = Json::from(payload);
        let profile = Profile::load(tx)?;
        let original = Payload::from(&payload);
        let privacy_mode = privacy_mode.unwrap_or(self.privacy_mode);
        let form = Form {
            event_id: id::random("evt", 24)?,
            privacy_mode,
            payload_commitment: original.commitment(),
        };
        let readable = privacy::project(
            &payload,
            form.payload_commitment,
            privacy_mode,
            &profile.redaction_fields,
        )?;
        let is_kept = privacy_mode == PrivacyMode::Full;
        // Wrapping and redaction can take a value past the limits within which it is read back.
        let kept = if is_kept {
            original.as_str().to_owned()
        } else {
            readable.canonical()
        };
        Json::parse(&kept).map_err(|error| {
            Error::invalid_at(&["body"], format_args!("as it would be stored, {error}"))
        })?;

        let private = is_kept.then(|| Private::unsalted(original));
        let draft = Draft {
            subject: self.id.to_string(),
            event_type: kind.to_string(),
            actor,
            readable,
            private,
        };
        let seq = tx.append_as(draft, form)?.seq;
        self.state.take(kind, Some(&payload));
        self.events += 1;
        self.bytes += kept.len();
        if let Some(part) = Part::of(kind) {
            self.latest.insert(part, self.events);
        }
        self.save(tx)?;

        let expires_at = is_kept.then(|| tx.now().plus_days(profile.retention_days));
        if let Some(at) = expires_at {
            tx.put(record_keys::expiry(at, seq), &(at, &self.id, self.events))?;
        }
        tx.put(
            record_keys::slot(&self.id, self.events),
            &Slot {
                seq,
                expires_at,
                erased: None,
            },
        )?;
        if kind == Kind::PolicyEvaluated {
            tx.remove(record_keys::basis(&self.id));
        }
        Tally::update(tx, |tally| {
            tally.events += 1;
            tally.decisions += u64::from(kind == Kind::DecisionCreated);
        })?;
        Event::load(tx, &self.id, self.events)
    }
}
