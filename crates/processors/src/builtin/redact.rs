//! Redacts, blocks or warns of whatever some finders find, in messages and in streams alike.

use std::collections::BTreeSet;
use std::convert::Infallible;

use async_trait::async_trait;
use serde_json::json;

use super::Built;
use crate::scan::{Finder, Scan, Stretch};
use crate::{
    Context, Conversation, Filter, Message, Phase, Processor, Role, Settings, Stop, Vault, detect, json_text,
};

/// What a redactor looks for.
pub(super) trait Quarry: Send + Sync + 'static {
    /// What it needs to know of a conversation.
    type Lookout: Send + Sync;

    const PHASES: &[Phase] =
        &[Phase::Input, Phase::ToolResult, Phase::OutputStream, Phase::OutputStep, Phase::OutputResult];

    fn lookout(&self, conversation: &Conversation) -> Self::Lookout;

    /// Finders for one text.
    fn finders<'a>(&'a self, lookout: &Self::Lookout) -> Vec<Box<dyn Finder + 'a>>;

    /// Whether something of this kind counts.
    fn wants(&self, _kind: &str) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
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

pub(super) fn build(quarry: impl Quarry, default: Action, settings: &mut Settings) -> Built {
    let mut actions = [("redact", Action::Redact), ("block", Action::Block), ("warn", Action::Warn)];
    actions.sort_by_key(|(_, action)| *action != default);
    let methods = [("placeholder", Method::Placeholder), ("hash", Method::Hash), ("mask", Method::Mask)];
    let (action, method) = (settings.choice("action", &actions)?, settings.choice("method", &methods)?);
    Ok(Box::new(Redactor { quarry, action, method }))
}

/// How much of a message a phase answers for.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Nothing,
    /// Only the values that are redacted elsewhere, which a tool may echo once they are restored.
    Echoes,
    All,
}

fn reach(phase: Phase, message: &Message) -> Reach {
    match (phase, message.role) {
        (Phase::Input, Role::User | Role::Assistant) | (Phase::ToolResult, Role::Tool) => Reach::All,
        (Phase::Input, Role::Tool) => Reach::Echoes,
        (Phase::ToolResult, _) if message.is_call() => Reach::Echoes,
        // A call's arguments are the gate's to judge.
        (Phase::OutputStep | Phase::OutputResult, _) if message.is_new && !message.is_call() => Reach::All,
        _ => Reach::Nothing,
    }
}

#[async_trait]
impl<Q: Quarry> Processor for Redactor<Q> {
    fn phases(&self) -> &[Phase] {
        Q::PHASES
    }

    async fn process(&self, conversation: &mut Conversation, context: &Context<'_>) -> Result<(), Stop> {
        let (lookout, mut kinds) = (self.quarry.lookout(conversation), BTreeSet::new());
        for pass in [Reach::All, Reach::Echoes] {
            let Ok(()) = conversation.edit::<Infallible>(|message, vault| {
                let is_moot = pass == Reach::Echoes && vault.is_empty()
                    || self.action == Action::Warn && !message.is_new;
                if is_moot || reach(context.phase, message) != pass {
                    return Ok(None);
                }
                json_text::rewrite(&message.text, |text| {
                    let mut out = String::new();
                    Scan::new(self.quarry.finders(&lookout)).push(text, true, |stretch| {
                        let found = self.write(&stretch, context, Some((vault, pass)), &mut out);
                        kinds.extend(found.filter(|_| message.is_new));
                    });
                    Ok((out != text).then_some(out))
                })
            });
        }
        self.report(kinds, context)
    }

    fn filter<'a>(
        &'a self,
        conversation: &Conversation,
        context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        let lookout = self.quarry.lookout(conversation);
        let scan = Scan::new(self.quarry.finders(&lookout));
        Ok(Box::new(Stream { redactor: self, lookout, scan, context, reported: BTreeSet::new() }))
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
        vault: Option<(&mut Vault, Reach)>,
        out: &mut String,
    ) -> Option<&'static str> {
        let (kind, text) = match *stretch {
            Stretch::Found(kind, text) if self.quarry.wants(kind) => (kind, text),
            Stretch::Found(_, text) | Stretch::Clean(text) => {
                out.push_str(text);
                return None;
            }
        };
        let replacement = self.replacement(kind, text, context);
        let is_replaced = match vault {
            _ if self.action == Action::Warn => false,
            Some((vault, Reach::Echoes)) => vault.has(&replacement),
            Some((vault, _)) if self.method == Method::Placeholder && kind != detect::SECRET => {
                vault.insert(replacement.clone(), text);
                true
            }
            _ => true,
        };
        out.push_str(if is_replaced { &replacement } else { text });
        Some(kind)
    }

    fn replacement(&self, kind: &str, text: &str, context: &Context<'_>) -> String {
        let label = kind.to_ascii_uppercase();
        match self.method {
            Method::Placeholder => format!("[{label}_{:.8}]", context.host.pseudonym(text)),
            Method::Hash => format!("[{label}:{:.16}]", context.host.pseudonym(text)),
            Method::Mask => {
                let shown = if detect::SHOWN_IN_PART.contains(&kind) { 4 } else { 0 };
                let hidden = text.chars().count().saturating_sub(shown);
                text.chars().enumerate().map(|(at, c)| if at < hidden { '*' } else { c }).collect()
            }
        }
    }

    fn report(&self, kinds: BTreeSet<&str>, context: &Context<'_>) -> Result<(), Stop> {
        if kinds.is_empty() || self.action == Action::Redact {
            return Ok(());
        }
        let types = Vec::from_iter(kinds);
        let (reason, metadata) =
            (format!("found in the text: {}", types.join(", ")), json!({ "types": types }));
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
        kinds.into_iter().try_for_each(|kind| self.redactor.report([kind].into(), &self.context))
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

    fn held(&self) -> usize {
        self.scan.held()
    }
}
