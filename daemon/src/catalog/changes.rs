//! The record of how servers' tools have changed: a file of JSON lines, and an event for each.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_proto::{Home, json};

use super::Difference;
use crate::events::{Events, Happening};
use crate::files;
use crate::identity::{Digest, digest};
use crate::log::append::Appender;

/// Beyond this size the older half of the file is dropped.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ToolChange {
    #[schema(value_type = String)]
    pub timestamp: Timestamp,
    pub server: String,
    #[serde(flatten)]
    pub difference: Difference,
}

pub struct Changes {
    path: PathBuf,
    events: Events,
    /// Each kind of client has its own cached list, and all of them show one change.
    last_by_server: Mutex<HashMap<String, Digest>>,
}

impl Changes {
    pub fn new(home: &Home, events: Events) -> Self {
        Self { path: home.changes(), events, last_by_server: Mutex::default() }
    }

    pub fn record(&self, server: &str, difference: Difference) {
        let print = digest([json::encode(&difference)]);
        let mut last = self.last_by_server.lock().unwrap_or_else(PoisonError::into_inner);
        if difference.is_empty() || last.insert(server.to_owned(), print) == Some(print) {
            return;
        }
        let change = ToolChange { timestamp: Timestamp::now(), server: server.to_owned(), difference };
        if let Err(error) = append(&self.path, &change) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
        self.events.publish(Happening::ToolsChanged(change));
    }
}

fn append(path: &Path, change: &ToolChange) -> io::Result<()> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        let all = std::fs::read(path)?;
        let newer = all[all.len() / 2..].splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        files::write_private(path, newer)?;
    }
    let written = Appender::new(path.to_owned()).append(&[json::encode(change).as_bytes(), b"\n"]);
    written.map_err(|shortfall| shortfall.cause)
}

/// Every recorded change, oldest first. A torn line is passed over.
pub fn read(home: &Home) -> io::Result<Vec<ToolChange>> {
    match std::fs::read(home.changes()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        outcome => Ok(outcome?
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()),
    }
}
