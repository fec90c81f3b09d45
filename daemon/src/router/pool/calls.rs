//! Ordinary requests: fresh ids and progress tokens on the way in, the client's own on the way out.

use weir_proto::mcp::{self, meta};
use weir_proto::{Id, Kind, Message, json};

use super::{Call, InstanceId, Pending, Phase, Pool, SeatId};
use crate::catalog::Shelf;
use crate::protocol::{ListKind, failure, required_elicitations};
use crate::router::{MAX_REMEMBERED, TASK_RESULT_BYTES, asks_for_task};

/// The most that waits for an instance to be ready.
pub(super) const MAX_QUEUED_BYTES: usize = 2 * weir_proto::MAX_MESSAGE_BYTES;
/// The most unanswered requests of one instance.
const MAX_PENDING: usize = 100_000;

impl<S: Shelf> Pool<S> {
    pub(super) fn call(&mut self, seat: SeatId, id: Id, request: &Message, subscribes: Option<String>) {
        // What a server says of a task comes outside any call, so nothing would tell whose it is.
        let asks_for_task = self.policy.shared && asks_for_task(request);
        if asks_for_task && self.unshared.is_none() {
            self.stop_sharing("a client started a task".to_owned());
        }
        let instance = self.bind(seat);
        self.reopen_streams(seat, instance);
        let target = &self.instances[&instance];
        if target.pending.len() >= MAX_PENDING || target.queued_bytes > MAX_QUEUED_BYTES {
            let reason =
                "The server has too many unanswered requests, so this one was not sent. Wait for some.";
            return self.tell(seat, failure(&id, reason));
        }
        let (fresh, now) = (self.fresh_id(), self.turn.now);
        let mut call = Call { seat, id, token: None, wants_logs: false, asks_for_task, subscribes };
        let mut request = request.with_id(&Id::Number(fresh));
        // With one client tokens cannot collide, and progress may go on after the reply, as a task's does.
        if let Some(extras) = request.get(&["_meta"]).filter(|_| self.policy.shared) {
            let [token, level] = json::fields(extras, ["progressToken", meta::LOG_LEVEL]);
            (call.token, call.wants_logs) = (token.map(str::to_owned), level.is_some());
            if token.is_some() {
                request = request.with(&["_meta", "progressToken"], &fresh.to_string());
            }
        }
        let target = self.instance(instance);
        target.pending.insert(fresh, Pending::Call(call));
        (target.is_used, target.last_used, target.announcements) = (true, now, 0);
        self.send(instance, request);
    }

    pub(super) fn finish_call(&mut self, instance: InstanceId, fresh: u64, call: Call, reply: &Message) {
        (self.deaths, self.instance(instance).last_used) = (0, self.turn.now);
        if let Some((uri, seat)) =
            call.subscribes.filter(|_| reply.kind() == Kind::Result).zip(self.seats.get_mut(&call.seat))
        {
            seat.resources.insert(uri);
        }
        let is_task =
            reply.body().len() < TASK_RESULT_BYTES && reply.get(&["resultType"]) == Some("\"task\"");
        let target = self.instance(instance);
        target.has_tasks |= is_task;
        if (is_task || call.asks_for_task) && target.task_tokens.len() < MAX_REMEMBERED {
            target.task_tokens.extend(call.token.map(|token| (fresh, (call.seat, token))));
        }
        for elicitation in required_elicitations(reply) {
            self.note_elicitation(instance, call.seat, elicitation);
        }
        self.tell(call.seat, reply.with_id(&call.id));
        if self.seats.get(&call.seat).is_none_or(|seat| seat.instance != Some(instance)) {
            self.stop_unused();
        }
    }

    pub(super) fn on_progress(&mut self, instance: InstanceId, progress: &Message) {
        if !self.policy.shared {
            return self.seats_of(instance).into_iter().for_each(|seat| self.tell(seat, progress.clone()));
        }
        let fresh = progress.get(&["progressToken"]).and_then(|token| token.parse().ok());
        let instance = &self.instances[&instance];
        let owner = fresh.and_then(|fresh| match instance.pending.get(&fresh) {
            Some(Pending::Call(call)) => Some((call.seat, call.token.as_ref()?)),
            _ => instance.task_tokens.get(&fresh).map(|(seat, token)| (*seat, token)),
        });
        if let Some((seat, token)) = owner {
            self.tell(seat, progress.with(&["progressToken"], token).with_origin(progress.origin()));
        }
    }

    pub(super) fn cancel(&mut self, seat: SeatId, cancellation: &Message) {
        let Some(id) = mcp::cancelled_id(cancellation) else { return };
        self.seat(seat).held.retain(|request| request.id().as_ref() != Some(&id));
        self.take_stream(seat, &id, |_| true);
        self.abandon(
            seat,
            Some(&id),
            &cancellation.get_str(&["reason"]).unwrap_or("the client cancelled it".into()),
        );
        if self.instances.len() > 1 {
            self.stop_unused();
        }
    }

    /// Stops waiting, on a seat's behalf, for one request or for all of them.
    pub(super) fn abandon(&mut self, seat: SeatId, only: Option<&Id>, reason: &str) {
        let is_meant = |owner: SeatId, id: &Id| owner == seat && only.is_none_or(|only| only == id);
        let mut cancellations = Vec::new();
        for (&instance_id, instance) in &mut self.instances {
            instance.greeters.retain(|(owner, id)| !is_meant(*owner, id));
            // The server may have lost a listing that its last asker gives up on. The next one is then sent anew.
            let unwanted = instance.fetches.extract_if(.., |_, fetch| {
                fetch.askers.extract_if(.., |asker| is_meant(asker.seat, &asker.id)).count() > 0
                    && fetch.askers.is_empty()
                    && only.is_some()
            });
            let unwanted: Vec<ListKind> = unwanted.map(|(kind, _)| kind).collect();
            let abandoned = instance.pending.extract_if(.., |_, pending| match pending {
                Pending::Call(Call { seat: owner, id, .. }) | Pending::Stream(owner, id) => {
                    is_meant(*owner, id)
                }
                Pending::Page(kind) => unwanted.contains(kind),
                _ => false,
            });
            for (fresh, pending) in abandoned {
                if instance.phase != Phase::Ready {
                    instance.queue.retain(|queued| queued.request_id() != Some(Id::Number(fresh)));
                    continue;
                }
                instance.abandoned_by.extend(matches!(pending, Pending::Call(_)).then_some(seat));
                cancellations.push((instance_id, mcp::cancellation(&Id::Number(fresh), reason)));
            }
        }
        cancellations.into_iter().for_each(|(instance, cancellation)| self.send(instance, cancellation));
    }
}
