//! `unicode`: normalizes text to NFKC, and removes the characters that a person cannot see.

use std::convert::Infallible;

use async_trait::async_trait;
use icu_normalizer::ComposingNormalizerBorrowed;
use wardkey_evidence::is_hidden;

use super::Built;
use crate::{Context, Conversation, Phase, Processor, Role, Settings, Stop, json_text};

struct Normalizer;

pub(super) fn build(_: &mut Settings) -> Built {
    Ok(Box::new(Normalizer))
}

#[async_trait]
impl Processor for Normalizer {
    fn phases(&self) -> &[Phase] {
        &[Phase::Input, Phase::ToolResult]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let role = if context.phase == Phase::Input {
            Role::User
        } else {
            Role::Tool
        };
        let Ok(()) = conversation.edit::<Infallible>(|message, _| {
            if message.role != role {
                return Ok(None);
            }
            json_text::rewrite(&message.text, |text| {
                Ok(Some(normalize(text)).filter(|normal| normal != text))
            })
        });
        Ok(())
    }

    fn guards_history(&self) -> bool {
        true
    }
}

fn normalize(text: &str) -> String {
    let mut visible = String::with_capacity(text.len());
    let mut last = ' ';
    for c in text.chars() {
        // A run of joiners could spell a message, so only one may follow a character that can need
        // it.
        let is_needed = match c {
            '\n' | '\r' | '\t' => true,
            '\u{fe0f}' => !last.is_alphabetic() && !last.is_whitespace() && !is_hidden(last),
            '\u{200c}' | '\u{200d}' => {
                last >= '\u{600}' && (last == '\u{fe0f}' || !is_hidden(last))
            }
            _ => !is_hidden(c),
        };
        if is_needed {
            visible.push(c);
            last = c;
        } else if matches!(c, '\u{85}' | '\u{2028}' | '\u{2029}') {
            visible.push('\n');
        }
    }
    ComposingNormalizerBorrowed::new_nfkc()
        .normalize(&visible)
        .into_owned()
}
