//! The cache's two tables in sled: entries by key, and schemas and outlines by the digest of their bytes.
//! All of it can be rebuilt, so whatever is damaged, or cannot be kept up to date, is dropped.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sled::IVec;
use weir_proto::json;

use super::ListKind;
use crate::files;
use crate::identity::{Digest, digest};

const CACHE_BYTES: u64 = 2 << 20;
/// A cache that the disk has failed goes back there once this much can be written.
const ROOM_BYTES: usize = 1 << 20;
/// sled never deletes some of the files of large values, so a cache with this much waste is written anew.
const MAX_WASTE_BYTES: u64 = 16 << 20;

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
    /// The digest of the answer's text with a NUL in the place of each schema. An answer that is stored
    /// again then rewrites only this small entry.
    pub outline: Digest,
    /// The digest and length of each schema.
    pub schemas: Vec<(Digest, usize)>,
}

pub enum Store {
    Disk {
        db: sled::Db,
        schemas: sled::Tree,
        folder: Arc<Folder>,
    },
    /// For a process that is not the daemon, or a disk that fails.
    Memory {
        entries: BTreeMap<Vec<u8>, Vec<u8>>,
        schemas: BTreeMap<Digest, IVec>,
        /// Where it belongs, if the disk has failed.
        folder: Option<PathBuf>,
    },
}

pub struct Folder {
    path: PathBuf,
    has_failed: AtomicBool,
}

impl Folder {
    /// After a write that fails, sled takes no more, and its files may hold a list that has been
    /// invalidated. Deleting them needs no room.
    fn check<T>(&self, outcome: sled::Result<T>) {
        if let Err(error) = outcome
            && self.give_up()
        {
            tracing::warn!("cannot write the cache, so it starts afresh: {error}");
        }
    }

    /// It deletes only once, as by the time that a late flush fails, the folder may hold the next cache.
    fn give_up(&self) -> bool {
        let is_first = !self.has_failed.swap(true, SeqCst);
        if is_first {
            let _ = std::fs::remove_dir_all(&self.path);
        }
        is_first
    }
}

impl Store {
    pub fn memory() -> Self {
        Self::in_place_of(None)
    }

    fn in_place_of(folder: Option<&Path>) -> Self {
        Self::Memory {
            entries: BTreeMap::new(),
            schemas: BTreeMap::new(),
            folder: folder.map(Path::to_owned),
        }
    }

    pub fn open(folder: &Path) -> Self {
        let attempt = || {
            files::create_private_dir(folder)?;
            let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
            let db = config.open()?;
            let schemas = db.open_tree("schemas")?;
            let folder = Arc::new(Folder { path: folder.to_owned(), has_failed: false.into() });
            sled::Result::Ok(Self::Disk { db, schemas, folder })
        };
        // sled panics on some kinds of damage.
        let attempt = || {
            std::panic::catch_unwind(attempt).ok()?.inspect_err(|error| tracing::warn!("cache: {error}")).ok()
        };
        let afresh = || std::fs::remove_dir_all(folder).ok().and_then(|()| attempt());
        attempt().or_else(afresh).unwrap_or_else(|| Self::in_place_of(Some(folder)))
    }

    /// Leaves a disk that has failed, or goes back to one that has room again.
    fn mend(&mut self) {
        match self {
            Self::Disk { folder, .. } if folder.has_failed.load(SeqCst) => {
                *self = Self::in_place_of(Some(&folder.path));
            }
            Self::Memory { entries, schemas, folder: Some(path) }
                if files::Room::take(path, ROOM_BYTES).is_ok() =>
            {
                // Whatever is there has missed the changes since.
                let _ = std::fs::remove_dir_all(&path);
                let store = Self::open(path);
                let Self::Disk { db, schemas: tree, folder } = &store else { return };
                schemas.iter().for_each(|(key, schema)| folder.check(tree.insert(key, schema)));
                entries.iter().for_each(|(key, entry)| folder.check(db.insert(key, &**entry)));
                *self = store;
            }
            _ => {}
        }
    }

    pub fn entry(&self, key: &[u8]) -> Option<Entry> {
        match self {
            Self::Disk { folder, .. } if folder.has_failed.load(SeqCst) => None,
            Self::Disk { db, .. } => serde_json::from_slice(&db.get(key).ok()??).ok(),
            Self::Memory { entries, .. } => serde_json::from_slice(entries.get(key)?).ok(),
        }
    }

    pub fn entries(&self) -> Vec<(Vec<u8>, Entry)> {
        let decode = |key: &[u8], value: &[u8]| Some((key.to_vec(), serde_json::from_slice(value).ok()?));
        match self {
            Self::Disk { folder, .. } if folder.has_failed.load(SeqCst) => Vec::new(),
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
        let (mut text, mut wanted) = (Vec::new(), entry.schemas.iter());
        for piece in self.part(&entry.outline)?.split(|byte| *byte == 0) {
            text.extend_from_slice(piece);
            if let Some((key, _)) = wanted.next() {
                text.extend_from_slice(&self.part(key)?);
            }
        }
        String::from_utf8(text).ok()
    }

    fn part(&self, key: &Digest) -> Option<IVec> {
        match self {
            Self::Disk { schemas, .. } => schemas.get(key).ok()?,
            Self::Memory { schemas, .. } => schemas.get(key).cloned(),
        }
    }

    fn put_part(&mut self, text: &str) -> Digest {
        let key = digest([text]);
        match self {
            Self::Disk { schemas, folder, .. } => folder.check(schemas.insert(key, text)),
            Self::Memory { schemas, .. } => drop(schemas.insert(key, text.into())),
        }
        key
    }

    /// Stores the schemas in an answer, each once. Returns the digest of the rest of the text, and what that refers to.
    pub fn put_schemas(&mut self, text: &str) -> (Digest, Vec<(Digest, usize)>) {
        self.mend();
        let tools = ListKind::Tools.items(text).into_iter();
        let mut found: Vec<&str> =
            tools.flat_map(|tool| json::fields(tool, ["inputSchema", "outputSchema"])).flatten().collect();
        found.sort_by_key(|schema| schema.as_ptr());
        let (mut outline, mut references, mut done) = (String::new(), Vec::new(), 0);
        for schema in found {
            let start = schema.as_ptr().addr() - text.as_ptr().addr();
            outline.extend([&text[done..start], "\0"]);
            done = start + schema.len();
            references.push((self.put_part(schema), schema.len()));
        }
        (self.put_part(&(outline + &text[done..])), references)
    }

    pub fn put(&mut self, key: &[u8], entry: &Entry) {
        let value = json::encode(entry).into_bytes();
        match self {
            Self::Disk { db, folder, .. } => folder.check(db.insert(key, value)),
            Self::Memory { entries, .. } => drop(entries.insert(key.to_vec(), value)),
        }
    }

    /// Removes the entries that fail a test, and the schemas that no entry refers to.
    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        let (kept, dropped): (Vec<_>, Vec<_>) =
            self.entries().into_iter().partition(|(_, entry)| keep(entry));
        let parts_of = |(_, entry): &(_, Entry)| {
            Vec::from_iter(entry.schemas.iter().map(|(key, _)| *key).chain([entry.outline]))
        };
        let used: HashSet<Digest> = kept.iter().flat_map(parts_of).collect();
        if (kept.is_empty() && !dropped.is_empty()) || self.is_wasteful(&used) {
            self.rewrite(&kept, &used);
        }
        match self {
            Self::Disk { db, schemas, folder } => {
                dropped.iter().for_each(|(key, _)| folder.check(db.remove(key)));
                let unused =
                    schemas.iter().keys().map_while(Result::ok).filter(|key| !used.contains(&key[..]));
                unused.for_each(|key| folder.check(schemas.remove(key)));
            }
            Self::Memory { entries, schemas, .. } => {
                dropped.iter().for_each(|(key, _)| drop(entries.remove(key)));
                schemas.retain(|key, _| used.contains(&key[..]));
            }
        }
    }

    fn is_wasteful(&self, used: &HashSet<Digest>) -> bool {
        let Self::Disk { db, .. } = self else { return false };
        let needed =
            || used.iter().filter_map(|key| self.part(key)).map(|part| part.len() as u64).sum::<u64>();
        db.size_on_disk().is_ok_and(|size| size > MAX_WASTE_BYTES && size - MAX_WASTE_BYTES > 4 * needed())
    }

    /// Starts the folder afresh, with only these entries and their parts.
    fn rewrite(&mut self, kept: &[(Vec<u8>, Entry)], used: &HashSet<Digest>) {
        let Self::Disk { folder, .. } = &*self else { return };
        let folder = folder.clone();
        let entries =
            kept.iter().map(|(key, entry)| (key.clone(), json::encode(entry).into_bytes())).collect();
        let schemas = used.iter().filter_map(|key| Some((*key, self.part(key)?))).collect();
        *self = Self::Memory { entries, schemas, folder: Some(folder.path.clone()) };
        folder.give_up();
        self.mend();
    }

    /// What makes the writes so far durable. It blocks, so the caller picks the thread.
    pub fn flusher(&self) -> Option<impl FnOnce() + Send + use<>> {
        let Self::Disk { db, folder, .. } = self else { return None };
        let (db, folder) = (db.clone(), folder.clone());
        Some(move || folder.check(db.flush()))
    }
}
