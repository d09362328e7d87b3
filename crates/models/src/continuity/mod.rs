//! What ties one request to the earlier ones of its conversation.
//!
//! A client sends a history, and no proof of where it came from. [`Continuity::recognise`] finds its session
//! (`session.rs`), who wrote its messages (`authors.rs`), and what its model has read (`reply_labels.rs`), and puts back what
//! the client was never given (`withheld.rs`). [`Continuity::memos`] keeps what the next request will need for that.

mod authors;
mod fingerprints;
pub(crate) mod held;
pub(crate) mod history;
mod letters;
pub(crate) mod marks;
mod names;
mod reasoning;
mod replies;
mod reply_labels;
mod session;
mod summaries;
mod withheld;

use std::collections::{HashMap, HashSet};

use wardkey_evidence::{Hash, Timestamp};
use wardkey_fields::{Fields, Malformed, Parsed};
use wardkey_gate::{Memory, SessionValue};
use wardkey_policy::{Label, Marks, Policy};
use wardkey_processors::{Role, json_text};
use wardkey_protocols::{Edit, Protocol, ToolCall};
use wardkey_runtime::{Setup, tails};

use crate::Result;
use crate::request::{Reading, Request};
use authors::Authors;
use fingerprints::Writing;
use held::HeldCall;
use history::History;
use letters::Letters;
use marks::{Mark, TextMark};
use replies::Asked;
use session::{Found, Known};
use summaries::Source;

pub(crate) use authors::RETRY_ENDING;
pub(crate) use names::Names;
pub(crate) use reasoning::Unfollowed;
pub(crate) use withheld::{Refusal, Turn, Withheld};

/// Where a request stands in its conversation.
pub(crate) struct Continuity {
    pub(crate) names: Names,
    pub(crate) session: String,
    pub(crate) run: Option<String>,
    pub(crate) parent_run: Option<String>,
    /// Whether the request gave proof of its session, as the next one then can.
    pub(crate) is_proven: bool,
    /// What its history brings to the session, beside its tools' results.
    pub(crate) labels: Marks,
    /// The ids of the calls whose results the gateway wrote.
    pub(crate) refused: HashSet<String>,
    /// The ids of the calls whose results are for another agent of the session to report.
    pub(crate) inherited: HashSet<String>,
    /// How many replies in a row have brought its client no call.
    pub(crate) fruitless_replies: usize,
    /// The session's calls that are held, or approved and unclaimed.
    pub(crate) held: Vec<HeldCall>,
    /// The provider's id for each of ours.
    pub(crate) provider_ids: HashMap<String, String>,
    /// The texts in the user's seat that a person wrote.
    said: HashSet<String>,
    /// Its system prompts.
    instructions: Vec<String>,
    asked: Asked,
    source: Option<Source>,
    /// Whether its client names its session.
    is_named: bool,
    is_new: bool,
    resent_key: Option<String>,
    now: Timestamp,
    /// What was learned from the request, and is yet to be kept.
    learned: Vec<SessionValue>,
}

/// A reply as its client got it.
#[derive(Default)]
pub(crate) struct Delivered {
    pub(crate) text: String,
    pub(crate) text_mark: Option<TextMark>,
    pub(crate) calls: Vec<ToolCall>,
    /// Each reply of the provider's that went into it.
    pub(crate) turns: Vec<Turn>,
    /// How many entries of a history it takes beside its calls.
    pub(crate) other_entries: usize,
}

impl Continuity {
    /// Makes the history of `request` the one that its model had, and gives what that says.
    pub(crate) fn recognise(
        memory: &Memory<'_>,
        setup: &Setup,
        names: Names,
        history: &mut History,
        request: &mut Request,
        mut reading: Reading,
    ) -> Result<(Self, Reading)> {
        let mut found = Found::find(memory, &names, request, &reading, history)?;
        let is_output = |tool: &str| setup.is_output_tool(&memory.policy.policy, tool);
        let mut authors = Authors::find(memory, &reading, &found, is_output)?;
        let (messages, replies) = (reading.conversation.messages(), replies::all(&reading));
        // A host that names its runs reports what its history has read elsewhere.
        let (mut labels, mut learned) =
            reply_labels::find(memory, &found, messages, &replies, names.run.is_some())?;
        labels.extend(&found.labels | &authors.labels);
        let (run, parent_run) = run_of(&names, &reading, &found, authors.new_message);
        let is_others = |mark: &Mark| names.client_parent.is_some() && mark.run != run;
        let inherited = found
            .marks
            .iter()
            .filter(|(_, mark)| is_others(mark))
            .map(|(id, _)| id.clone())
            .collect();

        let texts = |role| {
            messages
                .iter()
                .filter(move |own| own.role == role)
                .map(|message| &message.text)
        };
        let is_persons =
            |text: &&String| !names.is_delegated() && authors.persons.contains(&Hash::of(text));
        let is_named = names.session.is_some()
            || names.client_session.is_some()
            || names.client_parent.is_some();
        learned.extend(private_results(&memory.policy.policy, &reading));
        learned.append(&mut found.memos);
        learned.append(&mut authors.memos);
        learned.extend(history.share(memory, found.is_proven, &found.session, &reading)?);
        let mut continuity = Self {
            session: found.session.clone(),
            is_proven: found.is_proven,
            is_new: found.is_new,
            is_named,
            source: found.source.take(),
            said: texts(Role::User).filter(is_persons).cloned().collect(),
            instructions: texts(Role::System).cloned().collect(),
            asked: Asked::of(messages),
            held: if found.is_proven {
                held::open_calls(memory, &found.session)?
            } else {
                Vec::new()
            },
            resent_key: if found.is_proven {
                None
            } else {
                session::resent_key(&names, request)
            },
            provider_ids: found
                .marks
                .iter()
                .filter_map(|(id, mark)| Some((id.clone(), mark.provider_id.clone()?)))
                .collect(),
            fruitless_replies: replies::count_fruitless(memory, messages, &replies)?,
            refused: HashSet::new(),
            now: memory.now(),
            names,
            run,
            parent_run,
            labels,
            inherited,
            learned,
        };

        let refusals = withheld::restore(memory, request, &reading, &mut found, &replies)?;
        refusals
            .iter()
            .for_each(|refusal| continuity.note_refusal(refusal));
        let had_orphans = Unfollowed::recall(memory, request)?.drop_orphans(request)?;
        let has_text_marks = messages
            .iter()
            .any(|message| !TextMark::split_off(&message.text).0.is_empty());
        if has_text_marks || had_orphans || !refusals.is_empty() {
            remove_text_marks(request)?;
            reading = request.read()?;
        }
        Ok((continuity, reading))
    }

    /// Adds to `request` a reply of the provider's that had no call for the client.
    pub(crate) fn append(
        &mut self,
        request: &mut Request,
        turn: &Turn,
        unfollowed: &Unfollowed,
    ) -> Result<()> {
        let mut history = request.history()?;
        history.extend(turn.history(request.protocol.dialect(), None)?);
        request.set_history(history);
        unfollowed.drop_orphans(request)?;
        turn.refusals
            .iter()
            .for_each(|refusal| self.note_refusal(refusal));
        self.fruitless_replies += 1;
        remove_text_marks(request)
    }

    /// Keeps `unfollowed` with the reply.
    pub(crate) fn note_unfollowed(&mut self, unfollowed: &Unfollowed) {
        self.learned.extend(unfollowed.memos());
    }

    /// The texts in the user's seat that a person wrote.
    pub(crate) fn said(&self) -> impl Iterator<Item = &String> {
        self.said.iter()
    }

    /// Whether a person wrote this text, which is in the user's seat.
    pub(crate) fn is_said(&self, text: &str) -> bool {
        self.said.contains(text)
    }

    /// Whether a call is held that the next request could not find without a mark in this reply's text. Its client may
    /// keep no more of the history than that.
    pub(crate) fn needs_text_mark(&self) -> bool {
        !self.is_named && !self.held.is_empty()
    }

    /// Whether its client could come back for a held call even if it got nothing of this reply.
    pub(crate) fn can_be_resent(&self) -> bool {
        self.is_proven || self.resent_key.is_some()
    }

    /// The JSON of a request, as the provider is to get it.
    pub(crate) fn for_provider(&self, json: String) -> String {
        marks::with_provider_ids(json, &self.provider_ids)
    }

    /// A frame of the provider's, in which a hosted call names its request for approval by the id that the client has.
    pub(crate) fn with_own_approval_ids(&self, frame: Fields) -> Parsed<Fields> {
        let changed = json_text::rewrite_scalars(&frame.to_json(), |scalar| {
            if scalar.key != "approval_request_id" {
                return Ok::<_, Malformed>(None);
            }
            let mut ids = self.provider_ids.iter();
            Ok(ids
                .find(|(_, theirs)| *theirs == scalar.value)
                .map(|(ours, _)| ours.clone()))
        })?;
        changed.map_or(Ok(frame), |json| Fields::parse(json.as_bytes()))
    }

    /// Counts `calls` among the session's held ones.
    pub(crate) fn add_held(&mut self, calls: &[HeldCall]) {
        self.held = self.held_with(calls);
    }

    fn held_with(&self, more: &[HeldCall]) -> Vec<HeldCall> {
        let earlier = self
            .held
            .iter()
            .filter(|held| more.iter().all(|own| own.action != held.action));
        earlier.chain(more).cloned().collect()
    }

    /// The memos that let a later request find the held calls, with `more` among them.
    pub(crate) fn held_memos(&self, more: &[HeldCall]) -> Vec<SessionValue> {
        let mut memos = vec![held::memo(&self.session, &self.held_with(more))];
        memos.extend(
            self.resent_key
                .clone()
                .map(|key| SessionValue::new(key, self.session.clone())),
        );
        memos
    }

    /// What to keep of the request and of `delivered`, which its model wrote in a session with `labels`.
    pub(crate) fn memos(
        &mut self,
        protocol: Protocol,
        delivered: Delivered,
        labels: &Marks,
    ) -> Result<Vec<SessionValue>> {
        let Delivered {
            text,
            text_mark,
            calls,
            turns,
            other_entries,
        } = delivered;
        let mut memos = std::mem::take(&mut self.learned);
        if text.is_empty() && turns.is_empty() {
            return Ok(memos);
        }
        let run = self
            .run
            .clone()
            .filter(|_| !calls.is_empty() && !self.names.is_delegated());
        // A request that was blocked before the provider's call has not labelled its session yet.
        if self.is_new && !turns.is_empty() || run.is_some() {
            memos.push(Known { run }.memo(&self.session));
        }
        let mark = Mark {
            session: self.session.clone(),
            run: self.run.clone(),
            end_user: self.names.end_user.as_ref().map(Hash::of),
            provider_id: None,
            withheld: None,
        };
        let has_mark = text_mark.is_some() || !calls.is_empty();
        memos.extend(text_mark.map(|text_mark| mark.memo(&text_mark.0)));
        for hash in compactions(protocol, turns.iter().flat_map(|turn| &turn.entries))? {
            memos.push(mark.memo(&hash.to_string()));
        }

        let has_refusals = turns.iter().any(|turn| !turn.refusals.is_empty());
        let ids = calls.iter().map(|call| call.id.clone()).collect();
        let mut withheld = has_refusals.then_some(Withheld {
            turns,
            delivered: ids,
            other_entries,
        });
        for call in &calls {
            let provider_id = self.provider_ids.get(&call.id).cloned();
            memos.push(
                Mark {
                    provider_id,
                    withheld: withheld.take(),
                    ..mark.clone()
                }
                .memo(&call.id),
            );
        }

        let letters = Letters::of(&text).bytes;
        let words = Hash::of(&letters);
        if self.is_proven || has_mark {
            memos.extend(reply_labels::remember_own(
                &self.session,
                &self.asked,
                words,
                letters.len(),
            ));
        }
        if !text.trim().is_empty() {
            memos.extend(reply_labels::remember(&self.asked, words, labels));
            if let Some(withheld) = withheld {
                let name = self.asked.name(words);
                memos.extend([
                    withheld.memo(&self.session, name),
                    replies::fruitless_memo(name),
                ]);
            }
            memos.extend(self.source.as_ref().and_then(|source| source.memo(&text)));
            memos.extend(session::echo_memos(&text));
        }
        let writing = Writing {
            labels,
            said: &self.said,
            instructions: &self.instructions,
            now: self.now,
        };
        memos.extend(writing.remember(&text, &calls));
        Ok(memos)
    }

    fn note_refusal(&mut self, refusal: &Refusal) {
        self.refused.insert(refusal.id.clone());
        self.provider_ids.extend(
            refusal
                .provider_id
                .clone()
                .map(|id| (refusal.id.clone(), id)),
        );
    }
}

/// A request's run, and the run that started that. A person's new message begins a run, which is named by the history
/// up to that message, so that a request that is sent again stays in it.
fn run_of(
    names: &Names,
    reading: &Reading,
    found: &Found,
    new_message: Option<usize>,
) -> (Option<String>, Option<String>) {
    if names.run.is_some() || names.parent_run.is_some() {
        return (names.run.clone(), names.parent_run.clone());
    }
    let name = |hash: Hash| format!("run_{hash:.32}");
    if names.client_parent.is_some() {
        let parent = found
            .latest_run
            .clone()
            .unwrap_or_else(|| found.session.clone());
        // Its parent's run may change while it works, and its own must not.
        let own = serde_json::json!([found.session, names.client_session, names.client_thread]);
        return (Some(name(Hash::of(own.to_string()))), Some(parent));
    }
    let own_mark = found
        .last_mark
        .as_ref()
        .filter(|(_, mark)| mark.session == found.session);
    let is_call = |id: &usize| {
        reading
            .conversation
            .message(*id)
            .is_some_and(|message| message.is_call())
    };
    let marked_run = own_mark
        .filter(|(id, _)| is_call(id))
        .and_then(|(_, mark)| mark.run.clone());
    if new_message.is_none() {
        return (marked_run.or_else(|| found.latest_run.clone()), None);
    }
    let mut hash = Hash::ZERO;
    for message in reading
        .conversation
        .messages()
        .iter()
        .filter(|message| message.role != Role::System)
    {
        let said = Hash::of(message.tool.as_ref().map_or(&message.text, |tool| &tool.id));
        hash = Hash::of_parts(&[hash.as_bytes(), said.as_bytes()]);
    }
    (Some(name(hash)), None)
}

/// The fingerprints of the request's new results of private tools, under any prefix that its client gave those.
fn private_results(policy: &Policy, reading: &Reading) -> Vec<SessionValue> {
    let is_private =
        |name: &str| tails(name).any(|tool| policy.marks(tool).contains(&Label::Private));
    let results = reading
        .conversation
        .unanswered()
        .iter()
        .filter(|message| message.role == Role::Tool);
    let results = results.filter(|result| {
        result
            .tool
            .as_ref()
            .is_some_and(|tool| is_private(&tool.name))
    });
    results
        .flat_map(|result| fingerprints::remember_private(&result.text))
        .collect()
}

/// A model that read a mark could be made to write it into another conversation.
fn remove_text_marks(request: &mut Request) -> Result<()> {
    Ok(request.protocol.dialect().walk(
        &mut request.body,
        &mut |part| match TextMark::split_off(&part.text) {
            (marks, text) if !marks.is_empty() => Edit::Replace(text.into_owned()),
            _ => Edit::Keep,
        },
    )?)
}

fn compactions<'a>(
    protocol: Protocol,
    entries: impl Iterator<Item = &'a Fields>,
) -> Result<Vec<Hash>> {
    let (mut body, mut hashes) = (
        Fields::default().with(protocol.history_key(), Vec::from_iter(entries)),
        Vec::new(),
    );
    if body
        .raw(protocol.history_key())
        .is_some_and(|json| json.contains("\"compaction"))
    {
        protocol.dialect().walk(&mut body, &mut |part| {
            hashes.extend(part.compaction);
            Edit::Keep
        })?;
    }
    Ok(hashes)
}
