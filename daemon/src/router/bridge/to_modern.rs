//! A client with a session, and a stateless server. Each request is signed with what the handshake said,
//! and a result that asks for input becomes requests to the client and then a retry.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use weir_proto::mcp::{self, Era, meta};
use weir_proto::{Id, Kind, Message, json};

use super::{Crossing, older};
use crate::protocol::{Introduction, OwnIds, failure, reason_of, severity};

/// A server that still wants input after this many retries is taken to be stuck.
const MAX_ROUNDS: u32 = 64;
/// A server that asks for a retry and for no input waits for something else. Each round pauses this much longer.
const PAUSE: Duration = Duration::from_millis(100);

pub struct ToModern {
    /// The client as the server sees it, and its real revision.
    client: Introduction,
    version: String,
    ids: OwnIds,
    /// The level that the client has set, as JSON text. Until then, a session's server may log anything.
    level: String,
    /// By the client's id.
    calls: HashMap<Id, Call>,
    /// For each id at the server, the client's.
    attempts: HashMap<Id, Id>,
    /// For each question put to the client, its call and the server's key for it.
    questions: HashMap<Id, (Id, String)>,
    /// When to retry the calls that wait for no answer.
    paused: Vec<(Instant, Id)>,
}

struct Call {
    request: Message,
    rounds: u32,
    state: Option<String>,
    answers: json::Object<'static>,
}

impl ToModern {
    pub fn new(client: &Introduction) -> Self {
        let level = json::encode("debug");
        Self {
            client: client.in_era(Era::Modern),
            version: client.version.trim_matches('"').to_owned(),
            paused: Vec::new(),
            ids: OwnIds::default(),
            level,
            calls: HashMap::new(),
            attempts: HashMap::new(),
            questions: HashMap::new(),
        }
    }

    pub fn on_client_message(&mut self, message: &Message, out: &mut Crossing) {
        match (message.id(), &*message.method()) {
            (Some(id), _) if message.is_reply() => self.on_answer(&id, message, out),
            (Some(id), mcp::SET_LEVEL) if severity(message, &["level"]).is_some() => {
                message.get(&["level"]).unwrap_or_default().clone_into(&mut self.level);
                out.to_client.push(Message::result(&id, "{}"));
            }
            (Some(id), _) => {
                let params =
                    json::set(&self.client.sign(message.body()), &["_meta", meta::LOG_LEVEL], &self.level);
                let request = message.with_body(&params);
                self.attempts.insert(id.clone(), id.clone());
                self.calls.insert(
                    id,
                    Call {
                        request: request.clone(),
                        rounds: 0,
                        state: None,
                        answers: json::Object::default(),
                    },
                );
                out.to_server.push(request);
            }
            (None, mcp::CANCELLED) => {
                mcp::cancelled_id(message).into_iter().for_each(|id| self.give_up(&id, out))
            }
            // The server asks for the roots whenever it needs them.
            (None, mcp::ROOTS_CHANGED) => {}
            (None, _) => out.to_server.push(message.clone()),
        }
    }

    fn give_up(&mut self, call: &Id, out: &mut Crossing) {
        const REASON: &str = "the call has ended";
        self.calls.remove(call);
        self.paused.retain(|(_, paused)| paused != call);
        out.to_server.extend(
            self.attempts.extract_if(|_, of| of == call).map(|(id, _)| mcp::cancellation(&id, REASON)),
        );
        out.to_client.extend(
            self.questions.extract_if(|_, (of, _)| of == call).map(|(id, _)| mcp::cancellation(&id, REASON)),
        );
    }

    pub fn on_server_message(&mut self, message: Message, out: &mut Crossing) {
        let Some(attempt) = message.reply_id() else { return out.to_client.push(message) };
        let Some((id, mut call)) = self.attempts.remove(&attempt).and_then(|id| self.calls.remove_entry(&id))
        else {
            return;
        };
        let [kind, requests, state] =
            json::fields(message.body(), ["resultType", "inputRequests", "requestState"]);
        if kind != Some("\"input_required\"") {
            return out.to_client.push(older::reply(
                message.with_id(&id),
                &call.request.method(),
                &self.version,
            ));
        }
        if call.rounds >= MAX_ROUNDS {
            return out
                .to_client
                .push(failure(&id, &format!("The server still asks for input after {MAX_ROUNDS} rounds.")));
        }
        call = Call {
            rounds: call.rounds + 1,
            state: state.map(str::to_owned),
            answers: json::Object::default(),
            ..call
        };
        let requests = requests.and_then(json::Object::parse).unwrap_or_default();
        if requests.is_empty() {
            self.paused.push((out.now + PAUSE * (call.rounds - 1), id.clone()));
        }
        for (key, request) in requests.iter() {
            let (question, method) =
                (self.ids.issue(), json::get_str(request, &["method"]).unwrap_or_default());
            let mut params = json::get(request, &["params"]).unwrap_or("{}").to_owned();
            if json::get(&params, &["mode"]) == Some("\"url\"") {
                params = json::set(&params, &["elicitationId"], &question.to_string());
            }
            out.to_client.push(Message::request(&question, &method, &params));
            self.questions.insert(question, (id.clone(), key.to_owned()));
        }
        self.calls.insert(id, call);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.paused.iter().map(|(due, _)| *due).min()
    }

    pub fn on_timer(&mut self, out: &mut Crossing) {
        let due: Vec<_> = self.paused.extract_if(.., |(due, _)| *due <= out.now).collect();
        due.iter().for_each(|(_, id)| self.retry_when_answered(id, out));
    }

    fn on_answer(&mut self, question: &Id, answer: &Message, out: &mut Crossing) {
        let Some((id, key)) = self.questions.remove(question) else { return };
        if answer.kind() == Kind::Error {
            // A retry has no way to carry an error.
            self.give_up(&id, out);
            return out.to_client.push(failure(
                &id,
                &format!("The server needed input that the client refused: {}", reason_of(answer)),
            ));
        }
        self.calls.entry(id.clone()).and_modify(|call| call.answers.set(&key, answer.body().to_owned()));
        self.retry_when_answered(&id, out);
    }

    fn retry_when_answered(&mut self, id: &Id, out: &mut Crossing) {
        let Some(call) = self.calls.get(id).filter(|_| self.questions.values().all(|(of, _)| of != id))
        else {
            return;
        };
        let mut params = json::Object::parse(call.request.body()).unwrap_or_default();
        if !call.answers.is_empty() {
            params.set("inputResponses", call.answers.to_string());
        }
        if let Some(state) = &call.state {
            params.set("requestState", state);
        }
        let attempt = self.ids.issue();
        out.to_server.push(call.request.with_body(&params.to_string()).with_id(&attempt));
        self.attempts.insert(attempt, id.clone());
    }
}
