//! Ties a request to the earlier requests of its conversation.
//!
//! A client sends a history with nothing that says where it came from. [`Continuity::recognise`]
//! finds the request's session (`session.rs`), who wrote its user messages (`authors.rs`), and
//! which labels its earlier replies bring (`reply_labels.rs`). It also puts back the calls that the
//! client never got (`withheld.rs`). After the reply, [`Continuity::values_to_store`] returns the
//! session values by which the next request will be recognised.
//!
//! `docs/conversations.md` describes the behaviour.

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
use wardkey_gate::{AgentView, SessionValue};
use wardkey_policy::{Label, LabelSet, Policy};
use wardkey_processors::{Role, json_text};
use wardkey_protocols::{Edit, Protocol, ToolCall};
use wardkey_runtime::{Setup, name_suffixes};

use crate::Result;
use crate::request::{Reading, Request};
use authors::Authors;
use fingerprints::WritingContext;
use held::HeldCall;
use history::History;
use letters::letters_only;
use marks::{Mark, TextMark};
use replies::RequestHashes;
use session::{FoundSession, KnownSession};
use summaries::SummarySource;

pub(crate) use authors::RETRY_ENDING;
pub(crate) use names::Names;
pub(crate) use reasoning::UnfollowedReasoning;
pub(crate) use withheld::{ProviderReply, Refusal, Withheld};

/// Where a request stands in its conversation.
pub(crate) struct Continuity {
    pub(crate) names: Names,
    pub(crate) session: String,
    pub(crate) run: Option<String>,
    pub(crate) parent_run: Option<String>,
    /// Whether the request gave proof of its session. If so, the next request can give it too.
    pub(crate) is_proven: bool,
    /// The labels that the history brings to the session, apart from those of tools' results.
    pub(crate) labels: LabelSet,
    /// The ids of the calls whose results the gateway wrote.
    pub(crate) refused: HashSet<String>,
    /// The ids of the calls whose results are for another agent of the session to report.
    pub(crate) inherited: HashSet<String>,
    /// How many replies in a row have had all their calls refused.
    pub(crate) fruitless_replies: usize,
    /// The session's calls that are held, or approved and unclaimed.
    pub(crate) held: Vec<HeldCall>,
    /// The provider's id of each call, by the id that the gateway gave the call.
    pub(crate) provider_ids: HashMap<String, String>,
    /// The texts of the user messages that a person wrote.
    said: HashSet<String>,
    /// The hashes of the system prompts that vouch.
    host_prompts: HashSet<Hash>,
    /// The request's system prompts.
    instructions: Vec<String>,
    asked: RequestHashes,
    /// What the reply summarises, if the request could be asking for a summary.
    source: Option<SummarySource>,
    /// Whether a header names the session.
    is_named: bool,
    /// Whether the session has had no reply yet.
    is_new: bool,
    /// The key by which the same request, sent again, finds this session.
    resent_key: Option<String>,
    now: Timestamp,
    /// The session values that were learned from the request, and are yet to be stored.
    learned: Vec<SessionValue>,
}

/// A reply as its client got it.
#[derive(Default)]
pub(crate) struct Delivered {
    pub(crate) text: String,
    pub(crate) text_mark: Option<TextMark>,
    pub(crate) calls: Vec<ToolCall>,
    /// The provider's replies that this reply was made from.
    pub(crate) turns: Vec<ProviderReply>,
    /// How many history entries the reply takes up, apart from its calls.
    pub(crate) other_entries: usize,
}

impl Continuity {
    /// Finds where `request` stands in its conversation, and rewrites its history to be the one
    /// that the model saw. Also returns the reading of the rewritten request.
    pub(crate) fn recognise(
        memory: &AgentView<'_>,
        setup: &Setup,
        names: Names,
        history: &mut History,
        request: &mut Request,
        mut reading: Reading,
    ) -> Result<(Self, Reading)> {
        let mut found = FoundSession::find(memory, &names, request, &reading, history)?;
        let is_output = |tool: &str| setup.is_output_tool(&memory.policy.policy, tool);
        let mut authors = Authors::find(memory, &reading, &found, is_output)?;
        let messages = reading.conversation.messages();
        let replies = replies::all(&reading);
        let openings = replies::openings(messages);
        // A host that names its runs reports what its history has read elsewhere.
        let (mut labels, mut learned) =
            reply_labels::find(memory, &found, &openings, &replies, names.run.is_some())?;
        labels.extend(&found.labels | &authors.labels);
        let (run, parent_run) = run_of(&names, &reading, &found, authors.new_message);
        let is_from_other_run = |mark: &Mark| names.client_parent.is_some() && mark.run != run;
        let inherited = found
            .marks
            .iter()
            .filter(|(_, mark)| is_from_other_run(mark))
            .map(|(id, _)| id.clone())
            .collect();

        let texts = |role| {
            messages
                .iter()
                .filter(move |message| message.role == role)
                .map(|message| &message.text)
        };
        let is_by_person =
            |text: &&String| !names.is_delegated() && authors.persons.contains(&Hash::of(text));
        let is_named = names.session.is_some()
            || names.client_session.is_some()
            || names.client_parent.is_some();
        learned.extend(private_results(&memory.policy.policy, &reading));
        learned.append(&mut found.to_store);
        learned.append(&mut authors.to_store);
        learned.extend(history.share(memory, found.is_proven, &found.session, &reading)?);
        let mut continuity = Self {
            session: found.session.clone(),
            is_proven: found.is_proven,
            is_new: found.is_new,
            is_named,
            source: found.source.take(),
            said: texts(Role::User).filter(is_by_person).cloned().collect(),
            // A model writes a sub-agent's instructions.
            host_prompts: if names.is_delegated() {
                HashSet::new()
            } else {
                authors.host_prompts.clone()
            },
            instructions: texts(Role::System).cloned().collect(),
            asked: RequestHashes::of(messages, &openings),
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
        for refusal in &refusals {
            continuity.note_refusal(refusal);
        }
        let had_orphans = UnfollowedReasoning::recall(memory, request)?.drop_orphans(request)?;
        let has_text_marks = messages
            .iter()
            .any(|message| !TextMark::split_off(&message.text).0.is_empty());
        if has_text_marks || had_orphans || !refusals.is_empty() {
            remove_text_marks(request)?;
            reading = request.read()?;
        }
        Ok((continuity, reading))
    }

    /// Adds to the history of `request` a turn in which every call was refused, so that the model
    /// can be asked again.
    pub(crate) fn append(
        &mut self,
        request: &mut Request,
        turn: &ProviderReply,
        unfollowed: &UnfollowedReasoning,
    ) -> Result<()> {
        let mut history = request.history()?;
        history.extend(turn.history(request.protocol.dialect(), None)?);
        request.set_history(history);
        unfollowed.drop_orphans(request)?;
        for refusal in &turn.refusals {
            self.note_refusal(refusal);
        }
        self.fruitless_replies += 1;
        remove_text_marks(request)
    }

    /// Adds `unfollowed` to what is stored when the reply ends.
    pub(crate) fn note_unfollowed(&mut self, unfollowed: &UnfollowedReasoning) {
        self.learned.extend(unfollowed.values_to_store());
    }

    /// The texts of the user messages that a person wrote.
    pub(crate) fn said(&self) -> impl Iterator<Item = &String> {
        self.said.iter()
    }

    /// Whether a person wrote the user message with this `text`.
    pub(crate) fn is_said(&self, text: &str) -> bool {
        self.said.contains(text)
    }

    /// Whether the system prompt with this `text` vouches for the values in it.
    pub(crate) fn is_hosts_prompt(&self, text: &str) -> bool {
        !self.host_prompts.is_empty() && self.host_prompts.contains(&Hash::of(text))
    }

    /// Whether the reply's text needs a mark, so that the next request can find a held call. A
    /// client that names no session may keep nothing of the history but that text.
    pub(crate) fn needs_text_mark(&self) -> bool {
        !self.is_named && !self.held.is_empty()
    }

    /// Whether the client could come back for a held call even if it got nothing of this reply.
    pub(crate) fn can_be_resent(&self) -> bool {
        self.is_proven || self.resent_key.is_some()
    }

    /// Replaces the gateway's ids in a request's `json` with the provider's own.
    pub(crate) fn for_provider(&self, json: String) -> String {
        marks::with_provider_ids(json, &self.provider_ids)
    }

    /// Rewrites each `approval_request_id` in a frame from the provider to the id that the client
    /// has for that approval request.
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
        match changed {
            Some(json) => Fields::parse(json.as_bytes()),
            None => Ok(frame),
        }
    }

    /// Adds `calls` to the session's held calls.
    pub(crate) fn add_held(&mut self, calls: &[HeldCall]) {
        self.held = self.held_with(calls);
    }

    fn held_with(&self, more: &[HeldCall]) -> Vec<HeldCall> {
        let earlier = self
            .held
            .iter()
            .filter(|held| more.iter().all(|added| added.action != held.action));
        earlier.chain(more).cloned().collect()
    }

    /// The session values that let a later request find the session's held calls, including `more`.
    pub(crate) fn held_values(&self, more: &[HeldCall]) -> Vec<SessionValue> {
        let mut to_store = vec![held::session_value(&self.session, &self.held_with(more))];
        if let Some(key) = &self.resent_key {
            to_store.push(SessionValue::new(key.clone(), self.session.clone()));
        }
        to_store
    }

    /// The session values to store for the request and its reply, `delivered`. `labels` are the
    /// labels that the session had when the model wrote the reply.
    pub(crate) fn values_to_store(
        &mut self,
        protocol: Protocol,
        delivered: Delivered,
        labels: &LabelSet,
    ) -> Result<Vec<SessionValue>> {
        let Delivered {
            text,
            text_mark,
            calls,
            turns,
            other_entries,
        } = delivered;
        let mut to_store = std::mem::take(&mut self.learned);
        if text.is_empty() && turns.is_empty() {
            return Ok(to_store);
        }
        let run = self
            .run
            .clone()
            .filter(|_| !calls.is_empty() && !self.names.is_delegated());
        // A request that was blocked before the provider's call has not labelled its session yet.
        if self.is_new && !turns.is_empty() || run.is_some() {
            to_store.push(KnownSession { run }.session_value(&self.session));
        }
        let mark = Mark {
            session: self.session.clone(),
            run: self.run.clone(),
            end_user: self.names.end_user.as_ref().map(Hash::of),
            provider_id: None,
            withheld: None,
        };
        let has_mark = text_mark.is_some() || !calls.is_empty();
        if let Some(text_mark) = text_mark {
            to_store.push(mark.session_value(&text_mark.0));
        }
        for hash in compactions(protocol, turns.iter().flat_map(|turn| &turn.entries))? {
            to_store.push(mark.session_value(&hash.to_string()));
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
            to_store.push(
                Mark {
                    provider_id,
                    withheld: withheld.take(),
                    ..mark.clone()
                }
                .session_value(&call.id),
            );
        }

        let letters = letters_only(&text);
        let words = Hash::of(&letters);
        if self.is_proven || has_mark {
            to_store.extend(reply_labels::remember_own(
                &self.session,
                &self.asked,
                words,
                letters.len(),
            ));
        }
        if !text.trim().is_empty() {
            to_store.extend(reply_labels::remember(&self.asked, words, labels));
            if let Some(withheld) = withheld {
                let name = self.asked.name(words);
                to_store.extend([
                    withheld.session_value(&self.session, name),
                    replies::remember_fruitless(name),
                ]);
            }
            if let Some(source) = &self.source {
                to_store.extend(source.session_value(&text));
            }
            to_store.extend(session::remember_echoed_ids(&text));
        }
        let writing = WritingContext {
            labels,
            said: &self.said,
            instructions: &self.instructions,
            now: self.now,
        };
        to_store.extend(writing.remember(&text, &calls));
        Ok(to_store)
    }

    fn note_refusal(&mut self, refusal: &Refusal) {
        self.refused.insert(refusal.id.clone());
        if let Some(provider_id) = &refusal.provider_id {
            self.provider_ids
                .insert(refusal.id.clone(), provider_id.clone());
        }
    }
}

/// Returns a request's run and its parent run. A person's new message begins a run. The run's id is
/// a hash of the history, so a request that is sent again stays in the same run.
fn run_of(
    names: &Names,
    reading: &Reading,
    found: &FoundSession,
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
        // The parent's run may change while a sub-agent works, and the sub-agent's run must not.
        let identity =
            serde_json::json!([found.session, names.client_session, names.client_thread]);
        return (Some(name(Hash::of(identity.to_string()))), Some(parent));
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

/// The fingerprints of the request's new results from private tools. A tool is recognised under any
/// prefix that the client gave its name.
fn private_results(policy: &Policy, reading: &Reading) -> Vec<SessionValue> {
    let is_private = |name: &str| {
        name_suffixes(name).any(|tool| policy.result_labels(tool).contains(&Label::Private))
    };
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

/// Removes the text marks from `request`. A model that read a mark could be made to write it into
/// another conversation.
fn remove_text_marks(request: &mut Request) -> Result<()> {
    Ok(request.protocol.dialect().walk(
        &mut request.body,
        &mut |part| match TextMark::split_off(&part.text) {
            (marks, text) if !marks.is_empty() => Edit::Replace(text.into_owned()),
            _ => Edit::Keep,
        },
    )?)
}

/// The hashes of the provider's compaction items among `entries`.
fn compactions<'a>(
    protocol: Protocol,
    entries: impl Iterator<Item = &'a Fields>,
) -> Result<Vec<Hash>> {
    let mut body = Fields::default().with(protocol.history_key(), Vec::from_iter(entries));
    let mut hashes = Vec::new();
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
