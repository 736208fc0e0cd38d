//! A wait for other threads that works in a forked child.
//!
//! A channel would wait by parking the thread. On macOS that is a semaphore of libdispatch, which
//! ends the process if it is used after `fork`. A condition variable has no such rule.

use super::lock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

/// Opens once every clone of its [`Hold`] is dropped, by a panic or otherwise.
#[derive(Default)]
pub struct Latch {
    /// Outside the mutex, so that a thread that spins on it delays nobody.
    is_open: AtomicBool,
    sleep: Mutex<()>,
    opened: Condvar,
}

pub struct Hold(Arc<Latch>);

impl Latch {
    pub fn held() -> (Arc<Self>, Arc<Hold>) {
        let latch = Arc::new(Self::default());
        (Arc::clone(&latch), Arc::new(Hold(latch)))
    }

    /// Whether it is open, after a wait of at most `patience`.
    pub fn opens_within(&self, patience: Duration) -> bool {
        let is_shut = || !self.is_open.load(Ordering::Acquire);
        if is_shut() && !patience.is_zero() {
            drop(self.opened.wait_timeout_while(lock(&self.sleep), patience, |()| is_shut()));
        }
        !is_shut()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.is_open.store(true, Ordering::Release);
        // A waiter that saw the latch shut has the mutex until it sleeps, and so is woken.
        drop(lock(&self.0.sleep));
        self.0.opened.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::{Arc, Duration, Latch};

    #[test]
    fn only_the_last_hold_opens_it() {
        let (latch, hold) = Latch::held();
        drop(Arc::clone(&hold));
        assert!(!latch.opens_within(Duration::ZERO));
        assert!(!latch.opens_within(Duration::from_millis(1)));
        drop(hold);
        assert!(latch.opens_within(Duration::ZERO));
    }

    #[test]
    fn a_thread_that_panics_wakes_the_waiter() {
        let (latch, hold) = Latch::held();
        let thread = std::thread::spawn(move || {
            let _hold = hold;
            panic!("on purpose");
        });
        assert!(latch.opens_within(Duration::MAX));
        assert!(thread.join().is_err());
    }
}
