//! The server's background chores. Each chore is safe for any number of nodes to do at once.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::time::sleep;
use wardkey_gate::GateError;
use wardkey_query::GateQueries;

use super::keeper::CheckpointKeeper;
use crate::doors::Doors;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// How often checkpoints are cosigned. Public witnesses ask for few requests. An export does not
/// wait for this, but has its checkpoint cosigned at once.
const COSIGNING_INTERVAL: Duration = Duration::from_secs(10);

/// Runs all the chores. Never returns.
pub(super) async fn run(doors: &Doors, keeper: &CheckpointKeeper) {
    let Doors {
        ledger,
        gate,
        runtime,
        mcp,
        loopgrid,
        log,
        ..
    } = doors;
    let last_version = &AtomicU32::new(0);
    // Another node may have changed the policy, and with it the tools that this node's clients may
    // use.
    let follow_policy = || async {
        let version = gate.policy_version().await?;
        let previous = last_version.swap(version, Ordering::Relaxed);
        if previous != 0 && previous != version {
            mcp.announce_tools();
        }
        Ok(())
    };
    let is_leader = || ledger.is_leader();
    tokio::join!(
        runtime.deliver(),
        repeat(
            "checkpoints",
            SECOND,
            || true,
            || keeper.renew(gate, ledger)
        ),
        repeat("patrol", SECOND, || true, || loopgrid.check_integrity()),
        repeat("policy", SECOND, || ledger.is_shared(), follow_policy),
        repeat("revocations", SECOND, || true, || gate.notice_revocations()),
        repeat(
            "readings",
            MINUTE,
            || true,
            || async {
                gate.forget_readings();
                Ok(())
            }
        ),
        repeat("key uses", MINUTE, || true, || gate.record_uses()),
        repeat(
            "dispatches",
            SECOND,
            || ledger.is_shared() && is_leader(),
            || gate.for_server().abandon_dispatches()
        ),
        repeat("deadlines and retention", SECOND, is_leader, || gate
            .for_server()
            .upkeep()),
        repeat("index", SECOND, is_leader, || gate.queries().update_index()),
        repeat("notices", SECOND, is_leader, || runtime.enqueue_alerts()),
        repeat("cosignatures", COSIGNING_INTERVAL, is_leader, || log
            .cosign_all()),
    );
}

/// Runs `work` whenever `is_due`, with a pause between rounds, for ever. A failure is logged when
/// it starts or changes, and counted each time.
async fn repeat<F: Future<Output = Result<(), GateError>>>(
    chore: &'static str,
    pause: Duration,
    is_due: impl Fn() -> bool,
    work: impl Fn() -> F,
) {
    let mut failure = None;
    loop {
        let outcome = if is_due() {
            work().await.err().map(|error| error.to_string())
        } else {
            None
        };
        if let Some(error) = &outcome {
            metrics::counter!("wardkey_chore_failures_total", "chore" => chore).increment(1);
            if failure != outcome {
                tracing::error!(chore, error, "a chore failed, and will be tried again");
            }
        }
        failure = outcome;
        sleep(pause).await;
    }
}
