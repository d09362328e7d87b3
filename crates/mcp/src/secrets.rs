//! Reads a secret when it is needed, and from then on removes it from whatever any tool says.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use wardkey_processors::json_text;
use wardkey_wire::{Fields, Parsed, http};

use crate::config::{Text, Texts};
use crate::lock;

pub(crate) const REMOVED: &str = "[secret removed]";
/// All that is not unreserved in a URL.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter one would be found all over.
const LEAST_BYTES: usize = 4;
/// A piece of a secret, or of its encoding, is looked for if it is this long.
const LEAST_PIECE_BYTES: usize = 8;
const LEAST_LINE_BYTES: usize = 24;
const MAX_BYTES: u64 = 64 << 10;
/// A secret that was replaced is still removed, until this many others have been used since.
const MAX_KNOWN: usize = 1_024;

#[derive(Default)]
pub(crate) struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The one last used is last.
    secrets: VecDeque<String>,
    finder: Option<Arc<AhoCorasick>>,
}

impl Secrets {
    /// The text, with its secret as that is now. No error quotes one.
    pub(crate) fn reveal(&self, text: &Text) -> Result<String, String> {
        let (prefix, secret) = match text {
            Text::Plain(text) => return Ok(text.clone()),
            Text::Env(from) => (&from.prefix, http::secret(&from.env)?),
            Text::File(from) => (&from.prefix, read(&from.file)?),
        };
        self.learn(&secret)?;
        Ok(format!("{prefix}{secret}"))
    }

    pub(crate) fn headers(&self, texts: &Texts) -> Result<HeaderMap, String> {
        let header = |(name, text): (&String, &Text)| {
            let invalid =
                || format!("the header `{name}` has a line break or another character that no header may");
            let mut value = HeaderValue::try_from(self.reveal(text)?).map_err(|_| invalid())?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
        };
        texts.iter().map(header).collect()
    }

    pub(crate) fn learn(&self, secret: &str) -> Result<(), String> {
        if secret.len() < LEAST_BYTES {
            return Err(format!(
                "a secret has under {LEAST_BYTES} characters, and so cannot be removed from results; if it is no secret, write it as a plain value"
            ));
        }
        let mut known = lock(&self.0);
        if let Some(used) = known.secrets.iter().position(|other| other == secret) {
            let used = known.secrets.remove(used);
            known.secrets.extend(used);
            return Ok(());
        }
        let kept = known.secrets.iter().skip(usize::from(known.secrets.len() == MAX_KNOWN));
        let secrets = VecDeque::from_iter(kept.cloned().chain([secret.to_owned()]));
        let finder = AhoCorasick::new(secrets.iter().flat_map(|secret| spellings(secret)));
        let finder = finder.map_err(|_| "the secrets are too long to be searched for; use fewer")?;
        *known = Known { secrets, finder: Some(Arc::new(finder)) };
        Ok(())
    }

    /// A text without any secret. In JSON, each string is searched as it reads once its escapes are undone.
    pub(crate) fn scrub(&self, text: String) -> String {
        let Some(finder) = lock(&self.0).finder.clone() else { return text };
        let Ok(scrubbed) = json_text::rewrite(&text, |text| Ok::<_, Infallible>(remove(&finder, text)));
        scrubbed.unwrap_or(text)
    }

    pub(crate) fn scrub_fields(&self, fields: Fields) -> Parsed<Fields> {
        if lock(&self.0).finder.is_none() {
            return Ok(fields);
        }
        Fields::parse(self.scrub(fields.to_json()).as_bytes())
    }
}

/// Secrets may overlap, and no end of either may be left.
fn remove(finder: &AhoCorasick, text: &str) -> Option<String> {
    let mut spans: Vec<std::ops::Range<usize>> = Vec::new();
    for mut span in finder.find_overlapping_iter(text).map(|found| found.range()) {
        while let Some(earlier) = spans.pop_if(|earlier| earlier.end >= span.start) {
            span.start = span.start.min(earlier.start);
        }
        spans.push(span);
    }
    let (mut scrubbed, mut done) = (String::new(), 0);
    for span in &spans {
        scrubbed.extend([text.get(done..span.start).unwrap_or_default(), REMOVED]);
        done = span.end;
    }
    (!spans.is_empty()).then(|| scrubbed + text.get(done..).unwrap_or_default())
}

/// The ways in which a program that means no harm comes to repeat a secret.
fn spellings(secret: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let escaped = quoted.get(1..quoted.len() - 1).unwrap_or(secret);
    let in_url = utf8_percent_encode(secret, RESERVED).to_string();
    let mut all = vec![secret.to_owned(), escaped.to_owned(), escaped.replace('/', "\\/")];
    all.extend([in_url.replace("%20", "+"), in_url.replace("%2F", "/"), in_url]);

    let mut pieces = vec![hex::encode(secret), hex::encode_upper(secret)];
    // Within a longer text, base64 spells it in one of three ways, and its first and last letters vary.
    for offset in 0..3_usize {
        let bytes = [vec![0; offset], secret.as_bytes().to_vec()].concat();
        let own = (offset * 4).div_ceil(3)..bytes.len() * 4 / 3;
        let texts = [STANDARD_NO_PAD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes)];
        pieces.extend(texts.iter().filter_map(|text| text.get(own.clone())).map(str::to_owned));
    }
    all.extend(pieces.into_iter().filter(|piece| piece.len() >= LEAST_PIECE_BYTES));

    // A key file is logged a line at a time, and a whole header or URL may be given where only a part is secret.
    let lines = secret
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= LEAST_LINE_BYTES && !line.starts_with("-----"));
    let token =
        secret.split_once(' ').map(|(_, token)| token).filter(|token| !token.contains(char::is_whitespace));
    let url = reqwest::Url::parse(secret).ok();
    let parts = token.into_iter().chain(url.as_ref().and_then(reqwest::Url::password));
    all.extend(lines.chain(parts.filter(|part| part.len() >= LEAST_PIECE_BYTES)).map(str::to_owned));
    all
}

/// An editor adds a line end to what is pasted, and some add a byte order mark.
fn read(path: &Path) -> Result<String, String> {
    let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_BYTES + 1)));
    let text = text.map_err(|error| format!("the secret in {} cannot be read ({error})", path.display()))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("{} is over {} KiB, and so is no secret", path.display(), MAX_BYTES >> 10));
    }
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
