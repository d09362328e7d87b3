//! Works out the changes to the index for one batch of events, on a snapshot.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wardkey_evidence::Hash;
use wardkey_evidence::event::Body;
use wardkey_gate::GateError;
use wardkey_gate::stored::{ActionRecord, action_key, run_key, session_key};
use wardkey_ledger::{Snapshot, Tagger, Wanted};
use wardkey_policy::record::{Notice, Record, Step};

use super::cursor::{CURSOR, Cursor};
use super::history::ChangeKind;
use super::lists::{Listing, Shelf};
use super::metrics::Measure;
use super::sessions::{self, Attachment};
use super::{EVENTS_PER_BATCH, Period, RunSummary, runs};
use crate::Result;

/// What a batch stores and counts.
#[derive(Default)]
pub(super) struct Changes {
    /// The rows to write, by key. `None` removes a row.
    pub(super) rows: BTreeMap<String, Option<Value>>,
    /// Each measure with its agent's name.
    pub(super) measures: Vec<(String, Measure)>,
    /// How many events the index has with these changes.
    pub(super) indexed: u64,
}

pub(super) struct Batch<'a> {
    pub(super) view: &'a Snapshot<'a>,
    pub(super) tagger: &'a Tagger,
    cursor: Cursor,
    changes: Changes,
    /// Each listing that the batch has touched: as it is stored, and as it is now.
    pub(super) listings: HashMap<(Shelf, u64), (Listing, Listing)>,
    pub(super) runs: HashMap<Hash, RunSummary>,
    pub(super) periods: HashMap<String, Period>,
    actions: HashMap<String, ActionRecord>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(view: &'a Snapshot<'a>, tagger: &'a Tagger, cursor: Cursor) -> Self {
        Self {
            view,
            tagger,
            cursor,
            changes: Changes::default(),
            listings: HashMap::new(),
            runs: HashMap::new(),
            periods: HashMap::new(),
            actions: HashMap::new(),
        }
    }

    /// Takes in the events that follow the cursor, up to a batch of them.
    pub(super) fn index(mut self) -> Result<Changes> {
        let done = self.cursor.indexed;
        self.changes.indexed = done;
        let last = self.view.size().min(done + EVENTS_PER_BATCH);
        if last <= done {
            return Ok(self.changes);
        }
        let mut events = Vec::new();
        for event in self.view.events(done + 1..last + 1)? {
            self.changes.indexed = event.seq;
            let body = event.unverified_body()?;
            if !body.is_loopgrid() {
                events.push((
                    event.seq,
                    Record::of(&body).map_err(GateError::damaged)?,
                    body,
                ));
            }
        }
        if self.changes.indexed == done {
            return Err(GateError::damaged(format_args!("event {last} is missing")));
        }
        prefetch(self.view, &events)?;
        for (seq, record, body) in events {
            match record {
                Record::Step(_, step) => self.add_step(seq, &body, &step)?,
                Record::Notice(notice) => self.add_notice(seq, &body, &notice)?,
            }
        }
        self.finish()
    }

    fn add_step(&mut self, seq: u64, body: &Body, step: &Step) -> Result<()> {
        let record = match self.actions.remove(&body.subject) {
            Some(record) => record,
            None => ActionRecord::load(self.view, &action_key(&body.subject))?,
        };
        self.list_action(seq, body, step, &record)?;
        self.count_step(seq, body.occurred_at, step, &record)?;
        if seq > self.cursor.announced {
            self.add_alerts(seq, body.occurred_at, step, &record)?;
        }
        self.actions.insert(body.subject.clone(), record);
        Ok(())
    }

    fn add_notice(&mut self, seq: u64, body: &Body, notice: &Notice) -> Result<()> {
        match notice {
            Notice::ModelCompleted(call) => self.add_model_step(seq, body, call.into()),
            Notice::PipelineRan(run) => self.add_model_step(seq, body, run.into()),
            Notice::InputReceived { session, .. } => self.user_of(session, None).map(drop),
            Notice::LabelsCleared { of } => self.attach(of, seq, Attachment::Event(seq)),
            Notice::SessionErased { session } => self.forget_session(session),
            Notice::PolicyActivated(id) => self.add_activation(seq, body, *id),
            Notice::ConfigApplied { .. } => self.add_change(ChangeKind::Config, seq),
            Notice::HaltStarted { .. } | Notice::HaltLifted { .. } => {
                self.add_change(ChangeKind::Halt, seq)
            }
            _ => Ok(()),
        }
    }

    /// The row under `key`, with this batch's changes.
    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.changes.rows.get(key) {
            Some(row) => row
                .as_ref()
                .map(T::deserialize)
                .transpose()
                .map_err(GateError::damaged),
            None => Ok(self.view.get(key)?),
        }
    }

    pub(super) fn put(&mut self, key: String, row: &impl Serialize) -> Result<()> {
        let row = serde_json::to_value(row).map_err(GateError::damaged)?;
        self.changes.rows.insert(key, Some(row));
        Ok(())
    }

    pub(super) fn remove(&mut self, key: String) {
        self.changes.rows.insert(key, None);
    }

    /// Counts `measure` for the event at `seq`, once the batch is stored.
    pub(super) fn measure(&mut self, seq: u64, agent: &str, measure: Measure) {
        if seq > self.cursor.announced {
            self.changes.measures.push((agent.to_owned(), measure));
        }
    }

    fn finish(mut self) -> Result<Changes> {
        self.store_listings()?;
        for (id, run) in std::mem::take(&mut self.runs) {
            self.put(runs::summary_key(&id), &run)?;
        }
        for (key, period) in std::mem::take(&mut self.periods) {
            self.put(key, &period)?;
        }
        let cursor = Cursor {
            indexed: self.changes.indexed,
            ..self.cursor
        };
        self.put(CURSOR.to_owned(), &cursor)?;
        Ok(self.changes)
    }
}

/// Prefetches the actions, payloads and sessions that these events name, and then their runs.
fn prefetch(view: &Snapshot<'_>, events: &[(u64, Record, Body)]) -> Result<()> {
    let steps = || {
        events
            .iter()
            .filter(|(_, record, _)| matches!(record, Record::Step(..)))
    };
    let place = |record: &Record| match record {
        Record::Step(_, Step::DecisionCreated(subject)) => Some((subject.session, None)),
        Record::Notice(Notice::ModelCompleted(call)) => Some((call.session, call.run)),
        Record::Notice(Notice::PipelineRan(run)) => Some((run.session, run.run)),
        _ => None,
    };
    let of_run = |run: &Hash| [run_key(run), runs::summary_key(run)];
    view.prefetch(|| {
        let mut wanted = Wanted::records(steps().map(|(.., body)| action_key(&body.subject)));
        for (seq, record, _) in events {
            if let Some((session, run)) = place(record) {
                wanted.entries.push(*seq);
                wanted.records.extend(run.iter().flat_map(of_run));
                wanted.records.extend([
                    session_key(&session),
                    sessions::owner_key(&session),
                    runs::summary_key(&session),
                ]);
            }
        }
        wanted
    })?;
    Ok(view.prefetch(|| {
        let records = steps()
            .filter_map(|(.., body)| view.get::<ActionRecord>(&action_key(&body.subject)).ok()?);
        Wanted::records(records.flat_map(|record| {
            let listing = Shelf::Actions.listing_key(record.first_seq());
            of_run(&record.run()).into_iter().chain([listing])
        }))
    })?)
}
