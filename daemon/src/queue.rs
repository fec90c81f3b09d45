//! The queue between two tasks. Sending never waits, so no task is stuck behind another's peer. The
//! bound is kept one step earlier: whoever fills a queue stops reading its own input while it is full.
//!
//! A call crosses four of these, so the receiver takes all that is queued in one go, under one lock.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// A queue is full from this many bytes on. One item may take it far beyond.
const FULL_BYTES: usize = 256 << 10;
/// What an item costs besides its payload.
const ITEM_BYTES: usize = 128;
/// The level counts received items until they come to this much, or the queue is empty.
const SETTLE_BYTES: usize = 16 << 10;
/// Room for more items than this is given back once a burst has passed.
const KEPT_ITEMS: usize = 128;

pub trait Weighed {
    /// The bytes that the item keeps alive.
    fn weight(&self) -> usize;
}

pub fn channel<T: Weighed>() -> (Sender<T>, Receiver<T>) {
    let state = State { items: VecDeque::new(), receiver: None, senders: 1, is_closed: false };
    let shared = Arc::new(Shared {
        state: Mutex::new(state),
        level: AtomicUsize::new(0),
        fell: Notify::new(),
        abandoned: CancellationToken::new(),
    });
    (Sender(shared.clone()), Receiver { shared, taken: VecDeque::new(), received_bytes: 0 })
}

struct Shared<T> {
    state: Mutex<State<T>>,
    /// Read at any time, but changed only under the lock.
    level: AtomicUsize,
    fell: Notify,
    abandoned: CancellationToken,
}

struct State<T> {
    items: VecDeque<T>,
    /// Set while the receiver waits.
    receiver: Option<Waker>,
    senders: usize,
    is_closed: bool,
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wake_receiver<T>(mut state: MutexGuard<'_, State<T>>) {
    let receiver = state.receiver.take();
    drop(state);
    receiver.into_iter().for_each(Waker::wake);
}

pub struct Sender<T>(Arc<Shared<T>>);

impl<T: Weighed> Sender<T> {
    /// Queues an item, or drops it if the receiver has gone.
    pub fn send(&self, item: T) {
        let mut state = self.0.lock();
        if !state.is_closed {
            self.0.level.store(self.queued_bytes() + item.weight() + ITEM_BYTES, Relaxed);
            state.items.push_back(item);
            wake_receiver(state);
        }
    }

    pub fn queued_bytes(&self) -> usize {
        self.0.level.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.queued_bytes() >= FULL_BYTES
    }

    /// Waits until the queue is not full.
    pub async fn room(&self) {
        while self.is_full() {
            let fell = self.0.fell.notified();
            if self.is_full() {
                fell.await;
            }
        }
    }

    /// Whether the receiver has gone.
    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.lock().senders += 1;
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.senders -= 1;
        if state.senders == 0 {
            wake_receiver(state);
            self.0.abandoned.cancel();
        }
    }
}

pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    /// Out of the shared queue, and not yet received.
    taken: VecDeque<T>,
    /// Received, and still counted in the level.
    received_bytes: usize,
}

impl<T: Weighed> Receiver<T> {
    /// The next item, or `None` once every sender has gone and nothing is left.
    pub fn recv(&mut self) -> impl Future<Output = Option<T>> {
        std::future::poll_fn(|context| self.poll_recv(context))
    }

    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        if self.taken.is_empty() {
            let mut state = self.shared.lock();
            if state.items.is_empty() && state.senders > 0 {
                if !state.receiver.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                    state.receiver = Some(context.waker().clone());
                }
                return Poll::Pending;
            }
            std::mem::swap(&mut state.items, &mut self.taken);
        }
        Poll::Ready(self.next_taken())
    }

    pub fn try_recv(&mut self) -> Option<T> {
        if self.taken.is_empty() && self.shared.level.load(Relaxed) > 0 {
            std::mem::swap(&mut self.shared.lock().items, &mut self.taken);
        }
        self.next_taken()
    }

    /// Completes once every sender has gone, even if items are left.
    pub fn abandoned(&self) -> WaitForCancellationFutureOwned {
        self.shared.abandoned.clone().cancelled_owned()
    }

    fn next_taken(&mut self) -> Option<T> {
        let item = self.taken.pop_front()?;
        self.received_bytes += item.weight() + ITEM_BYTES;
        if self.taken.is_empty() || self.received_bytes >= SETTLE_BYTES {
            self.settle();
        }
        Some(item)
    }

    fn settle(&mut self) {
        let state = self.shared.lock();
        let before = self.shared.level.load(Relaxed);
        let after = before - take(&mut self.received_bytes);
        self.shared.level.store(after, Relaxed);
        drop(state);
        if before >= FULL_BYTES && after < FULL_BYTES {
            self.shared.fell.notify_waiters();
        }
        if self.taken.is_empty() {
            self.taken.shrink_to(KEPT_ITEMS);
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let unreceived = (take(&mut state.items), state.receiver.take());
        state.is_closed = true;
        self.shared.level.store(0, Relaxed);
        drop(state);
        drop(unreceived);
        self.shared.fell.notify_waiters();
    }
}

impl Weighed for weir_proto::Message {
    fn weight(&self) -> usize {
        self.bytes().len()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Weighed for (usize, usize) {
        fn weight(&self) -> usize {
            self.1
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn items_keep_their_order_and_the_level_follows_them(steps: Vec<(u8, u16)>) {
            let ((sender, mut receiver), mut model) = (channel(), VecDeque::new());
            for (serial, (step, weight)) in steps.into_iter().enumerate() {
                match step % 4 {
                    0 => prop_assert_eq!(receiver.try_recv(), model.pop_front()),
                    1 => prop_assert_eq!(receiver.recv().now_or_never(), model.pop_front().map(Some)),
                    _ => sender.send(*model.push_back_mut((serial, usize::from(weight)))),
                }
                let held: usize = model.iter().map(|(_, weight)| weight + ITEM_BYTES).sum();
                let slack = if model.is_empty() { 1 } else { SETTLE_BYTES };
                prop_assert!((held..held + slack).contains(&sender.queued_bytes()));
            }
            drop(sender);
            prop_assert!(receiver.abandoned().now_or_never().is_some());
            prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| receiver.recv().now_or_never().unwrap())), Vec::from(model));
        }
    }

    #[tokio::test]
    async fn a_sender_that_waits_for_room_is_let_go_by_receiving_and_by_closing() {
        let (sender, mut receiver) = channel();
        sender.send((0, FULL_BYTES));
        tokio::join!(sender.room(), async { assert_eq!(receiver.try_recv(), Some((0, FULL_BYTES))) });
        sender.send((1, FULL_BYTES));
        assert!(sender.room().now_or_never().is_none());
        tokio::join!(sender.room(), async { drop(receiver) });
        assert!(sender.is_closed());
    }
}
