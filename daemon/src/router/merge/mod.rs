//! Several servers as one. Weir is the endpoint, in either era; each server is a *member* behind a
//! [`Bridge`]. A member that is slow or broken neither delays nor hides the others.

mod calls;
mod directory;
mod lists;
mod opening;
mod resources;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod transcripts;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message};

use self::calls::Call;
use self::directory::Directory;
use self::lists::Gathering;
pub use self::lists::{ABSENT_KEY, ORIGINS_KEY};
use self::streams::OpeningStream;
use self::tasks::Tasks;
use super::bridge::{Bridge, Crossing};
use super::{Router, Turn};
use crate::config::{Offer, Plan};
use crate::launch::Launch;
use crate::mask::Masker;
use crate::protocol::{Introduction, ListKind, OwnIds, Questions};

#[derive(Debug)]
pub enum Action {
    ToClient(Message),
    /// To the server at this place in the plan.
    ToServer(usize, Message),
    /// That server could not be opened.
    Failed(usize, String),
}

pub struct Merge {
    name: String,
    members: Vec<Member>,
    /// Why configured servers are not among the members.
    left_out: Vec<String>,
    client: Option<Introduction>,
    ids: OwnIds,
    /// Until when members that are still opening are waited for.
    patience: Option<Instant>,
    /// The client's openings that wait for the members', and the latest time to answer each.
    greeters: Vec<(Id, Option<Instant>)>,
    /// What members have said before the client's session began.
    unspoken: Option<Vec<Message>>,
    /// Whether the client has gone on after its opening, which a script may do without awaiting the answer.
    has_gone_on: bool,
    /// The requests at members, by the id that the member has.
    pending: HashMap<Id, Pending>,
    questions: Questions<usize>,
    gatherings: BTreeMap<ListKind, Gathering>,
    directory: Directory,
    tasks: Tasks,
    /// The client's open `subscriptions/listen` requests.
    streams: Vec<Message>,
    opening_streams: Vec<OpeningStream>,
    /// The client's last `logging/setLevel`, for members that open later.
    level: Option<Message>,
    turn: Turn<Action>,
}

struct Member {
    name: String,
    offer: Offer,
    launch: Arc<Launch>,
    bridge: Option<Bridge>,
    /// Whether the endpoint has acted on the outcome of the bridge's last opening.
    is_settled: bool,
    /// Its last result for each list.
    lists: BTreeMap<ListKind, String>,
}

enum Pending {
    Call(Call),
    List(usize, ListKind),
    /// A subscription for the sake of this stream, to the resource that the client knows by this URI.
    Watch(Id, String),
    /// The endpoint's own request, whose answer does not matter.
    Upkeep,
}

impl Merge {
    pub fn new(plan: &Plan, now: Instant) -> Self {
        let member = |server: &crate::config::ServerPlan| Member {
            name: server.launch.name.clone(),
            offer: server.offer.clone(),
            launch: server.launch.clone(),
            bridge: None,
            is_settled: false,
            lists: BTreeMap::new(),
        };
        Self {
            name: plan.name.clone(),
            members: plan.servers.iter().map(member).collect(),
            left_out: plan.problems.clone(),
            client: None,
            ids: OwnIds::default(),
            patience: None,
            greeters: Vec::new(),
            unspoken: None,
            has_gone_on: false,
            pending: HashMap::new(),
            questions: Questions::default(),
            gatherings: BTreeMap::new(),
            directory: Directory::default(),
            tasks: Tasks::default(),
            streams: Vec::new(),
            opening_streams: Vec::new(),
            level: None,
            turn: Turn::at(now),
        }
    }

    pub fn on_client_message(&mut self, message: Message) {
        match (message.kind(), message.id()) {
            (Kind::Request, Some(id)) => self.on_request(id, message),
            _ if message.is_reply() || message.method() == mcp::PROGRESS => {
                if let Some((member, answer)) = self.questions.answer(&message) {
                    self.send(member, self.tasks.for_member(answer));
                }
            }
            (Kind::Notification, _) => match &*message.method() {
                mcp::INITIALIZED => self.begin_session(),
                mcp::CANCELLED => self.cancel(&message),
                _ => (0..self.members.len()).for_each(|member| self.send(member, message.clone())),
            },
            _ => {}
        }
    }

    fn on_request(&mut self, id: Id, request: Message) {
        let method = request.method();
        if method == mcp::PING {
            return self.answer(&id, "{}");
        }
        if !self.admit(&id, &request) {
            return;
        }
        self.begin_session();
        match (ListKind::listed_by(&method), &*method) {
            (Some(kind), _) => self.gather(kind, request.clone()),
            (_, mcp::SET_LEVEL) if self.members.len() > 1 => self.set_level(&id, &request),
            _ => self.route(id, &request, false),
        }
    }

    pub fn on_server_message(&mut self, member: usize, message: Message) {
        self.cross(member, |bridge, out| bridge.on_server_message(message, out));
    }

    /// Handles what a member says, which is by now in the client's era.
    fn on_member_message(&mut self, member: usize, message: Message) {
        let message = self.tasks.for_client(member, message);
        match (message.kind(), message.id()) {
            (Kind::Result | Kind::Error, Some(id)) => match self.pending.remove(&id) {
                Some(Pending::Call(call)) => self.finish_call(call, &message),
                Some(Pending::List(member, kind)) => self.listed(member, kind, &message),
                Some(Pending::Watch(stream, uri)) => {
                    self.advance_stream(&stream, Some(uri).filter(|_| message.kind() == Kind::Result))
                }
                Some(Pending::Upkeep) | None => {}
            },
            (Kind::Request, Some(own)) => {
                let question = self.questions.ask(member, own, &message);
                self.speak(question);
            }
            (Kind::Notification, _) if message.method() == mcp::CANCELLED => {
                if let Some(withdrawal) = self.questions.withdraw(member, &message) {
                    self.speak(withdrawal);
                }
            }
            (Kind::Notification, _) => self.notify(member, message),
            _ => {}
        }
    }

    /// When [`Self::on_timer`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let bridges = self.members.iter().filter_map(|member| member.bridge.as_ref()?.deadline());
        let greeters = self.greeters.iter().filter_map(|(_, due)| *due);
        bridges
            .chain(greeters)
            .chain(self.gatherings.values().filter_map(Gathering::deadline))
            .chain(self.patience)
            .min()
    }

    pub fn on_timer(&mut self) {
        let now = self.turn.now;
        self.patience.take_if(|due| *due <= now);
        (0..self.members.len()).for_each(|member| self.cross(member, Bridge::on_timer));
        self.advance();
    }

    /// Answers whatever need wait no longer.
    fn advance(&mut self) {
        self.answer_greeters();
        self.say_unspoken();
        ListKind::ALL.into_iter().for_each(|kind| self.complete_gathering(kind));
    }

    /// Gives a member's bridge an input, and follows up what comes of it.
    fn cross(&mut self, member: usize, input: impl FnOnce(&mut Bridge, &mut Crossing)) {
        let mut out = Crossing::at(self.turn.now);
        let Some(bridge) = &mut self.members[member].bridge else { return };
        input(bridge, &mut out);
        let is_settled = !bridge.is_opening();
        let has_settled = is_settled && !self.members[member].is_settled;
        self.members[member].is_settled = is_settled;
        self.turn.actions.extend(out.to_server.into_iter().map(|message| Action::ToServer(member, message)));
        out.to_client.into_iter().for_each(|message| self.on_member_message(member, message));
        if has_settled {
            self.on_settled(member);
        }
    }

    fn send(&mut self, member: usize, message: Message) {
        self.cross(member, |bridge, out| bridge.on_client_message(message, out));
    }

    /// Sends a request of the endpoint's own, in the client's name.
    fn request(&mut self, member: usize, why: Pending, method: &str, params: &str) {
        let id = self.ids.issue();
        let params = self.client.as_ref().map_or_else(|| params.to_owned(), |client| client.sign(params));
        self.pending.insert(id.clone(), why);
        self.send(member, Message::request(&id, method, &params));
    }

    fn era(&self) -> Era {
        self.client.as_ref().map_or(Era::Legacy, |client| client.era)
    }

    fn tell(&mut self, message: Message) {
        self.turn.actions.push(Action::ToClient(message));
    }

    fn answer(&mut self, id: &Id, result: &str) {
        self.tell(Message::result(id, &self.era().complete(result)));
    }

    /// Tells the client something that it has not asked for, which must wait until its session has begun.
    fn speak(&mut self, message: Message) {
        match &mut self.unspoken {
            Some(unspoken) => unspoken.push(message),
            None => self.tell(message),
        }
    }

    fn begin_session(&mut self) {
        self.has_gone_on = true;
        self.say_unspoken();
    }

    fn say_unspoken(&mut self) {
        if self.has_gone_on && self.greeters.is_empty() {
            self.unspoken.take().into_iter().flatten().for_each(|message| self.tell(message));
        }
    }
}

impl Router for Merge {
    type Action = Action;

    fn turn(&mut self) -> &mut Turn<Action> {
        &mut self.turn
    }
}

impl Member {
    /// Whether it is ready and has declared the capability at `path`.
    fn can(&self, path: &[&str]) -> bool {
        let description = self.bridge.as_ref().and_then(Bridge::description);
        description
            .and_then(|description| weir_proto::json::get(&description.capabilities, path))
            .is_some_and(|value| value != "false")
    }

    fn is_ready(&self) -> bool {
        self.bridge.as_ref().is_some_and(|bridge| bridge.description().is_some())
    }

    /// It may quote the server, which may repeat its key, and it is shown to the model.
    fn failure(&self) -> Option<String> {
        let reason = self.bridge.as_ref()?.failure()?;
        Some(Masker::for_launches([&*self.launch]).text(reason).into_owned())
    }
}
