//! The file of one account. It is replaced whole, so reading needs no lock; a change holds a file lock,
//! since a `--standalone` process shares the folder with the daemon.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use serde::{Deserialize, Serialize};
use url::Url;

use super::registration::Registration;
use super::token::Grant;
use super::{Challenge, Settings};
use crate::files::{self, Room};

/// The room that is taken for a record with new tokens. No header holds a token of half this size.
const RECORD_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub url: Url,
    pub account: Option<String>,
    pub name: Option<String>,
    #[serde(default)]
    pub settings: Settings,
    /// What the server asked for and Weir does not have.
    pub challenge: Option<Challenge>,
    /// The client of the latest login, finished or not. The grant keeps its own.
    pub registration: Option<Registration>,
    pub grant: Option<Grant>,
}

#[derive(Clone)]
pub struct Store {
    path: PathBuf,
    pub url: Url,
    pub account: Option<String>,
}

/// The right to change a store.
pub struct Locked {
    path: PathBuf,
    room: Option<Room>,
    _lock: File,
}

impl Store {
    pub fn new(folder: &Path, url: &Url, account: Option<&str>) -> Self {
        let path = url.path().trim_end_matches('/');
        let key = (url.origin().ascii_serialization(), path, url.query(), account);
        let hash = blake3::hash(weir_proto::json::encode(&key).as_bytes()).to_hex();
        let path = folder.join(&hash[..32]).with_extension("json");
        Self { path, url: url.clone(), account: account.map(str::to_owned) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn blank(&self) -> Record {
        let (url, account, settings) = (self.url.clone(), self.account.clone(), Settings::default());
        Record { url, account, name: None, settings, challenge: None, registration: None, grant: None }
    }

    /// The record as it stands. One small read for each request costs less than a hop to another thread,
    /// and a sign-in or sign-out in any process counts at once.
    pub fn read(&self) -> anyhow::Result<Record> {
        let path = self.path.display();
        match files::read_text(&self.path) {
            // The parser's message may quote a token.
            Ok(text) => serde_json::from_str(&text)
                .ok()
                .with_context(|| format!("the sign-in {path} is damaged; delete it and run `weir login`")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.blank()),
            Err(error) => Err(error).with_context(|| format!("cannot read the sign-in {path}")),
        }
    }

    pub async fn lock(&self) -> anyhow::Result<Locked> {
        let path = self.path.clone();
        let locking = tokio::task::spawn_blocking(move || {
            let lock_path = path.with_extension("lock");
            files::create_private_dir(path.parent().unwrap_or(&path))?;
            let lock = files::private_options().write(true).open(lock_path)?;
            lock.lock().map(|()| Locked { path, room: None, _lock: lock })
        });
        locking.await?.with_context(|| format!("cannot lock the sign-in {}", self.path.display()))
    }
}

impl Locked {
    /// Makes sure that a full disk will not keep [`Self::write`] from saving the record.
    pub fn reserve(&mut self) -> anyhow::Result<()> {
        self.room = Some(Room::take(&self.path, RECORD_BYTES).map_err(|error| unsaved(&self.path, &error))?);
        Ok(())
    }

    pub async fn write(self, record: &Record) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec_pretty(record)?;
        tokio::task::spawn_blocking(move || {
            let Self { path, room, _lock } = self;
            let room = room.map_or_else(|| Room::take(&path, 0), Ok);
            room.and_then(|room| room.fill(&bytes)).map_err(|error| unsaved(&path, &error))
        })
        .await?
    }

    pub fn remove(self) -> anyhow::Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot delete {}", self.path.display())),
        }
    }
}

fn unsaved(path: &Path, error: &std::io::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot save the sign-in {} ({error}); see that its disk has room", path.display())
}

/// Every readable record in the folder.
pub fn all(folder: &Path) -> Vec<Record> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
    let mut records: Vec<Record> =
        paths.filter_map(|path| serde_json::from_str(&files::read_text(&path).ok()?).ok()).collect();
    records.sort_by(|a, b| (&a.url, &a.account).cmp(&(&b.url, &b.account)));
    records
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sign-in is found by this name, so it must be the same in every release.
    #[test]
    fn each_spelling_of_a_url_leads_to_one_lasting_file() {
        for url in ["https://example.com/mcp", "HTTPS://Example.com:443/mcp/"] {
            let store = Store::new(Path::new(""), &url.parse().unwrap(), Some("work"));
            assert_eq!(store.path(), Path::new("96963111b9f7041fda982bb2eae9d774.json"));
        }
    }
}
