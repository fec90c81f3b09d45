//! Logs what passes through a connection, and shows it to the accounts. It changes nothing.
//!
//! The log holds what the client sent and received. Where the server saw something else, its side is
//! logged as well.

use std::sync::Arc;

use anyhow::Result;
use weir_proto::{Kind, Message, Origin};

use super::accounts::Accounts;
use super::exchanges::{Exchange, Exchanges};
use super::pipeline::Outcome;
use crate::clock::Now;
use crate::config::Plan;
use crate::identity::Identity;
use crate::log::{ConnectionLog, Direction, Handling, ServerLog, Traffic};
use crate::mask::Masker;
use crate::protocol::Introduction;
use crate::services::Services;

pub struct Recorder {
    pub log: ConnectionLog,
    pub masker: Arc<Masker>,
    /// The client's side.
    pub exchanges: Exchanges,
    /// The client's name, once it has given it.
    pub client: Option<String>,
    accounts: Accounts,
    servers: Vec<Server>,
    /// Where Weir is the endpoint: the log of what belongs to no one server.
    endpoint: Option<ServerLog>,
    /// Whether the two sides always see the same, so that one set of exchanges serves for both.
    is_straight: bool,
}

struct Server {
    log: ServerLog,
    exchanges: Exchanges,
    /// Its exchanges with a pool or a transport, whose ids are their own.
    asides: Exchanges,
    is_managed: bool,
}

impl Recorder {
    pub fn new(
        services: &Arc<Services>,
        id: &str,
        plan: &Arc<Plan>,
        identities: &[Identity],
        is_script: bool,
        is_straight: bool,
    ) -> Result<Self> {
        let masker = Arc::new(Masker::for_launches(plan.servers.iter().map(|server| &*server.launch)));
        let log = services.log.connection(id, &plan.context, masker.clone())?;
        let servers = plan.servers.iter().map(|server| Server {
            log: log.server(&server.launch.name, &server.launch.backend_cmd()),
            exchanges: Exchanges::default(),
            asides: Exchanges::default(),
            is_managed: plan.is_managed(server),
        });
        Ok(Self {
            servers: servers.collect(),
            endpoint: (plan.servers.len() > 1).then(|| log.server(&plan.name, "--config")),
            accounts: Accounts::new(services, id, plan, identities, masker.clone(), is_script),
            log,
            masker,
            exchanges: Exchanges::default(),
            client: None,
            is_straight,
        })
    }

    /// Completes the log, the last line of stderr included.
    pub async fn close(self) {
        drop((self.servers, self.endpoint));
        self.log.flush().await;
    }

    /// The log of one server, or of the connection as a whole.
    pub fn log_of(&mut self, server: Option<usize>) -> &mut ServerLog {
        match (server, &mut self.endpoint) {
            (None, Some(log)) => log,
            _ => &mut self.servers[server.unwrap_or(0)].log,
        }
    }

    /// Records a client's message, given what came of it.
    pub fn client_said(&mut self, message: Message, outcome: &Outcome, now: Now) {
        if self.client.is_none() {
            self.meet_client(&message);
        }
        let onward = outcome.to_servers.iter().find(|(_, sent)| sent.origin() != Origin::Weir);
        let is_answered =
            || outcome.to_client.iter().any(|reply| reply.is_reply() && reply.id() == message.id());
        let handling = match onward {
            Some((_, sent)) if sent.origin() == Origin::Changed => Handling::Changed,
            None if message.kind() == Kind::Request && is_answered() => Handling::Answered,
            _ => Handling::Passed,
        };
        self.client_side(Direction::ToServer, handling, message, onward.map(|(server, _)| *server), now);
    }

    /// Records a server's message, given what came of it.
    pub fn server_said(&mut self, server: usize, message: &Message, outcome: &Outcome, now: Now) {
        self.accounts.server_said(server, message, now);
        if self.is_straight {
            return;
        }
        let exchange =
            self.servers[server].exchanges.observe(Direction::ToClient, message, None, now.instant);
        self.accounts.note_call(server, message, exchange.as_ref(), now);
        if message.origin() != Origin::Weir
            && outcome.to_client.iter().all(|sent| sent.origin() != Origin::Peer)
        {
            log_traffic(
                &self.servers[server].log,
                Direction::ToClient,
                Handling::ServerSide,
                message.clone(),
                exchange,
                now,
            );
        }
    }

    /// Records what a managed or remote server was told, or said, out of the client's sight.
    pub fn aside(&mut self, server: usize, direction: Direction, message: Message, now: Now) {
        let exchange = self.servers[server].asides.observe(direction, &message, None, now.instant);
        log_traffic(&self.servers[server].log, direction, Handling::ServerSide, message, exchange, now);
    }

    /// Records all that leaves the pipeline. `cause` is the server whose message brought it about.
    pub fn outcome(&mut self, outcome: &mut Outcome, cause: Option<usize>, now: Now) {
        for (index, message) in &outcome.to_servers {
            self.accounts.server_got(*index, message);
            if self.is_straight {
                continue;
            }
            let server = &mut self.servers[*index];
            let exchange = server.exchanges.observe(Direction::ToServer, message, None, now.instant);
            // A pool answers Weir's openings and listings itself, and logs what it sends instead.
            if message.origin() == Origin::Changed || (message.origin() == Origin::Weir && !server.is_managed)
            {
                log_traffic(
                    &server.log,
                    Direction::ToServer,
                    Handling::ServerSide,
                    message.clone(),
                    exchange,
                    now,
                );
            }
        }
        for message in &outcome.to_client {
            let handling = match message.origin() {
                Origin::Peer => Handling::Passed,
                Origin::Changed => Handling::Changed,
                Origin::Weir => Handling::Answered,
            };
            self.client_side(
                Direction::ToClient,
                handling,
                message.clone(),
                cause.filter(|_| handling != Handling::Answered),
                now,
            );
        }
        outcome.facts.drain(..).for_each(|(server, fact)| self.accounts.record(server, fact, now));
    }

    fn client_side(
        &mut self,
        direction: Direction,
        handling: Handling,
        message: Message,
        server: Option<usize>,
        now: Now,
    ) {
        if message.kind() == Kind::Batch {
            message
                .members()
                .iter()
                .for_each(|member| _ = self.exchanges.observe(direction, member, server, now.instant));
        }
        let exchange = self.exchanges.observe(direction, &message, server, now.instant);
        if self.is_straight && direction == Direction::ToClient {
            self.accounts.note_call(0, &message, exchange.as_ref(), now);
        }
        let server = server.or(exchange.as_ref().and_then(|exchange| exchange.server));
        log_traffic(self.log_of(server), direction, handling, message, exchange, now);
    }

    fn meet_client(&mut self, message: &Message) {
        if message.kind() == Kind::Request {
            self.introduce(message);
            self.client.get_or_insert_default();
        }
    }

    /// Takes the client's name from a request that gives it.
    pub fn introduce(&mut self, request: &Message) {
        if let Some(client) = Introduction::of(request) {
            self.accounts.client(self.client.insert(self.masker.text(&client.name()).into_owned()));
        }
    }
}

fn log_traffic(
    log: &ServerLog,
    direction: Direction,
    handling: Handling,
    message: Message,
    exchange: Option<Exchange>,
    now: Now,
) {
    let (method, tool, duration) = match exchange {
        Some(Exchange { started, method, tool, .. }) if message.is_reply() => {
            (Some(method), tool, Some(now.instant - started))
        }
        exchange => (None, exchange.and_then(|exchange| exchange.tool), None),
    };
    log.traffic(Traffic { direction, handling, message, method, tool, duration }, now.wall);
}
