//! Lists. With no process they come from the cache; with one they are fetched whole, which refreshes the
//! cache. A client that was told something else hears of the change.

use weir_proto::mcp::Era;
use weir_proto::{Id, Kind, Message, json};

use super::{Asker, Fetch, InstanceId, Pending, Phase, Pool, SeatId, read_only};
use crate::catalog::{Answer, Part, Shelf};
use crate::protocol::{Introduction, ListKind, Pages, Paging, failure, on_stream};

/// A server that announces a change whenever it is listed is followed only this far between calls.
const MAX_ANNOUNCEMENTS: u32 = 16;

impl<S: Shelf> Pool<S> {
    /// Whether a list request asks for just what the cache holds for this seat.
    pub(super) fn is_plain_listing(&self, seat: SeatId, request: &Message) -> bool {
        let params = json::Object::parse(request.body()).unwrap_or_default();
        let profile = self.seats[&seat].greeting.as_ref().map(|greeting| greeting.profile);
        params.iter().all(|(key, value)| key == "_meta" || value == "null")
            && Introduction::of(request).is_none_or(|client| Some(client.profile()) == profile)
    }

    /// Answers from the cache, if the seat wants that and no ready server knows better.
    pub(super) fn list_from_cache(&mut self, seat: SeatId, id: &Id, kind: ListKind) -> bool {
        self.bind_if_running(seat);
        let wanted = self.seats[&seat].on_demand && !self.is_served(seat);
        let cached =
            wanted.then(|| self.shelf.load(self.greeting_of(seat).profile, Part::List(kind))).flatten();
        cached.is_some_and(|answer| {
            self.serve_list(seat, id, kind, &answer);
            true
        })
    }

    pub(super) fn list_from_server(&mut self, seat: SeatId, id: Id, kind: ListKind) {
        let instance = self.bind(seat);
        self.fetch(instance, kind).askers.push(Asker { seat, id, call: None });
    }

    fn serve_list(&mut self, seat: SeatId, id: &Id, kind: ListKind, answer: &Answer) {
        self.seats.entry(seat).and_modify(|seat| _ = seat.told.insert(kind, answer.meaning));
        self.tell(seat, answer.reply_to(id));
    }

    /// Fetches every list that the instance says it has, or that is in the cache.
    pub(super) fn refresh(&mut self, id: InstanceId) {
        for kind in ListKind::ALL {
            let instance = &self.instances[&id];
            let capability = ["capabilities", kind.names().capability];
            let is_offered = instance
                .opening
                .as_ref()
                .is_some_and(|opening| json::get(&opening.text, &capability).is_some());
            if is_offered || self.shelf.load(instance.greeting.profile, Part::List(kind)).is_some() {
                self.fetch(id, kind);
            }
        }
        self.instance(id).settled = self.instances[&id].fetches.is_empty();
    }

    /// The cache is known to be out of date: running servers are asked, and other clients are told to ask.
    pub fn invalidate(&mut self) {
        let ready = self.instances.iter().filter(|(_, instance)| instance.opening.is_some());
        ready.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|instance| self.refresh(instance));
        self.resume_seats(|seat| !seat.told.is_empty());
    }

    pub(super) fn fetch(&mut self, instance: InstanceId, kind: ListKind) -> &mut Fetch {
        if !self.instances[&instance].fetches.contains_key(&kind) {
            self.request(instance, Pending::Page(kind), kind.names().method, "{}");
        }
        let fresh = || Fetch { pages: Pages::new(kind), askers: Vec::new(), outdated: false };
        self.instance(instance).fetches.entry(kind).or_insert_with(fresh)
    }

    pub(super) fn add_page(&mut self, instance: InstanceId, kind: ListKind, reply: &Message) {
        let Some(mut fetch) = self.instance(instance).fetches.remove(&kind) else { return };
        let has_no_such_list = reply.get(&["code"]) == Some("-32601");
        let outcome = match reply.kind() {
            Kind::Error if let Some(result) = fetch.pages.perhaps_whole() => {
                Ok(Answer::new(Part::List(kind), &result, false))
            }
            Kind::Error if has_no_such_list => Ok(Answer::new(Part::List(kind), reply.body(), true)),
            Kind::Error => Err(reply.clone()),
            _ if fetch.outdated => return self.fetch(instance, kind).askers = fetch.askers,
            _ => match fetch.pages.add(reply.body()) {
                Paging::More(cursor) => {
                    self.instance(instance).fetches.insert(kind, fetch);
                    return self.request(
                        instance,
                        Pending::Page(kind),
                        kind.names().method,
                        &format!(r#"{{"cursor":{cursor}}}"#),
                    );
                }
                Paging::Done(result) => Ok(Answer::new(Part::List(kind), &result, false)),
                Paging::Failed(reason) => Err(failure(&Id::Number(0), reason)),
            },
        };
        let (profile, is_current) =
            (self.instances[&instance].greeting.profile, self.instances[&instance].retired.is_none());
        let mut calls = Vec::new();
        match outcome {
            Ok(answer) => {
                let answer =
                    if is_current { self.shelf.save(profile, Part::List(kind), answer) } else { answer };
                if kind == ListKind::Tools {
                    self.instance(instance).read_only = Some(read_only::names_in(&answer.text));
                }
                for Asker { seat, id, call } in fetch.askers {
                    match call {
                        Some(call) => calls.push((seat, call)),
                        None => self.serve_list(seat, &id, kind, &answer),
                    }
                }
                let misinformed = self.seats.iter().filter(|(_, seat)| {
                    let is_alike = seat.greeting.as_ref().is_some_and(|greeting| greeting.profile == profile);
                    seat.instance.map_or(is_alike && is_current, |bound| bound == instance)
                        && seat.told.get(&kind).is_some_and(|told| *told != answer.meaning)
                });
                let seats: Vec<SeatId> = misinformed.map(|(id, _)| *id).collect();
                seats.into_iter().for_each(|seat| self.announce(seat, kind));
            }
            Err(error) => {
                fetch.askers.iter().for_each(|asker| self.tell(asker.seat, error.with_id(&asker.id)))
            }
        }
        let instance = self.instance(instance);
        instance.settled |= instance.fetches.is_empty();
        calls.into_iter().for_each(|(seat, call)| self.on_client_message(seat, call));
        self.stop_unused();
    }

    fn announce(&mut self, seat: SeatId, kind: ListKind) {
        let changed = Message::notification(kind.names().changed, "{}");
        self.forget_told(seat, &changed);
        if self.greeting_of(seat).era() != Some(Era::Modern) {
            return self.tell(seat, changed);
        }
        let streams = self.seats[&seat]
            .streams
            .iter()
            .filter(|stream| stream.acknowledged && kind.is_wanted_by(&stream.request));
        let tagged: Vec<Message> = streams.map(|stream| on_stream(&changed, &stream.id)).collect();
        tagged.into_iter().for_each(|changed| self.tell(seat, changed));
    }

    pub(super) fn forget_told(&mut self, seat: SeatId, changed: &Message) {
        for kind in ListKind::changed_by(&changed.method()) {
            self.seat(seat).told.remove(&kind);
        }
    }

    /// Follows a server's word that a list has changed. Returns whether its clients should get that word
    /// too. Many servers say so as they start, which is news only if the refresh finds it to be.
    pub(super) fn on_list_changed(&mut self, id: InstanceId, changed: &Message) -> bool {
        let instance = self.instance(id);
        instance.announcements += 1;
        instance.read_only.take_if(|_| changed.method() == ListKind::Tools.names().changed);
        let (settled, follow) =
            (instance.settled, instance.announcements <= MAX_ANNOUNCEMENTS && instance.phase == Phase::Ready);
        for kind in ListKind::changed_by(&changed.method()).filter(|_| follow) {
            match self.instance(id).fetches.get_mut(&kind) {
                Some(fetch) => fetch.outdated = true,
                None => _ = self.fetch(id, kind),
            }
        }
        settled
    }
}
