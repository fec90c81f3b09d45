//! Handshakes. An instance is opened once, and its answer serves every client with the same profile.

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, Origin, json};

use super::{Action, Greeting, InstanceId, Pending, Phase, Pool, Roots, SeatId};
use crate::catalog::{Answer, Part, Shelf};
use crate::log::Direction;
use crate::protocol::{Introduction, Profile, announcing_changes};

/// What a probe is told of a server that is known to open only with `initialize`.
const NOT_STATELESS: &str = r#"{"code":-32601,"message":"Method not found"}"#;

impl Greeting {
    pub(super) fn era(&self) -> Option<Era> {
        self.introduction.as_ref().map(|introduction| introduction.era)
    }
}

impl<S: Shelf> Pool<S> {
    /// Answers `initialize` or `server/discover`.
    pub(super) fn open(&mut self, seat: SeatId, id: Id, request: &Message) {
        let is_probe = request.method() == mcp::DISCOVER;
        let introduced = Introduction::of(request).is_some();
        let in_session = self.seats[&seat].instance.is_some_and(|instance| {
            let instance = &self.instances[&instance];
            instance.greeting.era() == Some(Era::Legacy) && instance.opening.is_some()
        });
        if is_probe && (in_session || !introduced) {
            // A probe may fix the era of the process that gets it, or end that process.
            return self.tell(seat, Message::error_object(&id, NOT_STATELESS));
        }
        let profile = self.greet(seat, request);
        let alike = self
            .instances
            .iter()
            .find(|(_, instance)| instance.greeting.profile == profile && instance.retired.is_none());
        let (alike, running) = alike.map(|(id, instance)| (*id, instance.opening.clone())).unzip();
        let on_demand = self.seats[&seat].on_demand;
        let cached = || self.shelf.load(profile, Part::Opening).filter(|answer| on_demand || answer.is_error);
        if let Some(answer) = running.flatten().or_else(cached) {
            return self.answer_opening(seat, &id, &answer);
        }
        let instance = alike.unwrap_or_else(|| self.create_instance(self.greeting_of(seat)));
        self.bind_if_running(seat);
        if self.instances[&instance].phase == Phase::Ready {
            // It refused an earlier probe, perhaps only for a while.
            return self.call(seat, id, request, None);
        }
        self.instance(instance).greeters.push((seat, id));
    }

    /// Notes who the client says it is. A client that changes its story leaves its instance.
    pub(super) fn greet(&mut self, seat: SeatId, request: &Message) -> Profile {
        let introduction = Introduction::of(request);
        let profile = introduction.as_ref().map(Introduction::profile).unwrap_or_default();
        let params = match &introduction {
            Some(introduction) if introduction.era == Era::Modern => introduction.opening_params(),
            _ => request.body().to_owned(),
        };
        let greeting = Greeting { profile, introduction, params };
        let earlier = self.seat(seat).greeting.replace(greeting.clone());
        if earlier.as_ref().is_some_and(|earlier| earlier.profile == profile) {
            return profile;
        }
        let is_legacy = greeting.era() == Some(Era::Legacy);
        let has_roots = greeting.introduction.as_ref().is_some_and(|client| client.has_capability("roots"));
        self.unbind(seat);
        self.seat(seat).roots =
            if self.policy.shared && is_legacy && has_roots { Roots::Unasked } else { Roots::None };
        if let Some(probe) = earlier.filter(|earlier| is_legacy && earlier.era() == Some(Era::Modern)) {
            self.fall_back(seat, probe, greeting, request.origin() == Origin::Weir);
        }
        self.stop_unused();
        self.release_held(seat);
        profile
    }

    pub(super) fn greeting_of(&self, seat: SeatId) -> Greeting {
        self.seats[&seat].greeting.clone().expect("a seat's first request greets it")
    }

    /// The client has given up on its probe. The process that was probed is opened the old way, as the
    /// client would have done, which spares a second start. Weir's own bridge `can_return` to the probe.
    fn fall_back(&mut self, seat: SeatId, probe: Greeting, greeting: Greeting, can_return: bool) {
        self.seat(seat).probe = Some(probe.profile);
        let probed = self
            .instances
            .iter()
            .find(|(_, instance)| instance.greeting.profile == probe.profile && instance.retired.is_none());
        let Some((&id, probed)) = probed.filter(|(_, probed)| probed.opening.is_none()) else { return };
        let is_needed = self.instances.values().all(|other| other.greeting.profile != greeting.profile);
        let is_unused = !probed.is_used && probed.queue.is_empty() && probed.fetches.is_empty();
        self.seat(seat).probe_failed = true;
        for (greeter, request) in std::mem::take(&mut self.instance(id).greeters) {
            self.tell(greeter, Message::error_object(&request, NOT_STATELESS));
        }
        if !is_needed || !is_unused {
            return;
        }
        self.seats_of(id).into_iter().for_each(|other| self.unbind(other));
        let instance = self.instance(id);
        for pending in instance.pending.values_mut().filter(|pending| matches!(pending, Pending::Opening)) {
            *pending = Pending::StaleProbe(Box::new(probe.clone()), can_return);
        }
        (instance.greeting, instance.roots) = (greeting, None);
        instance.served.clear();
        if !matches!(instance.phase, Phase::BackingOff(_)) {
            self.send_opening(id);
        }
    }

    /// The server was stateless after all, only slow, and may now refuse `initialize`. Either the client
    /// goes back to the probe, or the server starts again.
    pub(super) fn probe_answered_late(
        &mut self,
        id: InstanceId,
        probe: Greeting,
        can_return: bool,
        reply: &Message,
    ) {
        if reply.kind() == Kind::Error {
            return;
        }
        self.seats.values_mut().for_each(|seat| seat.probe_failed &= seat.probe != Some(probe.profile));
        let instance = &self.instances[&id];
        let fell_back = |(seat, _): &(SeatId, Id)| {
            self.seats[seat].probe == Some(probe.profile) && self.seats[seat].held.is_empty()
        };
        let is_free = !instance.is_used && instance.queue.is_empty() && !instance.greeters.is_empty();
        if !(can_return && is_free && instance.greeters.iter().all(fell_back)) {
            self.shelf.save(probe.profile, Part::Opening, Answer::new(Part::Opening, reply.body(), false));
            if self.instances[&id].phase != Phase::Ready {
                self.start_again(id);
            }
            return;
        }
        self.seats_of(id).into_iter().for_each(|seat| self.unbind(seat));
        for (seat, request) in std::mem::take(&mut self.instance(id).greeters) {
            let returning = self.seat(seat);
            (returning.greeting, returning.roots) = (Some(probe.clone()), Roots::None);
            self.tell(
                seat,
                Message::error(&request, mcp::code::UNSUPPORTED_VERSION, "The server is stateless."),
            );
        }
        let instance = self.instance(id);
        instance.pending.retain(|_, pending| !matches!(pending, Pending::Opening));
        (instance.greeting, instance.roots) = (probe, None);
        instance.served.clear();
        self.opened(id, reply);
    }

    pub(super) fn send_opening(&mut self, instance: InstanceId) {
        let Some(era) = self.instances[&instance].greeting.era() else { return self.become_ready(instance) };
        let (id, deadline) = (self.fresh_id(), self.turn.now + self.policy.start_deadline);
        let target = self.instance(instance);
        let request = Message::request(&Id::Number(id), era.opening(), &target.greeting.params);
        target.phase = Phase::Opening(deadline);
        target.pending.insert(id, Pending::Opening);
        self.send_unqueued(instance, request);
    }

    fn send_unqueued(&mut self, instance: InstanceId, message: Message) {
        self.aside(instance, Direction::ToServer, &message);
        self.turn.actions.push(Action::ToServer(instance, message));
    }

    pub(super) fn opened(&mut self, instance: InstanceId, reply: &Message) {
        let greeting = self.instances[&instance].greeting.clone();
        let greeters = std::mem::take(&mut self.instance(instance).greeters);
        if reply.kind() == Kind::Error {
            if reply.origin() == Origin::Peer {
                // A server that refuses the handshake may by now be one that takes the probe.
                let probes = self
                    .seats
                    .values()
                    .filter_map(|seat| seat.probe)
                    .filter(|_| greeting.era() == Some(Era::Legacy));
                probes.chain([greeting.profile]).for_each(|profile| self.shelf.invalidate(profile));
            }
            greeters.iter().for_each(|(seat, id)| self.tell(*seat, reply.with_id(id)));
            return match greeting.era() {
                // Stateless requests stand on their own, so the server is left to judge each.
                Some(Era::Modern) => self.become_ready(instance),
                _ => self.discard(
                    instance,
                    &format!("refused the handshake: {}", crate::protocol::reason_of(reply)),
                ),
            };
        }
        let answer =
            self.shelf.save(greeting.profile, Part::Opening, Answer::new(Part::Opening, reply.body(), false));
        greeters.iter().for_each(|(seat, id)| self.answer_opening(*seat, id, &answer));
        self.instance(instance).opening = Some(answer);
        if greeting.era() == Some(Era::Legacy) {
            self.send_unqueued(instance, Message::notification(mcp::INITIALIZED, "{}"));
        }
        self.become_ready(instance);
        self.refresh(instance);
    }

    fn become_ready(&mut self, instance: InstanceId) {
        let now = self.turn.now;
        let ready = self.instance(instance);
        (ready.phase, ready.last_used, ready.queued_bytes) = (Phase::Ready, now, 0);
        for message in std::mem::take(&mut ready.queue) {
            self.send(instance, message);
        }
    }

    fn answer_opening(&mut self, seat: SeatId, id: &Id, answer: &Answer) {
        let mut reply = answer.reply_to(id);
        if let Some(capabilities) = json::get(&answer.text, &["capabilities"]) {
            reply = reply.with(&["capabilities"], &announcing_changes(capabilities));
        }
        self.tell(seat, reply);
        if answer.is_error || !self.seats.contains_key(&seat) {
            return;
        }
        // Only now is it certain that the probe failed because of the era, and not because all was down.
        let is_legacy = self.greeting_of(seat).era() == Some(Era::Legacy);
        let failed = std::mem::take(&mut self.seat(seat).probe_failed);
        if let Some(probe) = self.seats[&seat].probe.filter(|_| failed && is_legacy) {
            self.shelf.save(probe, Part::Opening, Answer::new(Part::Opening, NOT_STATELESS, true));
        }
        self.bind_if_running(seat);
    }
}
