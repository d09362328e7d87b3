//! Redacts, blocks or warns of whatever some finders find, in messages and in streams alike.

use std::collections::BTreeSet;
use std::convert::Infallible;

use async_trait::async_trait;
use serde_json::json;

use super::Built;
use crate::scan::{Bridge, Finder, MATCH, Scan, Stretch};
use crate::{
    Context, Conversation, Filter, Message, Phase, Processor, Role, Settings, Stop, Vault, detect,
    json_text,
};

/// What a redactor looks for.
pub(super) trait Quarry: Send + Sync + 'static {
    /// What it needs to know of a conversation.
    type Lookout: Send + Sync;

    const PHASES: &[Phase] = &[
        Phase::Input,
        Phase::ToolResult,
        Phase::OutputStream,
        Phase::OutputStep,
        Phase::OutputResult,
    ];

    /// Whether the key of a value in JSON helps to tell what that is.
    const READS_KEYS: bool = false;

    fn lookout(&self, conversation: &Conversation) -> Self::Lookout;

    /// Finders for one text.
    fn finders<'a>(&'a self, lookout: &Self::Lookout) -> Vec<Box<dyn Finder + 'a>>;

    /// Whether something of this kind counts.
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

struct Redactor<Q> {
    quarry: Q,
    action: Action,
    method: Method,
}

pub(super) fn build(quarry: impl Quarry, settings: &mut Settings) -> Built {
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
    let (action, method) = (
        settings.choice("action", &actions)?,
        settings.choice("method", &methods)?,
    );
    Ok(Box::new(Redactor {
        quarry,
        action,
        method,
    }))
}

fn is_in_reach(phase: Phase, message: &Message) -> bool {
    match phase {
        Phase::Input => message.role != Role::System && message.role != Role::Tool,
        Phase::ToolResult => message.role == Role::Tool,
        // A call's arguments are the gate's to judge.
        _ => message.is_new && !message.is_call(),
    }
}

#[async_trait]
impl<Q: Quarry> Processor for Redactor<Q> {
    fn phases(&self) -> &[Phase] {
        Q::PHASES
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let (lookout, mut kinds) = (self.quarry.lookout(conversation), BTreeSet::new());
        let Ok(()) = conversation.edit::<Infallible>(|message, vault| {
            if !is_in_reach(context.phase, message)
                || self.action == Action::Warn && !message.is_new
            {
                return Ok(None);
            }
            let change = |text: &str| {
                let mut out = String::new();
                Scan::new(self.quarry.finders(&lookout)).push(text, true, |stretch| {
                    let found = self.write(&stretch, context, Some(vault), &mut out);
                    kinds.extend(found.filter(|_| message.is_new));
                });
                Ok((out != text).then_some(out))
            };
            if Q::READS_KEYS {
                json_text::rewrite_with_keys(&message.text, change)
            } else {
                json_text::rewrite(&message.text, change)
            }
        });
        self.report(kinds, context)
    }

    fn filter<'a>(
        &'a self,
        conversation: &Conversation,
        context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        let lookout = self.quarry.lookout(conversation);
        let scan = Scan::new(self.quarry.finders(&lookout));
        Ok(Box::new(Stream {
            redactor: self,
            lookout,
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

impl<Q: Quarry> Redactor<Q> {
    /// Appends a stretch or what replaces it, and gives its kind if it counts.
    fn write(
        &self,
        stretch: &Stretch<'_>,
        context: &Context<'_>,
        vault: Option<&mut Vault>,
        out: &mut String,
    ) -> Option<&'static str> {
        let (kind, text) = match *stretch {
            Stretch::Found(kind, text) if self.quarry.wants(kind) => (kind, text),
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
            if let Some(vault) =
                vault.filter(|_| self.method == Method::Placeholder && kind != detect::SECRET)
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

struct Stream<'a, Q: Quarry> {
    redactor: &'a Redactor<Q>,
    lookout: Q::Lookout,
    scan: Scan<'a>,
    context: Context<'a>,
    reported: BTreeSet<&'static str>,
}

impl<Q: Quarry> Stream<'_, Q> {
    fn scan(&mut self, text: &str, is_last: bool, out: &mut String) -> Result<(), Stop> {
        let mut kinds = Vec::new();
        self.scan.push(text, is_last, |stretch| {
            let found = self.redactor.write(&stretch, &self.context, None, out);
            kinds.extend(found.filter(|kind| self.reported.insert(kind)));
        });
        // One at a time, so that what is said does not depend on where the text was split.
        kinds
            .into_iter()
            .try_for_each(|kind| self.redactor.report([kind].into(), &self.context))
    }
}

impl<Q: Quarry> Filter for Stream<'_, Q> {
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop> {
        self.scan(text, false, out)
    }

    fn flush(&mut self, out: &mut String) -> Result<(), Stop> {
        let outcome = self.scan("", true, out);
        self.scan = Scan::new(self.redactor.quarry.finders(&self.lookout));
        outcome
    }

    fn follow(&mut self, earlier: &str) {
        let mut finders = self.redactor.quarry.finders(&self.lookout);
        finders.push(Bridge::boxed(
            earlier,
            self.redactor.quarry.finders(&self.lookout),
        ));
        self.scan = Scan::new(finders);
    }
}
