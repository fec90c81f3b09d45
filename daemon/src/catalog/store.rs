//! The cache's two tables in sled: entries by key, and schemas by the digest of their bytes.
//! All of it can be rebuilt, so whatever is damaged is dropped.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_proto::json;

use super::ListKind;
use crate::files;
use crate::identity::{Digest, digest};

const CACHE_BYTES: u64 = 2 << 20;

/// One answer of one server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub server: String,
    /// The command or URL, masked.
    pub command: String,
    /// The digest of the launch that gave the answer. `None` once the entry has been invalidated.
    pub launch: Option<Digest>,
    pub stored: Timestamp,
    pub is_error: bool,
    pub meaning: Digest,
    pub items: usize,
    /// The answer's text, with a NUL in the place of each schema.
    pub outline: String,
    /// The digest and length of each schema.
    pub schemas: Vec<(Digest, usize)>,
}

pub enum Store {
    Disk {
        db: sled::Db,
        schemas: sled::Tree,
    },
    /// For a process that is not the daemon, or a disk that fails.
    Memory {
        entries: BTreeMap<Vec<u8>, Vec<u8>>,
        schemas: BTreeMap<Digest, Vec<u8>>,
    },
}

impl Store {
    pub fn memory() -> Self {
        Self::Memory { entries: BTreeMap::new(), schemas: BTreeMap::new() }
    }

    pub fn open(folder: &Path) -> Self {
        let attempt = || {
            files::create_private_dir(folder)?;
            let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
            let db = config.open()?;
            let schemas = db.open_tree("schemas")?;
            sled::Result::Ok(Self::Disk { db, schemas })
        };
        // sled panics on some kinds of damage.
        let attempt = || {
            std::panic::catch_unwind(attempt).ok()?.inspect_err(|error| tracing::warn!("cache: {error}")).ok()
        };
        let afresh = || std::fs::remove_dir_all(folder).ok().and_then(|()| attempt());
        attempt().or_else(afresh).unwrap_or_else(Self::memory)
    }

    pub fn entry(&self, key: &[u8]) -> Option<Entry> {
        match self {
            Self::Disk { db, .. } => serde_json::from_slice(&db.get(key).ok()??).ok(),
            Self::Memory { entries, .. } => serde_json::from_slice(entries.get(key)?).ok(),
        }
    }

    pub fn entries(&self) -> Vec<(Vec<u8>, Entry)> {
        let decode = |key: &[u8], value: &[u8]| Some((key.to_vec(), serde_json::from_slice(value).ok()?));
        match self {
            Self::Disk { db, .. } => {
                db.iter().map_while(Result::ok).filter_map(|(key, value)| decode(&key, &value)).collect()
            }
            Self::Memory { entries, .. } => {
                entries.iter().filter_map(|(key, value)| decode(key, value)).collect()
            }
        }
    }

    /// The answer exactly as it was stored.
    pub fn text(&self, entry: &Entry) -> Option<String> {
        let mut text = Vec::new();
        let mut wanted = entry.schemas.iter();
        for piece in entry.outline.split('\0') {
            text.extend_from_slice(piece.as_bytes());
            match (wanted.next(), self) {
                (Some((key, _)), Self::Disk { schemas, .. }) => {
                    text.extend_from_slice(&schemas.get(key).ok()??)
                }
                (Some((key, _)), Self::Memory { schemas, .. }) => text.extend_from_slice(schemas.get(key)?),
                (None, _) => {}
            }
        }
        String::from_utf8(text).ok()
    }

    /// Stores the schemas in an answer, each once. Returns the rest of the text, and what it refers to.
    pub fn put_schemas(&mut self, text: &str) -> (String, Vec<(Digest, usize)>) {
        let tools = ListKind::Tools.items(text).into_iter();
        let mut found: Vec<&str> =
            tools.flat_map(|tool| json::fields(tool, ["inputSchema", "outputSchema"])).flatten().collect();
        found.sort_by_key(|schema| schema.as_ptr());
        let (mut outline, mut references, mut done) = (String::new(), Vec::new(), 0);
        for schema in found {
            let (start, key) = (schema.as_ptr().addr() - text.as_ptr().addr(), digest([schema]));
            outline.extend([&text[done..start], "\0"]);
            done = start + schema.len();
            references.push((key, schema.len()));
            match self {
                Self::Disk { schemas, .. } => tolerate(schemas.insert(key, schema)),
                Self::Memory { schemas, .. } => drop(schemas.insert(key, schema.into())),
            }
        }
        (outline + &text[done..], references)
    }

    pub fn put(&mut self, key: &[u8], entry: &Entry) {
        let value = json::encode(entry).into_bytes();
        match self {
            Self::Disk { db, .. } => tolerate(db.insert(key, value)),
            Self::Memory { entries, .. } => drop(entries.insert(key.to_vec(), value)),
        }
    }

    /// Removes the entries that fail a test, and the schemas that no entry refers to.
    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.entries().into_iter().partition(|(_, entry)| keep(entry));
        let used: HashSet<&[u8]> =
            kept.iter().flat_map(|(_, entry)| &entry.schemas).map(|(key, _)| &key[..]).collect();
        match self {
            Self::Disk { db, schemas } => {
                dropped.iter().for_each(|(key, _)| tolerate(db.remove(key)));
                let unused =
                    schemas.iter().keys().map_while(Result::ok).filter(|key| !used.contains(&key[..]));
                unused.for_each(|key| tolerate(schemas.remove(key)));
            }
            Self::Memory { entries, schemas } => {
                dropped.iter().for_each(|(key, _)| drop(entries.remove(key)));
                schemas.retain(|key, _| used.contains(&key[..]));
            }
        }
    }

    /// What makes the writes so far durable. It blocks, so the caller picks the thread.
    pub fn flusher(&self) -> Option<impl FnOnce() + Send + use<>> {
        let Self::Disk { db, .. } = self else { return None };
        let db = db.clone();
        Some(move || tolerate(db.flush()))
    }
}

/// A write that fails costs a later cache miss and nothing more.
fn tolerate<T>(outcome: sled::Result<T>) {
    if let Err(error) = outcome {
        tracing::warn!("cannot write the cache: {error}");
    }
}
