//! A number as people type it: groups of digits, in any script, with any sort of space or dash.

/// The zero of each script: ASCII, full-width, Arabic-Indic, Persian, Devanagari, Bengali and Thai.
const ZEROS: [char; 7] = ['0', '０', '٠', '۰', '०', '০', '๐'];
pub(super) const DIGIT: &str = "[0-9０-９٠-٩۰-۹०-९০-৯๐-๙]";
pub(super) const SEPARATOR: &str =
    r"(?:%20|[ \u{a0}\u{2009}\u{202f}\u{3000}\-\u{2010}-\u{2014}\u{2212}－./()（）])";

/// A run of digits.
pub(super) struct Group {
    /// The separators and signs before the digits, in ASCII.
    pub(super) lead: String,
    /// The digits, in ASCII.
    pub(super) digits: String,
    /// Where the group ends in the text.
    pub(super) end: usize,
}

/// The groups at the start of `text`, up to the first letter.
pub(super) fn groups(text: &str) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let mut lead = String::new();
    let mut chars = text.char_indices();
    while let Some((at, original)) = chars.next() {
        let mut c = plain(original);
        let end = at + original.len_utf8();
        // Only a space and a plus sign are matched in a URL's encoding.
        if c == '%' {
            c = if chars.nth(1).is_some_and(|(_, last)| last == '0') {
                ' '
            } else {
                '+'
            };
        }
        match groups.last_mut() {
            _ if c.is_ascii_alphabetic() || c == ',' => break,
            _ if !c.is_ascii_digit() => lead.push(c),
            Some(group) if lead.is_empty() => {
                group.digits.push(c);
                group.end = end;
            }
            _ => groups.push(Group {
                lead: std::mem::take(&mut lead),
                digits: c.to_string(),
                end,
            }),
        }
    }
    groups
}

/// The ASCII character that `c` stands for, or else `c`.
pub(super) fn plain(c: char) -> char {
    match c {
        _ if c.is_ascii() => c,
        '\u{a0}' | '\u{2009}' | '\u{202f}' | '\u{3000}' => ' ',
        '\u{2010}'..='\u{2014}' | '\u{2212}' | '－' => '-',
        '（' => '(',
        '）' => ')',
        '＋' => '+',
        _ => ZEROS
            .iter()
            .find_map(|zero| char::from_digit(u32::from(c).checked_sub(u32::from(*zero))?, 10))
            .unwrap_or(c),
    }
}

/// Whether the characters that go `outward` from a value make it part of a longer word. Markdown's
/// underscores do not.
pub(super) fn continues_a_word(outward: impl Iterator<Item = char>) -> bool {
    outward
        .take(4)
        .find(|c| *c != '_')
        .is_some_and(|c| c.is_ascii_alphanumeric())
}

/// Whether `text` starts with a character in a URL's encoding.
pub(super) fn starts_with_escape(text: &[u8]) -> bool {
    matches!(text, [b'%', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

/// Some groups that may be one number.
pub(super) struct Number<'a> {
    pub(super) groups: &'a [Group],
    pub(super) digits: String,
    /// The length of each group.
    pub(super) shape: Vec<usize>,
}

impl<'a> Number<'a> {
    pub(super) fn new(groups: &'a [Group]) -> Self {
        let digits = groups.iter().map(|group| group.digits.as_str()).collect();
        Self {
            groups,
            digits,
            shape: groups.iter().map(|group| group.digits.len()).collect(),
        }
    }

    /// The signs, such as `+` or `(`, before the number's first digit.
    pub(super) fn lead(&self) -> &str {
        self.groups.first().map_or("", |group| &group.lead)
    }

    /// The separators between the number's groups.
    pub(super) fn separators(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().skip(1).map(|group| group.lead.as_str())
    }

    pub(super) fn is_joined_by(&self, separator: &str) -> bool {
        self.separators().all(|other| other == separator)
    }

    /// The value of the group at `index`, or 0.
    pub(super) fn value(&self, index: usize) -> u64 {
        self.groups
            .get(index)
            .and_then(|group| group.digits.parse().ok())
            .unwrap_or_default()
    }

    /// The value of the number's first `count` digits.
    pub(super) fn prefix(&self, count: usize) -> u32 {
        self.digits
            .get(..count)
            .and_then(|digits| digits.parse().ok())
            .unwrap_or_default()
    }
}
