//! Sessions of the `initialize` era: opening one over either transport, and opening another out of the
//! client's sight when the server has forgotten it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Response};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;
use weir_proto::listing::Listing;
use weir_proto::{Kind, Message, mcp};

use super::conversation::{ASIDE_TIMEOUT, Conversation, until_reply};
use super::endpoint::Request;
use super::failure::Failure;
use super::mirror::{SESSION, VERSION};
use super::pending::Call;
use crate::log::Direction;
use crate::protocol::ListKind;
use crate::upstream::Event;

#[derive(Default)]
pub struct Session {
    /// The id, and the origin that gave it.
    id: OnceLock<(HeaderValue, url::Origin)>,
    version: OnceLock<HeaderValue>,
    /// Where messages go, over HTTP+SSE.
    pub inbox: Option<Url>,
    /// Cancelled once the server is known to have forgotten the session.
    pub ended: CancellationToken,
    /// Set while the GET stream is given up for an outage, so that the next answered call reopens it.
    pub push_is_down: AtomicBool,
}

impl Session {
    pub fn with_inbox(inbox: Url) -> Self {
        Self { inbox: Some(inbox), ..Self::default() }
    }

    pub fn add_headers(&self, headers: &mut HeaderMap, to: &Url, is_home: bool) {
        let id = self.id.get().filter(|(_, issuer)| is_home || *issuer == to.origin());
        headers.extend(id.map(|(id, _)| (SESSION, id.clone())));
        headers.extend(self.version.get().map(|version| (VERSION, version.clone())));
    }

    /// Takes the id from the response to `initialize`.
    pub fn adopt_id(&self, response: &Response) {
        if let Some(id) = response.headers().get(SESSION).filter(|id| !id.is_empty()) {
            let _ = self.id.set((id.clone(), response.url().origin()));
        }
    }

    fn adopt_version(&self, result: &Message) {
        if let Some(version) = result.get_str(&["protocolVersion"]).and_then(|version| version.parse().ok()) {
            let _ = self.version.set(version);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Whether `failure` says that the server does not know this session, and so did nothing.
    pub fn is_refused(&self, failure: &Failure) -> bool {
        (self.id.get().is_some() || self.inbox.is_some())
            && failure.refusal().is_some_and(|refusal| refusal.is_about_session())
    }
}

/// What it takes to bring a new session to the state of the old one.
pub struct Handshake {
    params: String,
    /// The method and `params` of the last `logging/setLevel` and of each subscription, by resource.
    settings: BTreeMap<Option<String>, (&'static str, String)>,
    /// What the client was last told of each list.
    listings: BTreeMap<ListKind, Listing>,
}

/// When and why the last renewal failed. The calls that waited for it share its failure.
pub type Renewal = Option<(Instant, Failure)>;

impl Conversation {
    pub fn current(&self) -> Arc<Session> {
        self.session.lock().unwrap().clone()
    }

    /// Sends `initialize` in a new session, over the transport that the server's answer calls for.
    pub async fn open(self: &Arc<Self>, call: &Call) -> Result<(), Failure> {
        let mut refused = None;
        if !self.uses_sse.load(Relaxed) {
            match self.post_in_session(call, &self.replace_session(Arc::default())).await {
                // A server that has spoken Streamable HTTP and now says 404 is restarting, not old.
                Err(failure)
                    if failure.suggests_older_server() && self.handshake.lock().unwrap().is_none() =>
                {
                    refused = Some(failure);
                }
                outcome => return outcome,
            }
            self.info("StreamableHTTP connection failed, falling back to SSE transport");
        }
        let session = self.open_sse().await.map_err(|failure| match failure.refusal() {
            Some(refusal) if refusal.status == reqwest::StatusCode::UNAUTHORIZED => failure,
            _ => refused.unwrap_or(failure),
        })?;
        self.uses_sse.store(true, Relaxed);
        self.post_in_session(call, &self.replace_session(session)).await
    }

    fn replace_session(self: &Arc<Self>, session: Arc<Session>) -> Arc<Session> {
        let old = std::mem::replace(&mut *self.session.lock().unwrap(), session.clone());
        if !old.has_ended() {
            let this = self.clone();
            self.in_background(async move {
                let _ = timeout(ASIDE_TIMEOUT, this.delete(&old)).await;
                old.ended.cancel();
            });
        }
        session
    }

    /// Sends a request, and once more in a new session if the server refused it for its session.
    pub async fn call_in_session(self: &Arc<Self>, call: &Call) -> Result<(), Failure> {
        let mut session = self.live_session().await?;
        let mut outcome = self.post_in_session(call, &session).await;
        if let Err(failure) = &outcome
            && session.is_refused(failure)
            && self.confirms_refusal(call, failure, &session).await
        {
            session.ended.cancel();
            session = self.live_session().await?;
            outcome = self.post_in_session(call, &session).await;
        }
        if outcome.is_ok() && session.push_is_down.swap(false, Relaxed) {
            self.open_push_stream(&session);
        }
        outcome
    }

    /// A server that answers under the call's own id has read the call, and may have run it and be speaking
    /// of some other session. Then only the same refusal of a ping shows that ours has ended.
    async fn confirms_refusal(self: &Arc<Self>, call: &Call, failure: &Failure, session: &Session) -> bool {
        let error = failure.refusal().and_then(|refusal| refusal.error.as_ref());
        if error.and_then(Message::id).as_ref() != Some(&call.id) {
            return true;
        }
        let (ping, reply) = self.pending.expect_aside(mcp::PING, "{}");
        let kind = |failure: &Failure| failure.refusal().map(|refusal| (refusal.status, refusal.code()));
        let outcome = timeout(ASIDE_TIMEOUT, until_reply(reply, self.post_in_session(&ping, session))).await;
        matches!(outcome, Ok(Err(second)) if session.is_refused(&second) && kind(&second) == kind(failure))
    }

    /// The current session, renewed first if it has ended.
    pub async fn live_session(self: &Arc<Self>) -> Result<Arc<Session>, Failure> {
        let asked = Instant::now();
        let mut renewal = self.renewal.lock().await;
        if self.current().has_ended() {
            if let Some((_, failure)) = renewal.as_ref().filter(|(failed, _)| *failed > asked) {
                return Err(failure.clone());
            }
            let silent = || Failure::Unsent("the server did not answer a new handshake".to_owned());
            let outcome =
                timeout(ASIDE_TIMEOUT, Box::pin(self.renew())).await.unwrap_or_else(|_| Err(silent()));
            if let Err(failure) = outcome {
                // Whatever became of the handshake, the waiting requests were not sent.
                let failure = match failure {
                    Failure::Unknown(why) => Failure::Unsent(why),
                    other => other,
                };
                return Err(renewal.insert((Instant::now(), failure)).1.clone());
            }
        }
        Ok(self.current())
    }

    async fn renew(self: &Arc<Self>) -> Result<(), Failure> {
        /// Ends a session whose handshake failed or was given up halfway.
        struct Unfinished<'a>(Option<&'a Conversation>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.inspect(|conversation| conversation.current().ended.cancel());
            }
        }

        let handshake =
            self.handshake.lock().unwrap().as_ref().map(|it| (it.params.clone(), it.settings.clone()));
        let (params, settings) = handshake.ok_or(Failure::Unsent("no session is open".to_owned()))?;
        self.info("The server's session has ended; opening a new one");
        self.pending.questions.start_anew();
        let mut unfinished = Unfinished(Some(self));
        let (call, reply) = self.pending.expect_aside(mcp::INITIALIZE, &params);
        let reply = until_reply(reply, self.open(&call)).await?;
        let session = self.current();
        match reply {
            Some(result) if result.kind() == Kind::Result => session.adopt_version(&result),
            error => {
                let why = error.as_ref().and_then(|error| error.get_str(&["message"])).unwrap_or_default();
                let why = self.endpoint.quote(&why);
                return Err(Failure::Unsent(format!("the server refused a new session ({why})")));
            }
        }
        let initialized = Message::notification(mcp::INITIALIZED, "{}");
        self.pending.events.send(Event::Aside(Direction::ToServer, initialized.clone()));
        match self.post_unanswered(&initialized, HeaderMap::new(), &session).await {
            Err(failure) if failure.is_passing() => return Err(failure),
            _ => self.open_push_stream(&session),
        }
        for (method, params) in settings.into_values() {
            let (call, reply) = self.pending.expect_aside(method, &params);
            if let Err(failure) = until_reply(reply, self.post_in_session(&call, &session)).await {
                let reason = self.endpoint.explain(&failure).await;
                self.pending.events.send(Event::Error(format!("could not repeat {method}: {reason}")));
            }
        }
        unfinished.0 = None;
        self.in_background(self.clone().check_lists(session));
        Ok(())
    }

    /// A server that has forgotten its sessions may be a new release, so the client hears of lists that differ.
    async fn check_lists(self: Arc<Self>, session: Arc<Session>) {
        let listings = self.handshake.lock().unwrap().as_ref().map(|it| it.listings.clone());
        for (kind, listing) in listings.unwrap_or_default() {
            if listing.can_be_checked() {
                let (call, reply) = self.pending.expect_aside(kind.names().method, "{}");
                let reply =
                    timeout(ASIDE_TIMEOUT, until_reply(reply, self.post_in_session(&call, &session))).await;
                if !matches!(reply, Ok(Ok(Some(list))) if list.kind() == Kind::Result && !listing.is_repeated_by(&list))
                {
                    continue;
                }
            }
            self.pending.events.send(Event::Message(Message::notification(kind.names().changed, "{}")));
        }
    }

    /// Notes what a request that succeeded has set up in the session.
    pub fn remember(&self, request: &Message, result: &Message) {
        let mut handshake = self.handshake.lock().unwrap();
        let uri = || Some(request.get_str(&["uri"]).unwrap_or_default().into_owned());
        let params = || request.body().to_owned();
        match (&*request.method(), &mut *handshake) {
            (mcp::INITIALIZE, handshake) => {
                self.current().adopt_version(result);
                *handshake = Some(Handshake {
                    params: params(),
                    settings: BTreeMap::new(),
                    listings: BTreeMap::new(),
                });
            }
            (mcp::SET_LEVEL, Some(it)) => drop(it.settings.insert(None, (mcp::SET_LEVEL, params()))),
            (mcp::SUBSCRIBE, Some(it)) => drop(it.settings.insert(uri(), (mcp::SUBSCRIBE, params()))),
            (mcp::UNSUBSCRIBE, Some(it)) => drop(it.settings.remove(&uri())),
            (method, Some(it)) => it
                .listings
                .extend(ListKind::listed_by(method).map(|kind| (kind, Listing::new(request, result)))),
            _ => {}
        }
    }

    /// Tells the server that it can forget the session. It is free to refuse.
    pub async fn delete(&self, session: &Session) {
        if session.id.get().is_some() && !session.has_ended() {
            let (url, headers) = (&self.endpoint.url, HeaderMap::new());
            let request =
                Request { method: Method::DELETE, url, headers, session: Some(session), body: None };
            let _ = self.endpoint.send(request).await;
        }
    }
}
