//! A server's use of the processor.

use std::time::Duration;

use crate::harness::Server;

/// The kernel's unit for these figures.
const TICK: Duration = Duration::from_millis(10);

/// In user and system mode, on all of its threads.
pub(crate) fn cpu(server: &Server) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    TICK * fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u32>().unwrap())
        .sum::<u32>()
}

/// Waits until it has caught up with what it does in the background, which it looks for each second.
pub(crate) fn await_rest(server: &Server) {
    loop {
        let before = cpu(server);
        std::thread::sleep(Duration::from_millis(1_200));
        if cpu(server) - before <= 3 * TICK {
            return;
        }
    }
}
