//! Which seat uses which instance, and when instances start and stop.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use weir_proto::Id;
use weir_proto::mcp::Era;

use super::{Action, Greeting, Instance, InstanceId, Pending, Phase, Pool, Roots, SeatId};
use crate::catalog::Shelf;
use crate::protocol::failure;
use crate::upstream::Event;

/// The wait before a start, after two deaths in a row. It doubles with each further one.
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);

impl<S: Shelf> Pool<S> {
    /// The seat's instance, which is started if there is none to be had.
    pub(super) fn bind(&mut self, seat: SeatId) -> InstanceId {
        self.bind_if_running(seat).unwrap_or_else(|| {
            let instance = self.create_instance(self.greeting_of(seat));
            self.attach(seat, instance);
            instance
        })
    }

    /// The seat's instance, if it has one or there is one that it may join.
    pub(super) fn bind_if_running(&mut self, id: SeatId) -> Option<InstanceId> {
        let seat = &self.seats[&id];
        if seat.instance.is_some() || matches!(seat.roots, Roots::Unasked | Roots::Asked { .. }) {
            return seat.instance;
        }
        let profile = seat.greeting.as_ref()?.profile;
        let may_share = self.policy.shared && self.unshared.is_none();
        let open = self
            .instances
            .iter()
            .filter(|(_, instance)| instance.greeting.profile == profile && instance.retired.is_none());
        let shared =
            open.clone().find(|(_, instance)| may_share && instance.roots.as_ref() == Some(&seat.roots));
        let (&instance, _) =
            shared.or_else(|| open.clone().find(|(_, instance)| instance.roots.is_none()))?;
        self.attach(id, instance);
        Some(instance)
    }

    fn attach(&mut self, seat: SeatId, id: InstanceId) {
        self.seat(seat).instance = Some(id);
        let roots = self.seats[&seat].roots.clone();
        let instance = self.instance(id);
        instance.roots = Some(roots);
        instance.served.insert(seat);
        for question in std::mem::take(&mut instance.early_questions) {
            self.on_server_message(id, question);
        }
        self.replay_subscriptions(seat, id);
    }

    pub(super) fn unbind(&mut self, seat: SeatId) {
        if let Some(instance) = self.seat(seat).instance.take() {
            self.drop_subscriptions(seat, instance);
        }
    }

    pub(super) fn create_instance(&mut self, greeting: Greeting) -> InstanceId {
        let wait = self
            .deaths
            .checked_sub(2)
            .map_or(Duration::ZERO, |doublings| FIRST_BACK_OFF * (1 << doublings.min(16)));
        let start = self.last_death.map_or(self.turn.now, |death| death + wait.min(LONGEST_BACK_OFF));
        let id = self.fresh_id();
        let instance = Instance {
            greeting,
            phase: Phase::BackingOff(start),
            opening: None,
            greeters: Vec::new(),
            queue: Vec::new(),
            queued_bytes: 0,
            pending: BTreeMap::new(),
            fetches: BTreeMap::new(),
            settled: false,
            read_only: None,
            is_used: false,
            has_tasks: false,
            task_tokens: HashMap::new(),
            elicitations: HashMap::new(),
            announcements: 0,
            roots: None,
            early_questions: Vec::new(),
            served: BTreeSet::new(),
            abandoned_by: BTreeSet::new(),
            level: None,
            retired: None,
            last_used: self.turn.now,
        };
        self.instances.insert(id, instance);
        if start <= self.turn.now {
            self.start(id);
        }
        id
    }

    pub(super) fn start(&mut self, instance: InstanceId) {
        self.turn.actions.push(Action::Start(instance));
        self.send_opening(instance);
    }

    pub fn leave(&mut self, seat: SeatId) {
        if !self.seats.contains_key(&seat) {
            return;
        }
        self.unbind(seat);
        self.abandon(seat, None, "the client has gone");
        self.refuse_questions_for(seat);
        self.seats.remove(&seat);
        self.stop_unused();
    }

    /// The instance has ended of itself. `how` completes the sentence "The server ...".
    pub fn on_server_exit(&mut self, id: InstanceId, how: &str) {
        let Some(instance) = self.instances.get(&id) else { return };
        // Some servers exit on any opening but `initialize`. That is an answer, and the client falls back.
        let was_probed = instance.greeting.era() == Some(Era::Modern) && instance.opening.is_none();
        let probed_before = instance.phase != Phase::Ready
            && instance.pending.values().any(|pending| matches!(pending, Pending::StaleProbe(..)));
        if probed_before {
            return self.start_again(id);
        }
        for (greeter, _) in instance.greeters.clone() {
            self.seats.entry(greeter).and_modify(|seat| seat.probe_failed |= was_probed);
        }
        (self.deaths, self.last_death) = (self.deaths.saturating_add(1), Some(self.turn.now));
        self.discard(id, how);
    }

    /// Gives an instance that is not yet ready a new process. Nothing but its opening had been sent.
    pub(super) fn start_again(&mut self, id: InstanceId) {
        let (mut instance, successor) =
            (self.instances.remove(&id).expect("the caller has seen it"), self.fresh_id());
        instance.pending.retain(|_, pending| !matches!(pending, Pending::Opening | Pending::StaleProbe(..)));
        instance.early_questions.clear();
        self.instances.insert(successor, instance);
        self.seats_of(id).into_iter().for_each(|seat| self.seat(seat).instance = Some(successor));
        self.withdraw_questions(id);
        self.turn.actions.push(Action::Stop(id));
        self.start(successor);
    }

    /// Stops an instance and answers everything that waits for it.
    pub(super) fn discard(&mut self, id: InstanceId, how: &str) {
        let Some(instance) = self.instances.remove(&id) else { return };
        self.turn.actions.push(Action::Stop(id));
        self.seats_of(id).into_iter().for_each(|seat| self.seat(seat).instance = None);
        self.withdraw_questions(id);
        let name = &self.policy.name;
        let unserved = format!("The server {name} did not serve this request: it {how}");
        let lost = format!(
            "The outcome of this request is unknown, and it was not repeated. The server {name} starts again \
             at the next request. It {how}"
        );
        let mut waiting: Vec<(SeatId, Id, &str)> = Vec::new();
        let listers =
            instance.fetches.into_values().flat_map(|fetch| fetch.askers).map(|asker| (asker.seat, asker.id));
        waiting.extend(
            instance.greeters.into_iter().chain(listers).map(|(seat, id)| (seat, id, unserved.as_str())),
        );
        for pending in instance.pending.into_values() {
            match pending {
                Pending::Call(call) if instance.phase == Phase::Ready => {
                    waiting.push((call.seat, call.id, &lost))
                }
                Pending::Call(call) => waiting.push((call.seat, call.id, &unserved)),
                // A stream that the client takes to be open stays so, and is opened on the next instance.
                Pending::Stream(seat, id) if self.take_stream(seat, &id, |stream| !stream.acknowledged) => {
                    waiting.push((seat, id, &unserved));
                }
                _ => {}
            }
        }
        waiting.into_iter().for_each(|(seat, id, reason)| self.tell(seat, failure(&id, reason)));
    }

    /// Stops the instances that nobody uses or is about to.
    pub(super) fn stop_unused(&mut self) {
        let is_wanted = |id: InstanceId, instance: &Instance| {
            self.seats.values().any(|seat| match seat.instance {
                Some(bound) => bound == id,
                None => {
                    let is_free =
                        instance.retired.is_none() && (instance.roots.is_none() || self.unshared.is_none());
                    let may_fit = instance.roots.as_ref().is_none_or(|roots| {
                        *roots == seat.roots || matches!(seat.roots, Roots::Unasked | Roots::Asked { .. })
                    });
                    is_free
                        && may_fit
                        && seat.greeting.as_ref().is_some_and(|own| own.profile == instance.greeting.profile)
                }
            })
        };
        let unused =
            self.instances.iter().filter(|(id, instance)| !instance.is_busy() && !is_wanted(**id, instance));
        unused
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.discard(id, "was stopped."));
    }

    /// Lets an instance finish its calls, until `deadline`, and sends new ones elsewhere.
    pub(super) fn retire(&mut self, instance: InstanceId, deadline: Instant) {
        self.instance(instance).retired = Some(deadline);
        self.seats_of(instance).into_iter().for_each(|seat| self.unbind(seat));
    }

    /// Replaces every instance, for a server whose code has changed.
    pub fn restart(&mut self) {
        for instance in self.instances.keys().copied().collect::<Vec<_>>() {
            self.retire(instance, self.turn.now + self.policy.drain);
        }
        self.stop_unused();
        self.deaths = 0;
        self.resume_seats(|_| true);
    }

    /// Gives an instance to each seat that wants one now rather than at its next request.
    pub(super) fn resume_seats(&mut self, wants: impl Fn(&super::Seat) -> bool) {
        let can_bind = |seat: &super::Seat| {
            seat.greeting.is_some() && !matches!(seat.roots, Roots::Unasked | Roots::Asked { .. })
        };
        let seats = self.seats.iter().filter(|(_, seat)| can_bind(seat) && wants(seat));
        for seat in seats.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.bind(seat);
        }
    }

    /// When [`Self::on_timer`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let roots = self.seats.values().filter_map(|seat| match seat.roots {
            Roots::Asked { deadline, .. } => deadline,
            _ => None,
        });
        let instances = self.instances.values().flat_map(|instance| {
            let phase = match instance.phase {
                Phase::BackingOff(due) | Phase::Opening(due) => Some(due),
                Phase::Ready => self.policy.shared.then(|| instance.last_used + self.policy.idle),
            };
            phase.into_iter().chain(instance.retired)
        });
        roots.chain(instances).min()
    }

    pub fn on_timer(&mut self) {
        self.give_up_on_roots();
        let now = self.turn.now;
        for id in self.instances.keys().copied().collect::<Vec<_>>() {
            let Some(instance) = self.instances.get(&id) else { continue };
            match instance.phase {
                _ if instance.retired.is_some_and(|due| due <= now) => self.discard(id, "was restarted."),
                Phase::BackingOff(due) if due <= now => self.start(id),
                Phase::Opening(due) if due <= now => {
                    let waited = humantime::format_duration(self.policy.start_deadline);
                    self.discard(
                        id,
                        &format!("did not answer its opening within {waited}. See `weir logs`."),
                    );
                }
                Phase::Ready if self.policy.shared && instance.last_used + self.policy.idle <= now => {
                    self.stop_if_idle(id)
                }
                _ => {}
            }
        }
    }

    /// A server that is not shared may hold its client's state, so it is never idle.
    fn stop_if_idle(&mut self, id: InstanceId) {
        let is_watched = self.seats_of(id).iter().any(|seat| self.seats[seat].watches_resources());
        let is_asking = self.questions.values().any(|question| question.instance == id);
        if self.instances[&id].is_busy()
            || self.instances[&id].has_tasks
            || is_watched
            || is_asking
            || self.unshared.is_some()
        {
            self.instance(id).last_used = self.turn.now;
            return;
        }
        if let Some(seat) = self.witness(id) {
            self.report_to(seat, Event::Info("Stopping the shared server, which is idle".to_owned()));
        }
        self.discard(id, "was stopped.");
    }
}
