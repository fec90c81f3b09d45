//! One server behind an endpoint, made to speak its client's era. This is the only place that translates.
//!
//! Calls cross in the client's era. Subscriptions cross in the older form whatever the eras are, as
//! `resources/subscribe` and plain notifications, because the endpoint keeps its client's streams itself.

mod older;
mod to_legacy;
mod to_modern;
mod watch;

use std::time::{Duration, Instant};

use weir_proto::mcp::{self, Era, meta};
use weir_proto::{Id, Kind, Message, json};

use self::to_legacy::ToLegacy;
use self::to_modern::ToModern;
use self::watch::Watch;
use crate::protocol::{Introduction, OwnIds, failure, reason_of};

/// Some older servers ignore a probe. Clients wait 3 s for theirs, so ours must end before that.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// The time of a bridge's input, and what it wants sent.
pub struct Crossing {
    now: Instant,
    pub to_client: Vec<Message>,
    pub to_server: Vec<Message>,
}

impl Crossing {
    pub fn at(now: Instant) -> Self {
        Self { now, to_client: Vec::new(), to_server: Vec::new() }
    }
}

/// What a server said of itself, in either era. Each field is JSON text.
pub struct Description {
    pub era: Era,
    pub capabilities: String,
    pub instructions: Option<String>,
    pub info: Option<String>,
}

pub struct Bridge {
    client: Introduction,
    ids: OwnIds,
    state: State,
}

enum State {
    Opening(Opening),
    Ready(Box<Ready>),
    Failed(String),
}

struct Opening {
    id: Id,
    /// The eras still to try, the current one last.
    eras: Vec<Era>,
    deadline: Option<Instant>,
    first_refusal: Option<String>,
    /// Why the last round of attempts failed.
    earlier_failure: Option<String>,
    held: Vec<Message>,
}

struct Ready {
    description: Description,
    watch: Option<Watch>,
    translation: Translation,
}

enum Translation {
    None,
    ToLegacy(ToLegacy),
    ToModern(ToModern),
}

impl Bridge {
    /// Opens the server in the client's era, and in the other if it refuses that.
    pub fn open(client: Introduction, out: &mut Crossing) -> Self {
        let mut bridge = Self { client, ids: OwnIds::default(), state: State::Failed(String::new()) };
        bridge.retry(out);
        bridge
    }

    /// Opens a server again that could not be opened.
    pub fn retry(&mut self, out: &mut Crossing) {
        let State::Failed(reason) = &mut self.state else { return };
        let eras = match self.client.era {
            Era::Legacy => vec![Era::Modern, Era::Legacy],
            Era::Modern => vec![Era::Legacy, Era::Modern],
        };
        let deadline = (self.client.era == Era::Modern).then(|| out.now + PROBE_PATIENCE);
        let earlier_failure = Some(std::mem::take(reason)).filter(|reason| !reason.is_empty());
        let id = self.send_opening(self.client.era, out);
        self.state = State::Opening(Opening {
            id,
            eras,
            deadline,
            first_refusal: None,
            earlier_failure,
            held: Vec::new(),
        });
    }

    fn send_opening(&mut self, era: Era, out: &mut Crossing) -> Id {
        let id = self.ids.issue();
        out.to_server.push(Message::request(&id, era.opening(), &self.client.in_era(era).opening_params()));
        id
    }

    pub fn description(&self) -> Option<&Description> {
        if let State::Ready(ready) = &self.state { Some(&ready.description) } else { None }
    }

    /// Why the server could not be opened, even while that is being tried again.
    pub fn failure(&self) -> Option<&str> {
        match &self.state {
            State::Failed(reason) => Some(reason),
            State::Opening(opening) => opening.earlier_failure.as_deref(),
            State::Ready(_) => None,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.state, State::Opening(_))
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Opening(opening) => opening.deadline,
            State::Ready(ready) => match &ready.translation {
                Translation::None => None,
                Translation::ToLegacy(translation) => translation.deadline(),
                Translation::ToModern(translation) => translation.deadline(),
            },
            State::Failed(_) => None,
        }
    }

    pub fn on_timer(&mut self, out: &mut Crossing) {
        if self.deadline().is_none_or(|due| due > out.now) {
            return;
        }
        match &mut self.state {
            State::Opening(opening) => {
                // The server may be stateless and slow, so the probe is kept as the last resort.
                opening.eras.insert(0, Era::Modern);
                self.try_next_era(None, out);
            }
            State::Ready(ready) => match &mut ready.translation {
                Translation::None => {}
                Translation::ToLegacy(translation) => translation.on_timer(out),
                Translation::ToModern(translation) => translation.on_timer(out),
            },
            State::Failed(_) => {}
        }
    }

    fn try_next_era(&mut self, refusal: Option<String>, out: &mut Crossing) {
        let State::Opening(mut opening) = std::mem::replace(&mut self.state, State::Failed(String::new()))
        else {
            return;
        };
        opening.first_refusal = opening.first_refusal.or(refusal);
        opening.deadline = None;
        opening.eras.pop();
        if let Some(&era) = opening.eras.last() {
            opening.id = self.send_opening(era, out);
            self.state = State::Opening(opening);
        } else {
            self.state = State::Failed(opening.first_refusal.unwrap_or_default());
            opening.held.into_iter().for_each(|message| self.on_client_message(message, out));
        }
    }

    fn on_opening_reply(&mut self, era: Era, reply: &Message, out: &mut Crossing) {
        let version = self.client.in_era(era).version;
        let versions = reply.get(&["supportedVersions"]).and_then(json::items);
        if reply.kind() == Kind::Error
            || (era == Era::Modern && !versions.unwrap_or_default().contains(&version.as_str()))
        {
            // That a server has no `server/discover` says less than why its handshake failed.
            let is_telling = reply.kind() == Kind::Error && reply.get(&["code"]) != Some("-32601");
            let is_last = matches!(&self.state, State::Opening(opening) if opening.eras.len() == 1);
            return self.try_next_era((is_telling || is_last).then(|| reason_of(reply)), out);
        }
        let [capabilities, instructions, info] =
            json::fields(reply.body(), ["capabilities", "instructions", "serverInfo"]);
        let description = Description {
            era,
            capabilities: capabilities.unwrap_or("{}").to_owned(),
            instructions: instructions.map(str::to_owned),
            info: info.or_else(|| reply.get(&["_meta", meta::SERVER_INFO])).map(str::to_owned),
        };
        let watch = (era == Era::Modern)
            .then(|| Watch::open(self.client.in_era(era), &description.capabilities, out));
        if era == Era::Legacy {
            out.to_server.push(Message::notification(mcp::INITIALIZED, "{}"));
        }
        let translation = match (self.client.era, era) {
            (Era::Modern, Era::Legacy) => Translation::ToLegacy(ToLegacy::new(&description)),
            (Era::Legacy, Era::Modern) => Translation::ToModern(ToModern::new(&self.client)),
            _ => Translation::None,
        };
        let ready = State::Ready(Box::new(Ready { description, watch, translation }));
        if let State::Opening(opening) = std::mem::replace(&mut self.state, ready) {
            opening.held.into_iter().for_each(|message| self.on_client_message(message, out));
        }
    }

    pub fn on_client_message(&mut self, message: Message, out: &mut Crossing) {
        match &mut self.state {
            State::Opening(opening) => opening.held.push(message),
            State::Failed(reason) => {
                out.to_client.extend(message.request_id().map(|id| failure(&id, reason)))
            }
            State::Ready(ready) => {
                if ready.watch.as_mut().is_some_and(|watch| watch.takes_from_client(&message, out)) {
                    return;
                }
                match &mut ready.translation {
                    Translation::None => out.to_server.push(message),
                    Translation::ToLegacy(translation) => translation.on_client_message(&message, out),
                    Translation::ToModern(translation) => translation.on_client_message(&message, out),
                }
            }
        }
    }

    pub fn on_server_message(&mut self, message: Message, out: &mut Crossing) {
        let reply_to = message.reply_id();
        match &mut self.state {
            State::Opening(opening) if reply_to.as_ref() == Some(&opening.id) => {
                let era = *opening.eras.last().expect("an opening has an era");
                self.on_opening_reply(era, &message, out);
            }
            State::Opening(_) | State::Failed(_) => {
                out.to_server
                    .extend(message.request_id().map(|id| failure(&id, "The handshake is not complete.")));
            }
            State::Ready(_) if reply_to.is_some_and(|id| self.ids.owns(&id)) => {}
            State::Ready(ready) => {
                let message = match &mut ready.watch {
                    Some(watch) => watch.filter_from_server(message, out),
                    None => Some(message),
                };
                match (&mut ready.translation, message) {
                    (_, None) => {}
                    (Translation::None, Some(message)) => out.to_client.push(message),
                    (Translation::ToLegacy(translation), Some(message)) => {
                        translation.on_server_message(message, out)
                    }
                    (Translation::ToModern(translation), Some(message)) => {
                        translation.on_server_message(message, out)
                    }
                }
            }
        }
    }
}
