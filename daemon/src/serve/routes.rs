//! Which HTTP response each message from a link belongs on. A link is one channel, and HTTP has a stream
//! for each request, so replies go by id, progress by its token and the rest by what is open.

use std::collections::{HashMap, VecDeque};

use indexmap::IndexMap;
use weir_proto::mcp::{self, Era, code, meta};
use weir_proto::{Id, Kind, Message};

use crate::protocol::{on_stream, stream_of};
use crate::queue::{Sender, Weighed};

/// What is kept for a session that has no stream open. The oldest notifications go first.
const MAX_BACKLOG_BYTES: usize = 1 << 20;
const MAX_OPEN_REQUESTS: usize = 1000;
const PROGRESS_TOKEN: [&str; 2] = ["_meta", "progressToken"];

pub struct Routes {
    era: Era,
    /// The open requests, oldest first, by the id that the link knows them under.
    requests: IndexMap<Id, Route>,
    /// The request that each progress token belongs to, as the link knows both.
    progress: HashMap<Id, Id>,
    /// A session's GET stream.
    push: Option<Sender<Message>>,
    backlog: VecDeque<Message>,
    backlog_bytes: usize,
    last_id: u64,
}

struct Route {
    /// The id and the progress token as the client wrote them.
    id: Id,
    token: Option<Id>,
    response: Sender<Message>,
    /// Whether the response may be a stream, and so hold more than the reply.
    can_stream: bool,
    wants_logs: bool,
    is_listen: bool,
}

/// What is left to do after a message has been routed.
pub enum Routed {
    Done,
    /// It is on this stream, which has to keep up.
    Streamed(Sender<Message>),
    /// Nobody can take the server's request, so it gets this error.
    Refuse(Message),
}

impl Routes {
    pub fn new(era: Era) -> Self {
        let (requests, progress, backlog) = Default::default();
        Self { era, requests, progress, push: None, backlog, backlog_bytes: 0, last_id: 0 }
    }

    /// Opens a route and returns the request for the link, or why it is refused. Stateless
    /// requests know nothing of each other, so each gets an id and a token that were never used before.
    pub fn open(
        &mut self,
        id: Id,
        mut request: Message,
        response: Sender<Message>,
        can_stream: bool,
    ) -> Result<Message, String> {
        if self.requests.len() >= MAX_OPEN_REQUESTS {
            return Err(format!("this client has {MAX_OPEN_REQUESTS} requests open already"));
        }
        let token = request.get(&PROGRESS_TOKEN).filter(|token| *token != "null").map(Id::parse);
        let wants_logs = request.get(&["_meta", meta::LOG_LEVEL]).is_some();
        let mut key = id.clone();
        if self.era == Era::Modern {
            self.last_id += 1;
            key = Id::Number(self.last_id);
            request = request.with_id(&key);
            if token.is_some() {
                request = request.with(&PROGRESS_TOKEN, &key.to_string()).with_origin(request.origin());
            }
        } else if self.requests.contains_key(&key) {
            return Err("this id is still in use".to_owned());
        }
        let route =
            Route { id, token, response, can_stream, wants_logs, is_listen: request.method() == mcp::LISTEN };
        self.progress.extend(self.link_token(&key, &route).map(|token| (token, key.clone())));
        if can_stream {
            self.flush(&route.response);
        }
        self.requests.insert(key, route);
        Ok(request)
    }

    /// A newer GET stream ends the older, which the client has most likely lost.
    pub fn open_push(&mut self, stream: Sender<Message>) {
        self.flush(&stream);
        self.push = Some(stream);
    }

    /// Forgets a request. Returns whether it was still open.
    pub fn close(&mut self, key: &Id) -> bool {
        self.take(key).is_some()
    }

    /// Forgets the streams that are not being read. Returns their requests.
    pub fn drop_stalled(&mut self) -> Vec<Id> {
        self.push.take_if(|push| push.is_full());
        let stalled = self.requests.iter().filter(|(_, route)| route.response.is_full());
        let keys: Vec<Id> = stalled.map(|(key, _)| key.clone()).collect();
        for key in &keys {
            if let Some(route) = self.take(key) {
                route.fail("the response was not read in time");
            }
        }
        keys
    }

    /// Answers every open request with an error, and ends every stream. A subscription ends in a result.
    pub fn fail_all(&mut self, reason: &str) {
        for (_, route) in self.requests.drain(..) {
            if route.is_listen {
                route
                    .response
                    .send(on_stream(&Message::result(&route.id, &self.era.complete("{}")), &route.id));
            } else {
                route.fail(reason);
            }
        }
        self.push = None;
    }

    pub fn route(&mut self, message: Message) -> Routed {
        if message.is_reply() {
            if let Some(route) = message.id().and_then(|key| self.take(&key)) {
                route.response.send(self.restore(&route, &message));
            }
            return Routed::Done;
        }
        if !matches!(message.kind(), Kind::Request | Kind::Notification) {
            return Routed::Done;
        }
        if message.method() == mcp::PROGRESS
            && let Some(token) = message.get(&["progressToken"]).map(Id::parse)
            && let Some(route) = self.progress.get(&token).and_then(|key| self.requests.get(key))
        {
            let token = route.token.as_ref().filter(|_| self.era == Era::Modern);
            return route.stream(
                token.map_or_else(|| message.clone(), |it| message.with(&["progressToken"], &it.to_string())),
            );
        }
        match self.era {
            Era::Legacy => self.route_in_session(message),
            Era::Modern => self.route_stateless(&message),
        }
    }

    fn route_stateless(&mut self, message: &Message) -> Routed {
        if let Some(id) = message.request_id() {
            return Routed::Refuse(Message::error(
                &id,
                code::METHOD_NOT_FOUND,
                "a stateless client takes no requests",
            ));
        }
        if let Some(key) = mcp::cancelled_id(message) {
            self.take(&key).inspect(|route| route.fail("the server ended the subscription"));
        } else if let Some(route) = stream_of(message).and_then(|key| self.requests.get(&key)) {
            return route.stream(on_stream(message, &route.id));
        } else if message.method() == mcp::LOG_MESSAGE {
            // A log message does not name its request, so it passes only where there is no doubt.
            let mut listeners = self.requests.values().filter(|route| route.wants_logs);
            if let (Some(route), None) = (listeners.next(), listeners.next()) {
                return route.stream(message.clone());
            }
        }
        Routed::Done
    }

    fn route_in_session(&mut self, message: Message) -> Routed {
        let push = self.push.as_ref().filter(|push| !push.is_closed());
        let mut responses =
            self.requests.values().rev().filter(|route| route.can_stream).map(|route| &route.response);
        let newest = responses.find(|response| !response.is_closed());
        // What a call may have caused goes on a call's stream, so that it arrives before the reply.
        let is_news =
            message.method().ends_with("/list_changed") || message.method() == mcp::RESOURCE_UPDATED;
        if let Some(stream) = if is_news { push.or(newest) } else { newest.or(push) } {
            stream.send(message);
            return Routed::Streamed(stream.clone());
        }
        if let Some(id) = message.request_id()
            && (!self.requests.is_empty() || self.backlog_bytes + message.weight() > MAX_BACKLOG_BYTES)
        {
            return Routed::Refuse(Message::error(
                &id,
                code::INTERNAL_ERROR,
                "the client has no stream open",
            ));
        }
        self.backlog_bytes += message.weight();
        self.backlog.push_back(message.detached());
        while self.backlog_bytes > MAX_BACKLOG_BYTES
            && let Some(oldest) = self.backlog.iter().position(|kept| kept.kind() == Kind::Notification)
        {
            self.backlog_bytes -= self.backlog.remove(oldest).map_or(0, |dropped| dropped.weight());
        }
        Routed::Done
    }

    fn flush(&mut self, stream: &Sender<Message>) {
        self.backlog.drain(..).for_each(|message| stream.send(message));
        self.backlog_bytes = 0;
    }

    fn take(&mut self, key: &Id) -> Option<Route> {
        let route = self.requests.shift_remove(key)?;
        self.link_token(key, &route).and_then(|token| self.progress.remove(&token));
        Some(route)
    }

    fn link_token(&self, key: &Id, route: &Route) -> Option<Id> {
        route.token.as_ref().map(|token| if self.era == Era::Modern { key } else { token }.clone())
    }

    /// A reply under the client's own id.
    fn restore(&self, route: &Route, reply: &Message) -> Message {
        match self.era {
            Era::Legacy => reply.clone(),
            Era::Modern if stream_of(reply).is_some() => on_stream(reply, &route.id).with_id(&route.id),
            Era::Modern => reply.with_id(&route.id),
        }
    }
}

impl Route {
    fn stream(&self, message: Message) -> Routed {
        if !self.can_stream {
            return Routed::Done;
        }
        self.response.send(message);
        Routed::Streamed(self.response.clone())
    }

    fn fail(&self, reason: &str) {
        self.response.send(Message::error(&self.id, code::INTERNAL_ERROR, reason));
    }
}
