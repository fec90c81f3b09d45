//! What a connection adds to the ledger, and to the cache where no pool does that.

use std::collections::HashSet;
use std::sync::Arc;

use weir_proto::Message;

use super::exchanges::Exchange;
use super::lists::ListWatcher;
use crate::catalog::{Answer, Part, ServerShelf, Shelf};
use crate::clock::Now;
use crate::config::{Mode, Plan};
use crate::identity::{Digest, Identity, digest};
use crate::ledger::{Fact, SchemaSource, Session};
use crate::mask::Masker;
use crate::protocol::ListKind;
use crate::services::Services;

pub struct Accounts {
    services: Arc<Services>,
    plan: Arc<Plan>,
    ledger: Session,
    servers: Vec<Server>,
    /// No model is shown a script's lists, so they neither cost nor save.
    is_script: bool,
}

struct Server {
    name: Arc<str>,
    looked_up: HashSet<Arc<str>>,
    lists: ListWatcher,
    last_list: Option<Digest>,
    /// `None` for a managed server, whose pool keeps the cache.
    shelf: Option<ServerShelf>,
}

impl Accounts {
    pub fn new(
        services: &Arc<Services>,
        id: &str,
        plan: &Arc<Plan>,
        identities: &[Identity],
        masker: Arc<Masker>,
        is_script: bool,
    ) -> Self {
        let servers = plan.servers.iter().zip(identities).map(|(server, identity)| Server {
            name: server.launch.name.as_str().into(),
            looked_up: HashSet::new(),
            lists: ListWatcher::default(),
            last_list: None,
            shelf: (!plan.is_managed(server)).then(|| services.catalog.shelf(&server.launch, identity)),
        });
        let (ledger, servers) = (services.ledger.session(id, masker), servers.collect());
        Self { services: services.clone(), plan: plan.clone(), ledger, servers, is_script }
    }

    pub fn client(&mut self, name: &str) {
        self.ledger.client(name);
    }

    /// A fact of one server, or of the connection as a whole.
    pub fn record(&mut self, server: Option<usize>, fact: Fact, now: Now) {
        match (server, &fact) {
            (_, Fact::Listed { .. }) if self.is_script => return,
            (Some(server), Fact::LookedUp { tool, .. }) => {
                self.servers[server].looked_up.insert(tool.clone());
            }
            _ => {}
        }
        match server.or((self.servers.len() == 1).then_some(0)) {
            Some(server) => self.ledger.record(&self.servers[server].name, fact, now.wall),
            None => self.ledger.record(&self.plan.name.as_str().into(), fact, now.wall),
        }
    }

    pub fn note_call(&self, index: usize, reply: &Message, exchange: Option<&Exchange>, now: Now) {
        let Some(Exchange { tool: Some(tool), started, .. }) = exchange.filter(|_| reply.is_reply()) else {
            return;
        };
        let server = &self.servers[index];
        let source = match self.plan.servers[index].offer.mode {
            Mode::Eager => SchemaSource::Eager,
            _ if server.looked_up.contains(tool) => SchemaSource::LazyFetched,
            _ => SchemaSource::Cache,
        };
        let called = Fact::Called { tool: tool.clone(), source, latency: now.instant - *started };
        self.ledger.record(&server.name, called, now.wall);
    }

    pub fn server_got(&mut self, server: usize, message: &Message) {
        self.servers[server].lists.on_request(message);
    }

    /// Does for an unmanaged server what a pool would, and for a connection without a view what a view would.
    pub fn server_said(&mut self, index: usize, reply: &Message, now: Now) {
        let server = &mut self.servers[index];
        let Some((profile, result)) = server.lists.on_reply(reply) else { return };
        let tools = ListKind::Tools.items(&result);
        if !self.plan.has_view() && server.last_list.replace(digest(&tools)) != server.last_list {
            let tools: Vec<Arc<str>> = tools.into_iter().map(Arc::from).collect();
            self.record(
                Some(index),
                Fact::Listed { mode: Mode::Eager.name(), offered: tools.clone(), sent: tools },
                now,
            );
        }
        if let Some(shelf) = self.servers[index].shelf.clone() {
            let part = Part::List(ListKind::Tools);
            self.services
                .chores
                .spawn_blocking(move || shelf.save(profile, part, Answer::new(part, &result, false)));
        }
    }
}
