//! `language`: tells which language a text is in, from its letters and trigrams.

use async_trait::async_trait;
use serde_json::json;
use whatlang::{Detector, Info, Lang};

use super::Built;
use crate::{Context, Conversation, Phase, Processor, Settings, SettingsError, Step, Stop};

/// How much of a text is examined. More would add time and no certainty.
const MAX_SAMPLE_BYTES: usize = 8 << 10;
const MIN_COMMON_WORDS: usize = 6;
/// The confidence with which a language must win against each allowed one.
const MIN_WINNING_CONFIDENCE: f64 = 0.5;

struct Language {
    allowed: Vec<Lang>,
    blocks: bool,
}

pub(super) fn build(settings: &mut Settings) -> Built {
    let named = |name: &String| {
        let is_named = |lang: &Lang| {
            [code(*lang), lang.code(), lang.eng_name()]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        Lang::all().iter().copied().find(is_named).ok_or_else(|| {
            SettingsError::new(
                "allowed",
                format_args!("`{name}` cannot be detected; use a code such as \"en\" or \"deu\""),
            )
        })
    };
    let allowed = settings
        .get::<Vec<String>>("allowed")?
        .iter()
        .flatten()
        .map(named)
        .collect::<Result<_, _>>()?;
    Ok(Box::new(Language {
        allowed,
        blocks: settings.choice("action", &[("block", true), ("warn", false)])?,
    }))
}

/// The language's two-letter code if it has one, or else its three-letter code. The detector names
/// Chinese and Persian by their main varieties, so those are mapped here.
fn code(lang: Lang) -> &'static str {
    match lang {
        Lang::Cmn => "zh",
        Lang::Pes => "fa",
        _ => isolang::Language::from_639_3(lang.code())
            .and_then(|known| known.to_639_1())
            .unwrap_or(lang.code()),
    }
}

impl Language {
    /// Whether `text` is clearly in none of the allowed languages. That can be so even for a short
    /// text that fits several languages.
    fn is_clearly_other(&self, text: &str, found: &Info) -> bool {
        // Capitalized words are left out, because names look foreign in any language.
        let common = Vec::from_iter(
            text.split_whitespace()
                .filter(|word| word.starts_with(|c: char| c.is_alphabetic() && !c.is_uppercase())),
        );
        let beats = |allowed: &Lang| match *allowed {
            Lang::Jpn if found.lang() == Lang::Cmn => false,
            allowed if allowed == found.lang() => false,
            allowed if !found.script().langs().contains(&allowed) => true,
            _ if common.len() < MIN_COMMON_WORDS => false,
            allowed => {
                let rival =
                    Detector::with_allowlist(vec![found.lang(), allowed]).detect(&common.join(" "));
                rival.is_some_and(|winner| {
                    winner.lang() != allowed && winner.confidence() >= MIN_WINNING_CONFIDENCE
                })
            }
        };
        !self.allowed.is_empty() && self.allowed.iter().all(beats)
    }
}

#[async_trait]
impl Processor for Language {
    fn phases(&self) -> &[Phase] {
        &[Phase::Input, Phase::OutputStep]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let mut text = conversation.new_text();
        text.truncate(text.floor_char_boundary(MAX_SAMPLE_BYTES));
        let Some(found) = whatlang::detect(&text) else {
            return Ok(());
        };
        let is_other = self.is_clearly_other(&text, &found);
        if !found.is_reliable() && !is_other {
            return Ok(());
        }
        let lang = found.lang();
        let metadata = json!({ "code": code(lang), "name": lang.eng_name(), "confidence": found.confidence() });
        context.emit("language", metadata.clone());
        if !is_other {
            return Ok(());
        }
        let reason = format!("the text is in {}, which is not allowed", lang.eng_name());
        if self.blocks {
            return Err(Stop::Abort { reason, metadata });
        }
        context.warn(&reason, metadata);
        Ok(())
    }

    fn holds_reply(&self, _: &Step) -> bool {
        self.blocks && !self.allowed.is_empty()
    }
}
