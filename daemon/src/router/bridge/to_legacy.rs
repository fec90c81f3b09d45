//! A stateless client, and a server with a session. Such a client takes no requests, so a server's
//! question rides on a call: the call is answered with "input required" while the server goes on waiting,
//! and the client's retry carries the answer and takes the call's place. The call is never sent twice.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use weir_proto::mcp::{self, meta};
use weir_proto::{Id, Kind, Message, json};

use super::{Crossing, Description};
use crate::protocol::{
    LOG_LEVELS, ListKind, OwnIds, failure, reason_of, required_elicitations, severity, without_meta,
};
use crate::router::ELICITATION_COMPLETE;

/// The requests whose result may ask for input.
const CARRIERS: [&str; 3] = [mcp::TOOLS_CALL, mcp::PROMPTS_GET, mcp::RESOURCES_READ];
/// The most calls that wait for a retry. A client need never retry, so the oldest is then given up.
const MAX_PARKED: usize = 256;
/// Each question that can ride on a call, and the capability that the call must declare for it.
const QUESTIONS: [(&str, &str); 3] = [
    (mcp::ROOTS_LIST, "roots"),
    ("elicitation/create", "elicitation"),
    ("sampling/createMessage", "sampling"),
];
/// How long a request that can carry no question may be stuck behind one. It is less than a list is waited for.
const STUCK_PATIENCE: Duration = Duration::from_secs(2);
/// How long a retry is waited for where another call may have asked the question, and waits for its answer.
const DOUBT_PATIENCE: Duration = Duration::from_mins(10);
const NO_ANSWER: &str = "The client gave no answer.";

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
    /// When the waiting questions are refused, if a request that cannot carry them is still open.
    stuck: Option<Instant>,
    /// When the questions that each of these calls carries are refused, oldest first.
    doubtful: Vec<(Instant, u64)>,
}

struct Call {
    method: String,
    /// The tool, prompt or resource, which a retry must name again.
    subject: Option<String>,
    /// The client's request that waits for it. `None` between a question and its retry.
    caller: Option<Caller>,
    /// The progress token that the server has.
    token: Option<String>,
    /// The questions that the next retry answers, by their keys.
    asked: HashMap<String, Message>,
    /// The server's reply, where it came before the retry.
    reply: Option<Message>,
}

struct Caller {
    id: Id,
    token: Option<String>,
    level: Option<usize>,
    capabilities: Option<String>,
}

impl Call {
    fn is_carrier(&self) -> bool {
        CARRIERS.contains(&&*self.method)
    }

    /// Whether it can carry a question now, or may once it is retried.
    fn may_carry(&self, question: &Message) -> bool {
        let needed = QUESTIONS.iter().find(|(method, _)| *method == question.method());
        let declared = self.caller.as_ref().and_then(|caller| caller.capabilities.as_deref());
        self.is_carrier()
            && declared
                .zip(needed)
                .is_none_or(|(declared, (_, needed))| json::get(declared, &[needed]).is_some())
    }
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
            stuck: None,
            doubtful: Vec::new(),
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
                self.ask(out);
            }
            None => out.to_server.push(message.clone()),
        }
    }

    fn on_request(&mut self, id: Id, request: &Message, out: &mut Crossing) {
        let [name, uri, state, extras] =
            json::fields(request.body(), ["name", "uri", "requestState", "_meta"]);
        let [token, capabilities] =
            json::fields(extras.unwrap_or("{}"), ["progressToken", meta::CAPABILITIES])
                .map(|part| part.map(str::to_owned));
        let subject = name.or(uri).and_then(json::string).map(String::from);
        let caller = Caller {
            id,
            token: token.clone(),
            level: severity(request, &["_meta", meta::LOG_LEVEL]),
            capabilities,
        };
        if let Some(state) = state.and_then(json::string) {
            return self.resume(&state, subject.as_deref(), caller, request, out);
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
            Call { method, subject, caller: Some(caller), token, asked: HashMap::new(), reply: None },
        );
        self.ask(out);
    }

    fn resume(
        &mut self,
        state: &str,
        subject: Option<&str>,
        caller: Caller,
        retry: &Message,
        out: &mut Crossing,
    ) {
        let upstream = state.strip_prefix(&self.state_prefix).and_then(|id| id.parse().ok()).unwrap_or(0);
        let Some(call) = self.calls.get_mut(&upstream).filter(|call| {
            call.caller.is_none() && call.method == retry.method() && call.subject.as_deref() == subject
        }) else {
            let reason = "The call that this retry continues is no longer open, and its outcome is unknown. It was not repeated.";
            return out.to_client.push(Message::error(&caller.id, mcp::code::INVALID_PARAMS, reason));
        };
        for (key, question) in call.asked.drain() {
            match question.id().zip(retry.get(&["inputResponses", &key])) {
                Some((id, answer)) => out.to_server.push(Message::result(&id, answer)),
                None => self.waiting.push(question),
            }
        }
        self.doubtful.retain(|(_, doubtful)| *doubtful != upstream);
        call.caller = Some(caller);
        if let Some(reply) = call.reply.take() {
            self.on_reply(upstream, reply, out);
        }
        self.ask(out);
    }

    /// Puts the waiting questions to the client. What no call can have asked is refused, but for the roots,
    /// which a server asks for as it starts.
    fn ask(&mut self, out: &mut Crossing) {
        while !self.waiting.is_empty()
            && let Some((&newest, _)) = self.calls.iter().rev().find(|(_, call)| {
                call.caller.is_some() && self.waiting.iter().any(|question| call.may_carry(question))
            })
        {
            self.ask_on(newest, out);
        }
        let is_stray = |question: &mut Message| {
            question.method() != mcp::ROOTS_LIST && !self.calls.values().any(|call| call.may_carry(question))
        };
        refuse(self.waiting.extract_if(.., is_stray), out);
        let is_stuck = !self.waiting.is_empty() && self.calls.values().any(|call| call.caller.is_some());
        self.stuck = is_stuck.then(|| self.stuck.unwrap_or(out.now + STUCK_PATIENCE));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.stuck.into_iter().chain(self.doubtful.first().map(|(due, _)| *due)).min()
    }

    pub fn on_timer(&mut self, out: &mut Crossing) {
        let now = out.now;
        if self.stuck.take_if(|due| *due <= now).is_some() {
            self.missed_roots |= self.waiting.iter().any(|question| question.method() == mcp::ROOTS_LIST);
            refuse(self.waiting.drain(..), out);
        }
        for (_, upstream) in self.doubtful.extract_if(.., |(due, _)| *due <= now) {
            refuse(
                self.calls
                    .get_mut(&upstream)
                    .into_iter()
                    .flat_map(|call| call.asked.drain().map(|(_, question)| question)),
                out,
            );
        }
    }

    fn ask_on(&mut self, upstream: u64, out: &mut Crossing) {
        if self.calls.values().filter(|call| call.caller.is_some()).count() > 1 {
            self.doubtful.push((out.now + DOUBT_PATIENCE, upstream));
        }
        let call = self.calls.get_mut(&upstream).expect("the caller has found it");
        let carried: Vec<Message> =
            self.waiting.extract_if(.., |question| call.may_carry(question)).collect();
        let mut requests = json::Object::default();
        for (index, question) in carried.into_iter().enumerate() {
            let mut params = json::Object::parse(question.body()).unwrap_or_default();
            params.remove("elicitationId");
            requests.set(
                &format!("q{index}"),
                format!(r#"{{"method":{},"params":{params}}}"#, json::encode(&question.method())),
            );
            call.asked.insert(format!("q{index}"), question.clone());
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
        self.doubtful.retain(|(_, doubtful)| *doubtful != upstream);
        refuse(call.asked.into_values(), out);
        out.to_server.push(mcp::cancellation(&Id::Number(upstream), "the client has given up"));
    }

    pub fn on_server_message(&mut self, message: Message, out: &mut Crossing) {
        match (message.id(), &*message.method()) {
            (Some(Id::Number(upstream)), _) if message.is_reply() => {
                self.on_reply(upstream, message.clone(), out);
                self.ask(out);
            }
            (_, _) if message.is_reply() => {}
            (Some(id), mcp::PING) => out.to_server.push(Message::result(&id, "{}")),
            (Some(_), method) if QUESTIONS.iter().any(|(known, _)| *known == method) => {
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
                self.calls.values_mut().for_each(|call| call.asked.retain(|_, question| question.id() != id));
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
            (None, ELICITATION_COMPLETE) => {}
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
            return out.to_client.push(with_modern_code(reply));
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

fn refuse(questions: impl Iterator<Item = Message>, out: &mut Crossing) {
    out.to_server.extend(questions.filter_map(|question| Some(failure(&question.id()?, NO_ANSWER))));
}

fn with_modern_code(error: Message) -> Message {
    match error.get(&["code"]) {
        // "Resource not found" changed its number.
        Some("-32002") => error.with(&["code"], "-32602"),
        // This one is gone, so the user must find the pages in its text.
        Some("-32042") => {
            let pages =
                required_elicitations(&error).into_iter().filter_map(|asked| json::get_str(asked, &["url"]));
            let reason = format!(
                "{} Open {} and then try again.",
                reason_of(&error),
                pages.collect::<Vec<_>>().join(" and ")
            );
            error
                .with(&["code"], &mcp::code::INTERNAL_ERROR.to_string())
                .with(&["message"], &json::encode(&reason))
        }
        _ => error,
    }
}
