//! Writes down what passes through a connection: in the log, the ledger and the cache. It changes nothing.
//!
//! The log holds what the client sent and received. Where the server saw something else, its side is
//! logged as well.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use weir_proto::{Kind, Message, Origin};

use super::exchanges::{Exchange, Exchanges};
use super::lists::ListWatcher;
use super::pipeline::Outcome;
use crate::catalog::{Answer, Part, ServerShelf, Shelf};
use crate::clock::Now;
use crate::config::{Mode, Plan};
use crate::identity::{Digest, Identity, digest};
use crate::ledger::{Fact, SchemaSource, Session};
use crate::log::{ConnectionLog, Direction, Handling, ServerLog, Traffic};
use crate::mask::Masker;
use crate::protocol::{Introduction, ListKind};
use crate::services::Services;

pub struct Recorder {
    pub log: ConnectionLog,
    pub masker: Arc<Masker>,
    /// The client's side.
    pub exchanges: Exchanges,
    /// The client's name, once it has given it.
    pub client: Option<String>,
    services: Arc<Services>,
    ledger: Session,
    servers: Vec<Server>,
    /// Where Weir is the endpoint: the name and the log of what belongs to no one server.
    endpoint: Option<(Arc<str>, ServerLog)>,
    /// Whether the two sides always see the same, so that one set of exchanges serves for both.
    is_straight: bool,
    has_view: bool,
}

struct Server {
    name: Arc<str>,
    log: ServerLog,
    mode: Mode,
    exchanges: Exchanges,
    /// Its exchanges with a pool or a transport, whose ids are their own.
    asides: Exchanges,
    looked_up: HashSet<Arc<str>>,
    lists: ListWatcher,
    last_list: Option<Digest>,
    /// `None` for a managed server, whose pool keeps the cache and logs its own traffic.
    shelf: Option<ServerShelf>,
}

impl Recorder {
    pub fn new(
        services: &Arc<Services>,
        id: &str,
        plan: &Plan,
        identities: &[Identity],
        is_straight: bool,
    ) -> Result<Self> {
        let masker = Arc::new(Masker::for_launches(plan.servers.iter().map(|server| &*server.launch)));
        let log = services.log.connection(id, &plan.context, masker.clone())?;
        let servers = plan.servers.iter().zip(identities).map(|(server, identity)| Server {
            name: server.launch.name.as_str().into(),
            log: log.server(&server.launch.name, &server.launch.backend_cmd()),
            mode: server.offer.mode,
            exchanges: Exchanges::default(),
            asides: Exchanges::default(),
            looked_up: HashSet::new(),
            lists: ListWatcher::default(),
            last_list: None,
            shelf: (!plan.is_managed(server)).then(|| services.catalog.shelf(&server.launch, identity)),
        });
        Ok(Self {
            servers: servers.collect(),
            endpoint: (plan.servers.len() > 1)
                .then(|| (plan.name.as_str().into(), log.server(&plan.name, "--config"))),
            log,
            masker,
            exchanges: Exchanges::default(),
            client: None,
            services: services.clone(),
            ledger: services.ledger.session(id),
            is_straight,
            has_view: plan.has_view(),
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
            (None, Some((_, log))) => log,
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
        self.watch_list(server, message, now);
        if self.is_straight {
            return;
        }
        let exchange =
            self.servers[server].exchanges.observe(Direction::ToClient, message, None, now.instant);
        self.note_call(server, message, exchange.as_ref(), now);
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
            let server = &mut self.servers[*index];
            server.lists.on_request(message);
            if self.is_straight {
                continue;
            }
            let exchange = server.exchanges.observe(Direction::ToServer, message, None, now.instant);
            // A pool answers Weir's openings and listings itself, and logs what it sends instead.
            if message.origin() == Origin::Changed
                || (message.origin() == Origin::Weir && server.shelf.is_some())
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
        for (server, fact) in outcome.facts.drain(..) {
            if let (Some(server), Fact::LookedUp { tool, .. }) = (server, &fact) {
                self.servers[server].looked_up.insert(tool.clone());
            }
            let endpoint = self.endpoint.as_ref().filter(|_| server.is_none()).map(|(name, _)| name);
            self.ledger.record(endpoint.unwrap_or(&self.servers[server.unwrap_or(0)].name), fact, now.wall);
        }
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
            self.note_call(0, &message, exchange.as_ref(), now);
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
            self.ledger.client(self.client.insert(client.name()));
        }
    }

    fn note_call(&self, server: usize, reply: &Message, exchange: Option<&Exchange>, now: Now) {
        let Some(Exchange { tool: Some(tool), started, .. }) = exchange.filter(|_| reply.is_reply()) else {
            return;
        };
        let server = &self.servers[server];
        let source = match server.mode {
            Mode::Eager => SchemaSource::Eager,
            _ if server.looked_up.contains(tool) => SchemaSource::LazyFetched,
            _ => SchemaSource::Cache,
        };
        self.ledger.record(
            &server.name,
            Fact::Called { tool: tool.clone(), source, latency: now.instant - *started },
            now.wall,
        );
    }

    /// Does for an unmanaged server what a pool would, and for a connection without a view what a view would.
    fn watch_list(&mut self, server: usize, reply: &Message, now: Now) {
        let server = &mut self.servers[server];
        let Some((profile, result)) = server.lists.on_reply(reply) else { return };
        let tools = ListKind::Tools.items(&result);
        if !self.has_view && server.last_list.replace(digest(&tools)) != server.last_list {
            let tools: Vec<Arc<str>> = tools.into_iter().map(Arc::from).collect();
            self.ledger.record(
                &server.name,
                Fact::Listed { mode: Mode::Eager.name(), offered: tools.clone(), sent: tools },
                now.wall,
            );
        }
        if let Some(shelf) = server.shelf.clone() {
            let part = Part::List(ListKind::Tools);
            self.services
                .chores
                .spawn_blocking(move || shelf.save(profile, part, Answer::new(part, &result, false)));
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
