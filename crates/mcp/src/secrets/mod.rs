//! Reads a secret when it is needed, and from then on removes it from whatever any tool says.

mod escapes;
mod finder;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use wardkey_fields::{Fields, Parsed};
use wardkey_http::client;
use wardkey_processors::json_text;

use crate::config::{Text, Texts};
use crate::lock;
use crate::written_secrets::LEAST_BYTES;
use finder::Finder;

const MAX_BYTES: u64 = 64 << 10;
/// A secret that was replaced is still removed, until this many others have been used since.
const MAX_KNOWN: usize = 1_024;

#[derive(Default)]
pub(crate) struct Secrets(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The secrets in order of use, with the most recent last.
    secrets: VecDeque<String>,
    finder: Option<Arc<Finder>>,
}

impl Secrets {
    /// The value of `text`, with its secret read afresh. No error quotes a secret.
    pub(crate) fn reveal(&self, text: &Text) -> Result<String, String> {
        let (prefix, secret) = match text {
            Text::Plain(text) => return Ok(text.clone()),
            Text::Env(from) => (&from.prefix, client::secret(&from.env)?),
            Text::File(from) => (&from.prefix, read(&from.file)?),
        };
        self.learn(&secret)?;
        Ok(format!("{prefix}{secret}"))
    }

    pub(crate) fn headers(&self, texts: &Texts) -> Result<HeaderMap, String> {
        let header = |(name, text): (&String, &Text)| {
            let invalid = || {
                format!(
                    "the header `{name}` has a line break or another character that no header may"
                )
            };
            let mut value = HeaderValue::try_from(self.reveal(text)?).map_err(|_| invalid())?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
        };
        texts.iter().map(header).collect()
    }

    /// Adds `secret` to those that are removed from what tools say.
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
        let kept = known
            .secrets
            .iter()
            .skip(usize::from(known.secrets.len() == MAX_KNOWN));
        let secrets = VecDeque::from_iter(kept.cloned().chain([secret.to_owned()]));
        let finder = Finder::new(&secrets)
            .ok_or("the secrets are too long to be searched for; use fewer")?;
        *known = Known {
            secrets,
            finder: Some(Arc::new(finder)),
        };
        Ok(())
    }

    /// A text without any secret. In JSON, each string is searched as it reads once its escapes are
    /// undone.
    pub(crate) fn scrub(&self, text: String) -> String {
        let Some(finder) = lock(&self.0).finder.clone() else {
            return text;
        };
        let Ok(scrubbed) =
            json_text::rewrite(&text, |text| Ok::<_, Infallible>(finder.remove(text)));
        scrubbed.unwrap_or(text)
    }

    pub(crate) fn scrub_fields(&self, fields: Fields) -> Parsed<Fields> {
        if lock(&self.0).finder.is_none() {
            return Ok(fields);
        }
        Fields::parse(self.scrub(fields.to_json()).as_bytes())
    }
}

/// Reads a secret from a file, and trims it: an editor adds a line end to what is pasted, and some
/// add a byte order mark.
fn read(path: &Path) -> Result<String, String> {
    let text = std::fs::File::open(path)
        .and_then(|file| std::io::read_to_string(file.take(MAX_BYTES + 1)));
    let text =
        text.map_err(|error| format!("the secret in {} cannot be read ({error})", path.display()))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!(
            "{} is over {} KiB, and so is no secret",
            path.display(),
            MAX_BYTES >> 10
        ));
    }
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
