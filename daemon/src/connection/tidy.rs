//! Wherever Weir routes or rewrites, only single, well-formed messages may go on. These two stages stand
//! at the two ends. A bare wrap has neither, and passes every line.

use weir_proto::{Id, Kind, Message, Origin, json, mcp};

use crate::protocol::Refusal;
use crate::stage::{Output, Stage};

/// Takes a client's batches apart, and puts their replies together again.
#[derive(Default)]
pub struct ClientEnd {
    batches: Vec<Batch>,
}

struct Batch {
    awaited: Vec<Id>,
    replies: Vec<Message>,
}

impl ClientEnd {
    fn take_single(&mut self, message: Message, out: &mut Output) {
        match (message.kind(), message.id()) {
            (Kind::Stray, _) => match Refusal::broken(&message) {
                Refusal::ToSender(error) => out.to_client.push(error),
                Refusal::ToReceiver(error) => out.to_server.push(error),
                Refusal::Silence if message.text().trim().is_empty() => {}
                Refusal::Silence => out.to_client.push(Message::error(
                    &Id::parse("null"),
                    mcp::code::PARSE_ERROR,
                    "A line is not valid JSON.",
                )),
            },
            (kind @ (Kind::OtherJson | Kind::Batch), id) => {
                let reason = match kind {
                    Kind::Batch => "A batch holds 1 to 10,000 messages. Send several smaller ones.",
                    _ => "This is no JSON-RPC message: it has neither a method nor a result.",
                };
                out.to_client.push(Message::error(
                    &id.unwrap_or_else(|| Id::parse("null")),
                    mcp::code::INVALID_REQUEST,
                    reason,
                ));
            }
            _ => {
                mcp::cancelled_id(&message).iter().for_each(|id| _ = self.settle(id, None, out));
                out.to_server.push(message.terminated());
            }
        }
    }

    /// Strikes a request off its batch, if it is in one, and sends the batch's replies once all are in.
    fn settle(&mut self, id: &Id, reply: Option<&Message>, out: &mut Output) -> bool {
        let place = |(index, batch): (usize, &Batch)| {
            Some((index, batch.awaited.iter().position(|awaited| awaited == id)?))
        };
        let Some((index, at)) = self.batches.iter().enumerate().find_map(place) else { return false };
        self.batches[index].awaited.swap_remove(at);
        self.batches[index].replies.extend(reply.cloned());
        if self.batches[index].awaited.is_empty() {
            let replies = self.batches.remove(index).replies;
            out.to_client.extend((!replies.is_empty()).then(|| {
                Message::from_json(json::array(replies.iter().map(Message::text)), Origin::Changed)
            }));
        }
        true
    }
}

impl Stage for ClientEnd {
    fn on_client_message(&mut self, message: Message, out: &mut Output) {
        let members = if message.kind() == Kind::Batch { message.members() } else { Vec::new() };
        if members.is_empty() {
            return self.take_single(message, out);
        }
        let awaited: Vec<Id> = members.iter().filter_map(Message::request_id).collect();
        self.batches.extend((!awaited.is_empty()).then(|| Batch { awaited, replies: Vec::new() }));
        members.into_iter().for_each(|member| self.take_single(member, out));
    }

    fn on_server_message(&mut self, message: Message, out: &mut Output) {
        if self.batches.is_empty()
            || !message.reply_id().is_some_and(|id| self.settle(&id, Some(&message), out))
        {
            out.to_client.push(message);
        }
    }
}

/// Keeps a server's stray output from the client, and answers for a reply that is broken.
pub struct ServerEnd;

impl Stage for ServerEnd {
    fn on_client_message(&mut self, message: Message, out: &mut Output) {
        out.to_server.push(message);
    }

    fn on_server_message(&mut self, message: Message, out: &mut Output) {
        match message.kind() {
            Kind::Stray | Kind::OtherJson => match Refusal::broken(&message) {
                Refusal::ToSender(error) => out.to_server.push(error),
                Refusal::ToReceiver(error) => out.to_client.push(error),
                Refusal::Silence => {}
            },
            Kind::Batch => {
                message.members().into_iter().for_each(|member| self.on_server_message(member, out))
            }
            _ => out.to_client.push(message.terminated()),
        }
    }
}
