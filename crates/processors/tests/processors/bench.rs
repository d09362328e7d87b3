//! A pipeline from a config, on a host whose model is scripted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use wardkey_evidence::Hash;
use wardkey_policy::record::Trace;
use wardkey_processors::{
    Abort, Catalog, Conversation, Event, Host, Interruption, Phase, Pipeline, PipelineConfig,
    Pipelines, Question, Role, Runner, Step, ToolUse, async_trait,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    processors: BTreeMap<String, Map<String, Value>>,
    pipelines: BTreeMap<String, PipelineConfig>,
}

pub(crate) fn compile(catalog: &Catalog, config: &str) -> Result<Pipelines, String> {
    let Config {
        processors,
        pipelines,
    } = toml::from_str(config).unwrap();
    Pipelines::compile(catalog, &processors, &pipelines)
        .map_err(|errors| Vec::from_iter(errors.into_iter().map(|error| error.message)).join("\n"))
}

pub(crate) struct Bench {
    pipeline: Arc<Pipeline>,
    pub(crate) step: Step,
    pub(crate) attempt: u32,
    /// What each check's judge says, and after how many seconds. Any other says "ok" at once.
    pub(crate) opinions: BTreeMap<&'static str, (u64, &'static str)>,
    pub(crate) questions: Mutex<Vec<Value>>,
    pub(crate) events: Mutex<Vec<Event>>,
    traces: Mutex<Vec<Trace>>,
}

impl Bench {
    /// The config's pipeline `p`.
    pub(crate) fn new(config: &str) -> Self {
        Self::with(&Catalog::builtin(), config)
    }

    /// One processor, `x`, in one phase.
    pub(crate) fn one(phase: Phase, settings: &str) -> Self {
        Self::new(&format!(
            "pipelines.p.{phase} = ['x']\n[processors.x]\n{settings}"
        ))
    }

    pub(crate) fn with(catalog: &Catalog, config: &str) -> Self {
        Self {
            pipeline: Arc::clone(compile(catalog, config).unwrap().get("p").unwrap()),
            step: Step::default(),
            attempt: 0,
            opinions: BTreeMap::new(),
            questions: Mutex::default(),
            events: Mutex::default(),
            traces: Mutex::default(),
        }
    }

    pub(crate) fn runner(&self) -> Runner<'_> {
        Runner {
            pipeline: &self.pipeline,
            step: &self.step,
            host: self,
            attempt: self.attempt,
        }
    }

    /// Runs `phase` with the last message as the new one.
    pub(crate) async fn run(
        &self,
        phase: Phase,
        mut conversation: Conversation,
    ) -> Result<Conversation, Interruption> {
        let last = conversation.next_id() - 1;
        conversation.mark_new(|message| message.id == last);
        self.runner()
            .run(phase, &mut conversation)
            .await
            .map(|()| conversation)
    }

    /// What `input` makes of one message.
    pub(crate) async fn input(&self, text: &str) -> String {
        texts(
            &self
                .run(Phase::Input, talk(&[("user", text)]))
                .await
                .unwrap(),
        )
        .concat()
    }

    /// What leaves `output_stream` for each part, and at the end.
    pub(crate) fn stream(
        &self,
        asked: &Conversation,
        parts: &[&str],
    ) -> Result<Vec<String>, Interruption> {
        let mut filters = self.runner().filters(asked)?;
        let mut out = parts
            .iter()
            .map(|part| filters.push((*part).to_owned()))
            .collect::<Result<Vec<_>, _>>()?;
        out.push(filters.finish(String::new())?);
        Ok(out)
    }

    /// Each processor's outcome so far, as `name:outcome`.
    pub(crate) fn outcomes(&self) -> Vec<String> {
        self.traces
            .lock()
            .unwrap()
            .drain(..)
            .map(|trace| format!("{}:{}", trace.name, trace.outcome))
            .collect()
    }
}

#[async_trait]
impl Host for Bench {
    fn emit(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    fn trace(&self, trace: Trace) {
        self.traces.lock().unwrap().push(trace);
    }

    fn pseudonym(&self, value: &str) -> Hash {
        Hash::of(value)
    }

    async fn ask(
        &self,
        Question {
            instructions,
            text: question,
            ..
        }: Question<'_>,
    ) -> Result<String, String> {
        self.questions
            .lock()
            .unwrap()
            .push(serde_json::from_str(question).unwrap());
        let check = instructions.split('"').nth(1).unwrap();
        let (seconds, answer) = self
            .opinions
            .get(check)
            .copied()
            .unwrap_or((0, r#"{"category":"ok","confidence":1}"#));
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        Ok(answer.to_owned())
    }

    async fn post(&self, _: &str, _: &str, _: String) -> Result<(), String> {
        Err("no processor of this crate posts".to_owned())
    }

    async fn escalate(&self, reason: &str, message: &str) -> Result<Value, String> {
        Ok(json!({ "reason": reason, "about": message }))
    }
}

/// A conversation from `(who, text)`, where `call:NAME` and `result:NAME` are a tool's.
pub(crate) fn talk(messages: &[(&str, &str)]) -> Conversation {
    let mut conversation = Conversation::new(
        "big".to_owned(),
        vec!["search".to_owned(), "order".to_owned()],
    );
    for (who, text) in messages {
        let (who, tool) = who
            .split_once(':')
            .map_or((*who, None), |(who, name)| (who, Some(name.to_owned())));
        let role = match who {
            "system" => Role::System,
            "user" => Role::User,
            "result" => Role::Tool,
            _ => Role::Assistant,
        };
        conversation.push(
            role,
            (*text).to_owned(),
            tool.map(|name| ToolUse {
                id: name.clone(),
                name,
            }),
        );
    }
    conversation
}

pub(crate) fn texts(conversation: &Conversation) -> Vec<&str> {
    conversation
        .messages()
        .iter()
        .map(|message| message.text.as_str())
        .collect()
}

pub(crate) fn aborted<T: std::fmt::Debug>(outcome: Result<T, Interruption>) -> Abort {
    match outcome {
        Err(Interruption::Abort(abort)) => *abort,
        other => panic!("it was not blocked: {other:?}"),
    }
}

/// The placeholder that the bench gives `value`.
pub(crate) fn placeholder(label: &str, value: &str) -> String {
    format!("[{label}_{:.8}]", Hash::of(value))
}
