//! What all connections of one process share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;
use weir_proto::Home;
use weir_proto::frame::Parting;

use crate::catalog::Catalog;
use crate::catalog::changes::Changes;
use crate::events::Events;
use crate::ledger::Ledger;
use crate::log::TrafficLog;
use crate::registry::Registry;
use crate::settings::Settings;
use crate::upstream::http::Remotes;
use crate::upstream::managed::SharedPools;
use crate::view::results::ResultStore;

/// How long the servers may take to end once their calls have been waited for.
pub const STOPPING_TIME: Duration = Duration::from_secs(8);

pub struct Services {
    pub home: Home,
    pub settings: Settings,
    pub started: Timestamp,
    pub log: TrafficLog,
    pub ledger: Ledger,
    pub catalog: Arc<Catalog>,
    pub results: Arc<ResultStore>,
    pub remotes: Remotes,
    pub shared_pools: SharedPools,
    pub registry: Registry,
    pub events: Events,
    /// The tasks that must end before the process does: those of clients, and work off the call path.
    pub connections: TaskTracker,
    pub chores: TaskTracker,
    /// Notified whenever there has been work.
    pub activity: Notify,
    /// Set once the daemon has been asked to end.
    pub shutdown: watch::Sender<Option<Parting>>,
}

impl Services {
    /// For any process but the daemon. Its cache is in memory.
    pub fn standalone(home: &Home) -> Result<Arc<Self>> {
        Ok(Self::with_settings(home, Settings::load(home)?))
    }

    /// As [`Self::standalone`], without reading `config.toml`.
    pub fn with_settings(home: &Home, settings: Settings) -> Arc<Self> {
        Self::new(home, settings, Catalog::in_memory)
    }

    /// For the holder of the daemon's lock.
    pub fn for_daemon(home: &Home) -> Result<Arc<Self>> {
        Ok(Self::new(home, Settings::load(home)?, |lifetime, changes| Catalog::open(home, lifetime, changes)))
    }

    fn new(home: &Home, settings: Settings, catalog: impl FnOnce(Duration, Changes) -> Catalog) -> Arc<Self> {
        let events = Events::default();
        Arc::new(Self {
            home: home.clone(),
            started: Timestamp::now(),
            log: TrafficLog::open(home, &settings.log),
            ledger: Ledger::open(home),
            catalog: Arc::new(catalog(settings.cache.lifetime, Changes::new(home, events.clone()))),
            results: Arc::new(ResultStore::new(home, &settings.results)),
            remotes: Remotes::new(home),
            shared_pools: SharedPools::default(),
            registry: Registry::default(),
            events,
            connections: TaskTracker::new(),
            chores: TaskTracker::new(),
            activity: Notify::new(),
            shutdown: watch::Sender::new(None),
            settings,
        })
    }

    /// Ends every connection, after at most `patience` for its calls, and completes all files.
    pub async fn close(&self, parting: Parting, patience: Duration) {
        self.registry.dismiss_all(parting, patience);
        for tasks in [&self.connections, &self.chores] {
            tasks.close();
            let _ = tokio::time::timeout(patience + STOPPING_TIME, tasks.wait()).await;
        }
        tokio::join!(self.log.close(), self.ledger.flush(), self.catalog.close());
    }
}
