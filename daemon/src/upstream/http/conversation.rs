//! Serves one port. Each message travels in a task of its own, so calls run side by side; only the
//! handshake and notifications hold back what follows them, as their order matters to the server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use weir_proto::frame::Exit;
use weir_proto::mcp::{self, Era, code};
use weir_proto::{Kind, Message};

use super::endpoint::Endpoint;
use super::failure::Failure;
use super::mirror::{self, HEADER_MISMATCH};
use super::pending::{Call, Pending, Reply};
use super::session::{Handshake, Renewal, Session};
use crate::upstream::{Command, Event, Port};

/// Calls on the wire at once. Over HTTP/1.1 each takes a connection.
const MAX_RUNNING: usize = 128;
/// Messages on the wire or waiting for their turn.
const MAX_WAITING: usize = 50_000;
const MAX_WAITING_BYTES: usize = 2 * weir_proto::MAX_MESSAGE_BYTES;
const CROWDED: &str = "50,000 messages or 256 MiB are waiting for this server already; try later";
/// How long a notification that the server is slow to accept holds back later messages.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the server has to accept a notification or a reply, or to answer Weir's own request.
pub const ASIDE_TIMEOUT: Duration = Duration::from_secs(60);
const DELETE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Conversation {
    pub endpoint: Endpoint,
    pub pending: Arc<Pending>,
    /// Whether the server is known to speak only HTTP+SSE.
    pub uses_sse: AtomicBool,
    pub session: Mutex<Arc<Session>>,
    /// `None` until an `initialize` has succeeded.
    pub handshake: Mutex<Option<Handshake>>,
    pub renewal: tokio::sync::Mutex<Renewal>,
    announced: AtomicBool,
    running: Semaphore,
    closed: CancellationToken,
}

pub async fn serve(endpoint: Endpoint, sse: bool, port: Port) -> Exit {
    let Port { mut commands, events } = port;
    let conversation = Arc::new(Conversation {
        endpoint,
        pending: Pending::new(events),
        uses_sse: sse.into(),
        session: Mutex::default(),
        handshake: Mutex::default(),
        renewal: Default::default(),
        announced: false.into(),
        running: Semaphore::new(MAX_RUNNING),
        closed: CancellationToken::new(),
    });
    let mut dispatcher =
        Dispatcher { conversation: conversation.clone(), tasks: JoinSet::new(), bytes: 0, turn: None };
    let mut finishing = false;
    let exit = loop {
        tokio::select! {
            command = commands.recv() => match command {
                Some(Command::Send(message)) => dispatcher.dispatch(message),
                Some(Command::Finish) => {
                    finishing = true;
                    conversation.pending.cancel_listens();
                }
                Some(Command::Signal(signal)) => break Exit::Signal(signal),
                None => break Exit::Code(0),
            },
            Some(done) = dispatcher.tasks.join_next() => dispatcher.bytes -= done.unwrap_or(0),
        }
        if finishing && dispatcher.tasks.is_empty() {
            break Exit::Code(0);
        }
    };
    conversation.closed.cancel();
    dispatcher.tasks.shutdown().await;
    let _ = timeout(DELETE_TIMEOUT, conversation.delete(&conversation.current())).await;
    exit
}

struct Dispatcher {
    conversation: Arc<Conversation>,
    /// Each ends with the size of its message.
    tasks: JoinSet<usize>,
    bytes: usize,
    /// Cancelled once the last message whose order matters has arrived.
    turn: Option<CancellationToken>,
}

impl Dispatcher {
    fn dispatch(&mut self, message: Message) {
        let conversation = self.conversation.clone();
        let pending = &conversation.pending;
        let bytes = message.bytes().len();
        let is_crowded = self.tasks.len() >= MAX_WAITING || self.bytes >= MAX_WAITING_BYTES;
        match (message.kind(), message.id()) {
            (Kind::Request, Some(id)) if is_crowded => {
                let reason = format!("This request was not sent: {CROWDED}.");
                pending.events.send(Event::Message(Message::error(&id, code::INTERNAL_ERROR, &reason)));
            }
            (Kind::Request, Some(id)) => {
                let is_handshake = message.method() == mcp::INITIALIZE;
                let (call, reply) = pending.expect(id, message);
                let (turn, holding) = (self.turn(), is_handshake.then(|| self.hold().drop_guard()));
                self.spawn(bytes, async move {
                    conversation.answer(call, reply, turn).await;
                    drop(holding);
                });
            }
            (Kind::Notification, _) => {
                let cancelled = mcp::cancelled_id(&message);
                let era = cancelled.as_ref().and_then(|id| pending.cancel(id));
                // Without a session, closing the request's stream is the cancellation.
                if cancelled.is_some()
                    && era != Some(Era::Legacy)
                    && conversation.handshake.lock().unwrap().is_none()
                {
                    return;
                }
                // A cancellation takes the place of its request.
                if is_crowded && era.is_none() {
                    return pending
                        .events
                        .send(Event::Error(format!("could not send {}: {CROWDED}", message.method())));
                }
                let (turn, holding) = (self.turn(), cancelled.is_none().then(|| self.hold().drop_guard()));
                self.spawn(bytes, async move {
                    turn.await;
                    let mut telling = std::pin::pin!(conversation.tell(&message));
                    if timeout(ORDER_TIMEOUT, &mut telling).await.is_err() {
                        drop(holding);
                        telling.await;
                    }
                });
            }
            // The server may be holding up the handshake for this very reply.
            (Kind::Result | Kind::Error, _) => {
                if let Some(reply) = pending.questions.for_server(message) {
                    self.spawn(bytes, async move { conversation.tell(&reply).await });
                }
            }
            (Kind::Batch, _) => {
                let members = message.members().into_iter().filter(|member| member.kind() != Kind::Batch);
                members.for_each(|member| self.dispatch(member));
            }
            _ if message.text().trim().is_empty() => {}
            (kind, _) => {
                const REASON: &str = "the client sent a line that is not a JSON-RPC message";
                let code = if kind == Kind::Stray { code::PARSE_ERROR } else { code::INVALID_REQUEST };
                let skeleton = message.skeleton();
                pending.events.send(match skeleton.id().filter(|_| !skeleton.is_reply()) {
                    Some(id) => Event::Message(Message::error(&id, code, REASON)),
                    None => Event::Error(REASON.to_owned()),
                });
            }
        }
    }

    fn spawn(&mut self, bytes: usize, task: impl Future<Output = ()> + Send + 'static) {
        self.bytes += bytes;
        self.tasks.spawn(task.map(move |()| bytes));
    }

    /// Waits for the earlier messages whose order matters.
    fn turn(&self) -> impl Future<Output = ()> + use<> {
        let turn = self.turn.clone();
        async move {
            if let Some(turn) = turn {
                turn.cancelled().await;
            }
        }
    }

    /// Holds back later messages until the token is cancelled.
    fn hold(&mut self) -> CancellationToken {
        self.turn.insert(CancellationToken::new()).clone()
    }
}

impl Conversation {
    /// Sees to it that a request of the client's gets its one reply, unless it is cancelled.
    async fn answer(self: &Arc<Self>, call: Call, reply: Reply, turn: impl Future<Output = ()>) {
        let method = call.request.method();
        let exchange = async {
            turn.await;
            let _running = if method == mcp::LISTEN { None } else { self.running.acquire().await.ok() };
            // Each of these is boxed, so that a call takes little memory while it waits for its turn.
            match call.era {
                _ if method == mcp::INITIALIZE => Box::pin(self.open(&call)).await,
                Era::Legacy => Box::pin(self.call_in_session(&call)).await,
                Era::Modern => Box::pin(self.call_stateless(&call)).await,
            }
        };
        match until_reply(reply, exchange).await {
            Ok(Some(reply)) if reply.kind() == Kind::Result => {
                self.announce();
                if call.era == Era::Legacy || method == mcp::INITIALIZE {
                    self.remember(&call.request, &reply);
                }
            }
            Ok(_) => {}
            Err(failure) => {
                let reply = if method == mcp::DISCOVER && failure.suggests_older_server() {
                    // Every client takes this code as its cue to send `initialize`.
                    Message::error(
                        &call.id,
                        code::METHOD_NOT_FOUND,
                        &Box::pin(self.endpoint.explain(&failure)).await,
                    )
                } else {
                    Box::pin(self.endpoint.reply(&call.id, &failure)).await
                };
                self.pending.deliver(reply, Some(&call));
            }
        }
    }

    async fn call_stateless(self: &Arc<Self>, call: &Call) -> Result<(), Failure> {
        if self.uses_sse.load(Relaxed) {
            return Err(Failure::OnlySse);
        }
        match &*call.request.method() {
            mcp::LISTEN => return self.listen(call).await,
            mcp::TOOLS_CALL => {}
            _ => return self.post_stateless(call, &[]).await,
        }
        let list = |params: String| async move {
            let (call, reply) = self.pending.expect_aside(mcp::TOOLS_LIST, &params);
            timeout(ASIDE_TIMEOUT, until_reply(reply, self.post_stateless(&call, &[]))).await.ok()?.ok()?
        };
        let params = self.pending.marked.of(&call.request, false, list).await;
        let outcome = self.post_stateless(call, &params).await;
        if outcome.as_ref().err().and_then(|failure| failure.refusal()?.code()) == Some(HEADER_MISMATCH) {
            let current = self.pending.marked.of(&call.request, true, list).await;
            if current != params {
                return self.post_stateless(call, &current).await;
            }
        }
        outcome
    }

    /// Sends a notification or a reply. Nothing answers those, so a failure is only reported.
    async fn tell(self: &Arc<Self>, message: &Message) {
        let session = self.current();
        if session.has_ended() {
            return;
        }
        let has_handshake = self.handshake.lock().unwrap().is_some();
        let is_stateless = message.kind() == Kind::Notification
            && (Era::of(message) == Era::Modern || !has_handshake && self.announced.load(Relaxed));
        let headers = if is_stateless { mirror::headers(message, &[]) } else { Default::default() };
        let outcome = self.post_unanswered(message, headers, &session).await;
        let is_initialized = message.method() == mcp::INITIALIZED;
        match outcome {
            Ok(()) if is_initialized => self.open_push_stream(&session),
            Ok(()) => {}
            Err(failure) => {
                if has_handshake && (is_initialized || session.is_refused(&failure)) {
                    session.ended.cancel();
                }
                let what = if message.is_reply() { "a reply".into() } else { message.method() };
                let reason = self.endpoint.explain(&failure).await;
                self.pending.events.send(Event::Error(format!("could not send {what}: {reason}")));
            }
        }
    }

    fn announce(&self) {
        if !self.announced.swap(true, Relaxed) {
            let transport = if self.uses_sse.load(Relaxed) { "SSE" } else { "StreamableHTTP" };
            self.info(format!("Connected using {transport} transport"));
        }
    }

    pub fn info(&self, text: impl Into<String>) {
        self.pending.events.send(Event::Info(text.into()));
    }

    /// Runs `work` until it is done or the conversation closes.
    pub fn in_background(&self, work: impl Future<Output: Send> + Send + 'static) {
        let closed = self.closed.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => {}
                _ = work => {}
            }
        });
    }
}

/// Runs an exchange until its request is settled, on whichever stream, or cancelled (`None`).
pub async fn until_reply(
    mut reply: Reply,
    exchange: impl Future<Output = Result<(), Failure>>,
) -> Result<Option<Message>, Failure> {
    tokio::select! {
        biased;
        reply = &mut reply => Ok(reply.ok()),
        outcome = Box::pin(exchange) => outcome.map(|()| reply.try_recv().ok()),
    }
}
