//! Gathering one list from all members, each of which answers in a single page.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use weir_proto::json::{self, Object};
use weir_proto::mcp::Era;
use weir_proto::{Id, Kind, Message};

use super::directory::Contribution;
use super::{Action, Merge, Pending};
use crate::protocol::{ListKind, failure, reason_of};

/// In a tool list, for the view above, which removes them: each tool's member and real name, and a
/// sentence on each server whose tools are missing.
pub const ORIGINS_KEY: &str = "weir/origins";
pub const ABSENT_KEY: &str = "weir/absent";

/// How long a ready member's list is waited for. After that its last one stands in.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Gathering {
    /// The client's list requests, and its other requests that cannot be routed without the list.
    pub waiting: Vec<Message>,
    awaited: BTreeSet<usize>,
    deadline: Option<Instant>,
    refusals: Vec<Message>,
}

impl Gathering {
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl Merge {
    pub(super) fn gather(&mut self, kind: ListKind, request: Message) {
        if let Some(gathering) = self.gatherings.get_mut(&kind) {
            return gathering.waiting.push(request);
        }
        self.retry_failed();
        let awaited: BTreeSet<usize> =
            (0..self.members.len()).filter(|member| self.has_list(*member, kind)).collect();
        let gathering = Gathering {
            waiting: vec![request],
            awaited: awaited.clone(),
            deadline: self.list_deadline(),
            refusals: Vec::new(),
        };
        self.gatherings.insert(kind, gathering);
        awaited
            .into_iter()
            .for_each(|member| self.request(member, Pending::List(member, kind), kind.names().method, "{}"));
        self.complete_gathering(kind);
    }

    /// A member may have lost a listing that the client has given up on. The next one is then sent anew.
    pub(super) fn drop_unwanted_gatherings(&mut self) {
        let unwanted: Vec<ListKind> = self
            .gatherings
            .extract_if(.., |_, gathering| gathering.waiting.is_empty())
            .map(|(kind, _)| kind)
            .collect();
        let listings = self
            .pending
            .extract_if(|_, pending| matches!(pending, Pending::List(_, kind) if unwanted.contains(kind)));
        for (id, pending) in listings.collect::<Vec<_>>() {
            if let Pending::List(member, _) = pending {
                self.send(member, weir_proto::mcp::cancellation(&id, "the client has given up"));
            }
        }
    }

    /// Many servers have tools without declaring so.
    pub(super) fn has_list(&self, member: usize, kind: ListKind) -> bool {
        let member = &self.members[member];
        member.can(&[kind.names().capability]) || (kind == ListKind::Tools && member.is_ready())
    }

    fn list_deadline(&self) -> Option<Instant> {
        (self.members.len() > 1).then(|| self.turn.now + LIST_PATIENCE)
    }

    /// Asks a member that has just become ready for the lists that the client wants or already has.
    pub(super) fn list_latecomer(&mut self, member: usize) {
        let deadline = self.list_deadline();
        for kind in ListKind::ALL {
            if self.has_list(member, kind)
                && (self.gatherings.contains_key(&kind) || self.directory.has_listed(kind))
            {
                self.gatherings.entry(kind).and_modify(|gathering| {
                    gathering.awaited.insert(member);
                    gathering.deadline = deadline;
                });
                self.request(member, Pending::List(member, kind), kind.names().method, "{}");
            }
        }
    }

    /// A member's list has changed after it answered a gathering that still waits for others.
    pub(super) fn list_again(&mut self, member: usize, kind: ListKind) {
        if self.gatherings.get_mut(&kind).is_some_and(|gathering| gathering.awaited.insert(member)) {
            self.request(member, Pending::List(member, kind), kind.names().method, "{}");
        }
    }

    pub(super) fn listed(&mut self, member: usize, kind: ListKind, reply: &Message) {
        let gathering = self.gatherings.get_mut(&kind);
        if reply.kind() == Kind::Error {
            if reply.get(&["code"]) != Some("-32601") {
                self.turn.actions.push(Action::Failed(
                    member,
                    format!("{} failed: {}", kind.names().method, reason_of(reply)),
                ));
                gathering.into_iter().for_each(|gathering| gathering.refusals.push(reply.clone()));
            }
        } else {
            let earlier = self.members[member].lists.insert(kind, reply.body().to_owned());
            if gathering.is_none()
                && kind.items(earlier.as_deref().unwrap_or("{}")) != kind.items(reply.body())
            {
                self.notify(member, Message::notification(kind.names().changed, "{}"));
            }
        }
        self.gatherings.entry(kind).and_modify(|gathering| _ = gathering.awaited.remove(&member));
        self.complete_gathering(kind);
    }

    pub(super) fn complete_gathering(&mut self, kind: ListKind) {
        let (now, awaits_members) = (self.turn.now, self.awaits_members());
        let Some(gathering) = self.gatherings.get_mut(&kind) else { return };
        if gathering.deadline.take_if(|due| *due <= now).is_some() {
            gathering.awaited.clear();
        }
        let Some(gathering) = (gathering.awaited.is_empty() && !awaits_members)
            .then(|| self.gatherings.remove(&kind))
            .flatten()
        else {
            return;
        };
        let result = self.join(kind);
        // A failure must not pass for an empty list.
        let has_nothing = self.members.iter().all(|member| !member.lists.contains_key(&kind));
        let refusal = self.total_failure().map(|reason| failure(&Id::Number(0), &reason));
        let refusal = refusal.or(gathering.refusals.into_iter().next().filter(|_| has_nothing));
        for (id, request) in gathering.waiting.iter().filter_map(|request| Some((request.id()?, request))) {
            match &refusal {
                _ if request.method() != kind.names().method => self.route(id, request, true),
                Some(refusal) => self.tell(refusal.with_id(&id)),
                None => self.answer(&id, &result),
            }
        }
    }

    fn join(&mut self, kind: ListKind) -> String {
        let parts = self.members.iter().enumerate().filter_map(|(index, member)| {
            let mut items = kind.items(member.lists.get(&kind)?);
            // A hidden tool collides with nothing, and no name leads to it.
            items.retain(|item| {
                let real = json::get_str(item, &["name"]).unwrap_or_default();
                kind != ListKind::Tools || !member.offer.hides(&real)
            });
            Some(Contribution { member: index, server: &member.name, items })
        });
        let joined = self.directory.join(kind, &parts.collect::<Vec<_>>());
        let mut result =
            Object::default().with(kind.names().field, json::array(joined.iter().map(|(item, _)| item)));
        let absent = self.absent(kind);
        if kind == ListKind::Tools {
            let origins: Vec<(usize, &str)> =
                joined.iter().map(|(_, origin)| (origin.member, &*origin.real)).collect();
            result = result.with(ORIGINS_KEY, json::encode(&origins)).with(ABSENT_KEY, json::encode(&absent));
        }
        if self.era() == Era::Modern {
            let lists = self.members.iter().filter_map(|member| member.lists.get(&kind));
            let lifetimes = lists
                .map(|list| json::get(list, &["ttlMs"]).and_then(|ttl| ttl.parse().ok()).unwrap_or(0u64));
            let shortest = lifetimes.min().filter(|_| absent.is_empty()).unwrap_or(0);
            result = result.with("ttlMs", shortest.to_string()).with("cacheScope", "\"private\"");
        }
        result.to_string()
    }

    fn absent(&self, kind: ListKind) -> Vec<String> {
        let unlisted = self.members.iter().filter(|member| !member.lists.contains_key(&kind));
        let sentences = unlisted.filter_map(|member| match member.failure() {
            Some(reason) => Some(format!("The server {} is unavailable: {reason}", member.name)),
            None if member.is_ready() && !member.can(&[kind.names().capability]) => None,
            None => Some(format!("The server {} is still loading.", member.name)),
        });
        sentences.chain(self.left_out.iter().cloned()).collect()
    }
}
