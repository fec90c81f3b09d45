//! Routing: ids, handshakes, sharing, and several servers as one.
//!
//! Everything here is a synchronous state machine. It is handed a message and the time, and it returns
//! what to do. It owns no socket, process or clock, so every race is an ordinary unit test.
//!
//! Each keeps one promise: a request gets exactly one answer, its own, unless it was cancelled, and a
//! request that may have reached a server is never sent again.

mod bridge;
pub mod merge;
pub mod pool;

use std::time::Instant;

use weir_proto::Message;

const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";

/// A result that starts a task is far smaller than this, so larger ones are not searched for one.
const TASK_RESULT_BYTES: usize = 4096;

/// The most tasks, links or the like that are remembered for one connection or process.
const MAX_REMEMBERED: usize = 65_536;

fn asks_for_task(request: &Message) -> bool {
    request.body().contains("\"task\"") && request.get(&["task"]).is_some()
}

/// The time of a router's inputs, and what they have called for so far.
pub struct Turn<Action> {
    now: Instant,
    actions: Vec<Action>,
}

impl<Action> Turn<Action> {
    fn at(now: Instant) -> Self {
        Self { now, actions: Vec::new() }
    }
}

/// How a router is driven: set the time, hand it inputs, and do what they call for.
pub trait Router {
    type Action;

    fn turn(&mut self) -> &mut Turn<Self::Action>;

    /// Sets the time of the inputs that follow.
    fn at(&mut self, now: Instant) -> &mut Self {
        self.turn().now = now;
        self
    }

    /// What the inputs so far call for, in order.
    fn take_actions(&mut self) -> Vec<Self::Action> {
        std::mem::take(&mut self.turn().actions)
    }
}
