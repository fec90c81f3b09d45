//! Holds back a new server's first calls until it has its client's roots.
//!
//! A server asks for the roots once the handshake is done, and applies them a moment after the answer.
//! A client's first call comes seconds later. But where Weir does the handshake for the sake of a call,
//! that call would get there first, and be refused or run with wider access than the roots allow.

use std::pin::pin;
use std::time::{Duration, Instant};

use weir_proto::{Id, Message, Origin, mcp};

use super::{Command, Event, Link, Port};
use crate::log::Direction;
use crate::protocol::{Introduction, ListKind, OwnIds};

/// Nothing says when a server has applied the roots, so it is given this long.
const APPLYING: Duration = Duration::from_millis(100);
/// The longest that a call is held, whatever the server and the client do.
const PATIENCE: Duration = Duration::from_secs(3);

/// The same server, behind the gate.
pub fn guard(server: Link) -> Link {
    let (link, port) = Link::pair();
    tokio::spawn(relay(port, server));
    link
}

#[derive(Default)]
struct Gate {
    ids: OwnIds,
    has_roots: bool,
    /// By its answer, a server that wants the roots has asked for them.
    ping: Option<Id>,
    question: Option<Id>,
    applied: Option<Instant>,
    held: Vec<Message>,
    held_since: Option<Instant>,
}

impl Gate {
    fn is_shut(&self, now: Instant) -> bool {
        self.ping.is_some() || self.question.is_some() || self.applied.is_some_and(|applied| now < applied)
    }

    /// When the held calls go, unless a message lets them go sooner.
    fn deadline(&self) -> Option<Instant> {
        let latest = self.held_since? + PATIENCE;
        Some(self.applied.filter(|_| self.ping.is_none() && self.question.is_none()).unwrap_or(latest))
    }

    /// Returns what to send now, and a ping to send after it.
    fn on_client_message(&mut self, message: Message, now: Instant) -> (Option<Message>, Option<Message>) {
        let method = message.method();
        let is_call = message.request_id().is_some() && ListKind::listed_by(&method).is_none();
        if method == mcp::INITIALIZE {
            self.has_roots = Introduction::of(&message).is_some_and(|client| client.has_capability("roots"));
        } else if self.has_roots
            && message.origin() == Origin::Weir
            && matches!(&*method, mcp::INITIALIZED | mcp::ROOTS_CHANGED)
        {
            let ping = Message::request(self.ping.insert(self.ids.issue()), mcp::PING, "{}");
            return (Some(message), Some(ping));
        } else if self.question.is_some() && message.reply_id() == self.question {
            (self.question, self.applied) = (None, Some(now + APPLYING));
        } else if (is_call && self.is_shut(now))
            || ((is_call || method == mcp::CANCELLED) && !self.held.is_empty())
        {
            self.held_since.get_or_insert(now);
            self.held.push(message);
            return (None, None);
        }
        (Some(message), None)
    }

    fn on_server_message(&mut self, message: Message) -> Event {
        if message.reply_id().is_some_and(|id| self.ids.owns(&id)) {
            self.ping.take_if(|ping| message.id().as_ref() == Some(ping));
            return Event::Aside(Direction::ToClient, message);
        }
        if self.ping.is_some() && message.method() == mcp::ROOTS_LIST {
            self.question = message.id();
        }
        self.question.take_if(|question| mcp::cancelled_id(&message).as_ref() == Some(question));
        Event::Message(message)
    }

    fn release(&mut self, now: Instant) -> Vec<Message> {
        if self.held_since.is_some_and(|since| self.is_shut(now) && now < since + PATIENCE) {
            return Vec::new();
        }
        if self.held_since.take().is_some() {
            (self.ping, self.question, self.applied) = (None, None, None);
        }
        std::mem::take(&mut self.held)
    }
}

async fn relay(mut client: Port, server: Link) {
    let (mut gate, mut commands, mut events) = (Gate::default(), Some(server.commands), server.events);
    let mut abandoned = pin!(client.commands.abandoned());
    loop {
        let full = commands.as_ref().filter(|commands| commands.is_full());
        tokio::select! {
            command = client.commands.recv(), if commands.is_some() && full.is_none() => match (command, &commands) {
                (Some(Command::Send(message)), Some(commands)) => {
                    let (message, ping) = gate.on_client_message(message, Instant::now());
                    ping.iter().for_each(|ping| client.events.send(Event::Aside(Direction::ToServer, ping.clone())));
                    message.into_iter().chain(ping).for_each(|message| commands.send(Command::Send(message)));
                }
                (Some(command), Some(commands)) => commands.send(command),
                _ => commands = None,
            },
            event = events.recv(), if !client.events.is_full() => match event {
                Some(Event::Message(message)) => client.events.send(gate.on_server_message(message)),
                Some(event) => client.events.send(event),
                None => return,
            },
            () = client.events.room(), if client.events.is_full() => {}
            () = async { if let Some(full) = full { full.room().await } }, if full.is_some() => {}
            () = &mut abandoned, if full.is_some() => commands = None,
            () = crate::clock::until(gate.deadline()), if gate.held_since.is_some() => {}
        }
        if let Some(commands) = commands.as_ref().filter(|_| gate.held_since.is_some()) {
            gate.release(Instant::now())
                .into_iter()
                .for_each(|message| commands.send(Command::Send(message)));
        }
    }
}
