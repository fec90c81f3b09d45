//! The traffic log. Recording only queues: a writer thread masks, formats and appends in batches, and
//! a failure to write never stops traffic.

pub(crate) mod append;
mod entry;
mod filter;
mod format;
mod gaps;
mod import;
pub mod page;
pub mod read;
pub mod render;
pub mod segments;
mod settings;
pub(crate) mod spool;
mod writer;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use bytes::Bytes;
use weir_proto::{Home, Message};

pub use self::entry::Entry;
pub use self::filter::{Filter, Period, Query};
use self::format::{Body, Record, Source};
use self::gaps::Mark;
pub use self::import::Import;
pub use self::read::{Cursor, Found, LogReader};
pub use self::render::render;
pub use self::settings::LogSettings;
use self::settings::Variables;
use self::spool::{Pace, Spool};
use self::writer::Writer;
use crate::files;
use crate::launch::Context;
use crate::mask::{KeyBlock, MASK, Masker};

/// A line of stderr that grows past this is logged in parts.
const MAX_STDERR_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Where a message was seen, and what Weir did to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// The client sent or received it, and the server saw the same.
    Passed,
    /// The client sent or received it, and the server saw something else.
    Changed,
    /// The client sent or received it, and Weir stood in for the server.
    Answered,
    /// The server sent or received it, and the client saw something else or nothing.
    ServerSide,
}

/// One message to log.
#[derive(Clone)]
pub struct Traffic {
    pub direction: Direction,
    pub handling: Handling,
    pub message: Message,
    /// On a reply: the method of its request. Other messages carry their own.
    pub method: Option<Arc<str>>,
    /// On a tool call and its reply: the tool's name.
    pub tool: Option<Arc<str>>,
    /// On a reply: the time since its request.
    pub duration: Option<Duration>,
}

/// The log of one process: the daemon, or a standalone connection beside it.
pub struct TrafficLog {
    /// `None` where the user has turned `logs/` off.
    folder: Option<Arc<Spool<Writer>>>,
    /// Each named file has a queue of its own, so that one that stalls holds up no other.
    named: Mutex<HashMap<PathBuf, Weak<Spool<Writer>>>>,
    /// The mark of each writer, which lives as long as that does.
    marks: Mutex<Vec<Weak<Mark>>>,
    home: Home,
    mask: bool,
}

impl TrafficLog {
    pub fn open(home: &Home, settings: &LogSettings) -> Self {
        let (named, marks) = Default::default();
        let log = Self { folder: None, named, marks, home: home.clone(), mask: settings.mask };
        let writer = || Writer::folder(home.logs(), settings.max_bytes(), log.mark(Path::new("logs")));
        Self { folder: settings.enabled.then(|| Spool::new(writer())), ..log }
    }

    fn mark(&self, output: &Path) -> Arc<Mark> {
        let mark = Arc::new(Mark::new(&self.home, output));
        let mut marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Arc::downgrade(&mark));
        mark
    }

    /// The log of one connection, set up by the `WEIR_LOG_*` and `TUMIKI_LOG_*` variables in `context`.
    pub fn connection(
        &self,
        id: &str,
        context: &Context,
        masker: Arc<Masker>,
    ) -> anyhow::Result<ConnectionLog> {
        let variables = Variables::read(context)?;
        let named = variables.file.map(|(variable, path)| {
            self.named_file(&path).with_context(|| {
                format!("cannot append to {}; set {variable} to a file that you can write", path.display())
            })
        });
        let queues = Queues { spools: [self.folder.clone(), named.transpose()?], pace: variables.pace };
        Ok(ConnectionLog {
            id: id.into(),
            masker: variables.mask.unwrap_or(self.mask).then_some(masker),
            queues,
        })
    }

    fn named_file(&self, path: &Path) -> std::io::Result<Arc<Spool<Writer>>> {
        // Opening a pipe waits for its reader, so that is left to the writer.
        if path.is_file() || path.is_dir() || !path.exists() {
            files::append_private(path)?;
        }
        let mut named = self.named.lock().unwrap_or_else(PoisonError::into_inner);
        named.retain(|_, spool| spool.strong_count() > 0);
        Ok(named.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let spool = Spool::new(Writer::file(path.to_owned(), self.mark(path)));
            named.insert(path.to_owned(), Arc::downgrade(&spool));
            spool
        }))
    }

    /// Waits until this process has written more to `logs/` than when `seen` was returned, or than 0.
    pub async fn written_since(&self, seen: u64) -> u64 {
        match &self.folder {
            Some(folder) => folder.written_since(seen).await,
            None => std::future::pending().await,
        }
    }

    /// Waits until all that was recorded is on disk, or the disk has proved to be stalled.
    pub async fn flush(&self) {
        let named: Vec<_> = self
            .named
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        futures_util::future::join_all(self.folder.iter().chain(&named).map(Spool::flush)).await;
    }

    /// Completes the log. If a process ends without this, the next one records that entries may be missing.
    pub async fn close(&self) {
        self.flush().await;
        let marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        marks.iter().filter_map(Weak::upgrade).for_each(|mark| mark.close());
    }
}

/// Where one connection's entries go: `logs/`, a named file, or both.
#[derive(Clone)]
struct Queues {
    spools: [Option<Arc<Spool<Writer>>>; 2],
    pace: Pace,
}

impl Queues {
    fn iter(&self) -> impl Iterator<Item = &Arc<Spool<Writer>>> {
        self.spools.iter().flatten()
    }
}

pub struct ConnectionLog {
    id: Arc<str>,
    masker: Option<Arc<Masker>>,
    queues: Queues,
}

impl ConnectionLog {
    /// Records entries under one server's name.
    pub fn server(&self, name: &str, backend_cmd: &str) -> ServerLog {
        let source = Source {
            connection: self.id.clone(),
            server: name.into(),
            backend_cmd: backend_cmd.into(),
            masker: self.masker.clone(),
            fields: OnceLock::new(),
        };
        let queues = self.queues.clone();
        ServerLog { source: Arc::new(source), queues, stderr: Vec::new(), key_block: KeyBlock::default() }
    }

    /// Whether the connection should read no more traffic until the writer has caught up.
    pub fn is_behind(&self) -> bool {
        self.queues.iter().any(|spool| spool.is_behind(&self.queues.pace))
    }

    /// Waits until the log is not behind. A stalled disk ends the wait and costs entries instead.
    pub async fn caught_up(&self) {
        for spool in self.queues.spools.iter().flatten() {
            spool.caught_up(&self.queues.pace).await;
        }
    }

    /// As [`TrafficLog::flush`], for this connection's entries.
    pub async fn flush(&self) {
        futures_util::future::join_all(self.queues.iter().map(Spool::flush)).await;
    }
}

/// None of these methods waits or does I/O.
pub struct ServerLog {
    source: Arc<Source>,
    queues: Queues,
    /// The start of a line of stderr whose end has not come.
    stderr: Vec<u8>,
    key_block: KeyBlock,
}

impl ServerLog {
    pub fn traffic(&self, traffic: Traffic, at: SystemTime) {
        self.record(Body::Traffic(traffic), at);
    }

    /// Takes stderr in any chunks and logs it by lines. The rest of a last line is logged on drop.
    pub fn stderr(&mut self, chunk: &Bytes) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.stderr.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.stderr_line(self.stderr.len());
            } else if self.stderr.len() > MAX_STDERR_LINE_BYTES {
                // A cut between words leaves secrets whole, so that they are still recognised.
                let space = self.stderr.iter().rev().take(4096).position(u8::is_ascii_whitespace);
                self.stderr_line(self.stderr.len() - space.unwrap_or(0));
            }
        }
    }

    fn stderr_line(&mut self, length: usize) {
        let rest = self.stderr.split_off(length);
        let line = std::mem::replace(&mut self.stderr, rest);
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_end_matches(['\n', '\r']);
        let is_key = self.source.masker.is_some() && self.key_block.covers(line);
        if !line.is_empty() {
            self.record(Body::Text("stderr", if is_key { MASK } else { line }.into()), SystemTime::now());
        }
    }

    pub fn info(&self, text: &str) {
        self.record(Body::Text("info", text.into()), SystemTime::now());
    }

    pub fn error(&self, text: &str) {
        self.record(Body::Text("error", text.into()), SystemTime::now());
    }

    fn record(&self, body: Body, at: SystemTime) {
        let record = Record { at, source: self.source.clone(), body };
        let [folder, named] = &self.queues.spools;
        if let Some(named) = named {
            named.push(record.clone(), &self.queues.pace);
        }
        if let Some(folder) = folder {
            folder.push(record, &self.queues.pace);
        }
    }
}

impl Drop for ServerLog {
    fn drop(&mut self) {
        self.stderr_line(self.stderr.len());
    }
}
