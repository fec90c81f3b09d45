//! The cache of what servers answered to openings and list requests. An answer is replaced whole, and a
//! failure is never stored.

pub mod changes;
mod meaning;
mod store;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;
use weir_proto::{Home, Id, Message, json};

use self::changes::Changes;
pub use self::meaning::Difference;
use self::store::{Entry, Store};
use crate::identity::{Digest, Identity};
use crate::launch::Launch;
use crate::mask::Masker;
use crate::protocol::{ListKind, Profile};

/// An expired list is no longer served, but is kept this long as what the next one is compared with.
const BASELINE_LIFETIME: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// The answer to `initialize` or `server/discover`.
    Opening,
    List(ListKind),
}

/// What a server answered: a `result`, or an `error` that says it has no such method.
#[derive(Clone, Debug)]
pub struct Answer {
    pub text: Arc<str>,
    pub is_error: bool,
    /// The same for two answers that differ only in noise.
    pub meaning: Digest,
}

impl Answer {
    pub fn new(part: Part, text: &str, is_error: bool) -> Self {
        let meaning = match part {
            Part::List(kind) => meaning::of_list(kind, text),
            Part::Opening => crate::identity::digest([text]),
        };
        Self { text: text.into(), is_error, meaning }
    }

    pub fn reply_to(&self, id: &Id) -> Message {
        if self.is_error { Message::error_object(id, &self.text) } else { Message::result(id, &self.text) }
    }
}

/// One server's part of the cache, as the router sees it.
pub trait Shelf {
    fn load(&self, profile: Profile, part: Part) -> Option<Answer>;

    /// Returns what to serve: the earlier bytes where only noise differs, which keeps prompt caches warm.
    fn save(&self, profile: Profile, part: Part, answer: Answer) -> Answer;

    /// Serves nothing more for this profile until it is saved again.
    fn invalidate(&self, profile: Profile);
}

pub struct Catalog {
    store: Mutex<Store>,
    lifetime: Duration,
    flushes: TaskTracker,
    pub changes: Changes,
}

/// The cache's content.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheSummary {
    pub entries: Vec<CachedList>,
    /// How many distinct schemas are stored.
    pub schemas: usize,
    /// The size of the distinct schemas.
    pub stored_bytes: usize,
    /// How much more the schemas would take if each list held its own.
    pub saved_bytes: usize,
}

/// One server's tool list, for one kind of client.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CachedList {
    pub server: String,
    pub command: String,
    pub tools: usize,
    pub schema_bytes: usize,
    #[schema(value_type = String)]
    pub stored: Timestamp,
    #[schema(value_type = String)]
    pub expires: Timestamp,
}

impl Catalog {
    /// The cache on disk, which only the holder of the daemon's lock may open.
    pub fn open(home: &Home, lifetime: Duration, changes: Changes) -> Self {
        let mut store = Store::open(&home.cache());
        store.retain(|entry| age(entry) < lifetime.max(BASELINE_LIFETIME));
        Self { store: Mutex::new(store), ..Self::in_memory(lifetime, changes) }
    }

    pub fn in_memory(lifetime: Duration, changes: Changes) -> Self {
        Self { store: Mutex::new(Store::memory()), lifetime, flushes: TaskTracker::new(), changes }
    }

    /// Lets go of the files, for the next daemon. What is stored from now on is kept in memory.
    pub async fn close(&self) {
        self.flush(&std::mem::replace(&mut self.store(), Store::memory()));
        self.flushes.close();
        self.flushes.wait().await;
    }

    pub fn shelf(self: &Arc<Self>, launch: &Arc<Launch>, identity: &Identity) -> ServerShelf {
        ServerShelf {
            catalog: self.clone(),
            launch: launch.clone(),
            lineage: identity.lineage(),
            digest: identity.digest(),
        }
    }

    pub fn summary(&self) -> CacheSummary {
        let (mut entries, mut distinct) = (Vec::new(), HashMap::new());
        for (key, entry) in self.store().entries() {
            if key.last() == Some(&tag(Part::List(ListKind::Tools)))
                && self.is_fresh(&entry)
                && !entry.is_error
            {
                distinct.extend(entry.schemas.iter().copied());
                entries.push(CachedList {
                    tools: entry.items,
                    schema_bytes: entry.schemas.iter().map(|(_, bytes)| bytes).sum(),
                    stored: entry.stored,
                    expires: entry.stored + self.lifetime,
                    server: entry.server,
                    command: entry.command,
                });
            }
        }
        entries.sort_by(|a, b| (&a.server, a.stored).cmp(&(&b.server, b.stored)));
        let stored_bytes = distinct.values().sum();
        let saved_bytes = entries.iter().map(|entry| entry.schema_bytes).sum::<usize>() - stored_bytes;
        CacheSummary { entries, schemas: distinct.len(), stored_bytes, saved_bytes }
    }

    /// The newest tool list that a server of this name gave, unless it has expired.
    pub fn tools_of(&self, server: &str) -> Option<String> {
        let store = self.store();
        let lists = store.entries().into_iter().filter(|(key, entry)| {
            key.last() == Some(&tag(Part::List(ListKind::Tools)))
                && entry.server == server
                && self.is_fresh(entry)
        });
        store.text(&lists.max_by_key(|(_, entry)| entry.stored)?.1)
    }

    pub fn clear(&self) {
        let mut store = self.store();
        store.retain(|_| false);
        self.flush(&store);
    }

    /// Serves nothing more of one server. Returns whether anything was cached of it.
    pub fn invalidate(&self, server: &str) -> bool {
        self.invalidate_where(|entry| entry.server == server)
    }

    /// Serves nothing more of the servers whose command or URL, masked, passes a test.
    pub fn invalidate_commands(&self, is_meant: impl Fn(&str) -> bool) {
        self.invalidate_where(|entry| is_meant(&entry.command));
    }

    fn invalidate_where(&self, is_meant: impl Fn(&Entry) -> bool) -> bool {
        let mut store = self.store();
        let mut entries = store.entries();
        entries.retain(|(_, entry)| is_meant(entry));
        for (key, entry) in &entries {
            store.put(key, &Entry { launch: None, ..entry.clone() });
        }
        self.flush(&store);
        !entries.is_empty()
    }

    fn is_fresh(&self, entry: &Entry) -> bool {
        entry.launch.is_some() && age(entry) < self.lifetime
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn flush(&self, store: &Store) {
        if let Some(flush) = store.flusher() {
            self.flushes.spawn_blocking(flush);
        }
    }
}

fn age(entry: &Entry) -> Duration {
    Timestamp::now().duration_since(entry.stored).unsigned_abs()
}

fn tag(part: Part) -> u8 {
    match part {
        Part::Opening => 0,
        Part::List(kind) => 1 + kind as u8,
    }
}

#[derive(Clone)]
pub struct ServerShelf {
    catalog: Arc<Catalog>,
    launch: Arc<Launch>,
    lineage: Digest,
    digest: Digest,
}

impl ServerShelf {
    /// From now on, answers are those of this version of the server's code.
    pub fn follow(&mut self, identity: &Identity) {
        self.digest = identity.digest();
    }

    fn key(&self, profile: Profile, part: Part) -> Vec<u8> {
        [&self.lineage[..], &profile, &[tag(part)]].concat()
    }
}

impl Shelf for ServerShelf {
    fn load(&self, profile: Profile, part: Part) -> Option<Answer> {
        let store = self.catalog.store();
        let entry = store.entry(&self.key(profile, part))?;
        let text = (entry.launch == Some(self.digest) && self.catalog.is_fresh(&entry))
            .then(|| store.text(&entry))??;
        Some(Answer { text: text.into(), is_error: entry.is_error, meaning: entry.meaning })
    }

    fn save(&self, profile: Profile, part: Part, mut answer: Answer) -> Answer {
        let masker = Masker::for_launches([&*self.launch]);
        // An answer that repeats one of the server's own secrets must not reach the disk.
        if masker.knows_any(&answer.text) {
            self.invalidate(profile);
            return answer;
        }
        let (key, mut store) = (self.key(profile, part), self.catalog.store());
        let earlier = store.entry(&key).filter(|entry| entry.is_error == answer.is_error);
        let earlier = earlier.and_then(|entry| Some((store.text(&entry)?, entry.meaning)));
        let lifetime_hints = |text| json::fields(text, ["ttlMs", "cacheScope"]);
        let (mut replaced, is_tools) = (None, part == Part::List(ListKind::Tools));
        match earlier {
            Some((text, meaning)) if meaning != answer.meaning => replaced = Some(text),
            Some((text, _)) if is_tools && lifetime_hints(&text) == lifetime_hints(&answer.text.clone()) => {
                answer.text = text.into()
            }
            _ => {}
        }
        let (outline, schemas) = store.put_schemas(&answer.text);
        let entry = Entry {
            server: self.launch.name.clone(),
            command: self.launch.display(),
            launch: Some(self.digest),
            stored: Timestamp::now(),
            is_error: answer.is_error,
            meaning: answer.meaning,
            items: if let Part::List(kind) = part { kind.items(&answer.text).len() } else { 0 },
            outline,
            schemas,
        };
        store.put(&key, &entry);
        if let Some(old) = replaced.filter(|_| is_tools) {
            store.retain(|_| true);
            let difference = Difference::between(&masker.json(&old), &masker.json(&answer.text));
            self.catalog.changes.record(&self.launch.name, difference);
        }
        self.catalog.flush(&store);
        answer
    }

    fn invalidate(&self, profile: Profile) {
        let mut store = self.catalog.store();
        for part in ListKind::ALL.map(Part::List).into_iter().chain([Part::Opening]) {
            let key = self.key(profile, part);
            if let Some(entry) = store.entry(&key) {
                store.put(&key, &Entry { launch: None, ..entry });
            }
        }
        self.catalog.flush(&store);
    }
}
