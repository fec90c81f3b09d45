//! The way of a message through one connection, in one visible order. It does no I/O.
//!
//! ```text
//! client ⇄ client end ⇄ resume ⇄ view ⇄ server end ⇄ one server
//!                                     ⇄ merge      ⇄ several servers
//! ```
//!
//! A stage that a connection does not need is left out. A bare wrap has none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use weir_proto::{Message, frame};

use super::resume::Resume;
use super::tidy::{ClientEnd, ServerEnd};
use crate::config::Plan;
use crate::ledger::Fact;
use crate::router::Router;
use crate::router::merge::{Action, Merge};
use crate::stage::{Output, Stage};
use crate::view::View;
use crate::view::results::Results;

pub struct Pipeline {
    stages: Vec<Box<dyn Stage>>,
    merge: Option<Merge>,
    /// Messages on their way, each with the place of the stage that it goes to next.
    travelling: VecDeque<(Heading, Message)>,
    scratch: Output,
}

enum Heading {
    /// To the stage at this place, or past the last to the servers.
    Down(usize),
    /// To the stage before this place, or from the first to the client.
    Up(usize),
}

/// What leaves the pipeline in answer to one input.
#[derive(Default)]
pub struct Outcome {
    pub to_client: Vec<Message>,
    pub to_servers: Vec<(usize, Message)>,
    pub facts: Vec<(Option<usize>, Fact)>,
    /// Why a server could not be opened or listed.
    pub failures: Vec<(usize, String)>,
}

impl Pipeline {
    pub fn new(plan: &Arc<Plan>, resume: Option<frame::Resume>, results: Results, now: Instant) -> Self {
        let mut stages: Vec<Box<dyn Stage>> = Vec::new();
        if !plan.is_bare() {
            stages.push(Box::<ClientEnd>::default());
        }
        let has_listed =
            resume.as_ref().is_some_and(|resume| !resume.listings.is_empty() && !resume.server_restarted);
        if let Some(resume) = resume {
            stages.push(Box::new(Resume::new(resume)));
        }
        if plan.has_view() {
            stages.push(Box::new(View::new(plan.clone(), results, has_listed)));
        }
        if plan.has_view() && !plan.is_managed(&plan.servers[0]) {
            stages.push(Box::new(ServerEnd));
        }
        Self { stages, merge: plan.merged.then(|| Merge::new(plan, now)), ..Self::empty(now) }
    }

    pub fn empty(now: Instant) -> Self {
        Self { stages: Vec::new(), merge: None, travelling: VecDeque::new(), scratch: Output::at(now) }
    }

    /// Whether every message passes straight through.
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty()
    }

    pub fn start(&mut self, now: Instant, outcome: &mut Outcome) {
        for place in 0..self.stages.len() {
            self.stages[place].start(&mut self.scratch);
            self.collect(place, outcome);
        }
        self.run(now, outcome);
    }

    pub fn on_client_message(&mut self, message: Message, now: Instant, outcome: &mut Outcome) {
        if self.is_empty() {
            return outcome.to_servers.push((0, message));
        }
        self.travelling.push_back((Heading::Down(0), message));
        self.run(now, outcome);
    }

    pub fn on_server_message(
        &mut self,
        server: usize,
        message: Message,
        now: Instant,
        outcome: &mut Outcome,
    ) {
        match &mut self.merge {
            None if self.stages.is_empty() => return outcome.to_client.push(message),
            Some(merge) => merge.at(now).on_server_message(server, message),
            None => self.travelling.push_back((Heading::Up(self.stages.len()), message)),
        }
        self.run(now, outcome);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.merge.as_ref()?.deadline()
    }

    pub fn on_timer(&mut self, now: Instant, outcome: &mut Outcome) {
        self.merge.iter_mut().for_each(|merge| merge.at(now).on_timer());
        self.run(now, outcome);
    }

    fn run(&mut self, now: Instant, outcome: &mut Outcome) {
        self.scratch.now = now;
        loop {
            for action in self.merge.iter_mut().flat_map(Merge::take_actions) {
                match action {
                    Action::ToClient(message) => {
                        self.travelling.push_back((Heading::Up(self.stages.len()), message))
                    }
                    Action::ToServer(server, message) => outcome.to_servers.push((server, message)),
                    Action::Failed(server, reason) => outcome.failures.push((server, reason)),
                }
            }
            match self.travelling.pop_front() {
                None => return,
                Some((Heading::Up(0), message)) => outcome.to_client.push(message),
                Some((Heading::Up(after), message)) => {
                    self.stages[after - 1].on_server_message(message, &mut self.scratch);
                    self.collect(after - 1, outcome);
                }
                Some((Heading::Down(place), message)) if place < self.stages.len() => {
                    self.stages[place].on_client_message(message, &mut self.scratch);
                    self.collect(place, outcome);
                }
                Some((Heading::Down(_), message)) => match &mut self.merge {
                    Some(merge) => merge.at(now).on_client_message(message),
                    None => outcome.to_servers.push((0, message)),
                },
            }
        }
    }

    /// Sends on what the stage at `place` has put out.
    fn collect(&mut self, place: usize, outcome: &mut Outcome) {
        self.travelling.extend(self.scratch.to_client.drain(..).map(|message| (Heading::Up(place), message)));
        self.travelling
            .extend(self.scratch.to_server.drain(..).map(|message| (Heading::Down(place + 1), message)));
        outcome.facts.append(&mut self.scratch.facts);
    }
}
