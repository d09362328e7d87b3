//! Finds secrets in a text, in the encodings in which a program that means no harm may repeat them.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::escapes::Escaping::{self, Backslash, Entity, Percent};
use super::escapes::Unescaped;
use crate::written_secrets::REMOVED;
use crate::written_secrets::written_secrets;

/// A piece of a secret, or of its encoding, is looked for if it is this long.
const LEAST_PIECE_BYTES: usize = 8;
const LEAST_LINE_BYTES: usize = 24;
/// The escapes that are undone, from the outermost in. A kind repeats because JSON is nested in
/// JSON, and URLs in URLs.
const LAYERS: &[Escaping] = &[Backslash, Backslash, Backslash, Entity, Percent, Percent];

pub(super) struct Finder(AhoCorasick);

impl Finder {
    pub(super) fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Option<Self> {
        // A whole header, URL or JSON text may be given, of which a server repeats only the part
        // that is secret.
        let parts = |secret: &String| {
            let token = secret.split_once(' ').map(|(_, token)| token.to_owned());
            let token = token.filter(|token| {
                token.len() >= LEAST_PIECE_BYTES && !token.contains(char::is_whitespace)
            });
            written_secrets("", secret)
                .into_iter()
                .chain(token)
                .chain([secret.clone()])
        };
        AhoCorasick::new(
            secrets
                .into_iter()
                .flat_map(parts)
                .flat_map(|part| spellings(&part)),
        )
        .ok()
        .map(Self)
    }

    /// `text` with its secrets replaced, or `None` if it has none. Where secrets overlap, no part
    /// of either is left.
    pub(super) fn remove(&self, text: &str) -> Option<String> {
        let mut spans = self.spans(text.as_bytes(), LAYERS);
        spans.sort_by_key(|span| span.start);
        let mut scrubbed = String::new();
        let mut done = 0;
        for span in &spans {
            if span.start >= done {
                scrubbed.extend([text.get(done..span.start).unwrap_or_default(), REMOVED]);
            }
            done = done.max(span.end);
        }
        (!spans.is_empty()).then(|| scrubbed + text.get(done..).unwrap_or_default())
    }

    /// Where the secrets are in `bytes`, either plain or escaped by any of `layers`.
    fn spans(&self, bytes: &[u8], layers: &[Escaping]) -> Vec<Range<usize>> {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for mut span in self
            .0
            .find_overlapping_iter(bytes)
            .map(|found| found.range())
        {
            while let Some(earlier) = spans.pop_if(|earlier| earlier.end > span.start) {
                span.start = span.start.min(earlier.start);
            }
            spans.push(span);
        }
        for (at, escaping) in layers.iter().enumerate() {
            let Some((outer, [_, within @ ..])) = layers.split_at_checked(at) else {
                continue;
            };
            if outer.contains(escaping) {
                continue;
            }
            let Some(inner) = Unescaped::new(bytes, *escaping) else {
                continue;
            };
            let found = self.spans(&inner.bytes, within);
            spans.extend(
                found
                    .into_iter()
                    .map(|span| inner.outer(span.start)..inner.outer(span.end)),
            );
        }
        spans
    }
}

/// The texts to search for: the secret itself, its hex, base64 and form encodings, and its long
/// lines.
fn spellings(secret: &str) -> Vec<String> {
    let mut pieces = vec![hex::encode(secret), hex::encode_upper(secret)];
    // Within a longer text, base64 spells a secret in one of three ways, and its first and last
    // letters vary.
    for offset in 0..3_usize {
        let bytes = [vec![0; offset], secret.as_bytes().to_vec()].concat();
        let stable_range = (offset * 4).div_ceil(3)..bytes.len() * 4 / 3;
        let texts = [
            STANDARD_NO_PAD.encode(&bytes),
            URL_SAFE_NO_PAD.encode(&bytes),
        ];
        pieces.extend(
            texts
                .iter()
                .filter_map(|text| text.get(stable_range.clone()))
                .map(str::to_owned),
        );
    }
    pieces.retain(|piece| piece.len() >= LEAST_PIECE_BYTES);
    // A key file is logged a line at a time.
    let lines = secret
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= LEAST_LINE_BYTES && !line.starts_with("-----"));
    // A form has `+` for a space.
    [secret.to_owned(), secret.replace(' ', "+")]
        .into_iter()
        .chain(pieces)
        .chain(lines.map(str::to_owned))
        .collect()
}
