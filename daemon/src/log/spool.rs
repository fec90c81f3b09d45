//! A queue that a thread empties in batches, so that the call path never waits for a disk.
//!
//! The thread exists only while there is work. Nothing is dropped unless the sink has stalled or the
//! queue is past all reason, and then the sink is told how much.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::queue::Weighed;

/// A batch is written once it holds this much, however few its items. A usual large reply is less, so its
/// logging does not compete with its delivery.
const BATCH_BYTES: usize = 4 << 20;
/// From here on a producer should wait.
const BEHIND_BYTES: usize = 8 << 20;
/// The bound for producers that cannot wait.
const MAX_BYTES: usize = 512 << 20;
/// How long the thread outlives its last batch.
const LINGER: Duration = Duration::from_secs(5);

pub trait Sink: Send + 'static {
    type Item: Weighed + Send;
    /// One blocking step that takes longer than this is a stall.
    const PATIENCE: Duration;

    /// Takes every item out of `batch`. `dropped` items came before them.
    fn write(&mut self, batch: &mut VecDeque<Self::Item>, dropped: u64, watch: &Watch);

    /// Gives up whatever is not worth holding while idle.
    fn rest(&mut self) {}
}

/// Tells waiting for the outside from working. It is odd during a blocking step.
#[derive(Default)]
pub struct Watch(AtomicU64);

impl Watch {
    pub fn blocking<T>(&self, step: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Relaxed);
        let outcome = step();
        self.0.fetch_add(1, Relaxed);
        outcome
    }
}

/// How one producer wants its items batched.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The producer is behind, or in a stall loses the oldest item, at this many items.
    pub capacity: usize,
    pub batch: usize,
    pub delay: Duration,
}

pub struct Spool<S: Sink> {
    state: Mutex<State<S>>,
    work: Condvar,
    progress: Notify,
    watch: Watch,
}

struct State<S: Sink> {
    queue: VecDeque<S::Item>,
    bytes: usize,
    dropped: u64,
    /// Items ever queued, and of those, how many have been dealt with.
    queued: u64,
    done: u64,
    /// When the queue must be written, and the delay that this was worked out from.
    due: Option<Instant>,
    delay: Duration,
    /// When the thread will wake without being told, if it sleeps.
    wakes: Option<Instant>,
    /// The blocking step that has outlasted the sink's patience.
    stalled_step: Option<u64>,
    /// The sink, while no thread has it.
    resting: Option<S>,
}

impl<S: Sink> Spool<S> {
    pub fn new(sink: S) -> Arc<Self> {
        let state = State {
            queue: VecDeque::new(),
            bytes: 0,
            dropped: 0,
            queued: 0,
            done: 0,
            due: None,
            delay: Duration::ZERO,
            wakes: None,
            stalled_step: None,
            resting: Some(sink),
        };
        Arc::new(Self {
            state: state.into(),
            work: Condvar::new(),
            progress: Notify::new(),
            watch: Watch::default(),
        })
    }

    pub fn push(self: &Arc<Self>, item: S::Item, pace: &Pace) {
        let mut state = self.lock();
        while state.bytes >= MAX_BYTES || (self.is_stalled(&state) && state.is_full(pace)) {
            let Some(oldest) = state.queue.pop_front() else { break };
            state.bytes -= oldest.weight();
            state.dropped += 1;
        }
        state.bytes += item.weight();
        state.queued += 1;
        state.queue.push_back(item);
        let is_batch = state.queue.len() >= pace.batch.min(pace.capacity) || state.bytes >= BATCH_BYTES;
        self.write_within(state, if is_batch { Duration::ZERO } else { pace.delay });
    }

    pub fn is_behind(&self, pace: &Pace) -> bool {
        let state = self.lock();
        state.is_full(pace) && !self.is_stalled(&state)
    }

    pub async fn caught_up(self: &Arc<Self>, pace: &Pace) {
        self.wait_until(|state| !state.is_full(pace)).await;
    }

    /// Waits until all that was pushed is written, or the sink has stalled.
    pub async fn flush(self: &Arc<Self>) {
        let queued = self.lock().queued;
        self.wait_until(|state| state.done >= queued).await;
    }

    /// Waits until the count of items written is no longer `seen`, and returns it.
    pub async fn written_since(&self, seen: u64) -> u64 {
        loop {
            let progress = self.progress.notified();
            let done = self.lock().done;
            if done != seen {
                return done;
            }
            progress.await;
        }
    }

    async fn wait_until(self: &Arc<Self>, is_reached: impl Fn(&State<S>) -> bool) {
        loop {
            let progress = self.progress.notified();
            {
                let state = self.lock();
                if is_reached(&state) || self.is_stalled(&state) {
                    return;
                }
                if !state.queue.is_empty() {
                    self.write_within(state, Duration::ZERO);
                }
            }
            tokio::pin!(progress);
            // The step is sampled twice, since the thread may not have begun it yet.
            if tokio::time::timeout(S::PATIENCE / 8, &mut progress).await.is_ok() {
                continue;
            }
            let step = self.watch.0.load(Relaxed);
            if tokio::time::timeout(S::PATIENCE, progress).await.is_err() && step % 2 == 1 {
                self.lock().stalled_step = Some(step);
            }
        }
    }

    fn is_stalled(&self, state: &State<S>) -> bool {
        state.stalled_step.is_some_and(|step| step == self.watch.0.load(Relaxed))
    }

    #[inline]
    fn write_within(self: &Arc<Self>, state: MutexGuard<'_, State<S>>, delay: Duration) {
        if state.due.is_none() || delay < state.delay || state.resting.is_some() {
            self.schedule(state, delay);
        }
    }

    #[cold]
    fn schedule(self: &Arc<Self>, mut state: MutexGuard<'_, State<S>>, delay: Duration) {
        let due = Instant::now() + delay;
        let due = state.due.map_or(due, |earlier| earlier.min(due));
        (state.due, state.delay) = (Some(due), delay);
        if state.wakes.take_if(|wakes| due < *wakes).is_some() {
            drop(state);
            self.work.notify_one();
        } else if state.resting.is_some() {
            drop(state);
            let spool = self.clone();
            if let Err(error) =
                std::thread::Builder::new().name("weir-writer".into()).spawn(move || spool.run())
            {
                tracing::warn!("cannot start a writer thread: {error}");
            }
        }
    }

    fn run(&self) {
        /// After a batch the thread looks again this soon, so that steady traffic need not wake it twice.
        const DOZE: Duration = Duration::from_millis(100);
        defer_to_traffic();
        let mut state = self.lock();
        let Some(mut sink) = state.resting.take() else { return };
        let mut batch = VecDeque::new();
        let mut last_batch = Instant::now();
        loop {
            let now = Instant::now();
            let wakes = match state.due {
                Some(due) if due <= now => {
                    std::mem::swap(&mut state.queue, &mut batch);
                    (state.due, state.bytes) = (None, 0);
                    let (queued, dropped) = (state.queued, std::mem::take(&mut state.dropped));
                    drop(state);
                    self.progress.notify_waiters();
                    let write = std::panic::AssertUnwindSafe(|| sink.write(&mut batch, dropped, &self.watch));
                    // A panic costs one batch, and nobody is left waiting for it.
                    let lost = std::panic::catch_unwind(write).map_or(batch.len() as u64 + 1, |()| 0);
                    batch.clear();
                    last_batch = Instant::now();
                    state = self.lock();
                    (state.done, state.dropped) = (queued, state.dropped + lost);
                    self.progress.notify_waiters();
                    continue;
                }
                Some(due) => due,
                None if now < last_batch + DOZE => last_batch + DOZE,
                None if now < last_batch + LINGER => last_batch + LINGER,
                None => {
                    drop(state);
                    sink.rest();
                    state = self.lock();
                    if state.due.is_some() {
                        continue;
                    }
                    (state.queue, state.resting) = (VecDeque::new(), Some(sink));
                    return;
                }
            };
            state.wakes = Some(wakes);
            state = self.work.wait_timeout(state, wakes - now).unwrap_or_else(PoisonError::into_inner).0;
            state.wakes = None;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps this thread's waking from interrupting the thread that woke it. Its share of the processor stays.
fn defer_to_traffic() {
    // SAFETY: a plain system call with a pointer to a live value, for which all zeroes are valid.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
    }
}

impl<S: Sink> State<S> {
    fn is_full(&self, pace: &Pace) -> bool {
        self.queue.len() >= pace.capacity || self.bytes >= BEHIND_BYTES
    }
}
