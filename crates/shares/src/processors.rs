//! Moves costly work off the few threads that serve all requests.
//!
//! A task that computes for long stalls every other task of its thread. Work on many bytes is known
//! to be costly beforehand. Other work shows that it is, and its key's work then counts as costly
//! for a while. Costly work runs on a thread of its own, and in turns that leave a processor free.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::num::NonZero;
use std::pin::{Pin, pin};
use std::sync::{LazyLock, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;

use crate::{Holder, Turn, Turns, lock};

/// Work on this many bytes is costly.
const COSTLY_BYTES: usize = 32 << 10;
/// Work that computes for this long without a pause is costly.
const COSTLY_TIME: Duration = Duration::from_millis(2);
/// For how long a key's work counts as costly after that.
const MEMORY: Duration = Duration::from_secs(1);

static TURNS: LazyLock<Turns> = LazyLock::new(|| {
    let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
    Turns::new((processors - 1).max(1), processors.max(2), 4 * processors)
});
/// Until when the work of each key that has lately been costly counts as such.
static COSTLY_UNTIL: LazyLock<Mutex<HashMap<Holder, Instant>>> = LazyLock::new(Mutex::default);

thread_local! {
    /// Whether this thread is polling work for [`share_processors`], and if so, whether in a turn.
    static HAS_TURN: Cell<Option<bool>> = const { Cell::new(None) };
}

type NextTurn<'a> = Pin<Box<dyn Future<Output = Turn> + Send + 'a>>;

/// Awaits `work` on `bytes` of `holder`'s input. It holds a turn only while it computes. Calls may
/// be nested, if they are for the same holder.
pub async fn share_processors<T>(
    holder: &Holder,
    bytes: usize,
    work: impl Future<Output = T>,
) -> T {
    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work.await;
    }
    let is_large = bytes >= COSTLY_BYTES;
    let mut work = pin!(work);
    let mut next_turn: Option<NextTurn<'_>> = None;
    poll_fn(|context| {
        match HAS_TURN.get() {
            // Only the outermost call waits for turns, or two could wait for each other.
            Some(false) if is_large => {
                note_costly(holder);
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            Some(_) => return work.as_mut().poll(context),
            None => {}
        }
        if !is_large && next_turn.is_none() && !has_been_costly(holder) {
            return poll_and_time(holder, false, work.as_mut(), context);
        }
        let waiting = next_turn.get_or_insert_with(|| Box::pin(TURNS.take(holder)));
        let _turn = ready!(waiting.as_mut().poll(context));
        next_turn = None;
        block_in_place(|| poll_and_time(holder, true, work.as_mut(), context))
    })
    .await
}

/// Polls `work`, and notes it if that was costly. It goes by the thread's processor time, since on a
/// busy machine even cheap work is often kept waiting.
fn poll_and_time<T>(
    holder: &Holder,
    has_turn: bool,
    work: Pin<&mut impl Future<Output = T>>,
    context: &mut Context<'_>,
) -> Poll<T> {
    let _polling = Polling::begin(has_turn);
    let began = ThreadTime::now();
    let outcome = work.poll(context);
    if began.elapsed() >= COSTLY_TIME {
        note_costly(holder);
    }
    outcome
}

fn note_costly(holder: &Holder) {
    let now = Instant::now();
    let mut costly = lock(&COSTLY_UNTIL);
    costly.retain(|_, until| now < *until);
    costly.insert(holder.clone(), now + MEMORY);
}

fn has_been_costly(holder: &Holder) -> bool {
    lock(&COSTLY_UNTIL)
        .get(holder)
        .is_some_and(|until| Instant::now() < *until)
}

/// Sets [`HAS_TURN`] for as long as it lives, also if the work panics.
struct Polling;

impl Polling {
    fn begin(has_turn: bool) -> Self {
        HAS_TURN.set(Some(has_turn));
        Self
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        HAS_TURN.set(None);
    }
}
