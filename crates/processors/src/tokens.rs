//! Estimates token counts by rule of thumb. Each provider has its own tokenizer, and bills come
//! from its own counts.

/// The quarters of a token that a character is taken to cost.
pub(crate) fn quarters(c: char) -> u64 {
    if c.is_ascii() { 1 } else { 4 }
}

/// About how many tokens `text` has.
pub fn estimate_tokens(text: &str) -> u64 {
    if text.is_ascii() {
        return (text.len() as u64).div_ceil(4);
    }
    text.chars().map(quarters).sum::<u64>().div_ceil(4)
}
