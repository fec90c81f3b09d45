//! How far the export to one destination has come. It is held under a lock, so that the daemon and
//! `weir export` take turns.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::{Position, Url};
use weir_proto::Home;

use crate::files;

/// `export/KIND-HASH.json` in the home. Credentials in the address are no part of its name, so they may change.
pub fn path(home: &Home, kind: &str, url: &Url, endpoint: &str) -> PathBuf {
    let place = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
    let hash = blake3::hash(format!("{} {place} {endpoint}", url.scheme()).as_bytes());
    home.root().join("export").join(format!("{kind}-{}.json", &hash.to_hex()[..16]))
}

pub struct Progress<T> {
    pub state: T,
    path: PathBuf,
    lock: File,
}

impl<T: Default + Serialize + DeserializeOwned> Progress<T> {
    /// Waits for its turn.
    pub fn take(path: PathBuf) -> Result<Self> {
        let lock_path = path.with_extension("lock");
        let lock = files::append_private(&lock_path)
            .and_then(|_| files::private_options().write(true).open(&lock_path))
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock {}", lock_path.display()))?;
        // Without a record everything is sent again, under the same names and ids.
        let state = std::fs::read(&path).ok().and_then(|saved| serde_json::from_slice(&saved).ok());
        Ok(Self { state: state.unwrap_or_default(), path, lock })
    }

    pub fn save(&self) -> Result<()> {
        files::write_private(&self.path, &serde_json::to_vec(&self.state)?)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl<T> Drop for Progress<T> {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}
