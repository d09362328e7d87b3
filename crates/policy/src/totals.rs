//! Running totals, which let a rule speak of many calls.

use wildmatch::WildMatch;

use crate::document::Total;
use crate::expression::{Expression, Scope};

const WINDOW_SECONDS: u32 = 24 * 60 * 60;

/// What one call adds to one total.
#[derive(Clone, Debug)]
pub struct Share {
    /// The total's name.
    pub name: String,
    /// Whose total the call adds to: the value of the total's `per`, or empty if it has none.
    pub key: String,
    /// The amount that the call adds. It is never negative.
    pub amount: f64,
    /// How long the amount counts toward the total.
    pub window_seconds: u32,
}

impl Share {
    /// Adds two amounts and rounds to the millionth, so that 0.1 and 0.2 do not exceed 0.3.
    pub fn sum(a: f64, b: f64) -> f64 {
        (((a + b) * 1e6).round() / 1e6).min(f64::MAX)
    }
}

pub(crate) struct CompiledTotal {
    pub(crate) name: String,
    pub(crate) entry: Total,
    pub(crate) globs: Vec<WildMatch>,
    pub(crate) sum: Option<Expression>,
    pub(crate) per: Option<Expression>,
}

impl CompiledTotal {
    pub(crate) fn covers(&self, tool: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(tool))
    }

    pub(crate) fn share(&self, scope: &Scope<'_>) -> Result<Share, String> {
        let named = |fault| format!("the total `{}`: {fault}", self.name);
        let key = match &self.per {
            Some(per) => per.key(scope).map_err(named)?,
            None => String::new(),
        };
        let amount = match &self.sum {
            Some(sum) => sum.amount(scope).map_err(named)?,
            None => 1.0,
        };
        Ok(Share {
            name: self.name.clone(),
            key,
            amount,
            window_seconds: self.entry.window_seconds.unwrap_or(WINDOW_SECONDS),
        })
    }
}
