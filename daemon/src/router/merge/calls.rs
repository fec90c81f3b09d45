//! Sending each request to the member that it is meant for, under the name that the member knows.

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, json};

use super::directory::Origin;
use super::{Merge, Pending};
use crate::protocol::ListKind;
use crate::router::TASK_RESULT_BYTES;

/// The most tasks whose member is remembered.
const MAX_TASKS: usize = 65_536;

pub(super) struct Call {
    /// The client's id.
    pub id: Id,
    origin: Origin,
    /// Set for a request about a resource, which changes nothing and so may be tried at the next member.
    about_resource: Option<(Message, Vec<Origin>)>,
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
            Subject::Task => self.directory.tasks.get(&*name).map(|member| at(*member)).into_iter().collect(),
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
        self.call(id, request, origins);
    }

    /// Has a request wait for the lists that say where resources are, unless they are known.
    pub(super) fn awaits_resource_lists(&mut self, request: &Message) -> bool {
        let unlisted = [ListKind::Resources, ListKind::Templates]
            .into_iter()
            .find(|kind| !self.directory.has_listed(*kind));
        unlisted.inspect(|kind| self.gather(*kind, request.clone())).is_some()
    }

    /// The members that may have a resource. One that nobody lists may still be linked from a result.
    pub(super) fn resource_origins(&self, uri: &str) -> Vec<Origin> {
        let servers: Vec<&str> = self.members.iter().map(|member| &*member.name).collect();
        let known = self
            .directory
            .watched
            .get(uri)
            .map_or_else(|| self.directory.find_resource(uri, &servers), |origin| vec![origin.clone()]);
        if !known.is_empty() {
            return known;
        }
        let able = (0..self.members.len()).filter(|member| self.members[*member].can(&["resources"]));
        able.map(|member| Origin { member, real: uri.to_owned() }).collect()
    }

    fn call(&mut self, id: Id, request: &Message, mut origins: Vec<Origin>) {
        let (origin, subject) = (origins.remove(0), Subject::of(request));
        // The client's own id keeps the two sides of a call together in the log.
        let fresh = if self.pending.contains_key(&id) { self.ids.issue() } else { id.clone() };
        let mut sent = request.with_id(&fresh);
        if request.get_str(subject.path()).is_some_and(|name| name != origin.real) {
            sent = sent.with(subject.path(), &json::encode(&origin.real));
        }
        let (member, now) = (origin.member, self.turn.now);
        let about_resource = matches!(subject, Subject::Resource(_)).then(|| (request.clone(), origins));
        self.pending.insert(fresh, Pending::Call(Call { id, origin, about_resource }));
        self.cross(member, |bridge, out| {
            bridge.retry(now, out);
            bridge.on_client_message(sent, out);
        });
    }

    pub(super) fn finish_call(&mut self, call: Call, reply: &Message) {
        let mut reply = reply.with_id(&call.id);
        match call.about_resource {
            Some((request, others)) if reply.kind() == Kind::Error && !others.is_empty() => {
                return self.call(call.id, &request, others);
            }
            Some((request, _)) if reply.kind() == Kind::Result => {
                let uri = request.get_str(&["uri"]).unwrap_or_default();
                match &*request.method() {
                    mcp::SUBSCRIBE => drop(self.directory.watched.insert(uri.into_owned(), call.origin)),
                    mcp::UNSUBSCRIBE => drop(self.directory.watched.remove(&*uri)),
                    mcp::RESOURCES_READ if uri != call.origin.real => {
                        reply = with_uri(&reply, &call.origin.real, &uri)
                    }
                    _ => {}
                }
            }
            None if reply.body().len() < TASK_RESULT_BYTES && self.directory.tasks.len() < MAX_TASKS => {
                let task = reply.get_str(&["task", "taskId"]).or_else(|| reply.get_str(&["taskId"]));
                self.directory.tasks.extend(task.map(|task| (task.into_owned(), call.origin.member)));
            }
            _ => {}
        }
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
        self.level = Some(request.detached());
        for member in 0..self.members.len() {
            if self.members[member].can(&["logging"]) {
                self.request(member, Pending::Upkeep, mcp::SET_LEVEL, request.body());
            }
        }
        self.answer(id, "{}");
    }
}

/// A resource's contents under the URI that the client asked for.
fn with_uri(reply: &Message, real: &str, asked: &str) -> Message {
    let Some(contents) = reply.get(&["contents"]).and_then(json::items) else { return reply.clone() };
    let renamed = contents.into_iter().map(|content| match json::get_str(content, &["uri"]) {
        Some(uri) if uri == real => json::set(content, &["uri"], &json::encode(asked)),
        _ => content.to_owned(),
    });
    reply.with(&["contents"], &json::array(renamed))
}
