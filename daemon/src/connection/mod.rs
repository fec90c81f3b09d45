//! One client's conversation, from its first message until its servers have ended and its log is complete.
//!
//! A connection reads from a side only while the other has room, so a slow reader holds back its own
//! connection and no other.

mod accounts;
pub mod attach;
mod exchanges;
mod lists;
mod pipeline;
mod recorder;
mod resume;
mod session;
pub mod stream;
mod tidy;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use weir_proto::{Message, frame};

use self::session::Session;
use crate::config::Plan;
use crate::queue::{self, Receiver, Sender, Weighed};
use crate::registry::Dismissal;
use crate::services::Services;
use crate::upstream::{Command, Event, Link};

/// What the client's side of a connection tells it. Dropping the sender means that the client has gone.
pub enum Input {
    Message(Message),
    /// The skeleton of a message that was too large.
    Oversize(Message),
    /// The client has closed its end, but may still be reading.
    Finish,
    Signal(i32),
    /// End once every request is answered, or after this long.
    Drain(Duration),
}

impl Weighed for Input {
    fn weight(&self) -> usize {
        if let Self::Message(message) = self { message.weight() } else { 0 }
    }
}

/// Who the client is, as far as its side knows.
#[derive(Default)]
pub struct Client {
    pub pid: Option<u32>,
    pub resume: Option<frame::Resume>,
    /// Only connections with one scope can read each other's stored results.
    pub results_scope: String,
    /// Whether it is one of Weir's own commands, with no model behind it.
    pub is_script: bool,
}

/// The client's side of a running connection.
pub struct Connection {
    pub inputs: Sender<Input>,
    /// Messages, stderr and errors, and last of all how the server ended.
    pub events: Receiver<Event>,
    pub dismissal: Dismissal,
}

impl Connection {
    pub fn start(services: &Arc<Services>, plan: Plan, client: Client) -> Result<Self> {
        let ((inputs, from_client), (to_client, events)) = (queue::channel(), queue::channel());
        let (session, dismissal) = Session::new(services, Arc::new(plan), client, to_client)?;
        services.connections.spawn(session.run(from_client));
        Ok(Self { inputs, events, dismissal })
    }
}

/// A connection for a client inside this process, which sees it as it would see a server. Its stored
/// results are its own.
pub fn open(services: &Arc<Services>, plan: Plan) -> Result<Link> {
    open_as(services, plan, Client::default())
}

pub fn open_as(services: &Arc<Services>, plan: Plan, client: Client) -> Result<Link> {
    let client = Client { results_scope: crate::random::hex(16), ..client };
    let Connection { inputs, events, mut dismissal } = Connection::start(services, plan, client)?;
    let (commands, mut commanded) = queue::channel();
    tokio::spawn(async move {
        loop {
            let input = tokio::select! {
                command = commanded.recv() => match command {
                    Some(Command::Send(message)) => Input::Message(message),
                    Some(Command::Finish) => Input::Finish,
                    Some(Command::Signal(signal)) => Input::Signal(signal),
                    None => return,
                },
                (_, patience) = dismissal.wait() => Input::Drain(patience),
            };
            inputs.send(input);
            inputs.room().await;
        }
    });
    Ok(Link { commands, events })
}
