//! Streamable HTTP: a POST for each message, whose answer is JSON or a stream of events, and the streams
//! that stay open for what the server says unasked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response};
use tokio::time::{Instant, sleep, timeout};
use weir_proto::{Kind, Message, mcp};

use super::body::{self, Broken, Documents, EVENT_STREAM, Events, JSON};
use super::conversation::{ASIDE_TIMEOUT, Conversation, until_reply};
use super::endpoint::Request;
use super::failure::Failure;
use super::mirror::{self, Param};
use super::pending::Call;
use super::session::Session;
use crate::protocol::{on_stream, stream_of};

/// How many reconnections in a row may bring nothing. The delay doubles with each.
const MAX_ATTEMPTS: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(200);
/// The least delay, whatever the server asks for.
const MIN_DELAY: Duration = Duration::from_millis(20);
/// A stream that lasted this long was working, even if it was silent.
pub const STEADY: Duration = Duration::from_secs(5);
/// How long an answered request's stream is read on, so that its connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of a body that is no reply is searched for words to repeat.
const QUOTED_BYTES: usize = 1 << 16;

/// The place reached in a stream, which outlasts the connections that carry it.
#[derive(Default)]
pub struct Cursor {
    last_id: Option<HeaderValue>,
    /// The delay that the server asked for.
    retry: Option<Duration>,
    attempts: u32,
    acknowledged: bool,
}

impl Cursor {
    /// Takes account of a connection that has just ended.
    fn note_connection(&mut self, opened: Instant) {
        // A server that names a delay is being polled, and may well have nothing to say.
        if opened.elapsed() >= STEADY || self.retry.is_some_and(|retry| retry >= FIRST_DELAY) {
            self.attempts = 0;
        }
    }

    /// Waits before a reconnection. Returns false when it is time to give up.
    async fn pause(&mut self) -> bool {
        if self.attempts >= MAX_ATTEMPTS {
            return false;
        }
        let backoff = FIRST_DELAY * (1 << self.attempts);
        let least = if self.attempts == 0 { MIN_DELAY } else { backoff };
        sleep(self.retry.unwrap_or(backoff).max(least)).await;
        self.attempts += 1;
        true
    }
}

/// Why a connection stopped before the reply.
enum Stop {
    /// It may be picked up again.
    Cut(Failure),
    Final(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        if failure.is_passing() { Self::Cut(failure) } else { Self::Final(failure) }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        let (Stop::Cut(failure) | Stop::Final(failure)) = stop;
        failure
    }
}

impl Conversation {
    async fn post(
        &self,
        message: &Message,
        mut headers: HeaderMap,
        session: Option<&Session>,
    ) -> Result<Response, Failure> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let url = session.and_then(|session| session.inbox.as_ref()).unwrap_or(&self.endpoint.url);
        let body = Some(message.bytes().slice(..message.bytes().trim_ascii_end().len()));
        self.endpoint.send(Request { method: Method::POST, url, headers, session, body }).await
    }

    /// Opens a stream with GET. `None` means that the server answered with something else.
    pub async fn get(&self, session: Option<&Session>, cursor: &Cursor) -> Result<Option<Response>, Failure> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        if let Some(id) = &cursor.last_id {
            headers.insert("last-event-id", id.clone());
        }
        let request = Request { method: Method::GET, url: &self.endpoint.url, headers, session, body: None };
        let response = self.endpoint.send(request).await?;
        Ok(body::has_type(response.headers(), EVENT_STREAM).then_some(response))
    }

    /// Posts a notification or a reply. Any 2xx will do, whatever its body.
    pub async fn post_unanswered(
        &self,
        message: &Message,
        headers: HeaderMap,
        session: &Session,
    ) -> Result<(), Failure> {
        let silent = |_| Failure::Unknown("the server did not accept the message in time".to_owned());
        self.discard(
            timeout(ASIDE_TIMEOUT, self.post(message, headers, Some(session))).await.map_err(silent)??,
        );
        Ok(())
    }

    /// Reads a body that says nothing, so that its connection can be used again.
    fn discard(&self, response: Response) {
        if response.content_length() != Some(0) {
            self.in_background(timeout(DRAIN_TIMEOUT, body::text(response, 1 << 16)));
        }
    }

    pub async fn post_stateless(self: &Arc<Self>, call: &Call, params: &[Param]) -> Result<(), Failure> {
        let response = self.post(&call.request, mirror::headers(&call.request, params), None).await?;
        Ok(self.read_answer(response, call, &mut Cursor::default()).await?)
    }

    /// Posts a request and reads its answer. A stream whose events have ids is resumed where it broke.
    pub async fn post_in_session(self: &Arc<Self>, call: &Call, session: &Session) -> Result<(), Failure> {
        let response = self.post(&call.request, HeaderMap::new(), Some(session)).await?;
        if session.inbox.is_some() {
            self.discard(response);
            // The reply comes on the session's own stream, or never.
            session.ended.cancelled().await;
            return Err(Failure::Unknown("the server's event stream ended".to_owned()));
        }
        if call.request.method() == mcp::INITIALIZE {
            session.adopt_id(&response);
        }
        let mut cursor = Cursor::default();
        let mut outcome = self.read_answer(response, call, &mut cursor).await;
        while matches!(outcome, Err(Stop::Cut(_))) && cursor.last_id.is_some() && cursor.pause().await {
            match self.get(Some(session), &cursor).await {
                Ok(Some(response)) => outcome = self.read_events(response, Some(call), &mut cursor).await,
                Err(failure) if failure.is_passing() => {}
                // The break is what counts. A refusal would pass for proof that the call never ran.
                Ok(None) | Err(_) => break,
            }
        }
        Ok(outcome?)
    }

    /// Holds a `subscriptions/listen` open. It changes nothing on the server, so it can be sent again.
    pub async fn listen(self: &Arc<Self>, call: &Call) -> Result<(), Failure> {
        let mut cursor = Cursor::default();
        loop {
            let outcome = match self.post(&call.request, mirror::headers(&call.request, &[]), None).await {
                Ok(response) => self.read_answer(response, call, &mut cursor).await,
                Err(failure) => Err(failure.into()),
            };
            if !(matches!(outcome, Err(Stop::Cut(_))) && cursor.acknowledged && cursor.pause().await) {
                return Ok(outcome?);
            }
            self.info("The subscription's stream was cut; listening again");
        }
    }

    /// Keeps the session's GET stream open, if the server offers one.
    pub fn open_push_stream(self: &Arc<Self>, session: &Arc<Session>) {
        if session.inbox.is_some() {
            return;
        }
        let (this, session, ended) = (self.clone(), session.clone(), session.ended.clone());
        self.in_background(ended.run_until_cancelled_owned(async move {
            let mut cursor = Cursor::default();
            loop {
                match this.get(Some(&session), &cursor).await {
                    Ok(Some(response)) => {
                        if let Err(Stop::Final(failure)) = this.read_events(response, None, &mut cursor).await
                        {
                            this.info(this.endpoint.explain(&failure).await);
                            // Resuming would bring the same event again.
                            cursor.last_id = None;
                        }
                    }
                    Err(failure) if failure.is_passing() => {}
                    // A stream that is refused from the start is not on offer.
                    Ok(None) | Err(_) if cursor.attempts == 0 => return,
                    Err(failure) if session.is_refused(&failure) => return this.check_session(session),
                    Ok(None) | Err(_) => break,
                }
                if !cursor.pause().await {
                    break;
                }
            }
            session.push_is_down.store(true, Relaxed);
        }));
    }

    /// A server that refuses to go on with a stream may have forgotten the session, or only the stream. A ping
    /// tells which, and renews the session for a client that only listens.
    fn check_session(self: &Arc<Self>, session: Arc<Session>) {
        let this = self.clone();
        self.in_background(async move {
            let (ping, reply) = this.pending.expect_aside(mcp::PING, "{}");
            let _ = timeout(ASIDE_TIMEOUT, until_reply(reply, this.call_in_session(&ping))).await;
            session.push_is_down.store(true, Relaxed);
        });
    }

    async fn read_answer(
        self: &Arc<Self>,
        response: Response,
        call: &Call,
        cursor: &mut Cursor,
    ) -> Result<(), Stop> {
        if body::has_type(response.headers(), EVENT_STREAM) {
            return self.read_events(response, Some(call), cursor).await;
        }
        let (status, opened) = (response.status(), Instant::now());
        let (mut documents, mut found) = (Documents::new(response), None);
        let failure = loop {
            self.pending.events.room().await;
            match documents.next().await {
                Ok(Some(message)) if self.pass_on(message.clone(), Some(call), cursor) => {
                    self.discard(documents.response);
                    return Ok(());
                }
                Ok(Some(message)) if message.kind() == Kind::Notification => {}
                Ok(Some(message)) => found = Some(message),
                Ok(None) => {
                    let text = found.as_ref().map_or("nothing", Message::text);
                    let text = self.endpoint.quote(&text[..text.floor_char_boundary(QUOTED_BYTES)]);
                    break Failure::Unknown(format!("in place of a reply, HTTP {status} brought {text}"));
                }
                Err(broken) => break broken.into(),
            }
        };
        cursor.note_connection(opened);
        Err(Stop::Cut(failure))
    }

    /// Delivers a message from the stream of `call`. Returns whether that settled it.
    fn pass_on(&self, mut message: Message, call: Option<&Call>, cursor: &mut Cursor) -> bool {
        if message.method() == mcp::LISTEN_ACKNOWLEDGED && std::mem::replace(&mut cursor.acknowledged, true) {
            return false;
        }
        let listen = call.filter(|call| call.request.method() == mcp::LISTEN);
        if let Some(listen) = listen.filter(|listen| mcp::cancelled_id(&message).as_ref() == Some(&listen.id))
        {
            self.pending.deliver(message, None);
            self.pending.cancel(&listen.id);
            return true;
        }
        // Over HTTP the stream shows whose a message is, so a server can misspell the id unnoticed.
        if let Some(call) = listen
            && message.kind() == Kind::Notification
            && stream_of(&message).as_ref() != Some(&call.id)
        {
            message = on_stream(&message, &call.id);
        }
        if matches!(message.kind(), Kind::Request | Kind::Notification) {
            cursor.attempts = 0;
        }
        self.pending.deliver(message, call)
    }

    /// Passes events on until `call` is settled or the connection ends.
    async fn read_events(
        self: &Arc<Self>,
        response: Response,
        call: Option<&Call>,
        cursor: &mut Cursor,
    ) -> Result<(), Stop> {
        let (mut events, opened) = (Events::new(response), Instant::now());
        let broken = loop {
            self.pending.events.room().await;
            let event = match events.next().await {
                Ok(event) => event,
                Err(broken) => break broken,
            };
            if body::event_endpoint(&event).is_some() && call.is_some() {
                return Err(Stop::Final(Failure::OnlySse));
            }
            if let Some(id) = &event.id {
                let id = id.parse().ok().filter(|id: &HeaderValue| !id.is_empty());
                if std::mem::replace(&mut cursor.last_id, id) != cursor.last_id {
                    cursor.attempts = 0;
                }
            }
            cursor.retry = event.retry.map(Duration::from_millis).or(cursor.retry);
            let Some(message) = body::event_message(event) else { continue };
            if self.pass_on(message, call, cursor) {
                self.drain(events);
                return Ok(());
            }
        };
        cursor.note_connection(opened);
        Err(if matches!(broken, Broken::Cut(_)) {
            Stop::Cut(broken.into())
        } else {
            Stop::Final(broken.into())
        })
    }

    fn drain(&self, mut events: Events) {
        let pending = self.pending.clone();
        self.in_background(timeout(DRAIN_TIMEOUT, async move {
            while let Ok(event) = events.next().await {
                if let Some(message) = body::event_message(event) {
                    pending.deliver(message, None);
                    pending.events.room().await;
                }
            }
        }));
    }
}
