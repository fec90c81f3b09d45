//! The clients of the endpoint. Each has a link, and so servers and stored results, of its own.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message};

use super::access::Caller;
use super::routes::{Routed, Routes};
use crate::queue::{self, Receiver};
use crate::upstream::http::tools::MarkedArguments;
use crate::upstream::{Command, Event, Link};

/// How long a stream may go unread before it is given up, since it holds back its client's others.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What tells one client from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Session(Caller, String),
    /// A stateless request names no session. It is known by its address and by what it says of itself.
    Stateless(Caller, Option<IpAddr>, blake3::Hash),
}

impl Key {
    fn caller(&self) -> Caller {
        let (Self::Session(caller, _) | Self::Stateless(caller, ..)) = self;
        *caller
    }
}

pub struct Client {
    era: Era,
    /// `None` once the client has ended. Dropping it stops the client's servers.
    commands: Mutex<Option<queue::Sender<Command>>>,
    routes: Mutex<Routes>,
    /// The number of open responses, and when that last changed.
    activity: watch::Sender<(usize, Instant)>,
    ended: CancellationToken,
    pub marked: MarkedArguments,
}

/// The messages of one HTTP response. It ends after the last reply that it owes.
pub struct Exchange {
    pub messages: Receiver<Message>,
    client: Arc<Client>,
    /// The ids that the link knows its requests under.
    keys: Vec<Id>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.client.count(-1);
        // In a session a lost connection cancels nothing; without one, it is how to cancel.
        if self.client.era == Era::Modern {
            for key in self.keys.iter().filter(|key| self.client.routes.lock().unwrap().close(key)) {
                self.client.send(mcp::cancellation(key, "the client closed the request's stream"));
            }
        }
    }
}

impl Client {
    /// Passes a POST's messages on, once the link has room for them.
    pub async fn post(self: &Arc<Self>, messages: Vec<Message>, can_stream: bool) -> Exchange {
        let (response, mut exchange) = self.exchange();
        let commands = self.commands.lock().unwrap().clone();
        if let Some(commands) = commands {
            self.ended.run_until_cancelled(commands.room()).await;
        }
        let mut routes = self.routes.lock().unwrap();
        for message in messages {
            let Some(id) = message.request_id() else {
                mcp::cancelled_id(&message).inspect(|id| _ = routes.close(id));
                self.send(message);
                continue;
            };
            match routes.open(id.clone(), message, response.clone(), can_stream) {
                Ok(request) => {
                    exchange.keys.extend(request.id());
                    self.send(request);
                }
                Err(reason) => response.send(Message::error(&id, mcp::code::INVALID_REQUEST, &reason)),
            }
        }
        if self.ended.is_cancelled() {
            routes.fail_all("the session has ended");
        }
        exchange
    }

    /// Opens the session's stream for what the server says unasked.
    pub fn listen(self: &Arc<Self>) -> Exchange {
        let (stream, exchange) = self.exchange();
        self.routes.lock().unwrap().open_push(stream);
        exchange
    }

    fn exchange(self: &Arc<Self>) -> (queue::Sender<Message>, Exchange) {
        let (sender, messages) = queue::channel();
        self.count(1);
        (sender, Exchange { messages, client: self.clone(), keys: Vec::new() })
    }

    fn count(&self, change: isize) {
        self.activity
            .send_modify(|(open, at)| (*open, *at) = (open.saturating_add_signed(change), Instant::now()));
    }

    fn send(&self, message: Message) {
        if let Some(commands) = &*self.commands.lock().unwrap() {
            commands.send(Command::Send(message));
        }
    }

    pub fn end(&self, reason: &str) {
        self.ended.cancel();
        self.commands.lock().unwrap().take();
        self.routes.lock().unwrap().fail_all(reason);
    }

    /// Routes what the link says until it closes.
    async fn pump(&self, events: &mut Receiver<Event>) {
        let mut reason = "the server has stopped".to_owned();
        while let Some(event) = events.recv().await {
            match event {
                Event::Message(batch) if batch.kind() == Kind::Batch => {
                    for member in batch.members() {
                        self.route(member).await;
                    }
                }
                Event::Message(message) => self.route(message).await,
                Event::Error(error) => reason = error,
                Event::Closed(_) => break,
                _ => {}
            }
        }
        self.end(&reason);
    }

    async fn route(&self, message: Message) {
        let routed = self.routes.lock().unwrap().route(message);
        match routed {
            Routed::Refuse(error) => self.send(error),
            Routed::Streamed(stream) if stream.is_full() => {
                if timeout(STALL_TIMEOUT, self.ended.run_until_cancelled(stream.room())).await.is_err() {
                    let stalled = self.routes.lock().unwrap().drop_stalled();
                    stalled
                        .iter()
                        .for_each(|key| self.send(mcp::cancellation(key, "the client stopped reading")));
                }
            }
            Routed::Streamed(_) | Routed::Done => {}
        }
    }

    fn idle_since(&self) -> Option<Instant> {
        let (open, since) = *self.activity.borrow();
        (open == 0).then_some(since)
    }

    /// Waits until no response has been open for `limit`.
    async fn idle(&self, limit: Duration) {
        let mut activity = self.activity.subscribe();
        loop {
            let Ok((_, since)) = activity.wait_for(|(open, _)| *open == 0).await.map(|now| *now) else {
                return;
            };
            if since.elapsed() >= limit {
                return;
            }
            sleep(limit.saturating_sub(since.elapsed())).await;
        }
    }
}

pub struct Clients {
    by_key: Mutex<HashMap<Key, Arc<Client>>>,
    open_link: Box<dyn Fn() -> anyhow::Result<Link> + Send + Sync>,
    max: usize,
    idle_limit: Duration,
    is_stopping: AtomicBool,
}

impl Clients {
    pub fn new(
        open_link: impl Fn() -> anyhow::Result<Link> + Send + Sync + 'static,
        max: usize,
        idle_limit: Duration,
    ) -> Self {
        let open_link = Box::new(open_link);
        Self { by_key: Mutex::default(), open_link, max, idle_limit, is_stopping: false.into() }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Client>> {
        self.by_key.lock().unwrap().get(key).filter(|client| !client.ended.is_cancelled()).cloned()
    }

    /// The client with this key, new if need be, or why there can be no other.
    pub fn get_or_open(&self, key: &Key) -> anyhow::Result<Arc<Client>> {
        if let Some(client) = self.get(key) {
            return Ok(client);
        }
        let mut by_key = self.by_key.lock().unwrap();
        by_key.retain(|_, client| !client.ended.is_cancelled());
        ensure!(!self.is_stopping.load(Relaxed), "weir serve is stopping");
        if by_key.len() >= self.max {
            // Many clients leave without a word. A caller may displace its own, never another's.
            let own = by_key.iter().filter(|(other, _)| other.caller() == key.caller());
            let idle = own.filter_map(|(_, client)| Some((client.idle_since()?, client)));
            let (_, oldest) = idle
                .min_by_key(|(since, _)| *since)
                .context("the endpoint has all the clients that --max-clients allows; try again later")?;
            oldest.end("a newer client took this one's place");
        }
        let Link { commands, mut events } = (self.open_link)()?;
        let era = if matches!(key, Key::Session(..)) { Era::Legacy } else { Era::Modern };
        let client = Arc::new(Client {
            era,
            commands: Mutex::new(Some(commands)),
            routes: Mutex::new(Routes::new(era)),
            activity: watch::Sender::new((0, Instant::now())),
            ended: CancellationToken::new(),
            marked: MarkedArguments::default(),
        });
        by_key.insert(key.clone(), client.clone());
        let (this, idle_limit) = (client.clone(), self.idle_limit);
        tokio::spawn(async move {
            let mut pumping = std::pin::pin!(this.pump(&mut events));
            tokio::select! {
                () = &mut pumping => {}
                () = this.idle(idle_limit) => {
                    this.end("the session was idle for too long");
                    pumping.await;
                }
            }
        });
        Ok(client)
    }

    pub fn admit_no_more(&self) {
        self.is_stopping.store(true, Relaxed);
    }
}
