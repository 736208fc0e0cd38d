//! A record of where work forks and joins, which `benches/cores.py` replays on more cores.
//!
//! While it is kept, work is cut as ever, but every task runs on the calling thread.

use super::lock;
use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_KEPT: AtomicBool = AtomicBool::new(false);
static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());

/// What begins at an event.
#[derive(Clone, Copy)]
pub enum Step {
    /// A call from Python.
    Call,
    Return,
    /// A map that may use several threads. It starts by making one thread's scratch.
    Fork,
    Task,
    Join,
}

pub struct Event {
    pub step: Step,
    pub place: &'static Location<'static>,
    pub seconds: f64,
}

#[inline]
pub fn is_kept() -> bool {
    IS_KEPT.load(Relaxed)
}

/// Starts or stops the record, and gives the events so far.
pub fn keep(is_kept: bool) -> Vec<Event> {
    IS_KEPT.store(is_kept, Relaxed);
    std::mem::take(&mut lock(&EVENTS))
}

#[track_caller]
pub fn note(step: Step) {
    if is_kept() {
        lock(&EVENTS).push(Event { step, place: Location::caller(), seconds: clock() });
    }
}

/// CPU time, which other processes do not stretch. It is that of all threads, since a call that
/// cannot be interrupted has one of its own.
#[cfg(target_os = "linux")]
fn clock() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64
}

#[cfg(not(target_os = "linux"))]
fn clock() -> f64 {
    static FIRST: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    FIRST.get_or_init(std::time::Instant::now).elapsed().as_secs_f64()
}
