//! Picks up a conversation that began on an earlier connection. The new server gets the client's handshake
//! and subscriptions, and the client sees none of that. It is told only of lists that are no longer what it got.

use std::collections::HashMap;

use weir_proto::frame;
use weir_proto::listing::Listing;
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, Origin, json};

use crate::protocol::{ListKind, OwnIds, Questions, on_stream, stream_of};
use crate::stage::{Output, Stage};

pub struct Resume {
    ids: OwnIds,
    replay: Vec<Message>,
    server_restarted: bool,
    /// What the client was told of its lists, until the new server is asked for them.
    listings: Vec<Listing>,
    /// Those that it has been asked for, each with what the client gets if the answer differs.
    checks: HashMap<Id, (Listing, Vec<Message>)>,
    /// The requests that opened the client's streams.
    listens: Vec<Message>,
    /// What the client sends while the handshake is being replayed.
    held: Option<Vec<Message>>,
    /// The replayed streams whose second acknowledgement is still to come.
    streams: Vec<Id>,
    /// The client may yet answer a question of the last server's, which this one must not get.
    questions: Questions<()>,
}

impl Resume {
    pub fn new(resume: frame::Resume) -> Self {
        Self {
            ids: OwnIds::default(),
            replay: resume.replay.into_iter().map(|line| Message::from_json(line, Origin::Weir)).collect(),
            server_restarted: resume.server_restarted,
            listings: if resume.server_restarted { Vec::new() } else { resume.listings },
            checks: HashMap::new(),
            listens: Vec::new(),
            held: None,
            streams: Vec::new(),
            questions: Questions::default(),
        }
    }

    /// Replays up to the handshake, whose answer must come before the rest, or else to the end.
    fn replay(&mut self, out: &mut Output) {
        while !self.replay.is_empty() {
            let message = self.replay.remove(0);
            match (message.id(), &*message.method()) {
                (Some(id), mcp::LISTEN) => {
                    if self.server_restarted {
                        out.to_client.extend(
                            changes(|kind| kind.is_wanted_by(&message))
                                .map(|changed| on_stream(&changed, &id)),
                        );
                    }
                    self.streams.push(id);
                    self.listens.push(message.clone());
                    out.to_server.push(message.clone());
                }
                (Some(_), method) => {
                    out.to_server.push(message.with_id(&self.ids.issue()));
                    if method == mcp::INITIALIZE {
                        self.held = Some(Vec::new());
                        return;
                    }
                }
                (None, _) => out.to_server.push(message.clone()),
            }
        }
        std::mem::take(&mut self.listings).into_iter().for_each(|listing| self.check(listing, out));
    }

    /// Asks the new server for a list that the client has, if there is a way to tell it of a change.
    fn check(&mut self, listing: Listing, out: &mut Output) {
        let request = Message::from_json(listing.request.clone(), Origin::Weir);
        let Some(kind) = ListKind::listed_by(&request.method()) else { return };
        let changed = Message::notification(kind.names().changed, "{}");
        let news: Vec<Message> = match Era::of(&request) {
            Era::Legacy => vec![changed],
            Era::Modern => {
                let wanting = self.listens.iter().filter(|listen| kind.is_wanted_by(listen));
                wanting.filter_map(|listen| Some(on_stream(&changed, &listen.id()?))).collect()
            }
        };
        if !listing.can_be_checked() {
            out.to_client.extend(news);
        } else if !news.is_empty() {
            let id = self.ids.issue();
            out.to_server.push(request.with_id(&id));
            self.checks.insert(id, (listing, news));
        }
    }

    /// `None` for an answer to the last server.
    fn for_server(&mut self, message: Message) -> Option<Message> {
        match message.kind() {
            Kind::Batch => map_members(message, |member| self.for_server(member)),
            _ if is_about_question(&message) => self.questions.answer(&message).map(|((), answer)| answer),
            _ => Some(message),
        }
    }

    fn for_client(&mut self, message: Message) -> Option<Message> {
        match (message.kind(), message.id()) {
            (Kind::Batch, _) => map_members(message, |member| self.for_client(member)),
            (Kind::Request, Some(own)) => Some(self.questions.ask((), own, &message)),
            _ => self.questions.withdraw((), &message).or(Some(message)),
        }
    }
}

fn is_about_question(message: &Message) -> bool {
    message.reply_id().is_some() || message.method() == mcp::PROGRESS
}

/// A batch keeps its bytes unless a member changes.
fn map_members(batch: Message, change: impl FnMut(Message) -> Option<Message>) -> Option<Message> {
    let members = batch.members();
    let changed: Vec<Message> = members.iter().cloned().filter_map(change).collect();
    if changed.iter().map(Message::text).eq(members.iter().map(Message::text)) {
        return Some(batch);
    }
    (!changed.is_empty())
        .then(|| Message::from_json(json::array(changed.iter().map(Message::text)), batch.origin()))
}

fn changes(is_wanted: impl Fn(ListKind) -> bool) -> impl Iterator<Item = Message> {
    let kinds = [ListKind::Tools, ListKind::Prompts, ListKind::Resources].into_iter();
    kinds.filter(move |kind| is_wanted(*kind)).map(|kind| Message::notification(kind.names().changed, "{}"))
}

impl Stage for Resume {
    fn start(&mut self, out: &mut Output) {
        self.replay(out);
    }

    fn on_client_message(&mut self, message: Message, out: &mut Output) {
        match &mut self.held {
            _ if is_about_question(&message) => out.to_server.extend(self.for_server(message)),
            Some(held) => held.push(message),
            None => out.to_server.extend(self.for_server(message)),
        }
    }

    fn on_server_message(&mut self, message: Message, out: &mut Output) {
        match (message.kind(), message.id()) {
            (Kind::Result | Kind::Error, Some(id)) if self.ids.owns(&id) => {
                if let Some((listing, news)) = self.checks.remove(&id) {
                    if message.kind() == Kind::Result && !listing.is_repeated_by(&message) {
                        out.to_client.extend(news);
                    }
                } else if self.held.is_some() {
                    let is_offered =
                        |kind: ListKind| message.get(&["capabilities", kind.names().capability]).is_some();
                    out.to_client.extend(changes(|kind| self.server_restarted && is_offered(kind)));
                    let held = self.held.take();
                    self.replay(out);
                    held.into_iter().flatten().for_each(|message| self.on_client_message(message, out));
                }
            }
            (Kind::Notification, _) if message.method() == mcp::LISTEN_ACKNOWLEDGED => {
                let stream = stream_of(&message);
                if self
                    .streams
                    .extract_if(.., |replayed| Some(&*replayed) == stream.as_ref())
                    .next()
                    .is_none()
                {
                    out.to_client.push(message);
                }
            }
            _ => out.to_client.extend(self.for_client(message)),
        }
    }
}
