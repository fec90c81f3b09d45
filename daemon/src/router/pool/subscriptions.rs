//! What a client has asked to hear of: log levels, resources and streams. These belong to the seat, so
//! they are kept apart from other clients' and outlast any one instance.

use std::collections::BTreeSet;

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, json};

use super::{InstanceId, Pending, Pool, Seat, SeatId, Stream};
use crate::catalog::{Part, Shelf};
use crate::log::Direction;
use crate::protocol::{
    LOG_LEVELS, ListKind, acknowledgement, on_stream, severity, stream_of, uri_params, watched_resources,
};
use crate::router::ELICITATION_COMPLETE;

impl Seat {
    pub(super) fn watches_resources(&self) -> bool {
        !self.resources.is_empty()
            || self.streams.iter().any(|stream| !watched_resources(&stream.request).is_empty())
    }
}

impl<S: Shelf> Pool<S> {
    pub(super) fn set_level(&mut self, seat: SeatId, id: Id, request: &Message) {
        let Some(level) = severity(request, &["level"]) else { return self.call(seat, id, request, None) };
        self.seat(seat).level = Some(level);
        match self.bind_if_running(seat) {
            Some(instance) if self.instances[&instance].is_private() => {
                self.instance(instance).level = Some(level);
                return self.call(seat, id, request, None);
            }
            Some(instance) => self.update_level(instance),
            None => {}
        }
        self.tell(seat, Message::result(&id, "{}"));
    }

    /// Has the instance log all that any of its clients wants. One that has not said wants everything.
    fn update_level(&mut self, instance: InstanceId) {
        let levels: Vec<Option<usize>> =
            self.seats_of(instance).iter().map(|seat| self.seats[seat].level).collect();
        let current = self.instances[&instance].level;
        let wanted = levels.iter().map(|level| level.unwrap_or(0)).min();
        if let Some(wanted) = wanted.filter(|wanted| current != Some(*wanted))
            && (current.is_some() || levels.iter().any(Option::is_some))
        {
            self.instance(instance).level = Some(wanted);
            self.request(
                instance,
                Pending::Upkeep,
                mcp::SET_LEVEL,
                &format!(r#"{{"level":"{}"}}"#, LOG_LEVELS[wanted]),
            );
        }
    }

    pub(super) fn subscribe(&mut self, seat: SeatId, id: Id, request: &Message) {
        self.call(seat, id, request, request.get_str(&["uri"]).map(Into::into));
    }

    pub(super) fn unsubscribe(&mut self, seat: SeatId, id: Id, request: &Message) {
        let uri = request.get_str(&["uri"]).unwrap_or_default();
        self.seat(seat).resources.remove(&*uri);
        let mut others_want_it = false;
        for pending in self.instances.values_mut().flat_map(|instance| instance.pending.values_mut()) {
            if let Pending::Call(call) = pending
                && call.subscribes.as_deref() == Some(&*uri)
            {
                others_want_it |= call.seat != seat;
                call.subscribes.take_if(|_| call.seat == seat);
            }
        }
        match self.seats[&seat].instance {
            Some(instance) if !others_want_it && !self.is_watched(instance, &uri) => {
                self.call(seat, id, request, None)
            }
            _ => self.tell(seat, Message::result(&id, "{}")),
        }
    }

    fn is_watched(&self, instance: InstanceId, uri: &str) -> bool {
        self.seats.values().any(|seat| seat.instance == Some(instance) && seat.resources.contains(uri))
    }

    /// Opens a stream. One that only waits for lists to change needs no process.
    pub(super) fn listen(&mut self, seat: SeatId, id: Id, request: &Message) {
        let filter = request.get(&["notifications"]).and_then(json::Object::parse).unwrap_or_default();
        let kind_of = |key: &str| ListKind::ALL.into_iter().find(|kind| kind.names().filter == key);
        let only_lists = filter.iter().all(|(key, value)| kind_of(key).is_some() || value == "[]");
        let opening = self
            .shelf
            .load(self.greeting_of(seat).profile, Part::Opening)
            .filter(|opening| !opening.is_error);
        let running = self.bind_if_running(seat);
        let local = opening.filter(|_| only_lists && (running.is_some() || self.seats[&seat].on_demand));
        if let Some(opening) = &local {
            let mut honoured = json::Object::default();
            for kind in ListKind::ALL.into_iter().filter(|kind| kind.is_wanted_by(request)) {
                if json::get(&opening.text, &["capabilities", kind.names().capability]).is_some() {
                    honoured.set(kind.names().filter, "true");
                }
            }
            self.tell(seat, acknowledgement(&id, &honoured.to_string()));
        }
        if let Some(instance) = if local.is_some() { running } else { Some(self.bind(seat)) } {
            self.open_stream(seat, instance, &id, request);
        }
        self.seat(seat).streams.push(Stream {
            id,
            request: request.detached(),
            acknowledged: local.is_some(),
            is_down: false,
        });
    }

    fn open_stream(&mut self, seat: SeatId, instance: InstanceId, id: &Id, request: &Message) {
        let fresh = self.fresh_id();
        self.instance(instance).pending.insert(fresh, Pending::Stream(seat, id.clone()));
        self.send(instance, request.with_id(&Id::Number(fresh)));
    }

    /// Forgets a stream if it passes a test, and says whether it did.
    pub(super) fn take_stream(&mut self, seat: SeatId, id: &Id, test: impl Fn(&Stream) -> bool) -> bool {
        let Some(seat) = self.seats.get_mut(&seat) else { return false };
        seat.streams.extract_if(.., |stream| stream.id == *id && test(stream)).next().is_some()
    }

    /// A server's error does not end a stream that the pool has acknowledged and can feed itself, which is one
    /// that only waits for lists to change.
    pub(super) fn end_stream(&mut self, seat: SeatId, id: &Id, reply: &Message) {
        let is_error = reply.kind() == Kind::Error;
        let ends = |stream: &Stream| {
            !is_error || !stream.acknowledged || !watched_resources(&stream.request).is_empty()
        };
        if self.take_stream(seat, id, ends) {
            self.tell(seat, if is_error { reply.with_id(id) } else { on_stream(&reply.with_id(id), id) });
        } else if reply.get(&["code"]) != Some("-32601") {
            let streams = self.seats.get_mut(&seat).into_iter().flat_map(|seat| &mut seat.streams);
            streams.for_each(|stream| stream.is_down |= stream.id == *id);
        }
    }

    pub(super) fn reopen_streams(&mut self, seat: SeatId, instance: InstanceId) {
        while let Some(stream) = self.seat(seat).streams.iter_mut().find(|stream| stream.is_down) {
            stream.is_down = false;
            let (id, request) = (stream.id.clone(), stream.request.clone());
            self.open_stream(seat, instance, &id, &request);
        }
    }

    pub(super) fn replay_subscriptions(&mut self, seat: SeatId, instance: InstanceId) {
        self.update_level(instance);
        for uri in self.seats[&seat].resources.clone() {
            self.request(instance, Pending::Upkeep, mcp::SUBSCRIBE, &uri_params(&uri));
        }
        self.seat(seat).streams.iter_mut().for_each(|stream| stream.is_down = true);
        self.reopen_streams(seat, instance);
    }

    /// Takes back from an instance what only this seat, which has just left it, had asked for.
    pub(super) fn drop_subscriptions(&mut self, seat: SeatId, instance: InstanceId) {
        for id in self.seats[&seat].streams.iter().map(|stream| stream.id.clone()).collect::<Vec<_>>() {
            self.abandon(seat, Some(&id), "the client has moved");
        }
        if self.seats_of(instance).is_empty() {
            return;
        }
        for uri in self.seats[&seat].resources.clone() {
            if !self.is_watched(instance, &uri) {
                self.request(instance, Pending::Upkeep, mcp::UNSUBSCRIBE, &uri_params(&uri));
            }
        }
    }

    pub(super) fn on_notification(&mut self, instance: InstanceId, notification: &Message) {
        let method = notification.method();
        let is_change = ListKind::changed_by(&method).next().is_some();
        if is_change && !self.on_list_changed(instance, notification) {
            return self.aside(instance, Direction::ToClient, notification);
        }
        let audience = match (&*method, stream_of(notification)) {
            (mcp::PROGRESS, _) => return self.on_progress(instance, notification),
            (mcp::CANCELLED, _) => return self.on_server_cancel(instance, notification),
            (_, Some(stream)) => self.stream_audience(instance, &stream, notification).into_iter().collect(),
            (_, None) => self
                .audience(instance, notification)
                .into_iter()
                .map(|seat| (seat, notification.clone()))
                .collect::<Vec<_>>(),
        };
        if method == ELICITATION_COMPLETE {
            self.instance(instance)
                .elicitations
                .remove(&*notification.get_str(&["elicitationId"]).unwrap_or_default());
        }
        if audience.is_empty() {
            self.aside(instance, Direction::ToClient, notification);
        }
        for (seat, message) in audience {
            self.forget_told(seat, &message);
            self.tell(seat, message);
        }
    }

    fn stream_audience(
        &mut self,
        instance: InstanceId,
        stream: &Id,
        notification: &Message,
    ) -> Option<(SeatId, Message)> {
        let Id::Number(fresh) = stream else { return None };
        let Pending::Stream(seat, id) = self.instances[&instance].pending.get(fresh)? else { return None };
        let stream = self.seats.get_mut(seat)?.streams.iter_mut().find(|stream| stream.id == *id)?;
        let is_repeat = notification.method() == mcp::LISTEN_ACKNOWLEDGED
            && std::mem::replace(&mut stream.acknowledged, true);
        (!is_repeat).then(|| (*seat, on_stream(notification, id).with_origin(notification.origin())))
    }

    /// The clients that a notification outside any stream is meant for.
    fn audience(&self, id: InstanceId, notification: &Message) -> Vec<SeatId> {
        let (instance, mut seats) = (&self.instances[&id], self.seats_of(id));
        if instance.is_private() {
            return instance.served.iter().copied().filter(|seat| self.seats.contains_key(seat)).collect();
        }
        let sole =
            |callers: BTreeSet<SeatId>| if callers.len() == 1 { Vec::from_iter(callers) } else { Vec::new() };
        match &*notification.method() {
            mcp::LOG_MESSAGE if instance.greeting.era() == Some(Era::Modern) => {
                seats = sole(instance.calls().filter(|call| call.wants_logs).map(|call| call.seat).collect());
            }
            mcp::LOG_MESSAGE => {
                // What is logged during a call may hold that call's data.
                if instance.calls().next().is_some() {
                    seats = sole(instance.calls().map(|call| call.seat).collect());
                }
                let level = severity(notification, &["level"]).unwrap_or(usize::MAX);
                seats.retain(|seat| self.seats[seat].level.is_none_or(|wanted| level >= wanted));
            }
            mcp::RESOURCE_UPDATED => {
                let uri = notification.get_str(&["uri"]).unwrap_or_default();
                let subscribing = |seat: SeatId| {
                    instance
                        .calls()
                        .filter(move |call| call.seat == seat)
                        .filter_map(|call| call.subscribes.as_ref())
                };
                seats.retain(|seat| {
                    self.seats[seat]
                        .resources
                        .iter()
                        .chain(subscribing(*seat))
                        .any(|watched| crate::protocol::covers(watched, &uri))
                });
            }
            ELICITATION_COMPLETE => {
                let owner =
                    notification.get_str(&["elicitationId"]).and_then(|id| instance.elicitations.get(&*id));
                seats = owner.copied().filter(|seat| self.seats.contains_key(seat)).into_iter().collect();
            }
            method if ListKind::changed_by(method).next().is_some() => {}
            // Whatever else it is, it is somebody's business and not everybody's.
            _ => seats = sole(instance.calls().map(|call| call.seat).collect()),
        }
        seats
    }
}
