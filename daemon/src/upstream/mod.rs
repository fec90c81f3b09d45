//! Reaching a server. Every transport is a task behind a [`Link`], and so is a pool of managed servers,
//! so the rest of Weir cannot tell them apart.

pub mod http;
mod last_words;
pub mod managed;
pub mod stdio;
mod warm_up;

use std::sync::Arc;

use bytes::Bytes;
use weir_proto::Message;
use weir_proto::frame::Exit;

use self::managed::Membership;
use crate::config::{Plan, ServerPlan};
use crate::identity::Identity;
use crate::launch::{Launch, Target};
use crate::log::Direction;
use crate::queue::{self, Weighed};
use crate::services::Services;

/// What the owner of a link asks of it. Dropping every sender means: stop the server now.
#[derive(Debug)]
pub enum Command {
    Send(Message),
    /// The client has closed its end. The server answers what it still owes, then ends.
    Finish,
    /// Pass the client's signal on, then stop the server.
    Signal(i32),
}

/// What a link reports.
#[derive(Clone, Debug)]
pub enum Event {
    /// A local server's process has started.
    Started {
        pid: u32,
    },
    Message(Message),
    /// The skeleton of a message that was too large to pass.
    Oversize(Message),
    Stderr(Bytes),
    /// A message that Weir exchanged with the server out of the client's sight. It is only logged.
    Aside(Direction, Message),
    /// For the log, as `info`.
    Info(String),
    /// For the log, as `error`, and for the client's stderr.
    Error(String),
    /// The last event. Requests that are still unanswered will stay so.
    Closed(Exit),
}

/// The owner's end of a conversation with one server.
pub struct Link {
    pub commands: queue::Sender<Command>,
    pub events: queue::Receiver<Event>,
}

/// The transport's end. It waits for `events.room()` before it reads more from its server.
pub struct Port {
    pub commands: queue::Receiver<Command>,
    pub events: queue::Sender<Event>,
}

/// A connection's link to one of its servers: a seat in a pool, or a transport of its own. `is_replayed` says
/// that Weir and not the client will do the handshake, as a pool always does.
pub fn open(
    services: &Arc<Services>,
    plan: &Plan,
    server: &ServerPlan,
    identity: &Identity,
    is_replayed: bool,
) -> (Link, Option<Membership>) {
    if plan.is_managed(server) {
        let (link, membership) = managed::join(services, server, identity);
        return (link, Some(membership));
    }
    let (link, port) = Link::pair();
    tokio::spawn(run(services.clone(), server.launch.clone(), port));
    (if is_replayed { warm_up::guard(link) } else { link }, None)
}

/// Starts or contacts the server of `launch`, serves `port` from it, and tells of its start and its end.
async fn run(services: Arc<Services>, launch: Arc<Launch>, port: Port) {
    let events = port.events.clone();
    let on_start = |pid| {
        services.events.started(&launch.name, pid);
        events.send(Event::Started { pid });
        events.send(Event::Info(format!("Started {} (pid {pid})", launch.words().join(" "))));
    };
    // Boxed, so that a task has the size of its own transport.
    let exit = match &launch.target {
        Target::Remote(remote) => Box::pin(services.remotes.serve(&launch, remote, port)).await,
        Target::Command { program, args } => {
            Box::pin(stdio::serve(program, args, &launch.context, port, on_start)).await
        }
    };
    services.events.exited(&launch.name, exit);
    events.send(Event::Closed(exit));
}

impl Link {
    pub fn pair() -> (Self, Port) {
        let (commands, commanded) = queue::channel();
        let (reported, events) = queue::channel();
        (Self { commands, events }, Port { commands: commanded, events: reported })
    }
}

impl Weighed for Command {
    fn weight(&self) -> usize {
        match self {
            Self::Send(message) => message.weight(),
            Self::Finish | Self::Signal(_) => 0,
        }
    }
}

impl Weighed for Event {
    fn weight(&self) -> usize {
        match self {
            Self::Message(message) | Self::Aside(_, message) => message.weight(),
            Self::Stderr(bytes) => bytes.len(),
            _ => 0,
        }
    }
}
