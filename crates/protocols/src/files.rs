//! The text of a file that a request carries in base64.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use encoding_rs::{UTF_8, WINDOWS_1252};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// Parts of the media types that are never text. Other media types prove nothing: Windows calls a
/// CSV file a spreadsheet, and TypeScript a video.
const BINARY_TYPES: [&str; 5] = ["image/", "audio/", "video/mp4", "/pdf", "officedocument"];

/// A file that is text.
pub(crate) struct TextFile<'a> {
    /// What precedes the data in the file's data URL, which is empty for bare base64. `None` means
    /// that the file was not encoded at all.
    head: Option<&'a str>,
    /// Whether the file is not Unicode. Each byte is then read as one character and written back as
    /// that byte, which keeps any other encoding whole.
    is_legacy: bool,
    pub(crate) text: String,
}

impl<'a> TextFile<'a> {
    /// Reads a data URL or bare base64, unless it holds something other than text.
    pub(crate) fn read(encoded: &'a str, media_type: &str) -> Option<Self> {
        let start = encoded
            .strip_prefix("data:")
            .and(encoded.find(','))
            .map_or(0, |comma| comma + 1);
        let (head, data) = encoded.split_at_checked(start)?;
        if BINARY_TYPES
            .iter()
            .any(|binary| head.contains(binary) || media_type.contains(binary))
        {
            return None;
        }
        let Ok(bytes) = BASE64.decode(data.replace(['\r', '\n'], "")) else {
            let is_link = encoded.starts_with("http://") || encoded.starts_with("https://");
            return (!is_link).then(|| Self {
                head: None,
                is_legacy: false,
                text: encoded.to_owned(),
            });
        };
        let (text, encoding, _) = UTF_8.decode(&bytes);
        let faults = text.matches(char::REPLACEMENT_CHARACTER).count();
        let beyond_ascii = text.chars().filter(|c| !c.is_ascii()).count();
        let is_legacy = encoding == UTF_8 && 2 * faults > beyond_ascii;
        let text = if is_legacy {
            WINDOWS_1252.decode_without_bom_handling(&bytes).0
        } else {
            text
        };
        let is_declared_text = head.contains("text/") || media_type.starts_with("text/");
        let is_text = (is_declared_text || !text.contains('\0')) && !text.starts_with("%PDF-");
        is_text.then(|| Self {
            head: Some(head),
            is_legacy,
            text: text.into_owned(),
        })
    }

    /// Encodes `text` the way that this file was encoded.
    pub(crate) fn encode(&self, text: String) -> String {
        match self.head {
            Some(head) if self.is_legacy => {
                format!("{head}{}", BASE64.encode(WINDOWS_1252.encode(&text).0))
            }
            Some(head) => format!("{head}{}", BASE64.encode(text)),
            None => text,
        }
    }
}
