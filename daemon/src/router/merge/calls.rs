//! Sending each request to the member that it is meant for, under the name that the member knows.

use std::collections::VecDeque;

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Message, json};

use super::directory::Origin;
use super::resources::Search;
use super::{Merge, Pending};
use crate::protocol::{ListKind, severity};
use crate::router::{TASK_RESULT_BYTES, asks_for_task};

pub(super) struct Call {
    /// The client's id.
    pub id: Id,
    origin: Origin,
    asks_for_task: bool,
    search: Option<Box<Search>>,
}

/// What a request is about, and where in its `params` that is named.
enum Subject {
    Listed(ListKind, &'static [&'static str]),
    Resource(&'static [&'static str]),
    Task,
    Unknown,
}

impl Subject {
    fn of(request: &Message) -> Self {
        match &*request.method() {
            mcp::TOOLS_CALL => Self::Listed(ListKind::Tools, &["name"]),
            mcp::PROMPTS_GET => Self::Listed(ListKind::Prompts, &["name"]),
            mcp::RESOURCES_READ | mcp::SUBSCRIBE | mcp::UNSUBSCRIBE => Self::Resource(&["uri"]),
            "completion/complete" if request.get(&["ref", "uri"]).is_some() => {
                Self::Resource(&["ref", "uri"])
            }
            "completion/complete" => Self::Listed(ListKind::Prompts, &["ref", "name"]),
            method if method.starts_with("tasks/") => Self::Task,
            _ => Self::Unknown,
        }
    }

    fn path(&self) -> &'static [&'static str] {
        match self {
            Self::Listed(_, path) | Self::Resource(path) => path,
            Self::Task | Self::Unknown => &["taskId"],
        }
    }
}

impl Merge {
    /// `has_waited` says that a list has just been fetched for this request's sake.
    pub(super) fn route(&mut self, id: Id, request: &Message, has_waited: bool) {
        if request.method() == mcp::LISTEN {
            return self.listen(&id, request);
        }
        let subject = Subject::of(request);
        let name = request.get_str(subject.path()).unwrap_or_default();
        let at = |member| Origin { member, real: name.to_string() };
        let origins: Vec<Origin> = match subject {
            _ if self.members.len() == 1 => vec![at(0)],
            Subject::Listed(kind, _) => match self.directory.find(kind, &name) {
                None if !has_waited => return self.gather(kind, request.clone()),
                found => Vec::from_iter(found),
            },
            Subject::Resource(_) if self.awaits_resource_lists(request) => return,
            Subject::Resource(_) => self.resource_origins(&name),
            Subject::Task => Vec::from_iter(self.tasks.find(&name)),
            Subject::Unknown => Vec::new(),
        };
        if origins.is_empty() {
            let (code, reason) = match subject {
                Subject::Unknown => (
                    mcp::code::METHOD_NOT_FOUND,
                    format!("No one server can be chosen for {}.", request.method()),
                ),
                Subject::Resource(_) if self.era() == Era::Legacy => {
                    (-32002, format!("No server has the resource {name}."))
                }
                _ => (mcp::code::INVALID_PARAMS, format!("No server has {name}.")),
            };
            return self.tell(Message::error(&id, code, &reason));
        }
        let mut origins = VecDeque::from(origins);
        // What the user told one server is for no other.
        if origins.len() > 1 && json::fields(request.body(), ["requestState", "inputResponses"]) != [None; 2]
        {
            let reason =
                "The server that this retry is meant for is no longer known. Send the request afresh.";
            return self.tell(Message::error(&id, mcp::code::INVALID_PARAMS, reason));
        }
        let first = origins.pop_front().expect("there is one");
        let search = matches!(subject, Subject::Resource(_)).then(|| Box::new(Search::new(request, origins)));
        self.call(id, request, first, search);
    }

    pub(super) fn call(&mut self, id: Id, request: &Message, origin: Origin, search: Option<Box<Search>>) {
        // The client's own id keeps the two sides of a call together in the log.
        let fresh = if self.pending.contains_key(&id) { self.ids.issue() } else { id.clone() };
        let (mut sent, path) = (request.with_id(&fresh), Subject::of(request).path());
        if request.get_str(path).is_some_and(|name| name != origin.real) {
            sent = sent.with(path, &json::encode(&origin.real));
        }
        let (member, asks_for_task) = (origin.member, asks_for_task(request));
        self.pending.insert(fresh, Pending::Call(Call { id, origin, asks_for_task, search }));
        self.cross(member, |bridge, out| {
            bridge.retry(out);
            bridge.on_client_message(sent, out);
        });
    }

    pub(super) fn finish_call(&mut self, call: Call, reply: &Message) {
        let (reply, member) = (reply.with_id(&call.id), call.origin.member);
        if let Some(search) = call.search {
            return self.go_on_searching(call.id, call.origin, search, reply);
        }
        if self.members.len() == 1 {
            return self.tell(reply);
        }
        if call.asks_for_task || reply.body().len() < TASK_RESULT_BYTES {
            self.tasks.note(member, &reply);
        }
        let reply = self.follow_links(member, reply);
        self.tell(reply);
    }

    pub(super) fn cancel(&mut self, cancellation: &Message) {
        let Some(id) = mcp::cancelled_id(cancellation) else { return };
        self.greeters.retain(|(greeter, _)| *greeter != id);
        for gathering in self.gatherings.values_mut() {
            gathering.waiting.retain(|request| request.id().as_ref() != Some(&id));
        }
        self.drop_unwanted_gatherings();
        self.close_stream(&id);
        let running: Vec<_> = self
            .pending
            .extract_if(|_, pending| matches!(pending, Pending::Call(call) if call.id == id))
            .collect();
        for (fresh, pending) in running {
            if let Pending::Call(call) = pending {
                self.send(call.origin.member, cancellation.with(&["requestId"], &fresh.to_string()));
            }
        }
    }

    pub(super) fn set_level(&mut self, id: &Id, request: &Message) {
        if severity(request, &["level"]).is_none() {
            return self.tell(Message::error(id, mcp::code::INVALID_PARAMS, "There is no such log level."));
        }
        self.level = Some(request.detached());
        for member in 0..self.members.len() {
            if self.members[member].can(&["logging"]) {
                self.request(member, Pending::Upkeep, mcp::SET_LEVEL, request.body());
            }
        }
        self.answer(id, "{}");
    }
}
