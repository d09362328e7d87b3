//! Redacts, blocks or warns of whatever some finders find, in messages and in streams alike.

use std::collections::BTreeSet;
use std::convert::Infallible;

use async_trait::async_trait;
use serde_json::json;

use super::Built;
use crate::scan::{Bridge, Finder, MATCH, Scan, ScanHistory, Stretch};
use crate::{
    Context, Conversation, Filter, Message, Phase, Processor, Role, Settings, Stop, Vault, detect,
    json_text,
};

/// What a redactor looks for.
pub(super) trait Target: Send + Sync + 'static {
    /// What the finders need to know of a conversation.
    type Prepared: Send + Sync;

    const PHASES: &[Phase] = &[
        Phase::Input,
        Phase::ToolResult,
        Phase::OutputStream,
        Phase::OutputStep,
        Phase::OutputResult,
    ];

    /// Whether the key of a value in JSON helps to tell what the value is.
    const READS_KEYS: bool = false;

    /// Whether a text has the same matches in every conversation, so that they can be remembered.
    const READS_TEXT_ALONE: bool = false;

    fn prepare(&self, conversation: &Conversation) -> Self::Prepared;

    /// Makes the finders for one text.
    fn finders<'a>(&'a self, prepared: &Self::Prepared) -> Vec<Box<dyn Finder + 'a>>;

    /// Whether the redactor acts on a match of this kind.
    fn wants(&self, _kind: &str) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Redact,
    Block,
    Warn,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Placeholder,
    Hash,
    Mask,
}

struct Redactor<T> {
    target: T,
    action: Action,
    method: Method,
    history: ScanHistory,
}

pub(super) fn build(target: impl Target, settings: &mut Settings) -> Built {
    let actions = [
        ("redact", Action::Redact),
        ("block", Action::Block),
        ("warn", Action::Warn),
    ];
    let methods = [
        ("placeholder", Method::Placeholder),
        ("hash", Method::Hash),
        ("mask", Method::Mask),
    ];
    let action = settings.choice("action", &actions)?;
    let method = settings.choice("method", &methods)?;
    Ok(Box::new(Redactor {
        target,
        action,
        method,
        history: ScanHistory::default(),
    }))
}

fn is_in_reach(phase: Phase, message: &Message) -> bool {
    match phase {
        Phase::Input => message.role != Role::System && message.role != Role::Tool,
        Phase::ToolResult => message.role == Role::Tool,
        // A call's arguments are left for the gate to judge.
        _ => message.is_new && !message.is_call(),
    }
}

#[async_trait]
impl<T: Target> Processor for Redactor<T> {
    fn phases(&self) -> &[Phase] {
        T::PHASES
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let prepared = self.target.prepare(conversation);
        let mut kinds = BTreeSet::new();
        let Ok(()) = conversation.edit::<Infallible>(|message, vault| {
            if !is_in_reach(context.phase, message)
                || self.action == Action::Warn && !message.is_new
            {
                return Ok(None);
            }
            // The key differs for each agent, so the time of a scan tells nothing of another's texts.
            let is_remembered = T::READS_TEXT_ALONE && !message.is_new;
            let key = is_remembered.then(|| context.host.pseudonym(&message.text));
            let mut scan = self.history.begin(key);
            if scan.is_known_clean() {
                return Ok(None);
            }
            let change = |text: &str| {
                let mut out = String::new();
                let finders = || self.target.finders(&prepared);
                scan.next_text(text, finders, |stretch| {
                    let found = self.write(&stretch, context, Some(vault), &mut out);
                    if message.is_new
                        && let Some(kind) = found
                    {
                        kinds.insert(kind);
                    }
                });
                Ok((out != text).then_some(out))
            };
            let changed = if T::READS_KEYS {
                json_text::rewrite_with_keys(&message.text, change)
            } else {
                json_text::rewrite(&message.text, change)
            };
            self.history.finish(scan);
            changed
        });
        self.report(kinds, context)
    }

    fn filter<'a>(
        &'a self,
        conversation: &Conversation,
        context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        let prepared = self.target.prepare(conversation);
        let scan = Scan::new(self.target.finders(&prepared));
        Ok(Box::new(Stream {
            redactor: self,
            prepared,
            scan,
            context,
            reported: BTreeSet::new(),
        }))
    }

    fn scans_side_texts(&self) -> bool {
        true
    }

    fn guards_history(&self) -> bool {
        true
    }

    fn holds_reply(&self, _: &crate::Step) -> bool {
        self.action != Action::Warn
    }
}

impl<T: Target> Redactor<T> {
    /// Appends `stretch`, or its replacement, to `out`. Returns its kind if it is a wanted match.
    fn write(
        &self,
        stretch: &Stretch<'_>,
        context: &Context<'_>,
        vault: Option<&mut Vault>,
        out: &mut String,
    ) -> Option<&'static str> {
        let (kind, text) = match *stretch {
            Stretch::Found(kind, text) if self.target.wants(kind) => (kind, text),
            Stretch::Found(_, text) | Stretch::Clean(text) => {
                out.push_str(text);
                return None;
            }
        };
        if self.action == Action::Warn {
            out.push_str(text);
        } else {
            let replacement = self.replacement(kind, text, context);
            out.push_str(&replacement);
            if let Some(vault) = vault
                && self.method == Method::Placeholder
                && kind != detect::SECRET
            {
                vault.insert(replacement, text);
            }
        }
        Some(kind)
    }

    fn replacement(&self, kind: &str, text: &str, context: &Context<'_>) -> String {
        let label = kind.to_ascii_uppercase();
        match self.method {
            Method::Placeholder => format!("[{label}_{:.8}]", context.host.pseudonym(text)),
            Method::Hash => format!("[{label}:{:.16}]", context.host.pseudonym(text)),
            Method::Mask => {
                let shown = if detect::SHOWN_IN_PART.contains(&kind) {
                    4
                } else {
                    0
                };
                let hidden = text.chars().count().saturating_sub(shown);
                text.chars()
                    .enumerate()
                    .map(|(at, c)| if at < hidden { '*' } else { c })
                    .collect()
            }
        }
    }

    fn report(&self, kinds: BTreeSet<&str>, context: &Context<'_>) -> Result<(), Stop> {
        if kinds.is_empty() || self.action == Action::Redact {
            return Ok(());
        }
        let types = Vec::from_iter(kinds);
        let reason = match types.as_slice() {
            [MATCH] => "the text matches one of its patterns".to_owned(),
            _ => format!("found in the text: {}", types.join(", ")),
        };
        let metadata = json!({ "types": types });
        if self.action == Action::Block {
            return Err(Stop::Abort { reason, metadata });
        }
        context.warn(&reason, metadata);
        Ok(())
    }
}

struct Stream<'a, T: Target> {
    redactor: &'a Redactor<T>,
    prepared: T::Prepared,
    scan: Scan<'a>,
    context: Context<'a>,
    reported: BTreeSet<&'static str>,
}

impl<T: Target> Stream<'_, T> {
    fn scan(&mut self, text: &str, is_last: bool, out: &mut String) -> Result<(), Stop> {
        let mut kinds = Vec::new();
        self.scan.push(text, is_last, |stretch| {
            let found = self.redactor.write(&stretch, &self.context, None, out);
            if let Some(kind) = found
                && self.reported.insert(kind)
            {
                kinds.push(kind);
            }
        });
        // Kinds are reported one at a time, so that the reports do not depend on where the text was
        // split.
        for kind in kinds {
            self.redactor.report([kind].into(), &self.context)?;
        }
        Ok(())
    }
}

impl<T: Target> Filter for Stream<'_, T> {
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop> {
        self.scan(text, false, out)
    }

    fn flush(&mut self, out: &mut String) -> Result<(), Stop> {
        let outcome = self.scan("", true, out);
        self.scan = Scan::new(self.redactor.target.finders(&self.prepared));
        outcome
    }

    fn follow(&mut self, earlier: &str) {
        let mut finders = self.redactor.target.finders(&self.prepared);
        finders.push(Bridge::boxed(
            earlier,
            self.redactor.target.finders(&self.prepared),
        ));
        self.scan = Scan::new(finders);
    }
}
