//! An operator who has the signing key, and rewrites the ledger so that every signature holds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Cursor;

use wardkey_evidence::bundle::Bundle;
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::event::{Body, Link, Payload, SignedEvent};
use wardkey_evidence::export::Header;
use wardkey_evidence::merkle::{self, Frontier, Node};
use wardkey_evidence::{Hash, Json, SigningKey, json};
use wardkey_gate::ActionId;
use wardkey_policy::record::{Approval, Judgement, Notice, Record, Step};
use wardkey_verify::Report;

use crate::shop::Shop;

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) body: Body,
    pub(crate) record: Record,
    pub(crate) payload: Option<Payload>,
}

impl Event {
    pub(crate) fn step(&mut self) -> &mut Step {
        let Record::Step(_, step) = &mut self.record else {
            panic!("not a step")
        };
        step
    }

    pub(crate) fn judgement(&mut self) -> &mut Judgement {
        let Step::PolicyEvaluated(judgement) = self.step() else {
            panic!("not a verdict")
        };
        judgement
    }
}

pub(crate) struct Forger {
    key: SigningKey,
    origin: String,
    pub(crate) events: Vec<Event>,
}

pub(crate) struct Forged<'a> {
    pub(crate) key: &'a SigningKey,
    checkpoint: String,
    entries: Vec<(Entry, Event)>,
    nodes: Vec<Vec<Hash>>,
}

impl Forger {
    pub(crate) async fn of(shop: &Shop) -> Self {
        let secrets =
            Json::parse(&std::fs::read_to_string(shop.folder.path().join("secrets.json")).unwrap())
                .unwrap();
        let key = SigningKey::from_seed(
            secrets
                .get("signing")
                .unwrap()
                .decode::<Hash>()
                .unwrap()
                .as_bytes(),
        );
        let export = shop.export().await;
        let header: Header = json::decode(export.lines().next().unwrap()).unwrap();
        let event = |line| {
            let Entry { event, payload } = Entry::from_line(line).unwrap();
            let body = event.unverified_body().unwrap();
            Event {
                record: Record::of(&body).unwrap(),
                body,
                payload,
            }
        };
        let origin = Checkpoint::open(&header.checkpoint, key.public())
            .unwrap()
            .origin;
        Self {
            origin,
            key,
            events: export.lines().skip(1).map(event).collect(),
        }
    }

    /// The position of the last event of a type.
    pub(crate) fn position(&self, event_type: &str) -> usize {
        self.events
            .iter()
            .rposition(|event| event.body.event_type == event_type)
            .unwrap()
    }

    pub(crate) fn last(&mut self, event_type: &str) -> &mut Event {
        let position = self.position(event_type);
        &mut self.events[position]
    }

    pub(crate) fn remove(&mut self, event_type: &str) -> Event {
        self.events.remove(self.position(event_type))
    }

    /// Moves the last event of one type to just before the last of another, and dates it so.
    pub(crate) fn move_before(&mut self, moved: &str, other: &str) {
        let mut event = self.remove(moved);
        event.body.occurred_at = self.last(other).body.occurred_at;
        self.events.insert(self.position(other), event);
    }

    /// Numbers, chains and signs the events afresh.
    pub(crate) fn sign(&self) -> Forged<'_> {
        let (mut tree, mut previous, mut links) = (Frontier::default(), Hash::ZERO, HashMap::new());
        let (mut entries, mut nodes) = (Vec::new(), Vec::new());
        for mut event in self.events.iter().cloned() {
            let next = links
                .entry(event.body.subject.clone())
                .or_insert(Link::FIRST);
            if let Record::Step(link, _) = &mut event.record {
                *link = *next;
            }
            (event.body.event_type, event.body.payload) = event.record.to_parts().unwrap();
            event.body.payload_commitment = event.payload.as_ref().map_or(
                Hash::of(event.body.payload.canonical()),
                Payload::commitment,
            );
            let signed =
                SignedEvent::sign(&event.body, tree.size() + 1, previous, &self.key).unwrap();
            previous = signed.proof.chain_hash;
            *next = next.next(previous);
            nodes.push(tree.push(&previous));
            entries.push((
                Entry {
                    event: signed,
                    payload: event.payload.clone(),
                },
                event,
            ));
        }
        let checkpoint = Checkpoint {
            origin: self.origin.clone(),
            size: tree.size(),
            root: tree.root(),
        }
        .sign(&self.key);
        Forged {
            key: &self.key,
            checkpoint,
            entries,
            nodes,
        }
    }
}

impl Forged<'_> {
    pub(crate) fn bundle(&self, id: &ActionId) -> Bundle {
        let pick = |wanted: &dyn Fn(&Event) -> bool| {
            Vec::from_iter(
                self.entries
                    .iter()
                    .filter(|(_, event)| wanted(event))
                    .map(|(entry, _)| entry.clone()),
            )
        };
        let events = pick(&|event| event.body.subject == id.to_string());
        let is_reused = |approval: &Approval| {
            let reuses = |event: &Event| matches!(&event.record, Record::Step(_, Step::ApprovalReused(reuse)) if reuse.approval.digest == approval.digest);
            self.entries
                .iter()
                .any(|(_, event)| event.body.subject == id.to_string() && reuses(event))
        };
        let related = pick(&|event| match &event.record {
            Record::Notice(notice) => {
                matches!(
                    notice,
                    Notice::PolicyActivated(_) | Notice::PasskeyEnrolled(_)
                )
            }
            Record::Step(_, Step::HumanApproved(approval)) => {
                event.body.subject != id.to_string() && is_reused(approval)
            }
            Record::Step(..) => false,
        });
        let stored =
            |Node { end, level }| Ok::<_, Infallible>(self.nodes[end as usize - 1][level as usize]);
        let path = |entry: &Entry| {
            (
                entry.event.seq,
                merkle::hashes(
                    &merkle::inclusion_path(entry.event.seq - 1, self.nodes.len() as u64),
                    stored,
                )
                .unwrap(),
            )
        };
        Bundle {
            workspace: "default".to_owned(),
            action: id.to_string(),
            checkpoint: self.checkpoint.clone(),
            last: events.last().unwrap().event.proof.chain_hash,
            inclusion: events.iter().chain(&related).map(path).collect(),
            events,
            related,
            witnesses: Vec::new(),
        }
    }

    pub(crate) fn check(&self, bundle: &Bundle) -> Report {
        wardkey_verify::check_zip(
            Cursor::new(bundle.to_zip("", self.key).unwrap()),
            self.key.public(),
            None,
        )
    }

    pub(crate) fn verify(&self, id: &ActionId) -> Report {
        self.check(&self.bundle(id))
    }

    /// Without a kept checkpoint, the forger's own is used, so only the events' sense can fail.
    pub(crate) fn audit(&self, kept: Option<&str>) -> Report {
        let header = Header {
            wardkey_export: 1,
            checkpoint: self.checkpoint.clone(),
            public_key: self.key.public().to_pem(),
            succession: Vec::new(),
            after: None,
        };
        let lines = [header.to_line()]
            .into_iter()
            .chain(self.entries.iter().map(|(entry, _)| entry.to_line()));
        crate::audit::audit(
            &lines.collect::<Result<String, _>>().unwrap(),
            kept.unwrap_or(&self.checkpoint),
        )
    }
}

#[track_caller]
pub(crate) fn assert_invalid(report: &Report, words: &str) {
    assert!(
        !report.valid && report.failures[0].contains(words),
        "expected \"{words}\" in {report}"
    );
}
