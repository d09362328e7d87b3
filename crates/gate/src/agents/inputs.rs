//! Records what enters a session other than through its actions, and labels the session for it.

use wardkey_evidence::{Hash, Json};
use wardkey_ledger::{Index, Private, Tagger, Transaction};
use wardkey_policy::record::{Channel, Input, Notice};
use wardkey_policy::{Label, LabelSet, Permission, Source};

use crate::notices::announce;
use crate::sessions::inputs::STATUS;
use crate::sessions::owners;
use crate::sessions::runs::Run;
use crate::sessions::session::{self, LOOKBACK, Session};
use crate::sessions::stores;
use crate::{AgentOperations, Caller, Result, Turn, limits, record_keys};

const MAX_NAMES: usize = 4_096;

/// Something that has labels.
#[derive(Clone, Debug)]
pub enum Labelled {
    /// One agent's session.
    Session {
        /// The name of the agent's key.
        agent: String,
        /// The agent's name for the session.
        session: String,
    },
    /// A part of long-term memory.
    Store(String),
}

/// What a session's model is given from elsewhere.
#[derive(Clone, Debug, Default)]
pub struct Recall {
    /// The tools whose results are in a conversation that may have begun outside the session.
    pub tools: Vec<String>,
    /// The tools that have run in the conversation with no claim, as a provider's or a browser's
    /// do.
    pub unclaimed: Vec<String>,
    /// The parts of long-term memory that the model reads.
    pub stores: Vec<String>,
}

impl AgentOperations<'_> {
    /// Records texts that the session's model reads, and gives the session's labels. A text that
    /// the session already has is not recorded again.
    pub async fn record_inputs(
        self,
        caller: &Caller,
        turn: &Turn,
        channel: Channel,
        inputs: Vec<Input>,
    ) -> Result<LabelSet> {
        limits::count("texts", inputs.len(), LOOKBACK)?;
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let turn = turn.tags(&tagger, caller);
        let prepare = |input| HashedInput::new(&tagger, &turn.session, channel, &input);
        let inputs = inputs
            .into_iter()
            .map(prepare)
            .collect::<Result<Vec<_>>>()?;
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                owners::enter(tx, &turn)?;
                let is_from_user = channel == Channel::User;
                let is_trusted = policies
                    .active(tx)?
                    .policy
                    .document()
                    .trusts_input(caller.name());
                let channel = if channel == Channel::User && !is_trusted {
                    Channel::Untrusted
                } else {
                    channel
                };
                let mut session = Session::load(tx, &turn.session)?;
                // Hosts report a conversation's earlier words again, and those are no new message.
                let mut is_new_message = false;
                for input in inputs {
                    is_new_message |= is_from_user && !tx.has(&input.name)?;
                    input.record(tx, caller, &turn.session, &mut session, channel)?;
                }
                if is_new_message {
                    session.last_words = Some(tx.size());
                }
                if is_from_user {
                    Run::update(tx, &turn, |usage, now| {
                        if is_new_message && turn.named_run.is_none() {
                            usage.restart();
                        }
                        usage.resume(now);
                    })?;
                }
                session.save(tx, &turn.session)?;
                Ok(session.labels.into_keys().collect())
            })
            .await
    }

    /// Labels a session for `recall`, and gives its labels.
    pub async fn inherit(self, caller: &Caller, turn: &Turn, recall: Recall) -> Result<LabelSet> {
        let Recall {
            tools,
            mut unclaimed,
            stores,
        } = recall;
        limits::count("tools", tools.len(), MAX_NAMES)?;
        limits::count("unclaimed", unclaimed.len(), MAX_NAMES)?;
        limits::count("stores", stores.len(), MAX_NAMES)?;
        for store in &stores {
            limits::label("stores", store)?;
        }
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let turn = turn.tags(&tagger, caller);
        let stores = Vec::from_iter(stores.iter().map(|store| stores::tag(&tagger, store)));
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                owners::enter(tx, &turn)?;
                // A session that has made calls has the labels of its own history, without those of
                // calls that never ran.
                if Session::load(tx, &turn.session)?.calls.is_empty() {
                    unclaimed.extend(tools);
                }
                let policy = policies.active(tx)?.policy;
                session::expose_to_history(tx, caller, &policy, &turn.session, &unclaimed)?;
                let recalled = stores
                    .iter()
                    .map(|store| Ok((stores::marks(tx, store)?, Source::Memory {})));
                let recalled = recalled.collect::<Result<Vec<_>>>()?;
                session::expose(tx, caller, &turn.session, Channel::Memory, recalled)?;
                Ok(Session::load(tx, &turn.session)?
                    .labels
                    .into_keys()
                    .collect())
            })
            .await
    }
}

/// An input that is hashed. That work grows with the text, so it is done before the workspace's
/// lock is taken.
struct HashedInput {
    name: String,
    private: Private,
}

impl HashedInput {
    fn new(tagger: &Tagger, session: &Hash, channel: Channel, input: &Input) -> Result<Self> {
        let values = Json::Array(input.values.clone()).exact();
        let parts = [
            session.as_bytes(),
            channel.as_str().as_bytes(),
            input.text.as_bytes(),
            values.as_bytes(),
        ];
        Ok(Self {
            name: record_keys::input(&tagger.tag("input", &parts)),
            private: Private::erasable(input)?,
        })
    }

    /// Records the input and labels the session for it, unless the session already has both the
    /// input and its labels.
    fn record(
        self,
        tx: &mut Transaction<'_>,
        caller: &Caller,
        tag: &Hash,
        session: &mut Session,
        source: Channel,
    ) -> Result<()> {
        let labels = LabelSet::from_iter(match source {
            Channel::User | Channel::System => None,
            Channel::Private => Some(Label::Private),
            Channel::Untrusted | Channel::History | Channel::Memory => Some(Label::Untrusted),
        });
        if let Some(seq) = tx.get::<u64>(&self.name)? {
            if session.inputs.contains(&seq)
                && !session.lacks(&labels)
                && tx.entry(seq)?.payload.is_some()
            {
                return Ok(());
            }
            // Erasure finds only the latest copy of a text, which says all that the earlier one
            // did.
            tx.erase(seq);
        }
        let notice = Notice::InputReceived {
            session: *tag,
            source,
            labels: labels.clone(),
        };
        let (id, seq) = announce(tx, notice, caller.actor(), Some(self.private))?;
        session.mark(&labels, &Source::Input { id });
        session::note(&mut session.inputs, seq);
        Ok(tx.put_indexed(
            self.name,
            &seq,
            Index {
                status: STATUS.into(),
                owner: format!("{tag:.32}"),
                due: None,
            },
        )?)
    }
}
