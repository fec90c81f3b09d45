//! A stateless client, and a server with a session. Such a client takes no requests, so a server's
//! question rides on a call: the call is answered with "input required" while the server goes on waiting,
//! and the client's retry carries the answer and takes the call's place. The call is never sent twice.

use std::collections::{BTreeMap, HashMap};

use weir_proto::mcp::{self, meta};
use weir_proto::{Id, Kind, Message, json};

use super::{Crossing, Description};
use crate::protocol::{LOG_LEVELS, ListKind, OwnIds, failure, severity, without_meta};

/// The requests whose result may ask for input.
const CARRIERS: [&str; 3] = [mcp::TOOLS_CALL, mcp::PROMPTS_GET, mcp::RESOURCES_READ];
/// The most calls that wait for a retry. A client need never retry, so the oldest is then given up.
const MAX_PARKED: usize = 256;

pub struct ToLegacy {
    ids: OwnIds,
    /// Starts each `requestState` of ours, and so tells it from any other.
    state_prefix: String,
    server_info: Option<String>,
    can_log: bool,
    level: Option<usize>,
    /// By the id at the server, which counts up.
    calls: BTreeMap<u64, Call>,
    last_id: u64,
    /// The server's questions that have found no call to ride on yet.
    waiting: Vec<Message>,
    /// Whether the server gave up asking for roots before it could be answered.
    missed_roots: bool,
}

struct Call {
    method: String,
    /// The client's request that waits for it. `None` between a question and its retry.
    caller: Option<Caller>,
    /// The progress token that the server has.
    token: Option<String>,
    /// The questions that the next retry answers, by their keys.
    asked: HashMap<String, Id>,
    /// The server's reply, where it came before the retry.
    reply: Option<Message>,
}

struct Caller {
    id: Id,
    token: Option<String>,
    level: Option<usize>,
}

impl ToLegacy {
    pub fn new(server: &Description) -> Self {
        Self {
            ids: OwnIds::default(),
            state_prefix: format!("weir-{}-", crate::random::hex(16)),
            server_info: server.info.clone(),
            can_log: json::get(&server.capabilities, &["logging"]).is_some(),
            level: None,
            calls: BTreeMap::new(),
            last_id: 0,
            waiting: Vec::new(),
            missed_roots: false,
        }
    }

    pub fn on_client_message(&mut self, message: &Message, out: &mut Crossing) {
        if let Some(id) = message.request_id() {
            return self.on_request(id, message, out);
        }
        match mcp::cancelled_id(message) {
            Some(id) => {
                let call = self
                    .calls
                    .iter()
                    .find(|(_, call)| call.caller.as_ref().is_some_and(|caller| caller.id == id));
                call.map(|(upstream, _)| *upstream)
                    .into_iter()
                    .for_each(|upstream| self.give_up(upstream, out));
            }
            None => out.to_server.push(message.clone()),
        }
    }

    fn on_request(&mut self, id: Id, request: &Message, out: &mut Crossing) {
        let token = request.get(&["_meta", "progressToken"]).map(str::to_owned);
        let caller =
            Caller { id, token: token.clone(), level: severity(request, &["_meta", meta::LOG_LEVEL]) };
        if let Some(state) = request.get_str(&["requestState"]) {
            return self.resume(&state, caller, request, out);
        }
        if let Some(level) =
            caller.level.filter(|level| self.can_log && self.level.is_none_or(|set| *level < set))
        {
            self.level = Some(level);
            let params = format!(r#"{{"level":"{}"}}"#, LOG_LEVELS[level]);
            out.to_server.push(Message::request(&self.ids.issue(), mcp::SET_LEVEL, &params));
        }
        let method = request.method().into_owned();
        if CARRIERS.contains(&&*method) && std::mem::take(&mut self.missed_roots) {
            out.to_server.push(Message::notification(mcp::ROOTS_CHANGED, "{}"));
        }
        self.last_id += 1;
        let params = without_meta(
            request.body(),
            &[meta::VERSION, meta::CLIENT_INFO, meta::CAPABILITIES, meta::LOG_LEVEL],
        );
        out.to_server.push(request.with_body(&params).with_id(&Id::Number(self.last_id)));
        self.calls.insert(
            self.last_id,
            Call { method, caller: Some(caller), token, asked: HashMap::new(), reply: None },
        );
        self.ask(out);
    }

    fn resume(&mut self, state: &str, caller: Caller, retry: &Message, out: &mut Crossing) {
        let upstream = state.strip_prefix(&self.state_prefix).and_then(|id| id.parse().ok()).unwrap_or(0);
        let Some(call) = self
            .calls
            .get_mut(&upstream)
            .filter(|call| call.caller.is_none() && call.method == retry.method())
        else {
            let reason = "The call that this retry continues is no longer open, and its outcome is unknown. It was not repeated.";
            return out.to_client.push(Message::error(&caller.id, mcp::code::INVALID_PARAMS, reason));
        };
        for (key, question) in call.asked.drain() {
            out.to_server.push(match retry.get(&["inputResponses", &key]) {
                Some(answer) => Message::result(&question, answer),
                None => failure(&question, "The client gave no answer."),
            });
        }
        call.caller = Some(caller);
        match call.reply.take() {
            Some(reply) => self.on_reply(upstream, reply, out),
            None => self.ask(out),
        }
    }

    /// Puts the waiting questions to the client, on the newest call that can carry them.
    fn ask(&mut self, out: &mut Crossing) {
        let mut carriers = self
            .calls
            .iter_mut()
            .rev()
            .filter(|(_, call)| call.caller.is_some() && CARRIERS.contains(&&*call.method));
        let Some((upstream, call)) = (!self.waiting.is_empty()).then(|| carriers.next()).flatten() else {
            return;
        };
        let mut requests = json::Object::default();
        for (index, question) in self.waiting.drain(..).enumerate() {
            let mut params = json::Object::parse(question.body()).unwrap_or_default();
            params.remove("elicitationId");
            requests.set(
                &format!("q{index}"),
                format!(r#"{{"method":{},"params":{params}}}"#, json::encode(&question.method())),
            );
            call.asked.extend(question.id().map(|id| (format!("q{index}"), id)));
        }
        let state = json::encode(&format!("{}{upstream}", self.state_prefix));
        let result =
            format!(r#"{{"resultType":"input_required","inputRequests":{requests},"requestState":{state}}}"#);
        out.to_client.extend(call.caller.take().map(|caller| Message::result(&caller.id, &result)));
        let parked: Vec<u64> =
            self.calls.iter().filter(|(_, call)| call.caller.is_none()).map(|(id, _)| *id).collect();
        if parked.len() > MAX_PARKED {
            self.give_up(parked[0], out);
        }
    }

    fn give_up(&mut self, upstream: u64, out: &mut Crossing) {
        let Some(call) = self.calls.remove(&upstream) else { return };
        out.to_server
            .extend(call.asked.values().map(|question| failure(question, "The client gave no answer.")));
        out.to_server.push(mcp::cancellation(&Id::Number(upstream), "the client has given up"));
    }

    pub fn on_server_message(&mut self, message: Message, out: &mut Crossing) {
        match (message.id(), &*message.method()) {
            (Some(Id::Number(upstream)), _) if message.is_reply() => {
                self.on_reply(upstream, message.clone(), out)
            }
            (_, _) if message.is_reply() => {}
            (Some(id), mcp::PING) => out.to_server.push(Message::result(&id, "{}")),
            (Some(_), mcp::ROOTS_LIST | "elicitation/create" | "sampling/createMessage") => {
                self.waiting.push(message.detached());
                self.ask(out);
            }
            (Some(id), _) => out.to_server.push(Message::error(
                &id,
                mcp::code::METHOD_NOT_FOUND,
                "The client takes no such request.",
            )),
            (None, mcp::CANCELLED) => {
                let id = mcp::cancelled_id(&message);
                let withdrawn = self.waiting.extract_if(.., |question| question.id() == id);
                self.missed_roots |=
                    withdrawn.last().is_some_and(|question| question.method() == mcp::ROOTS_LIST);
                self.calls
                    .values_mut()
                    .for_each(|call| call.asked.retain(|_, question| Some(&*question) != id.as_ref()));
            }
            (None, mcp::PROGRESS) => {
                let token = message.get(&["progressToken"]).map(Id::parse);
                let call = self.calls.values().find(|call| call.token.as_deref().map(Id::parse) == token);
                let current = call.and_then(|call| call.caller.as_ref()?.token.as_deref());
                out.to_client.extend(current.map(|token| message.with(&["progressToken"], token)));
            }
            (None, mcp::LOG_MESSAGE) => {
                let wanted = self.calls.values().filter_map(|call| call.caller.as_ref()?.level).min();
                if wanted
                    .is_some_and(|wanted| severity(&message, &["level"]).is_none_or(|level| level >= wanted))
                {
                    out.to_client.push(message.clone());
                }
            }
            (None, "notifications/elicitation/complete") => {}
            (None, _) => out.to_client.push(message.clone()),
        }
    }

    fn on_reply(&mut self, upstream: u64, reply: Message, out: &mut Crossing) {
        let Some(mut call) = self.calls.remove(&upstream) else { return };
        let Some(caller) = &call.caller else {
            call.reply = Some(reply);
            self.calls.insert(upstream, call);
            return;
        };
        let reply = reply.with_id(&caller.id);
        if reply.kind() == Kind::Error {
            // "Resource not found" changed its number.
            let is_not_found = reply.get(&["code"]) == Some("-32002");
            return out.to_client.push(if is_not_found { reply.with(&["code"], "-32602") } else { reply });
        }
        let mut result =
            json::Object::parse(reply.body()).unwrap_or_default().with("resultType", "\"complete\"");
        if call.method == mcp::RESOURCES_READ || ListKind::listed_by(&call.method).is_some() {
            result = result.with("ttlMs", "0").with("cacheScope", "\"private\"");
        }
        if let Some(info) = &self.server_info {
            result.set("_meta", json::set(result.get("_meta").unwrap_or("{}"), &[meta::SERVER_INFO], info));
        }
        out.to_client.push(reply.with_body(&result.to_string()));
    }
}
