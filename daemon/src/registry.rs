//! The connections that are open, so that they can be shown, and told to part.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use weir_proto::frame::Parting;

use crate::config::{Plan, ServerPlan};
use crate::identity::Identity;
use crate::upstream::managed::Membership;

/// How many servers stay known by name after their last client has gone.
const REMEMBERED_SERVERS: usize = 64;

/// Why a connection is to end, and how long its running calls are waited for.
type Order = (Parting, Duration);

#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    entries: BTreeMap<u64, Entry>,
    last_key: u64,
    /// Newest first.
    remembered: VecDeque<ServerPlan>,
    /// Set once the daemon is ending, for connections that open even later.
    standing_order: Option<Order>,
}

#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub plan: Arc<Plan>,
    /// The shim's process.
    pub pid: Option<u32>,
    pub client: Option<String>,
    pub since: Timestamp,
    /// One for each server of the plan.
    pub upstreams: Vec<Upstream>,
    order: watch::Sender<Option<Order>>,
}

#[derive(Clone)]
pub struct Upstream {
    pub identity: Identity,
    /// `None` for a server that lives and dies with the connection.
    pub membership: Option<Membership>,
    /// The process of such a server.
    pub pid: Option<u32>,
}

impl Entry {
    /// Tells the connection to end. The future completes once it has, and need not be awaited.
    pub fn dismiss(&self, parting: Parting, patience: Duration) -> impl Future<Output = ()> + use<> {
        let order = self.order.clone();
        order.send_replace(Some((parting, patience)));
        async move { order.closed().await }
    }

    pub fn servers(&self) -> impl Iterator<Item = (&ServerPlan, &Upstream)> {
        self.plan.servers.iter().zip(&self.upstreams)
    }
}

impl Registry {
    pub fn register(
        &self,
        id: String,
        plan: Arc<Plan>,
        pid: Option<u32>,
        upstreams: Vec<Upstream>,
    ) -> (Registration, Dismissal) {
        let mut state = self.state();
        let (order, orders) = watch::channel(state.standing_order);
        state.last_key += 1;
        let key = state.last_key;
        state
            .entries
            .insert(key, Entry { id, plan, pid, client: None, since: Timestamp::now(), upstreams, order });
        (Registration { registry: self.clone(), key }, Dismissal { orders, is_delivered: false })
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Entry> {
        self.state().entries.values().cloned().collect()
    }

    /// The servers that clients use or have lately used, newest first.
    pub fn known_servers(&self) -> Vec<ServerPlan> {
        let state = self.state();
        let in_use = state
            .entries
            .values()
            .rev()
            .filter(|entry| entry.pid.is_some())
            .flat_map(|entry| &entry.plan.servers);
        in_use.chain(&state.remembered).cloned().collect()
    }

    pub fn dismiss_all(&self, parting: Parting, patience: Duration) {
        let mut state = self.state();
        state.standing_order = Some((parting, patience));
        state.entries.values().for_each(|entry| drop(entry.dismiss(parting, patience)));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection's entry, which goes when this is dropped.
pub struct Registration {
    registry: Registry,
    key: u64,
}

impl Registration {
    pub fn update(&self, change: impl FnOnce(&mut Entry)) {
        self.registry.state().entries.entry(self.key).and_modify(change);
    }

    pub fn is_undismissed(&self) -> bool {
        self.registry.state().entries.get(&self.key).is_some_and(|entry| entry.order.borrow().is_none())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.registry.state();
        let Some(entry) = state.entries.remove(&self.key).filter(|entry| entry.pid.is_some()) else { return };
        for server in &entry.plan.servers {
            let (name, cwd) = (&server.launch.name, &server.launch.context.cwd);
            state
                .remembered
                .retain(|earlier| earlier.launch.name != *name || earlier.launch.context.cwd != *cwd);
            state.remembered.push_front(server.clone());
        }
        state.remembered.truncate(REMEMBERED_SERVERS);
    }
}

/// How a connection's client side learns that it is to end.
#[derive(Clone)]
pub struct Dismissal {
    orders: watch::Receiver<Option<Order>>,
    is_delivered: bool,
}

impl Dismissal {
    /// Completes at most once. Safe to cancel.
    pub async fn wait(&mut self) -> Order {
        let order = if self.is_delivered {
            None
        } else {
            self.orders.wait_for(Option::is_some).await.ok().and_then(|order| *order)
        };
        self.is_delivered = true;
        match order {
            Some(order) => order,
            None => std::future::pending().await,
        }
    }

    pub fn parting(&self) -> Option<Parting> {
        self.orders.borrow().map(|(parting, _)| parting)
    }
}
