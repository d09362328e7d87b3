//! `token_limit`: bounds a message, a conversation or a reply.

use async_trait::async_trait;
use serde_json::json;

use super::Built;
use crate::tokens::quarters;
use crate::{
    Context, Conversation, Filter, Message, Phase, Processor, Role, Settings, Stop, estimate_tokens,
};

const CUT_MARK: &str = "\n[The rest was cut off.]";

struct Limit {
    tokens: u64,
    blocks: bool,
}

pub(super) fn build(settings: &mut Settings) -> Built {
    let tokens = settings.number("tokens", 100_000, 1..=100_000_000)?;
    Ok(Box::new(Limit {
        tokens,
        blocks: settings.choice("action", &[("truncate", false), ("block", true)])?,
    }))
}

#[async_trait]
impl Processor for Limit {
    fn phases(&self) -> &[Phase] {
        &[
            Phase::Input,
            Phase::ToolResult,
            Phase::InputStep,
            Phase::OutputStream,
        ]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let role = match context.phase {
            Phase::InputStep => return self.drop_old_turns(conversation),
            Phase::Input => Role::User,
            _ => Role::Tool,
        };
        conversation.edit(
            |message, _| match TokenBudget(self.tokens * 4).cut(&message.text) {
                Some(_) if message.role != role => Ok(None),
                Some(_) if self.blocks && message.is_new => Err(self.abort()),
                kept => Ok(kept.map(|kept| format!("{kept}{CUT_MARK}"))),
            },
        )
    }

    fn filter<'a>(
        &'a self,
        _: &Conversation,
        context: Context<'a>,
    ) -> Result<Box<dyn Filter + 'a>, Stop> {
        Ok(Box::new(Cutter {
            limit: self,
            budget: TokenBudget(self.tokens * 4),
            context: Some(context),
        }))
    }

    fn guards_history(&self) -> bool {
        true
    }
}

impl Limit {
    /// Drops the oldest turns until the rest fits. Turns are dropped whole, so that no call loses
    /// its result.
    fn drop_old_turns(&self, conversation: &mut Conversation) -> Result<(), Stop> {
        let size = |message: &Message| estimate_tokens(&message.text);
        let mut left: u64 = conversation.messages().iter().map(size).sum();
        let mut first_kept = None;
        let mut previous = None;
        for message in conversation
            .messages()
            .iter()
            .filter(|message| message.role != Role::System)
        {
            let starts_turn = previous
                .is_none_or(|previous| previous != Role::User && message.role == Role::User);
            if starts_turn && left <= self.tokens && (previous.is_none() || !self.blocks) {
                first_kept = Some(message.id);
                break;
            }
            left -= size(message);
            previous = Some(message.role);
        }
        let first_kept = first_kept.ok_or_else(|| self.abort())?;
        conversation
            .retain_messages(|message| message.role == Role::System || message.id >= first_kept);
        Ok(())
    }

    fn abort(&self) -> Stop {
        let reason = format!("the text is over the limit of about {} tokens", self.tokens);
        Stop::Abort {
            reason,
            metadata: json!({ "tokens": self.tokens }),
        }
    }
}

/// What is left of the limit, in quarters of a token.
struct TokenBudget(u64);

impl TokenBudget {
    /// Spends the budget on `text`. Returns `None` if all of it fits, and otherwise the part that
    /// does.
    fn cut<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        for (at, c) in text.char_indices() {
            let Some(left) = self.0.checked_sub(quarters(c)) else {
                self.0 = 0;
                return text.get(..at);
            };
            self.0 = left;
        }
        None
    }
}

struct Cutter<'a> {
    limit: &'a Limit,
    budget: TokenBudget,
    /// The context for the warning, or `None` once the client has been told of the cut.
    context: Option<Context<'a>>,
}

impl Filter for Cutter<'_> {
    fn push(&mut self, text: &str, out: &mut String) -> Result<(), Stop> {
        let kept = self.budget.cut(text);
        out.push_str(kept.unwrap_or(text));
        if kept.is_some() && self.limit.blocks {
            return Err(self.limit.abort());
        }
        if kept.is_some()
            && let Some(context) = self.context.take()
        {
            context.warn(
                "the reply was cut at its limit",
                json!({ "tokens": self.limit.tokens }),
            );
        }
        Ok(())
    }
}
