//! The rules of LoopGrid's decisions. They share nothing with those of the gate's actions.

mod state;
mod threshold;

pub use state::{DecisionState, Kind, Refusal, Review, Stage, Verdict};
pub use threshold::{Ruling, Threshold, amount, digest};
