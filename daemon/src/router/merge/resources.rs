//! Finding the member that has a resource, which need not be in any list.

use std::collections::VecDeque;

use weir_proto::{Id, Kind, Message, json, mcp};

use super::Merge;
use super::directory::Origin;
use crate::protocol::{ListKind, map_blocks, map_items};

/// The codes by which a server says that it has no such resource.
const NOT_HERE: [&str; 3] = ["-32002", "-32602", "-32601"];

/// A request about a resource, which is safe to try at one member after another.
pub(super) struct Search {
    request: Message,
    untried: VecDeque<Origin>,
    is_sure: bool,
    /// The most telling reply so far.
    best: Option<Message>,
}

impl Search {
    pub fn new(request: &Message, untried: VecDeque<Origin>) -> Self {
        Self { request: request.clone(), is_sure: untried.is_empty(), untried, best: None }
    }
}

fn worth(reply: &Message) -> u8 {
    match reply.kind() {
        Kind::Error => u8::from(reply.get(&["code"]).is_none_or(|code| !NOT_HERE.contains(&code))),
        _ => 2,
    }
}

impl Merge {
    /// Has a request wait for the lists that say where resources are, unless they are known.
    pub(super) fn awaits_resource_lists(&mut self, request: &Message) -> bool {
        let unlisted = [ListKind::Resources, ListKind::Templates]
            .into_iter()
            .find(|kind| !self.directory.has_listed(*kind));
        unlisted.inspect(|kind| self.gather(*kind, request.clone())).is_some()
    }

    /// The members that may have a resource. One that nobody lists may still be linked from a result.
    pub(super) fn resource_origins(&self, uri: &str) -> Vec<Origin> {
        let known = self
            .directory
            .watched
            .get(uri)
            .map_or_else(|| self.directory.find_resource(uri, &self.names()), |origin| vec![origin.clone()]);
        if !known.is_empty() {
            return known;
        }
        let able = (0..self.members.len()).filter(|member| self.members[*member].can(&["resources"]));
        able.map(|member| Origin { member, real: uri.to_owned() }).collect()
    }

    fn names(&self) -> Vec<&str> {
        self.members.iter().map(|member| &*member.name).collect()
    }

    pub(super) fn go_on_searching(
        &mut self,
        id: Id,
        origin: Origin,
        mut search: Box<Search>,
        mut reply: Message,
    ) {
        let request = search.request.clone();
        let (method, uri) = (request.method(), request.get_str(&["uri"]).unwrap_or_default());
        match &*method {
            _ if reply.kind() == Kind::Error => {}
            // Most servers accept any subscription, so each that may have the resource gets it.
            mcp::SUBSCRIBE => {
                self.directory.watched.extend(search.is_sure.then(|| (uri.into_owned(), origin)))
            }
            mcp::UNSUBSCRIBE => drop(self.directory.watched.remove(&*uri)),
            mcp::RESOURCES_READ if uri != origin.real => {
                reply = map_items(reply, "contents", |content| {
                    (json::get_str(content, &["uri"])? == origin.real)
                        .then(|| json::set(content, &["uri"], &json::encode(&uri)))
                });
            }
            _ => {
                if method == mcp::RESOURCES_READ && !search.is_sure {
                    self.directory.claim(origin);
                }
                search.untried.clear();
            }
        }
        let best = search.best.take().filter(|best| worth(best) >= worth(&reply)).unwrap_or(reply);
        match search.untried.pop_front() {
            Some(next) => {
                search.best = Some(best);
                self.call(id, &request, next, Some(search));
            }
            None => self.tell(best),
        }
    }

    /// Has each resource that a member's result names lead back to that member.
    pub(super) fn follow_links(&mut self, member: usize, reply: Message) -> Message {
        if !reply.body().contains("\"uri\"") {
            return reply;
        }
        map_blocks(reply, |block| {
            let place: &[&str] = match &*json::get_str(block, &["type"])? {
                "resource_link" => &["uri"],
                "resource" => &["resource", "uri"],
                _ => return None,
            };
            let real = json::get_str(block, place)?.into_owned();
            let qualified = ListKind::Resources.qualified(&self.members[member].name, &real);
            let is_contested = self.directory.find(ListKind::Resources, &qualified).is_some()
                || self
                    .directory
                    .find_resource(&real, &self.names())
                    .iter()
                    .any(|other| other.member != member);
            (is_contested || !self.directory.claim(Origin { member, real }))
                .then(|| json::set(block, place, &json::encode(&qualified)))
        })
    }
}
