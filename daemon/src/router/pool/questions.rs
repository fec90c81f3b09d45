//! A server's own requests, and the roots that decide who may share it. A question goes to the one client
//! that can have caused it, or to nobody.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_proto::{Id, Kind, Message, json, mcp};

use super::{InstanceId, Pending, Pool, Question, Roots, SeatId};
use crate::catalog::Shelf;
use crate::log::Direction;
use crate::protocol::failure;
use crate::router::MAX_REMEMBERED;
use crate::upstream::Event;

/// How long a request waits for its client's roots before that client gets a process of its own.
const ROOTS_PATIENCE: Duration = Duration::from_secs(3);
/// An instance that has stopped being shared finishes its calls however long they take.
const NO_DEADLINE: Duration = Duration::from_hours(365 * 24);

impl<S: Shelf> Pool<S> {
    pub(super) fn on_question(&mut self, instance_id: InstanceId, id: Id, question: Message) {
        let instance = &self.instances[&instance_id];
        match (&*question.method(), &instance.roots) {
            (mcp::PING, _) => {
                return self.answer_question(instance_id, &question, Message::result(&id, "{}"));
            }
            (mcp::ROOTS_LIST, Some(Roots::Known(roots))) => {
                return self.answer_question(instance_id, &question, Message::result(&id, roots));
            }
            (_, None) => return self.instance(instance_id).early_questions.push(question.detached()),
            _ => {}
        }
        let mut suspects: BTreeSet<SeatId> = instance.calls().map(|call| call.seat).collect();
        let is_certain =
            instance.is_private() || (suspects.len() == 1 && instance.abandoned_by.is_subset(&suspects));
        if instance.is_private() {
            suspects.clone_from(&instance.served);
        }
        match suspects.first().filter(|seat| is_certain && self.seats.contains_key(seat)) {
            Some(&seat) => {
                self.note_elicitation(instance_id, seat, question.body());
                let fresh = self.fresh_id();
                self.questions.insert(fresh, Question { seat, instance: instance_id, id });
                self.tell(seat, question.with_id(&Id::Number(fresh)));
            }
            None if is_certain => {
                self.answer_question(instance_id, &question, failure(&id, "The client has gone."))
            }
            None => {
                let reason = "Weir cannot tell which client this is meant for, because the server is shared. \
                              It is shared no longer, so the call may be tried again.";
                self.answer_question(instance_id, &question, failure(&id, reason));
                self.stop_sharing(format!(
                    "it sent {} while it was not certain which client that was meant for",
                    question.method()
                ));
            }
        }
    }

    pub(super) fn note_elicitation(&mut self, instance: InstanceId, seat: SeatId, params: &str) {
        let is_shared = self.policy.shared;
        let owners = &mut self.instance(instance).elicitations;
        if is_shared && owners.len() < MAX_REMEMBERED {
            owners.extend(json::get_str(params, &["elicitationId"]).map(|id| (id.into_owned(), seat)));
        }
    }

    fn answer_question(&mut self, instance: InstanceId, question: &Message, reply: Message) {
        self.aside(instance, Direction::ToClient, question);
        self.aside(instance, Direction::ToServer, &reply);
        self.reply_to_server(instance, reply);
    }

    /// A reply does not wait for the handshake, which may itself be waiting for the reply.
    fn reply_to_server(&mut self, instance: InstanceId, reply: Message) {
        self.turn.actions.push(super::Action::ToServer(instance, reply));
    }

    pub(super) fn stop_sharing(&mut self, reason: String) {
        for seat in self.seats.keys().copied().collect::<Vec<_>>() {
            self.report_to(seat, Event::Info(format!("The server is no longer shared: {reason}")));
        }
        self.unshared = Some(reason);
        let shared = self
            .instances
            .iter()
            .filter(|(_, instance)| !instance.is_private() && instance.retired.is_none());
        for instance in shared.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.retire(instance, self.turn.now + NO_DEADLINE);
        }
        self.resume_seats(super::Seat::watches_resources);
        self.stop_unused();
    }

    pub(super) fn on_client_reply(&mut self, seat: SeatId, id: u64, reply: &Message) {
        if matches!(self.seats[&seat].roots, Roots::Asked { id: asked, .. } if asked == id) {
            let roots = if reply.kind() == Kind::Result {
                Roots::Known(reply.body().to_owned())
            } else {
                Roots::Withheld(seat)
            };
            return self.learn_roots(seat, roots);
        }
        if self.questions.get(&id).is_some_and(|question| question.seat == seat)
            && let Some(question) = self.questions.remove(&id)
        {
            self.reply_to_server(question.instance, reply.with_id(&question.id));
        }
    }

    /// The server takes back a question, or ends a stream.
    pub(super) fn on_server_cancel(&mut self, instance: InstanceId, cancellation: &Message) {
        let Some(id) = mcp::cancelled_id(cancellation) else { return };
        self.instance(instance).early_questions.retain(|question| question.id().as_ref() != Some(&id));
        let question = self
            .questions
            .extract_if(|_, question| question.instance == instance && question.id == id)
            .next();
        let (seat, seen_as) = match (question, &id) {
            (Some((fresh, question)), _) => (question.seat, Id::Number(fresh)),
            (None, Id::Number(fresh)) => match self.instances[&instance].pending.get(fresh) {
                Some(Pending::Stream(seat, stream)) => {
                    let (seat, stream) = (*seat, stream.clone());
                    self.instance(instance).pending.remove(fresh);
                    self.take_stream(seat, &stream, |_| true);
                    (seat, stream)
                }
                _ => return,
            },
            (None, Id::Json(_)) => return,
        };
        self.tell(seat, cancellation.with(&["requestId"], &seen_as.to_string()));
    }

    pub(super) fn withdraw_questions(&mut self, instance: InstanceId) {
        let open: Vec<(u64, Question)> =
            self.questions.extract_if(|_, question| question.instance == instance).collect();
        for (fresh, question) in open {
            self.tell(question.seat, mcp::cancellation(&Id::Number(fresh), "the server has ended"));
        }
    }

    pub(super) fn refuse_questions_for(&mut self, seat: SeatId) {
        let open: Vec<(u64, Question)> =
            self.questions.extract_if(|_, question| question.seat == seat).collect();
        for (_, question) in open {
            self.reply_to_server(question.instance, failure(&question.id, "The client has gone."));
        }
    }

    pub(super) fn ask_for_roots(&mut self, seat: SeatId) {
        if self.seats[&seat].roots == Roots::Unasked {
            let id = self.fresh_id();
            let deadline = (!self.seats[&seat].held.is_empty()).then(|| self.turn.now + ROOTS_PATIENCE);
            self.seat(seat).roots = Roots::Asked { id, deadline };
            self.tell(seat, Message::request(&Id::Number(id), mcp::ROOTS_LIST, "{}"));
        }
    }

    /// Keeps a request until it is known which instance its client may use. Says whether it did.
    pub(super) fn hold_for_roots(&mut self, seat: SeatId, request: &Message) -> bool {
        self.ask_for_roots(seat);
        let due = self.turn.now + ROOTS_PATIENCE;
        let seat = self.seat(seat);
        let Roots::Asked { deadline, .. } = &mut seat.roots else { return false };
        deadline.get_or_insert(due);
        seat.held.push(request.clone());
        true
    }

    pub(super) fn give_up_on_roots(&mut self) {
        let is_late = |roots: &Roots| matches!(roots, Roots::Asked { deadline: Some(due), .. } if *due <= self.turn.now);
        let late: Vec<SeatId> =
            self.seats.iter().filter(|(_, seat)| is_late(&seat.roots)).map(|(id, _)| *id).collect();
        late.into_iter().for_each(|seat| self.learn_roots(seat, Roots::Withheld(seat)));
    }

    fn learn_roots(&mut self, seat: SeatId, roots: Roots) {
        self.seat(seat).roots = roots.clone();
        match self.seats[&seat].instance {
            Some(instance) if self.instances[&instance].roots.as_ref() == Some(&roots) => {}
            Some(instance) if self.instances[&instance].is_private() => {
                self.instance(instance).roots = Some(roots);
                self.send(instance, Message::notification(mcp::ROOTS_CHANGED, "{}"));
            }
            _ => self.unbind(seat),
        }
        if self.bind_if_running(seat).is_none() && self.seats[&seat].watches_resources() {
            self.bind(seat);
        }
        self.release_held(seat);
        self.stop_unused();
    }

    pub(super) fn release_held(&mut self, seat: SeatId) {
        for request in std::mem::take(&mut self.seat(seat).held) {
            self.on_client_message(seat, request);
        }
    }
}
