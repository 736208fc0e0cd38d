//! The thread pool and cancellation.
//!
//! rayon keeps the threads. Tasks are handed out here, since its iterators cannot hold a call to
//! fewer threads than the pool has, nor keep the calling thread at work and polling for signals.

use super::{Error, Result, ensure_room, nothing, task_count};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

/// How often the calling thread asks whether to stop.
const POLL_MILLISECONDS: u64 = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(POLL_MILLISECONDS);
/// How long the calling thread spins for the last task; waking from sleep costs about as much.
const SPIN: Duration = Duration::from_micros(300);
/// What a thread needs for its stack and its own storage; failing to get the latter aborts.
const THREAD_BYTES: f64 = 8e6;

/// Answers true when the caller wants the work stopped.
pub type Poll<'a> = &'a (dyn Fn() -> bool + Sync);

/// The right to use some threads, and the means to stop them.
#[derive(Clone)]
pub struct Workers<'a> {
    threads: usize,
    poll: Option<Poll<'a>>,
    watch: Arc<Watch>,
}

struct Watch {
    stopped: AtomicBool,
    began: Instant,
    /// In milliseconds since then.
    next_poll: AtomicU64,
}

impl<'a> Workers<'a> {
    /// The calling thread and `threads - 1` others. `poll` runs on the calling thread only.
    pub fn new(threads: usize, poll: Option<Poll<'a>>) -> Self {
        let watch = Watch {
            stopped: false.into(),
            began: Instant::now(),
            next_poll: POLL_MILLISECONDS.into(),
        };
        Self { threads: threads.max(1), poll, watch: Arc::new(watch) }
    }

    /// One thread under the same cancellation, for work that is itself a task.
    pub fn serial(&self) -> Self {
        Self { threads: 1, ..self.clone() }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many threads `work` can keep busy. For cuts that do not change the result.
    pub fn threads_for(&self, work: usize) -> usize {
        self.threads.min(task_count(work))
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
    pub fn map<I: Send, R: Send>(
        &self,
        tasks: impl IntoIterator<Item = I>,
        job: impl Fn(I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.map_with(tasks, nothing, |(), task| job(task))
    }

    /// As [`Self::map`], with scratch space that each thread makes once.
    pub fn map_with<I: Send, R: Send, S>(
        &self,
        tasks: impl IntoIterator<Item = I>,
        make_scratch: impl Fn() -> Result<S> + Sync,
        job: impl Fn(&mut S, I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let tasks: Vec<_> = tasks.into_iter().map(|task| Mutex::new(Some(task))).collect();
        let results: Vec<_> = tasks.iter().map(|_| Mutex::new(None)).collect();
        let threads = self.threads.min(tasks.len()).max(1);
        // Each thread starts on a share of its own, the same in every pass, so that its rows
        // stay in its cache. It then helps with the others' shares.
        let start = |thread: usize| tasks.len() * thread / threads;
        let shares =
            Vec::from_iter((0..threads).map(|i| (AtomicUsize::new(start(i)), start(i + 1))));
        self.on_threads(threads, &|thread| {
            let mut scratch = make_scratch()?;
            for (next, end) in shares.iter().cycle().skip(thread).take(shares.len()) {
                while let index = next.fetch_add(1, Ordering::Relaxed)
                    && index < *end
                {
                    self.check()?;
                    let task = lock(&tasks[index]).take().expect("each index is drawn once");
                    *lock(&results[index]) = Some(job(&mut scratch, task)?);
                }
            }
            Ok(())
        })?;
        Ok(results.iter().filter_map(|result| lock(result).take()).collect())
    }

    /// Runs a long call that cannot check for cancellation, and walks away from it if stopped.
    pub fn abandonable<R: Send + 'static>(
        &self,
        call: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R> {
        ensure_room(THREAD_BYTES)?;
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || sender.send(call()).is_ok())
            .map_err(|_| Error::OutOfMemory { bytes: THREAD_BYTES })?;
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Timeout) => self.check()?,
                outcome => return Ok(outcome.expect("the call does not panic")),
            }
        }
    }

    /// Runs `share(0)` here and the other shares in the pool. The first alone must finish the job.
    fn on_threads(&self, count: usize, share: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        // A pool thread that waited for the pool could wait for itself.
        let may_share = count > 1 && rayon::current_thread_index().is_none();
        let Some(pool) = may_share.then(|| pool(self.threads - 1)).flatten() else {
            return share(0);
        };
        let (sender, outcomes) = mpsc::channel();
        pool.in_place_scope(|scope| {
            for thread in 1..count {
                let sender = sender.clone();
                scope.spawn(move |_| drop(sender.send(share(thread))));
            }
            drop(sender);
            let mut outcome = share(0);
            let idle_since = Instant::now();
            loop {
                let patience =
                    if idle_since.elapsed() < SPIN { Duration::ZERO } else { POLL_INTERVAL };
                match outcomes.recv_timeout(patience) {
                    Ok(other) => outcome = outcome.and(other),
                    Err(mpsc::RecvTimeoutError::Timeout) => outcome = outcome.and(self.check()),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return outcome,
                }
            }
        })
    }
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's pool, with at least `size` threads, or none if it cannot be had right now.
fn pool(size: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    // Never a blocking lock: its holder may be a thread that a fork left behind.
    let mut slot = POOL.try_lock().ok()?;
    let process = std::process::id();
    // A forked child has the parent's pool without its threads, and must not even drop it.
    std::mem::forget(slot.take_if(|(owner, _)| *owner != process));
    if slot.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < size) {
        ensure_room(size as f64 * THREAD_BYTES).ok()?;
        let builder = ThreadPoolBuilder::new().num_threads(size);
        let pool = builder.thread_name(|index| format!("rankfold-{index}")).build().ok()?;
        *slot = Some((process, Arc::new(pool)));
    }
    slot.as_ref().map(|(_, pool)| Arc::clone(pool))
}
