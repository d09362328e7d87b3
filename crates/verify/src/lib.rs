//! Judges evidence offline: that it is whole and signed, that each step was allowed to follow the
//! last, and that the recorded policy really gives the recorded verdicts.
//!
//! A signature shows only what the server said. So the checks use the gate's own state machine and
//! policy engine, and evidence that is validly signed can still be invalid.

pub mod cli;
mod loopgrid;

mod action_replay;
mod audit;
mod bundle;
mod export;
mod fault;
mod html;
pub mod loopgrid_rules;
mod policies;
mod report;
mod reviewers;
mod sessions;
mod signers;
mod story;
mod table;
mod workspace;

use signers::Quorum;

pub use audit::Audit;
pub use bundle::{check_bundle, check_zip};
pub use html::report_page;
pub use loopgrid::check_decision;
pub use report::Report;
pub use reviewers::Pins;
pub use table::Shelf;
