//! One line of the ledger, and what it adds up to.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::log::append::Appender;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Call,
    List,
    Lookup,
    Shortened,
    Reread,
    /// Lines were lost before this one.
    Gap,
    /// A line without a kind is an estimate that mcp-lazy-proxy wrote.
    #[default]
    #[serde(other)]
    Foreign,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    pub ts: i64,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default, borrow)]
    pub session: Cow<'a, str>,
    #[serde(default, borrow)]
    pub server: Cow<'a, str>,
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    pub tool: Cow<'a, str>,
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    pub client: Cow<'a, str>,
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    pub mode: Cow<'a, str>,
    /// The tokens that the model would have read without Weir.
    #[serde(default)]
    pub offered: u32,
    /// The tokens that it read, or for a look-up wrote and read, with Weir.
    #[serde(default)]
    pub sent: u32,
    /// On a list: the client keeps schemas from its model by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deferred: bool,
    /// On a shortened result: the bytes that the client would have cut off, which earn nothing.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub beyond_limit_bytes: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost: u64,
    #[serde(default)]
    pub tokens_saved: i64,
    /// On a list that differs from the server's last: `{name: [offered, sent]}`.
    #[serde(default, borrow, skip_serializing_if = "Option::is_none")]
    pub tools: Option<&'a RawValue>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Line<'_> {
    /// What `tokensSaved` must be.
    pub fn saving(&self) -> i64 {
        if self.deferred { 0 } else { i64::from(self.offered) - i64::from(self.sent) }
    }

    pub fn write_to(mut self, out: &mut Vec<u8>) {
        self.tokens_saved = self.saving();
        serde_json::to_writer(&mut *out, &self).expect("a line has only string keys");
        out.push(b'\n');
    }
}

/// Visits each line after the byte `from` that is not blank, with its number from there. A damaged line
/// is `None`. Returns where to go on.
pub fn read(path: &Path, mut from: u64, mut visit: impl FnMut(u64, Option<Line<'_>>)) -> io::Result<u64> {
    let mut input = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        file => BufReader::with_capacity(128 << 10, file?),
    };
    input.seek(SeekFrom::Start(from))?;
    let (mut bytes, mut number) = (Vec::new(), 0);
    while input.read_until(b'\n', &mut bytes)? > 0 {
        let text = str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim_ascii());
        let line = text.ok().and_then(|text| serde_json::from_str(text).ok());
        // A last line without its ending may be still on its way.
        if line.is_none() && !bytes.ends_with(b"\n") {
            break;
        }
        (number, from) = (number + 1, from + bytes.len() as u64);
        if text != Ok("") {
            visit(number, line);
        }
        bytes.clear();
    }
    Ok(from)
}

/// The ledger's file, and the count of lines that did not reach it.
pub struct LedgerFile {
    appender: Appender,
    lost: u64,
}

impl LedgerFile {
    pub fn new(home: &weir_proto::Home) -> Self {
        Self { appender: Appender::new(home.ledger()), lost: 0 }
    }

    /// Appends `lines`, after a gap line if `dropped` or earlier lines are missing.
    pub fn append(&mut self, lines: &[u8], dropped: u64) -> io::Result<()> {
        let was_failing = self.lost > 0;
        self.lost += dropped;
        let mut gap = Vec::new();
        if self.lost > 0 {
            let ts = super::unix_ms(std::time::SystemTime::now());
            Line { ts, kind: Kind::Gap, lost: self.lost, ..Line::default() }.write_to(&mut gap);
        }
        let Err(shortfall) = self.appender.append(&[&gap, lines]) else {
            self.lost = 0;
            return Ok(());
        };
        if !was_failing {
            tracing::warn!("cannot write {}: {}", self.appender.path().display(), shortfall.cause);
        }
        if shortfall.whole_lines(&gap) > 0 {
            self.lost = 0;
        }
        let shortfall = shortfall.after(gap.len());
        self.lost += memchr::memchr_iter(b'\n', lines).count() as u64 - shortfall.whole_lines(lines);
        Err(shortfall.cause)
    }
}
