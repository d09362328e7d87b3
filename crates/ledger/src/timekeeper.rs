//! Turns the readings of a clock that may jump into the ledger's time, which never goes back and
//! never stands still. `docs/recovery.md` says what an operator sees.
//!
//! A step forward is believed up to a limit, since a machine that was paused sees one. A step back
//! is never followed: the time goes on from where it was, by a steady clock.

use std::collections::HashMap;
use std::sync::Mutex;

use wardkey_evidence::Timestamp;

use crate::{Clock, Workspace, lock};

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3_600 * SECOND;
/// The longest step forward that a running process believes.
const MAX_STEP: i64 = 35 * 24 * HOUR;
/// Two clocks that are this close agree.
const TOLERANCE: i64 = 2 * SECOND;
/// While the ledger is ahead, steps forward that add up to this could hide a pause.
const MAX_HIDDEN_STEP: i64 = 60 * SECOND;
/// The steady clock is slowed by one part in this many, so that its own error cannot add up.
const SLOWING: i64 = 5_000;

/// The time in one workspace, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) now: Timestamp,
    /// What the clock shows.
    pub(crate) clock: Timestamp,
    /// From when on this process has seen the time pass, with no step.
    pub(crate) witnessed_since: Timestamp,
    /// Nobody knows how much time has passed since an event at or before this one.
    pub(crate) unknown_since: Option<Timestamp>,
}

pub(crate) struct Timekeeper {
    steady: Clock,
    state: Mutex<State>,
}

/// Times and spans here are in microseconds.
#[derive(Default)]
struct State {
    /// The latest reading that was followed, with the steady clock's at that moment.
    anchor: Option<(i64, i64)>,
    /// The time at which the clock took the step forward that is not believed, while it stays there.
    leapt_at: Option<i64>,
    /// How far the clock's latest reading was behind the process's time.
    clock_lag: i64,
    /// When a clock that was behind last stepped forward.
    caught_up_at: Option<i64>,
    /// The sum of the steps forward that were followed.
    stepped: i64,
    witnessed_since: Option<i64>,
    /// Only those whose chain is ahead.
    workspaces: HashMap<Workspace, WorkspaceTime>,
}

#[derive(Clone, Copy, Default)]
struct WorkspaceTime {
    /// How far its chain is ahead of the process's time.
    lead: i64,
    /// The process's `stepped` when `lead` was worked out.
    stepped: i64,
    /// How much of the lead small steps have used up since `ahead_at`.
    absorbed: i64,
    /// When the chain was found to be ahead, or the clock last caught up with it.
    ahead_at: Option<i64>,
}

impl Timekeeper {
    pub(crate) fn new(steady: Clock) -> Self {
        Self {
            steady,
            state: Mutex::default(),
        }
    }

    /// The time in `workspace`, given what the clock shows and when the chain's last event was.
    pub(crate) fn read(
        &self,
        workspace: &Workspace,
        clock: Timestamp,
        last_event: Option<Timestamp>,
    ) -> Moment {
        let mut state = lock(&self.state);
        let steady = self.steady.now().as_micros();
        let time = state.follow(clock.as_micros(), steady);
        let last_event = last_event.map_or(time, Timestamp::as_micros);
        let mut own = state.workspaces.get(workspace).copied().unwrap_or_default();
        // A step forward uses up the lead first, since it may only correct the clock.
        let caught_up = own.lead.min(state.stepped - own.stepped);
        own.lead -= caught_up;
        own.stepped = state.stepped;
        own.absorbed += caught_up;
        if own.absorbed > MAX_HIDDEN_STEP {
            own.absorbed = 0;
            own.ahead_at = Some(time + own.lead);
        }
        let is_ahead = last_event > time + own.lead + TOLERANCE;
        if is_ahead {
            own.lead = last_event - time;
            own.ahead_at = Some(last_event);
            tracing::error!(
                %workspace,
                seconds = own.lead / SECOND,
                "the last event is dated after the clock. Time goes on from that event, and earlier approvals must be given again. \
                 Check the clock"
            );
        }
        if is_ahead || caught_up > 0 {
            state.workspaces.insert(workspace.clone(), own);
            metrics::gauge!("wardkey_chain_ahead_seconds", "workspace" => workspace.to_string())
                .set((own.lead / SECOND) as f64);
        }
        let now = (time + own.lead).max(last_event);
        let unknown_since = own.ahead_at.max(
            state
                .leapt_at
                .max(state.caught_up_at)
                .map(|at| at + own.lead),
        );
        let witnessed_since = own
            .ahead_at
            .max(state.witnessed_since.map(|at| at + own.lead))
            .unwrap_or(now)
            .min(now);
        Moment {
            now: Timestamp::from_micros(now),
            clock,
            witnessed_since: Timestamp::from_micros(witnessed_since),
            unknown_since: unknown_since.map(Timestamp::from_micros),
        }
    }
}

impl State {
    /// The process's time, given the readings of the two clocks.
    fn follow(&mut self, clock: i64, steady: i64) -> i64 {
        let (anchor, anchored_at) = *self.anchor.get_or_insert((clock, steady));
        let elapsed = (steady - anchored_at).max(0);
        let expected = anchor + elapsed - elapsed / SLOWING;
        let step = clock - expected;
        self.report(step, expected);
        if !(0..=MAX_STEP).contains(&step) {
            return expected;
        }
        if self.witnessed_since.is_none() || step > HOUR {
            self.witnessed_since = Some(clock);
        }
        self.stepped += step;
        self.anchor = Some((clock, steady));
        clock
    }

    /// Notes that the clock is `step` from `time`, and tells the operator when they part or meet.
    fn report(&mut self, step: i64, time: i64) {
        let was = (self.leapt_at.is_some(), self.clock_lag > TOLERANCE);
        self.leapt_at = (step > MAX_STEP).then(|| self.leapt_at.unwrap_or(time));
        let lag = (-step).max(0);
        if self.clock_lag - lag > MAX_HIDDEN_STEP {
            self.caught_up_at = Some(time);
        }
        self.clock_lag = lag;
        let seconds = step / SECOND;
        let error = match (self.leapt_at.is_some(), self.clock_lag > TOLERANCE) {
            is if is == was => return,
            (true, _) => {
                tracing::error!(
                    seconds,
                    "the clock has jumped ahead, and is not believed. Time goes on as before, and earlier approvals must be \
                     given again. Set the clock, or restart if it is right"
                );
                seconds
            }
            (_, true) => {
                tracing::error!(
                    seconds,
                    "the clock has gone back. Time goes on as before; check the clock"
                );
                seconds
            }
            (false, false) => {
                tracing::info!("the clock agrees with the ledger again");
                0
            }
        };
        metrics::gauge!("wardkey_clock_error_seconds").set(error as f64);
    }
}
