//! The task of one connection: it moves messages between the client, the pipeline and the links.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use weir_proto::frame::Exit;
use weir_proto::{Message, Origin};

use super::pipeline::{Outcome, Pipeline};
use super::recorder::Recorder;
use super::{Client, Input};
use crate::clock::Now;
use crate::config::Plan;
use crate::identity::Identity;
use crate::protocol::{Refusal, failure};
use crate::queue::{Receiver, Sender};
use crate::registry::{Dismissal, Registration, Upstream};
use crate::services::Services;
use crate::upstream::{self, Command, Event};
use crate::view::results::Results;

/// After the client's end of input: how long a server that owes answers may be silent, and how long one
/// that owes none may take to exit.
const OWING_PATIENCE: Duration = Duration::from_secs(30);
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// A client that is this far behind with reading is not read from either.
const STALLED_BYTES: usize = weir_proto::MAX_MESSAGE_BYTES;

/// How many queued messages are handled in one go. They are in memory already, so no bound suffers.
const BURST: usize = 64;
/// The view may take milliseconds over a message of this size.
const LONG_WORK_BYTES: usize = 256 << 10;

pub struct Session {
    services: Arc<Services>,
    plan: Arc<Plan>,
    registration: Registration,
    pipeline: Pipeline,
    recorder: Recorder,
    outcome: Outcome,
    to_client: Sender<Event>,
    /// Empty once the servers have been told to stop.
    commands: Vec<Sender<Command>>,
    /// `None` for a link that has closed.
    links: Vec<Option<Receiver<Event>>>,
    ending: Ending,
    exit: Exit,
    /// The link that is asked first for an event, so that a busy one cannot starve the others.
    turn: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    No,
    /// The client has closed its end. The servers are stopped at this time unless they say something.
    /// They are told of the end once no stage holds anything for them.
    Finishing {
        due: Instant,
        told: bool,
    },
    /// The servers are stopped at this time, or as soon as nothing is owed.
    Draining(Instant),
    Stopping,
}

impl Session {
    pub fn new(
        services: &Arc<Services>,
        plan: Arc<Plan>,
        client: Client,
        to_client: Sender<Event>,
    ) -> Result<(Self, Dismissal)> {
        let id = crate::random::hex(4);
        let identities: Vec<Identity> =
            plan.servers.iter().map(crate::config::ServerPlan::identity).collect();
        let replayed = client
            .resume
            .iter()
            .flat_map(|resume| &resume.replay)
            .map(|line| Message::from_json(line.clone(), Origin::Weir));
        let replayed: Vec<Message> = replayed.collect();
        let results = Results::new(services.results.clone(), client.results_scope);
        let pipeline = Pipeline::new(&plan, client.resume, results, Instant::now());
        let mut recorder =
            Recorder::new(services, &id, &plan, &identities, client.is_script, pipeline.is_empty())?;
        replayed.iter().for_each(|request| recorder.introduce(request));
        let (mut commands, mut links, mut upstreams) = (Vec::new(), Vec::new(), Vec::new());
        for (server, identity) in plan.servers.iter().zip(identities) {
            let (link, membership) = upstream::open(services, &plan, server, &identity, !replayed.is_empty());
            commands.push(link.commands);
            links.push(Some(link.events));
            upstreams.push(Upstream { identity, membership, pid: None });
        }
        let (registration, dismissal) = services.registry.register(id, plan.clone(), client.pid, upstreams);
        let session = Self {
            services: services.clone(),
            plan,
            registration,
            pipeline,
            recorder,
            outcome: Outcome::default(),
            to_client,
            commands,
            links,
            ending: Ending::No,
            exit: Exit::Code(0),
            turn: 0,
        };
        Ok((session, dismissal))
    }

    pub async fn run(mut self, mut inputs: Receiver<Input>) {
        self.begin();
        let mut abandoned = pin!(inputs.abandoned());
        while self.links.iter().any(Option::is_some) {
            let is_stopping = self.ending == Ending::Stopping;
            let is_behind = self.recorder.log.is_behind();
            let full_server = self.commands.iter().position(Sender::is_full);
            let reads_client = !is_stopping
                && !is_behind
                && full_server.is_none()
                && self.to_client.queued_bytes() < STALLED_BYTES;
            let reads_servers = !is_behind && !self.to_client.is_full();
            let due = self.deadline();
            tokio::select! {
                input = inputs.recv(), if reads_client => self.on_inputs(input, &mut inputs),
                (server, event) = next_event(&mut self.links, &mut self.turn), if reads_servers => self.on_events(server, event).await,
                () = room(&self.recorder, &self.to_client, full_server.map(|full| &self.commands[full])), if !reads_servers || full_server.is_some() => {}
                () = &mut abandoned, if !is_stopping && full_server.is_some() => self.stop(),
                () = crate::clock::until(due), if due.is_some() => self.on_timer(),
            }
            self.advance_ending();
            self.services.activity.notify_one();
        }
        self.end().await;
    }

    fn begin(&mut self) {
        let plan = self.plan.clone();
        plan.notes.iter().for_each(|note| self.recorder.log_of(None).info(note));
        plan.problems.iter().for_each(|problem| self.report(None, problem));
        let now = Now::read();
        self.pipeline.start(now.instant, &mut self.outcome);
        self.deliver(None, now);
    }

    /// Handles one input, and a burst of those that are queued behind it.
    fn on_inputs(&mut self, first: Option<Input>, inputs: &mut Receiver<Input>) {
        let now = Now::read();
        self.on_input(first, now);
        for _ in 0..BURST {
            let Some(input) = (self.ending != Ending::Stopping).then(|| inputs.try_recv()).flatten() else {
                return;
            };
            self.on_input(Some(input), now);
        }
    }

    /// Handles one event of a link, and a burst of those that are queued behind it.
    async fn on_events(&mut self, server: usize, mut event: Option<Event>) {
        let now = Now::read();
        for left in (0..BURST).rev() {
            match event {
                Some(Event::Message(message))
                    if self.plan.has_view() && message.bytes().len() >= LONG_WORK_BYTES =>
                {
                    return self.on_large_server_message(server, message).await;
                }
                event => self.on_event(server, event, now),
            }
            event = self.links[server].as_mut().filter(|_| left > 0).and_then(Receiver::try_recv);
            if event.is_none() {
                return;
            }
        }
    }

    fn on_input(&mut self, input: Option<Input>, now: Now) {
        match input {
            Some(Input::Message(message)) => self.on_client_message(message, now),
            Some(Input::Oversize(skeleton)) => {
                self.report(None, "the client sent a message above 128 MiB, which was not delivered");
                match Refusal::oversize(&skeleton) {
                    Refusal::ToSender(error) => self.outcome.to_client.push(error),
                    Refusal::ToReceiver(error) => {
                        self.pipeline.on_client_message(error, now.instant, &mut self.outcome)
                    }
                    Refusal::Silence => {}
                }
                self.deliver(None, now);
            }
            Some(Input::Finish) => {
                self.ending = Ending::Finishing { due: now.instant + OWING_PATIENCE, told: false }
            }
            Some(Input::Drain(patience)) => self.ending = Ending::Draining(now.instant + patience),
            Some(Input::Signal(signal)) => {
                self.commands.iter().for_each(|commands| commands.send(Command::Signal(signal)));
                self.stop();
            }
            None => self.stop(),
        }
    }

    fn on_client_message(&mut self, message: Message, now: Now) {
        let is_known = self.recorder.client.is_some();
        self.pipeline.on_client_message(message.clone(), now.instant, &mut self.outcome);
        self.recorder.client_said(message, &self.outcome, now);
        self.deliver(None, now);
        if let Some(name) = self.recorder.client.as_ref().filter(|_| !is_known) {
            self.registration.update(|entry| entry.client = Some(name.clone()));
        }
    }

    fn on_event(&mut self, server: usize, event: Option<Event>, now: Now) {
        match event.unwrap_or(Event::Closed(Exit::Code(1))) {
            Event::Message(message) => self.on_server_message(server, &message, now),
            Event::Oversize(skeleton) => {
                self.report(Some(server), "the server sent a message above 128 MiB, which was not delivered");
                match Refusal::oversize(&skeleton) {
                    Refusal::ToSender(error) => self.outcome.to_servers.push((server, error)),
                    Refusal::ToReceiver(error) => return self.on_server_message(server, &error, now),
                    Refusal::Silence => {}
                }
                self.deliver(None, now);
            }
            Event::Stderr(bytes) => {
                self.recorder.log_of(Some(server)).stderr(&bytes);
                self.to_client.send(Event::Stderr(bytes));
            }
            Event::Started { pid } => {
                self.registration.update(|entry| entry.upstreams[server].pid = Some(pid))
            }
            Event::Aside(direction, message) => self.recorder.aside(server, direction, message, now),
            Event::Info(text) => self.recorder.log_of(Some(server)).info(&text),
            Event::Error(text) => self.report(Some(server), &text),
            Event::Closed(exit) => {
                if !self.plan.is_managed(&self.plan.servers[server]) {
                    self.recorder.log_of(Some(server)).info(&format!("The server ended with {exit}"));
                }
                self.links[server] = None;
                self.exit = if self.exit == Exit::Code(0) { exit } else { self.exit };
                self.stop();
            }
        }
    }

    fn on_server_message(&mut self, server: usize, message: &Message, now: Now) {
        self.pipeline.on_server_message(server, message.clone(), now.instant, &mut self.outcome);
        self.deliver_from(server, message, now);
    }

    /// Shortens a result, or makes stubs of a list, on another thread, so that only this connection waits.
    async fn on_large_server_message(&mut self, server: usize, message: Message) {
        let now = Now::read();
        let (mut pipeline, copy) =
            (std::mem::replace(&mut self.pipeline, Pipeline::empty(now.instant)), message.clone());
        let work = tokio::task::spawn_blocking(move || {
            let mut outcome = Outcome::default();
            pipeline.on_server_message(server, copy, now.instant, &mut outcome);
            (pipeline, outcome)
        });
        // A panic costs this connection, as it would have on this thread.
        (self.pipeline, self.outcome) = work.await.expect("the pipeline has not panicked");
        self.deliver_from(server, &message, Now { wall: Now::read().wall, ..now });
    }

    /// Records a server's message, and sends what the pipeline has made of it.
    fn deliver_from(&mut self, server: usize, message: &Message, now: Now) {
        self.recorder.server_said(server, message, &self.outcome, now);
        self.deliver(Some(server), now);
        if let Ending::Finishing { due, .. } = &mut self.ending
            && self.recorder.exchanges.is_owing()
        {
            *due = now.instant + OWING_PATIENCE;
        }
    }

    /// Records and sends all that the pipeline has put out.
    fn deliver(&mut self, cause: Option<usize>, now: Now) {
        self.recorder.outcome(&mut self.outcome, cause, now);
        for (server, message) in self.outcome.to_servers.drain(..) {
            if let Some(commands) = self.commands.get(server) {
                commands.send(Command::Send(message));
            }
        }
        self.outcome.to_client.drain(..).for_each(|message| self.to_client.send(Event::Message(message)));
        while let Some((server, reason)) = self.outcome.failures.pop() {
            self.report(
                Some(server),
                &format!("the server {} is unavailable: {reason}", self.plan.servers[server].launch.name),
            );
        }
    }

    /// Tells the log, and the client's stderr, of something that went wrong.
    fn report(&mut self, server: Option<usize>, text: &str) {
        self.recorder.log_of(server).error(text);
        self.to_client.send(Event::Error(self.recorder.masker.text(text).into_owned()));
    }

    fn deadline(&self) -> Option<Instant> {
        match self.ending {
            Ending::Finishing { due, .. } | Ending::Draining(due) => {
                Some(self.pipeline.deadline().map_or(due, |other| other.min(due)))
            }
            Ending::No => self.pipeline.deadline(),
            Ending::Stopping => None,
        }
    }

    fn on_timer(&mut self) {
        let now = Now::read();
        self.pipeline.on_timer(now.instant, &mut self.outcome);
        self.deliver(None, now);
        if matches!(self.ending, Ending::Finishing { due, .. } | Ending::Draining(due) if due <= now.instant)
        {
            self.stop();
        }
    }

    fn advance_ending(&mut self) {
        let is_owing = self.recorder.exchanges.is_owing();
        match &mut self.ending {
            Ending::Draining(_) if !is_owing => self.stop(),
            Ending::Finishing { due, told } => {
                if (!is_owing || self.pipeline.is_empty()) && !std::mem::replace(told, true) {
                    self.commands.iter().for_each(|commands| commands.send(Command::Finish));
                }
                if !is_owing {
                    *due = (*due).min(Instant::now() + EXIT_PATIENCE);
                }
            }
            _ => {}
        }
    }

    fn stop(&mut self) {
        self.commands.clear();
        self.ending = Ending::Stopping;
    }

    async fn end(mut self) {
        // A bare wrap says no more than its server did.
        if !self.plan.is_bare() && self.exit != Exit::Code(0) && self.registration.is_undismissed() {
            let reason = format!(
                "The server ended with {} before it answered, so the outcome is unknown. See `weir logs`.",
                self.exit
            );
            self.outcome
                .to_client
                .extend(self.recorder.exchanges.owed().iter().map(|id| failure(id, &reason)));
            self.deliver(None, Now::read());
        }
        drop(self.registration);
        self.recorder.close().await;
        self.to_client.send(Event::Closed(self.exit));
    }
}

/// The next event of any link. `None` is a link that ended without saying how.
fn next_event(
    links: &mut [Option<Receiver<Event>>],
    turn: &mut usize,
) -> impl Future<Output = (usize, Option<Event>)> {
    poll_fn(move |context| {
        for _ in 0..links.len() {
            *turn = (*turn + 1) % links.len();
            if let Some(Poll::Ready(event)) = links[*turn].as_mut().map(|link| link.poll_recv(context)) {
                return Poll::Ready((*turn, event));
            }
        }
        Poll::Pending
    })
}

/// Completes when something that holds the connection back has let go.
async fn room(recorder: &Recorder, to_client: &Sender<Event>, full_server: Option<&Sender<Command>>) {
    tokio::select! {
        () = recorder.log.caught_up(), if recorder.log.is_behind() => {}
        () = to_client.room(), if to_client.is_full() => {}
        () = async { if let Some(commands) = full_server { commands.room().await } }, if full_server.is_some() => {}
        else => {}
    }
}
