//! The threads that help a call, and the fork and join that lends them a borrowed job.
//!
//! A caller waits only for the helpers that have begun. So it never waits for a thread to wake, and
//! a helper may have helpers of its own.

use super::latch::{Hold, Latch};
use super::{Result, ensure_room};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, RwLock, Weak};
use std::time::{Duration, Instant};

/// How often the calling thread asks whether to stop.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// What a thread needs for its stack and its own storage; failing to get the latter aborts.
pub const THREAD_BYTES: f64 = 8e6;
/// How long a caller spins for the last task; waking from sleep costs about as much.
const SPIN: Duration = Duration::from_micros(300);
/// Each thread wakes this many, so that none makes all the system calls.
const FAN_OUT: usize = 8;

/// The helpers that all the forks under way have asked for.
static WANTED: AtomicUsize = AtomicUsize::new(0);

type Share<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);
type Outcome = std::thread::Result<Result<()>>;

/// It can be taken up for as long as the caller or a helper holds it.
struct Offer {
    share: Share<'static>,
    count: usize,
    failures: Sender<Outcome>,
    _hold: Arc<Hold>,
}

/// Dropping it waits until nobody holds the offer.
struct Join {
    done: Arc<Latch>,
    helpers: usize,
}

impl Drop for Join {
    fn drop(&mut self) {
        while !self.done.opens_within(POLL_INTERVAL) {}
        WANTED.fetch_sub(self.helpers, Relaxed);
    }
}

/// Runs `share(0)` here and offers the rest of `0..count` to the pool, for a call that may use
/// `threads`. The first share alone must finish the job. `check` runs while this thread waits.
pub fn fork_and_join(
    count: usize,
    threads: usize,
    share: Share,
    check: impl Fn() -> Result<()>,
) -> Result<()> {
    let ((sender, failures), (done, hold), helpers) = (mpsc::channel(), Latch::held(), count - 1);
    let others = WANTED.fetch_add(helpers, Relaxed);
    let join = Join { done, helpers };
    // SAFETY: `share` is reached only by holding the offer, which has the latch's only hold. `join`
    // is dropped after this thread lets go, on a panic too, and waits until the latch opens.
    let lent = unsafe { std::mem::transmute::<Share, Share<'static>>(share) };
    let offer = Arc::new(Offer { share: lent, count, failures: sender, _hold: hold });
    if let Some(pool) = pool(threads, others) {
        for thread in woken_by(0, count) {
            let offer = Arc::downgrade(&offer);
            pool.spawn(move || help(&offer, thread));
        }
    }
    let mut outcome = share(0);
    drop(offer);
    let idle_since = Instant::now();
    let patience = || if idle_since.elapsed() < SPIN { Duration::ZERO } else { POLL_INTERVAL };
    while !join.done.opens_within(patience()) {
        outcome = outcome.and(check());
    }
    let failures =
        failures.try_iter().map(|other| other.unwrap_or_else(|panic| resume_unwind(panic)));
    failures.fold(outcome, Result::and)
}

fn woken_by(thread: usize, count: usize) -> std::ops::Range<usize> {
    FAN_OUT * thread + 1..count.min(FAN_OUT * (thread + 1) + 1)
}

fn help(offer: &Weak<Offer>, thread: usize) {
    let Some(held) = offer.upgrade() else { return };
    for thread in woken_by(thread, held.count) {
        let offer = offer.clone();
        rayon::spawn(move || help(&offer, thread));
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| (held.share)(thread)));
    // Only a failure is worth the traffic on the channel.
    if !matches!(outcome, Ok(Ok(()))) {
        drop(held.failures.send(outcome));
    }
}

/// The cores that this process may use, by its affinity and its control group.
pub fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

struct Pool {
    threads: Arc<ThreadPool>,
    process: u32,
    cores: usize,
}

/// This process's pool, with helpers for a call of `threads` and, as far as the cores go, the
/// `others` that are wanted already. None if it cannot be had right now.
fn pool(threads: usize, others: usize) -> Option<Arc<ThreadPool>> {
    static POOL: RwLock<Option<Pool>> = RwLock::new(None);
    let process = std::process::id();
    let size = |cores: usize| match others {
        0 => threads - 1,
        _ => (others + threads - 1).next_power_of_two().min(cores).max(threads),
    };
    let ample = |slot: &Option<Pool>| {
        let pool = slot.as_ref().filter(|pool| pool.process == process)?;
        (pool.threads.current_num_threads() >= size(pool.cores)).then(|| Arc::clone(&pool.threads))
    };
    // Never a blocking lock: its holder may be a thread that a fork left behind.
    if let Some(pool) = ample(&*POOL.try_read().ok()?) {
        return Some(pool);
    }
    let mut slot = POOL.try_write().ok()?;
    // A forked child has the parent's pool without its threads, and must not even drop it.
    std::mem::forget(slot.take_if(|pool| pool.process != process));
    if ample(&slot).is_none() {
        let cores = available_cores();
        let builder = ThreadPoolBuilder::new().num_threads(size(cores));
        if ensure_room(size(cores) as f64 * THREAD_BYTES).is_ok()
            && let Ok(pool) = builder.thread_name(|index| format!("rankfold-{index}")).build()
        {
            *slot = Some(Pool { threads: Arc::new(pool), process, cores });
        }
    }
    slot.as_ref().map(|pool| Arc::clone(&pool.threads))
}
