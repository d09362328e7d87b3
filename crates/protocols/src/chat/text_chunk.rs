//! A chunk whose choice has more of the reply's text, and nothing else. Nearly all of a stream's chunks
//! are such, so their text is replaced where it stands, and the choice is not taken apart.

use serde::Deserialize;
use serde_json::value::RawValue;
use wardkey_fields::{Fields, LossyText, Malformed, Parsed};

/// The JSON of a chunk's `choices`, in three parts.
pub(super) struct TextChunk<'a> {
    before: &'a str,
    content: &'a str,
    after: &'a str,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice<'a> {
    #[serde(default)]
    index: u32,
    #[serde(borrow)]
    delta: Delta<'a>,
    #[serde(default, rename = "finish_reason")]
    _finish_reason: (),
    #[serde(default, rename = "logprobs")]
    _logprobs: (),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delta<'a> {
    #[serde(borrow)]
    content: &'a RawValue,
}

impl<'a> TextChunk<'a> {
    /// The parts of `chunk`, if it is of this kind.
    pub(super) fn of(chunk: &'a Fields) -> Option<Self> {
        let choices = chunk.raw("choices")?;
        let [Choice { index, delta, .. }] = serde_json::from_str(choices).ok()?;
        let content = delta.content.get();
        let (before, rest) =
            choices.split_at_checked(content.as_ptr().addr() - choices.as_ptr().addr())?;
        let after = rest.get(content.len()..)?;
        // serde also reads a list as a struct.
        let has_objects = before.rfind('[') == Some(0);
        (index == 0 && has_objects && content.starts_with('"')).then_some(Self {
            before,
            content,
            after,
        })
    }

    /// Whether its text has any characters.
    pub(super) fn has_text(&self) -> bool {
        self.content != r#""""#
    }

    pub(super) fn text(&self) -> Parsed<String> {
        let text = serde_json::from_str(self.content).map(|LossyText(text)| text);
        text.map_err(|_| Malformed::new("`content` is no text"))
    }

    /// The JSON of `choices`, with `text` in place of its own.
    pub(super) fn choices_with(&self, text: &str) -> String {
        let content = serde_json::to_string(text).unwrap_or_default();
        [self.before, &content, self.after].concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;
    use crate::chat::sides;
    use crate::chat::stream::Stream;
    use crate::{FrameContents, Piece, Reply, SideTextScanner};

    /// A member that means nothing, and that keeps a chunk from counting as a [`TextChunk`].
    const PADDING: &str = r#","padding":null"#;

    /// What a client gets of a stream with these choices, when a processor puts the text in capitals.
    fn relay(choices: &[String], padding: &str) -> Option<Vec<Value>> {
        let mut stream = Stream::default();
        let mut scanner = SideTextScanner::new(|side| Ok(side.text.to_uppercase()));
        let mut taken = FrameContents::default();
        for choice in choices {
            let chunk = format!(r#"{{"id":"c","choices":[ {{{choice}{padding}}} ]}}"#);
            let mut chunk = Fields::parse(chunk.as_bytes()).ok()?;
            sides::scan(&mut chunk, &mut scanner).ok()?;
            for frame in scanner.take_ready().into_iter().chain([chunk]) {
                stream.read(frame, &mut taken).ok()?;
            }
        }
        let mut frames = Vec::new();
        for mut piece in taken.pieces {
            if let Piece::Text(text, _) = &mut piece {
                *text = text.to_uppercase();
            }
            frames.extend(stream.write(piece).ok()?);
        }
        frames.extend(stream.turn(Vec::new()).ok()?);
        let parse =
            |frame: &Fields| serde_json::from_str(&frame.to_json().replace(PADDING, "")).ok();
        frames.iter().map(parse).collect()
    }

    fn choice() -> impl Strategy<Value = String> {
        let content = prop_oneof![
            6 => any::<String>().prop_map(|text| Value::from(text).to_string()),
            2 => r#""(\[|\\n|a|\\ud83d|\\u0041){0,3}""#,
            1 => r#"null|7|\[\{"type":"text","text":"b"\}\]"#,
        ];
        let delta = prop_oneof![
            8 => Just(r#"{ "content" : @ }"#),
            1 => Just(r#"{"content":@,"reasoning":"why"}"#),
            1 => Just(r#"{"refusal":@}"#),
            1 => Just("[@]"),
        ];
        let rest = r#"(,"index":[0001])?(,"logprobs":(null|null|\{\}))?(,"finish_reason":(null|null|"stop"))?"#;
        (delta, content, rest).prop_map(|(delta, content, rest)| {
            format!(r#""delta":{}{rest}"#, delta.replace('@', &content))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2_000, ..ProptestConfig::default() })]

        #[test]
        fn a_chunk_of_text_comes_out_as_if_it_had_been_taken_apart(choices in prop::collection::vec(choice(), 1..4)) {
            prop_assert_eq!(relay(&choices, ""), relay(&choices, PADDING));
        }
    }
}
