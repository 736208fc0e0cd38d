//! Handing out tasks, and cancellation.
//!
//! rayon keeps the threads. Tasks are handed out here, since its iterators cannot hold a call to
//! fewer threads than the pool has, nor keep the calling thread at work and polling for signals.

use super::latch::Latch;
use super::pool::{POLL_INTERVAL, THREAD_BYTES, fork_and_join};
use super::record::{self, Step};
use super::{Error, Result, ensure_room, nothing, task_count};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

const POLL_MILLISECONDS: u64 = POLL_INTERVAL.as_millis() as u64;

thread_local! {
    /// Whether this thread is one of several in a map, and so has no others to call on.
    static IS_SHARING: Cell<bool> = const { Cell::new(false) };
}

/// Sets [`IS_SHARING`] until it is dropped.
struct Sharing(bool);

impl Sharing {
    fn set(is_sharing: bool) -> Self {
        Self(IS_SHARING.replace(is_sharing))
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        IS_SHARING.set(self.0);
    }
}

/// Answers true when the caller wants the work stopped.
pub type Poll<'a> = &'a (dyn Fn() -> bool + Sync);

/// The right to use some threads, and the means to stop them.
#[derive(Clone)]
pub struct Workers<'a> {
    threads: usize,
    /// How many unfinished runs the threads are divided among.
    runs: Option<Arc<AtomicUsize>>,
    poll: Option<Poll<'a>>,
    watch: Arc<Watch>,
}

struct Watch {
    stopped: AtomicBool,
    began: Instant,
    /// In milliseconds since then.
    next_poll: AtomicU64,
}

/// The tasks that one thread starts on. It has cache lines to itself.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    fn draw(&self) -> Option<usize> {
        // Reading first leaves a spent share in every thread's cache.
        let is_left = self.next.load(Ordering::Relaxed) < self.end;
        is_left.then(|| self.next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < self.end)
    }
}

impl<'a> Workers<'a> {
    /// The calling thread and `threads - 1` others. `poll` runs on the calling thread only.
    pub fn new(threads: usize, poll: Option<Poll<'a>>) -> Self {
        let watch = Watch {
            stopped: false.into(),
            began: Instant::now(),
            next_poll: POLL_MILLISECONDS.into(),
        };
        Self { threads: threads.max(1), runs: None, poll, watch: Arc::new(watch) }
    }

    /// One thread under the same cancellation, for work that is itself a task.
    pub fn serial(&self) -> Self {
        Self { threads: 1, ..self.clone() }
    }

    /// How many threads there are for now.
    pub fn threads(&self) -> usize {
        if IS_SHARING.get() {
            return 1;
        }
        let runs = self.runs.as_ref().map_or(1, |runs| runs.load(Ordering::Relaxed));
        (self.threads / runs.max(1)).max(1)
    }

    /// How many threads `work` can keep busy. For cuts that do not change the result.
    pub fn threads_for(&self, work: usize) -> usize {
        self.threads().min(task_count(work))
    }

    /// These workers if `work` is worth sharing, and otherwise one thread.
    pub fn for_work(&self, work: usize) -> Self {
        if task_count(work) > 1 { self.clone() } else { self.serial() }
    }

    /// Fails once the work should stop. Cheap enough for every tile of a long task.
    pub fn check(&self) -> Result<()> {
        if let Some(poll) = self.poll
            && rayon::current_thread_index().is_none()
        {
            let now = || self.watch.began.elapsed().as_millis() as u64;
            if now() >= self.watch.next_poll.load(Ordering::Relaxed) {
                self.watch.stopped.fetch_or(poll(), Ordering::Relaxed);
                self.watch.next_poll.store(now() + POLL_MILLISECONDS, Ordering::Relaxed);
            }
        }
        if self.watch.stopped.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Runs `job` on every task and returns the results in task order.
    #[track_caller]
    pub fn map<I: Send, R: Send>(
        &self,
        tasks: impl IntoIterator<Item = I>,
        job: impl Fn(I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.map_with(tasks, nothing, |(), task| job(task))
    }

    /// As [`Self::map`], with scratch space that each thread makes once.
    #[track_caller]
    pub fn map_with<I: Send, R: Send, S>(
        &self,
        tasks: impl IntoIterator<Item = I>,
        make_scratch: impl Fn() -> Result<S> + Sync,
        job: impl Fn(&mut S, I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
        let results: Vec<_> = tasks.iter().map(|_| Mutex::new(None)).collect();
        let threads = self.threads().min(tasks.len()).max(1);
        let is_recorded =
            record::is_kept() && self.threads.min(tasks.len()) > 1 && !IS_SHARING.get();
        let run = |scratch: &mut S, index: usize| -> Result<()> {
            self.check()?;
            let task = lock(&tasks[index]).take().expect("each index is drawn once");
            *lock(&results[index]) = Some(job(scratch, task)?);
            Ok(())
        };
        if threads == 1 || is_recorded {
            let _sharing = is_recorded.then(|| Sharing::set(true));
            if is_recorded {
                record::note(Step::Fork);
            }
            let mut scratch = make_scratch()?;
            for index in 0..tasks.len() {
                if is_recorded {
                    record::note(Step::Task);
                }
                run(&mut scratch, index)?;
            }
            if is_recorded {
                record::note(Step::Join);
            }
        } else {
            // Each thread starts on a share of its own, the same in every pass, so that its rows
            // stay in its cache. It then helps with the others' shares.
            let start = |thread: usize| tasks.len() * thread / threads;
            let shares = Vec::from_iter(
                (0..threads).map(|i| Share { next: start(i).into(), end: start(i + 1) }),
            );
            let work = |thread: usize| {
                let _sharing = Sharing::set(true);
                let mut scratch = make_scratch()?;
                for share in shares.iter().cycle().skip(thread).take(threads) {
                    while let Some(index) = share.draw() {
                        run(&mut scratch, index)?;
                    }
                }
                Ok(())
            };
            fork_and_join(threads, self.threads, &work, || self.check())?;
        }
        Ok(results.iter().filter_map(|result| lock(result).take()).collect())
    }

    /// Runs `job` on `0..count` side by side, which shares out better than the jobs' own maps do.
    /// The unfinished runs divide the threads among them, so the last ones get more.
    #[track_caller]
    pub fn map_runs<R: Send>(
        &self,
        count: usize,
        job: impl Fn(Self, usize) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let unfinished = Arc::new(AtomicUsize::new(count));
        let runs = Some(Arc::clone(&unfinished));
        let each = Self { threads: self.threads(), runs, ..self.clone() };
        self.map(0..count, |run| {
            let _own = Sharing::set(false);
            let outcome = job(each.clone(), run);
            unfinished.fetch_sub(1, Ordering::Relaxed);
            outcome
        })
    }

    /// Runs a long call that cannot check for cancellation, and walks away from it if stopped.
    pub fn abandonable<R: Send + 'static>(
        &self,
        call: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R> {
        ensure_room(THREAD_BYTES)?;
        let (done, hold) = Latch::held();
        let thread = std::thread::Builder::new()
            .spawn(move || {
                let _hold = hold;
                call()
            })
            .map_err(|_| Error::OutOfMemory { bytes: THREAD_BYTES })?;
        while !done.opens_within(POLL_INTERVAL) {
            self.check()?;
        }
        Ok(thread.join().expect("the call does not panic"))
    }
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
