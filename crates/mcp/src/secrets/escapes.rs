//! Undoes one layer of escapes, and maps positions back to the escaped text. Each encoder chooses
//! for itself what to escape, so the spellings of a secret cannot be listed beforehand.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escaping {
    /// The escapes of JSON, and of most languages' strings.
    Backslash,
    /// The escapes of URLs.
    Percent,
    /// The escapes of HTML and XML.
    Entity,
}

const ENTITIES: [(&str, char); 5] = [
    ("amp", '&'),
    ("lt", '<'),
    ("gt", '>'),
    ("quot", '"'),
    ("apos", '\''),
];
const MAX_ENTITY_BYTES: usize = 10;

pub(super) struct Unescaped {
    pub(super) bytes: Vec<u8>,
    /// Where each escape ends, in `bytes` and in the escaped text.
    ends: Vec<(u32, u32)>,
}

impl Unescaped {
    /// Undoes the escapes of one kind. Returns `None` if the text has none.
    pub(super) fn new(text: &[u8], escaping: Escaping) -> Option<Self> {
        let escape_start = match escaping {
            Escaping::Backslash => b'\\',
            Escaping::Percent => b'%',
            Escaping::Entity => b'&',
        };
        let mut unescaped = Self {
            bytes: Vec::new(),
            ends: Vec::new(),
        };
        let mut done = 0;
        let mut at = 0;
        while let Some(found) = text
            .get(at..)?
            .iter()
            .position(|byte| *byte == escape_start)
        {
            at += found + 1;
            let mut buffer = [0; 4];
            let Some((meant, length)) = escaping.read(text.get(at..)?, &mut buffer) else {
                continue;
            };
            unescaped.bytes.extend_from_slice(text.get(done..at - 1)?);
            unescaped.bytes.extend_from_slice(meant);
            at += length;
            done = at;
            unescaped
                .ends
                .push((unescaped.bytes.len().try_into().ok()?, at.try_into().ok()?));
        }
        if unescaped.ends.is_empty() {
            return None;
        }
        unescaped.bytes.extend_from_slice(text.get(done..)?);
        Some(unescaped)
    }

    /// Maps a position in `bytes` to its position in the escaped text.
    pub(super) fn outer(&self, at: usize) -> usize {
        let before = self
            .ends
            .partition_point(|(end, _)| *end as usize <= at)
            .checked_sub(1);
        before
            .and_then(|index| self.ends.get(index))
            .map_or(at, |(inner, outer)| at - *inner as usize + *outer as usize)
    }
}

impl Escaping {
    /// What the escape at the start of `rest` stands for, and its length. `rest` follows its
    /// leading character.
    fn read<'a>(self, rest: &[u8], buffer: &'a mut [u8; 4]) -> Option<(&'a [u8], usize)> {
        let hex = |from: usize, to: usize| {
            u16::from_str_radix(str::from_utf8(rest.get(from..to)?).ok()?, 16).ok()
        };
        let (byte, length) = match (self, *rest.first()?) {
            (Self::Percent, _) => (hex(0, 2)? as u8, 2),
            (Self::Entity, _) => {
                let length = rest
                    .iter()
                    .take(MAX_ENTITY_BYTES)
                    .position(|byte| *byte == b';')?;
                return Some((
                    entity(str::from_utf8(rest.get(..length)?).ok()?)?
                        .encode_utf8(buffer)
                        .as_bytes(),
                    length + 1,
                ));
            }
            (Self::Backslash, b'u') => {
                let meant = char::decode_utf16([hex(1, 5)?].into_iter().chain(hex(7, 11)))
                    .next()?
                    .ok()?;
                return Some((
                    meant.encode_utf8(buffer).as_bytes(),
                    meant.len_utf16() * 6 - 1,
                ));
            }
            (Self::Backslash, b'n') => (b'\n', 1),
            (Self::Backslash, b'r') => (b'\r', 1),
            (Self::Backslash, b't') => (b'\t', 1),
            (Self::Backslash, other) => (Some(other).filter(u8::is_ascii_punctuation)?, 1),
        };
        *buffer = [byte; 4];
        Some((buffer.get(..1)?, length))
    }
}

fn entity(name: &str) -> Option<char> {
    let Some(number) = name.strip_prefix('#') else {
        return ENTITIES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, meant)| *meant);
    };
    let (digits, radix) = number
        .strip_prefix(['x', 'X'])
        .map_or((number, 10), |digits| (digits, 16));
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
