//! Reads a log file from anywhere: one that a user named, an exported segment, or tumiki-proxy's.
//!
//! The older tool's entries are written anew as Weir would have written them, masked and with each reply
//! joined to its request, so that no other reader knows of two formats.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::Context;
use memchr::memmem;
use tempfile::TempDir;
use weir_proto::{Home, Id, Kind, Message, json, mcp};

use super::format::{Body, Formatter, Record, Source};
use super::segments::Segment;
use super::{Direction, Entry, Handling, Traffic};
use crate::files;

/// Yields whole lines only. After the end of the file it yields whatever is appended.
pub struct Import {
    input: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
    formatter: Formatter,
    /// By `backendCmd`, which is all that tells the older tool's processes apart.
    conversations: HashMap<String, Conversation>,
    connections: usize,
    /// Lines that are entries, and lines that are not.
    entries: u64,
    skipped: u64,
}

struct Conversation {
    source: Arc<Source>,
    /// By whether the client asked, and the id.
    pending: HashMap<(bool, Id), Asked>,
}

struct Asked {
    at: SystemTime,
    method: Arc<str>,
    tool: Option<Arc<str>>,
}

impl Import {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        anyhow::ensure!(!path.is_dir(), "{} is a folder; name one log file", path.display());
        let is_compressed = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let input: Box<dyn Read + Send> =
            if is_compressed { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) };
        Ok(Self {
            input: Box::new(BufReader::with_capacity(128 << 10, input)),
            line: Vec::new(),
            ready: io::Cursor::default(),
            formatter: Formatter::with_raw(),
            conversations: HashMap::new(),
            connections: 0,
            entries: 0,
            skipped: 0,
        })
    }

    /// Copies a file into a temporary home, as the only segment of its log.
    pub fn into_home(path: &Path) -> anyhow::Result<TempDir> {
        let mut import = Self::open(path)?;
        import.formatter = Formatter::default();
        let home = TempDir::with_prefix("weir-log-").context("cannot make a temporary folder")?;
        let segment = Segment::in_folder(&Home::at(&home).logs(), jiff::Timestamp::UNIX_EPOCH);
        let mut copy = io::BufWriter::with_capacity(256 << 10, files::append_private(&segment.path)?);
        io::copy(&mut import, &mut copy)
            .and_then(|_| io::Write::flush(&mut copy))
            .with_context(|| format!("cannot copy {} to {}", path.display(), home.path().display()))?;
        import.finish(path).map(|_| home)
    }

    /// How many lines were left out. It is an error if the file has lines and none is an entry.
    pub fn finish(&self, path: &Path) -> anyhow::Result<u64> {
        let skipped = self.skipped + u64::from(!self.line.trim_ascii().is_empty());
        anyhow::ensure!(
            self.entries > 0 || skipped == 0,
            "{} has no log entries; a log is UTF-8 text with one JSON object on each line",
            path.display()
        );
        Ok(skipped)
    }

    /// Moves the next line to `ready`, or returns false at the end of the file.
    fn advance(&mut self) -> io::Result<bool> {
        self.input.read_until(b'\n', &mut self.line)?;
        let bytes = std::mem::take(&mut self.line);
        let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let is_whole = bytes.ends_with(b"\n") || json::is_valid(&String::from_utf8_lossy(line));
        if is_whole && !line.is_empty() {
            let is_entry = if is_weirs(line) {
                self.ready.get_mut().extend_from_slice(line);
                self.ready.get_mut().push(b'\n');
                true
            } else {
                self.rewrite(&String::from_utf8_lossy(line)).is_some()
            };
            *if is_entry { &mut self.entries } else { &mut self.skipped } += 1;
        }
        self.line = bytes;
        if is_whole {
            self.line.clear();
        }
        Ok(is_whole)
    }

    fn rewrite(&mut self, line: &str) -> Option<()> {
        let entry = Entry::parse(line)?;
        if !entry.connection.is_empty() || entry.lost.is_some() {
            self.ready.get_mut().extend(in_weirs_order(line)?.bytes().chain([b'\n']));
            return Some(());
        }
        let at = SystemTime::try_from(entry.time()?).ok()?;
        let text = json::string(entry.message());
        let bodies: Vec<Body> = if entry.is_traffic() {
            // One of its entries may hold several messages, as a string.
            let lines =
                text.as_deref().unwrap_or(entry.message()).lines().filter(|line| !line.trim().is_empty());
            lines
                .map(|line| Body::Traffic(self.join(&entry, at, Message::parse(line.to_owned().into()))))
                .collect()
        } else {
            let kind = ["stderr", "info", "error"].into_iter().find(|kind| *kind == entry.kind)?;
            vec![Body::Text(kind, text.as_deref().unwrap_or(entry.message()).trim_end().into())]
        };
        let source = self.conversation(&entry).source.clone();
        for body in bodies {
            let record = Record { at, source: source.clone(), body };
            let out = self.ready.get_mut();
            if let Some(large) = self.formatter.line(&record, out) {
                out.extend_from_slice(large.as_bytes());
                out.extend_from_slice(b"}\n");
            }
        }
        Some(())
    }

    fn join(&mut self, entry: &Entry<'_>, at: SystemTime, message: Message) -> Traffic {
        let to_server = entry.kind == "request";
        if message.method() == mcp::INITIALIZE {
            self.conversations.remove(entry.backend_cmd.as_ref());
        }
        let pending = &mut self.conversation(entry).pending;
        let direction = if to_server { Direction::ToServer } else { Direction::ToClient };
        let mut traffic = Traffic {
            direction,
            handling: Handling::Passed,
            message,
            method: None,
            tool: None,
            duration: None,
        };
        let message = &traffic.message;
        match (message.kind(), message.id()) {
            (Kind::Request, Some(id)) => {
                let method = message.method();
                traffic.tool =
                    message.get_str(&["name"]).filter(|_| method == mcp::TOOLS_CALL).map(Arc::from);
                pending
                    .insert((to_server, id), Asked { at, method: method.into(), tool: traffic.tool.clone() });
            }
            (_, Some(id)) => {
                if let Some(asked) = pending.remove(&(!to_server, id)) {
                    (traffic.method, traffic.tool) = (Some(asked.method), asked.tool);
                    traffic.duration = Some(at.duration_since(asked.at).unwrap_or_default());
                }
            }
            _ => {}
        }
        traffic
    }

    fn conversation(&mut self, entry: &Entry<'_>) -> &mut Conversation {
        self.conversations.entry(entry.backend_cmd.clone().into_owned()).or_insert_with(|| {
            self.connections += 1;
            let source = Source {
                connection: self.connections.to_string().into(),
                server: entry.backend_cmd.rsplit(['/', '\\']).next().unwrap_or_default().into(),
                backend_cmd: entry.backend_cmd.as_ref().into(),
                masker: Some(Arc::default()),
                fields: OnceLock::new(),
            };
            Conversation { source: Arc::new(source), pending: HashMap::new() }
        })
    }
}

/// Whether a line is just as Weir writes them, with a `connection` before its `message`.
fn is_weirs(line: &[u8]) -> bool {
    static KEYS: OnceLock<[memmem::Finder<'_>; 2]> = OnceLock::new();
    let [message, connection] =
        KEYS.get_or_init(|| [r#","message":"#, r#"","connection":""#].map(memmem::Finder::new));
    line.starts_with(br#"{"timestamp":""#)
        && message.find(line).is_some_and(|at| connection.find(&line[..at]).is_some())
}

/// An entry of Weir's that a tool such as `jq -S` has rewritten, as it was. The readers rely on its form.
fn in_weirs_order(line: &str) -> Option<String> {
    const FIRST: [&str; 6] = ["timestamp", "type", "direction", "backendCmd", "server", "connection"];
    const LAST: [&str; 2] = ["message", "raw"];
    let line = json::minify(line);
    let members = json::Object::parse(&line)?;
    let mut members: Vec<(&str, &str)> = members.iter().collect();
    let place = |keys: &[&str], key: &str| keys.iter().position(|known| *known == key);
    members.sort_by_key(|(key, _)| (place(&LAST, key), place(&FIRST, key).unwrap_or(FIRST.len())));
    Some(
        members
            .into_iter()
            .fold(json::Object::default(), |entry, (key, value)| entry.with(key, value))
            .to_string(),
    )
}

impl Read for Import {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            self.ready.get_mut().clear();
            self.ready.set_position(0);
            while self.ready.get_ref().len() < buffer.len() && self.advance()? {}
        }
        self.ready.read(buffer)
    }
}
