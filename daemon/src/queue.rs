//! The queue between two tasks. Sending never waits, so no task is stuck behind another's peer. The
//! bound is kept one step earlier: whoever fills a queue stops reading its own input while it is full.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::sync::{Notify, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

/// A queue is full from this many bytes on. One item may take it far beyond.
const FULL_BYTES: usize = 256 << 10;
/// What an item costs besides its payload.
const ITEM_BYTES: usize = 128;

pub trait Weighed {
    /// The bytes that the item keeps alive.
    fn weight(&self) -> usize;
}

pub fn channel<T: Weighed>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let level = Arc::new(Level::default());
    let abandoned = CancellationToken::new();
    let _presence = Arc::new(abandoned.clone().drop_guard());
    (Sender { sender, level: level.clone(), _presence }, Receiver { receiver, level, abandoned })
}

#[derive(Default)]
struct Level {
    bytes: AtomicUsize,
    fell: Notify,
}

pub struct Sender<T> {
    sender: mpsc::UnboundedSender<T>,
    level: Arc<Level>,
    _presence: Arc<DropGuard>,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), level: self.level.clone(), _presence: self._presence.clone() }
    }
}

impl<T: Weighed> Sender<T> {
    /// Queues an item, or drops it if the receiver has gone.
    pub fn send(&self, item: T) {
        self.level.bytes.fetch_add(item.weight() + ITEM_BYTES, Relaxed);
        let _ = self.sender.send(item);
    }

    pub fn queued_bytes(&self) -> usize {
        self.level.bytes.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.queued_bytes() >= FULL_BYTES && !self.is_closed()
    }

    /// Waits until the queue is not full.
    pub async fn room(&self) {
        while self.is_full() {
            let fell = self.level.fell.notified();
            if self.is_full() {
                fell.await;
            }
        }
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Waits until the receiver has gone.
    pub async fn closed(&self) {
        self.sender.closed().await;
    }
}

pub struct Receiver<T> {
    receiver: mpsc::UnboundedReceiver<T>,
    level: Arc<Level>,
    abandoned: CancellationToken,
}

impl<T: Weighed> Receiver<T> {
    /// The next item, or `None` once every sender has gone and nothing is left.
    pub async fn recv(&mut self) -> Option<T> {
        std::future::poll_fn(|context| self.poll_recv(context)).await
    }

    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.receiver.poll_recv(context).map(|item| item.inspect(|item| self.release(item)))
    }

    pub fn try_recv(&mut self) -> Option<T> {
        if self.level.bytes.load(Relaxed) == 0 {
            return None;
        }
        self.receiver.try_recv().ok().inspect(|item| self.release(item))
    }

    /// Completes once every sender has gone, even if items are left.
    pub fn abandoned(&self) -> WaitForCancellationFutureOwned {
        self.abandoned.clone().cancelled_owned()
    }

    fn release(&self, item: &T) {
        let weight = item.weight() + ITEM_BYTES;
        let before = self.level.bytes.fetch_sub(weight, Relaxed);
        if before >= FULL_BYTES && before - weight < FULL_BYTES {
            self.level.fell.notify_waiters();
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.receiver.close();
        self.level.fell.notify_waiters();
    }
}

impl Weighed for weir_proto::Message {
    fn weight(&self) -> usize {
        self.bytes().len()
    }
}
