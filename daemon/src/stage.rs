//! A stage: one synchronous step on the way between a client and its servers.

use std::time::Instant;

use weir_proto::Message;

use crate::ledger::Fact;

pub trait Stage: Send {
    /// Runs once, before any message.
    fn start(&mut self, _out: &mut Output) {}

    fn on_client_message(&mut self, message: Message, out: &mut Output);

    fn on_server_message(&mut self, message: Message, out: &mut Output);
}

/// What a stage makes of one message.
pub struct Output {
    pub now: Instant,
    pub to_client: Vec<Message>,
    pub to_server: Vec<Message>,
    /// For the ledger, each under the place of its server in the plan, or `None` for the endpoint itself.
    pub facts: Vec<(Option<usize>, Fact)>,
}

impl Output {
    pub fn at(now: Instant) -> Self {
        Self { now, to_client: Vec::new(), to_server: Vec::new(), facts: Vec::new() }
    }
}
