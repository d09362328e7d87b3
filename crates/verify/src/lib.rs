//! Judges evidence offline: that it is whole and signed, that each step was allowed to follow the
//! last, and that the recorded policy really gives the recorded verdicts.
//!
//! A signature shows only what the server said. So the checks use the gate's own state machine and
//! policy engine, and evidence that is validly signed can still be invalid.
//!
//! There are four checks, and each gives a [`Report`]:
//!
//! - `bundle` judges one action's bundle, and `story` tells its events in plain words.
//! - `answer` judges the bundle that answers a `question`, and says whether it is complete.
//! - `loopgrid` judges a LoopGrid decision's bundle, by the rules in [`loopgrid_rules`].
//! - `audit` judges a whole ledger. `export` reads its events, `workspace` and `sessions` rebuild
//!   the state that spans actions, and `table` moves that state out of memory as it grows.
//!
//! `action_replay` follows an action's steps, `policies` replays its verdicts, `reviewers` checks
//! passkeys, and `signers` checks pinned keys and witnesses. `fault` says why an event fails,
//! `html` renders a report as a page, and [`cli`] is the `verify` command.

pub mod cli;
mod loopgrid;

mod action_replay;
mod answer;
mod audit;
mod bundle;
mod export;
mod fault;
mod html;
pub mod loopgrid_rules;
mod policies;
mod question;
mod report;
mod reviewers;
mod sessions;
mod signers;
mod story;
mod table;
mod workspace;

use signers::Quorum;

pub use answer::check_answer;
pub use audit::Audit;
pub use bundle::{check_bundle, check_zip};
pub use html::report_page;
pub use loopgrid::check_decision;
pub use question::Question;
pub use report::{Completeness, Report};
pub use reviewers::Pins;
pub use table::SpillStore;
