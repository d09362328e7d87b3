//! JSON numbers that keep their digits, and their canonical and exact spellings.

use std::fmt::Write;

use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// Room for any double written without an exponent.
const MAX_LENGTH: usize = 400;
const TOO_LONG: &str = "a number has more than 400 characters; send it as a string";
/// The exact form pads with at most this many zeros before it turns to an exponent.
const MAX_PADDING: i32 = 30;

/// A JSON number, with all the digits that it was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Number(Repr);

#[derive(Clone, Debug, PartialEq)]
enum Repr {
    /// An integer literal that fits an `i64`.
    Small(i64),
    /// A literal that is not a small integer, known to be well formed and within a double's range.
    Literal(Box<str>),
}

impl Number {
    pub(super) fn from_literal(literal: &str) -> Result<Self, &'static str> {
        if literal.len() > MAX_LENGTH {
            return Err(TOO_LONG);
        }
        if serde_json::from_str::<&RawValue>(literal).is_err() {
            return Err("a number is malformed");
        }
        if let Ok(small) = literal.parse() {
            return Ok(Self(Repr::Small(small)));
        }
        let number = Self(Repr::Literal(literal.into()));
        let nearest = number.as_f64();
        let vanishes = nearest == 0.0 && !Decimal::new(literal).digits.is_empty();
        if nearest.is_infinite() || vanishes {
            return Err("a number is outside the range of a double; send it as a string");
        }
        // What is stored must be readable again, and the exact form can be the longer one.
        if number.exact().len() > MAX_LENGTH {
            Err(TOO_LONG)
        } else {
            Ok(number)
        }
    }

    /// The value, if it is whole and fits, however it was spelled.
    pub fn as_integer(&self) -> Option<i128> {
        match &self.0 {
            Repr::Small(small) => Some((*small).into()),
            Repr::Literal(_) => self.exact().parse().ok(),
        }
    }

    /// The nearest double.
    pub fn as_f64(&self) -> f64 {
        match &self.0 {
            Repr::Small(small) => *small as f64,
            Repr::Literal(literal) => literal.parse().unwrap_or(f64::INFINITY),
        }
    }

    /// Whether the number was written with a fraction or an exponent.
    pub fn is_float(&self) -> bool {
        matches!(&self.0, Repr::Literal(literal) if literal.contains(['.', 'e', 'E']))
    }

    /// Writes the number as Python does: integers as they are, anything else as the shortest text
    /// that gives the same double.
    pub(super) fn write_canonical(&self, out: &mut String) {
        match &self.0 {
            _ if self.is_float() => write_double(self.as_f64(), out),
            Repr::Literal(integer) => out.push_str(integer),
            Repr::Small(small) => {
                let _ = write!(out, "{small}");
            }
        }
    }

    pub(super) fn write_exact(&self, out: &mut String) {
        match &self.0 {
            Repr::Literal(literal) => Decimal::new(literal).write_exact(out),
            Repr::Small(small) => {
                let _ = write!(out, "{small}");
            }
        }
    }

    pub(super) fn survives_canonical(&self) -> bool {
        let Repr::Literal(literal) = &self.0 else {
            return true;
        };
        let mut canonical = String::new();
        self.write_canonical(&mut canonical);
        Decimal::new(&canonical) == Decimal::new(literal)
    }

    fn exact(&self) -> String {
        let mut out = String::new();
        self.write_exact(&mut out);
        out
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Repr::Small(small) => small.serialize(serializer),
            Repr::Literal(literal) => serde_json::from_str::<&RawValue>(literal)
                .map_err(S::Error::custom)?
                .serialize(serializer),
        }
    }
}

fn write_double(value: f64, out: &mut String) {
    // Where two shortest spellings are equally near, serde_json picks the one that Python does.
    let shortest = Decimal::new(&serde_json::Value::from(value).to_string());
    if value.is_sign_negative() {
        out.push('-');
    }
    if shortest.digits.is_empty() {
        out.push_str("0.0");
    } else if (-3..=16).contains(&shortest.point) {
        shortest.write_positional(out);
        if shortest.padding() >= 0 {
            out.push_str(".0");
        }
    } else {
        shortest.write_scientific(out);
    }
}

/// The value `0.DIGITS` × 10^`point`, with no zero at either end of the digits.
#[derive(PartialEq)]
struct Decimal {
    negative: bool,
    digits: String,
    point: i32,
}

impl Decimal {
    fn new(literal: &str) -> Self {
        let unsigned = literal.trim_start_matches('-');
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let joined = [whole, fraction].concat();
        let significant = joined.trim_start_matches('0');
        if significant.is_empty() {
            return Self {
                negative: false,
                digits: String::new(),
                point: 0,
            };
        }
        // An exponent past an i16 is out of a double's range, so the number is refused anyway.
        let exponent = i32::from(exponent.parse().unwrap_or(i16::MAX));
        Self {
            negative: literal.starts_with('-'),
            point: significant.len() as i32 - fraction.len() as i32 + exponent,
            digits: significant.trim_end_matches('0').to_owned(),
        }
    }

    /// How many zeros lie between the digits and the point; negative if there is a fraction.
    fn padding(&self) -> i32 {
        self.point - self.digits.len() as i32
    }

    fn write_exact(&self, out: &mut String) {
        if self.negative {
            out.push('-');
        }
        if self.digits.is_empty() {
            out.push('0');
        } else if self.padding().max(-self.point) <= MAX_PADDING {
            self.write_positional(out);
        } else {
            self.write_scientific(out);
        }
    }

    fn write_positional(&self, out: &mut String) {
        let zeros = |count: i32| "0".repeat(count.max(0) as usize);
        let (whole, fraction) = self
            .digits
            .split_at((self.point.max(0) as usize).min(self.digits.len()));
        let _ = match (whole, fraction) {
            ("", _) => write!(out, "0.{}{fraction}", zeros(-self.point)),
            (_, "") => write!(out, "{whole}{}", zeros(self.padding())),
            _ => write!(out, "{whole}.{fraction}"),
        };
    }

    fn write_scientific(&self, out: &mut String) {
        let (first, rest) = self.digits.split_at(1);
        let dot = if rest.is_empty() { "" } else { "." };
        let _ = write!(out, "{first}{dot}{rest}e{:+03}", self.point - 1);
    }
}
