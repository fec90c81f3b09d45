//! Weir as the client of one server, for scripts and checks: one request at a time, in either era.

use std::sync::Arc;

use anyhow::{Result, bail};
use weir_proto::{Id, Kind, Message, mcp};

use crate::config::{Plan, ServerPlan};
use crate::connection::{self, Client};
use crate::mask::Masker;
use crate::protocol::{Introduction, reason_of};
use crate::services::Services;
use crate::upstream::{Command, Event, Link};

/// Dropping it stops the server, unless that is shared.
pub struct Script {
    link: Link,
    last_id: u64,
    masker: Masker,
}

impl Script {
    pub async fn open(services: &Arc<Services>, server: &ServerPlan) -> Result<Self> {
        let client = Client { is_script: true, ..Client::default() };
        let link = connection::open_as(services, Plan::for_script(server), client)?;
        let mut script = Self { link, last_id: 0, masker: Masker::for_launches([&*server.launch]) };
        script.result(mcp::INITIALIZE, &Introduction::weir().opening_params()).await?;
        script.link.commands.send(Command::Send(Message::notification(mcp::INITIALIZED, "{}")));
        Ok(script)
    }

    /// The reply. An error is masked, as it becomes a message of Weir's.
    pub async fn request(&mut self, method: &str, params: &str) -> Result<Message> {
        self.last_id += 1;
        let id = Id::Number(self.last_id);
        self.link.commands.send(Command::Send(Message::request(&id, method, params)));
        while let Some(event) = self.link.events.recv().await {
            let Event::Message(message) = event else { continue };
            if message.reply_id().as_ref() == Some(&id) {
                let is_error = message.kind() == Kind::Error;
                return Ok(if is_error {
                    message.with_body(&self.masker.json(message.body()))
                } else {
                    message
                });
            }
            if let Some(question) = message.request_id() {
                let refusal =
                    Message::error(&question, mcp::code::METHOD_NOT_FOUND, "A script takes no questions.");
                self.link.commands.send(Command::Send(refusal));
            }
        }
        bail!("the connection ended before the answer came, so the outcome is unknown")
    }

    /// The `result`, without the server's own secrets, and with an error reply as an error.
    pub async fn result(&mut self, method: &str, params: &str) -> Result<String> {
        let reply = self.request(method, params).await?;
        if reply.kind() == Kind::Error {
            bail!(reason_of(&reply));
        }
        let repeats_secret = self.masker.knows_any(reply.body());
        Ok(if repeats_secret { self.masker.json(reply.body()) } else { reply.body().into() }.into_owned())
    }
}
