//! Reads the log forwards or backwards in bounded memory, while it is being written and rotated.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::segments::{self, Segment};
use super::{Entry, Filter};

/// How often a follower looks for more. Any process may write, so there is nothing to wait on.
pub const FOLLOW_INTERVAL: std::time::Duration = std::time::Duration::from_millis(150);
const CHUNK_BYTES: usize = 256 << 10;
/// An entry is stamped when it is queued, which may be this long before its segment begins.
const QUEUE_TIME: SignedDuration = SignedDuration::from_hours(1);

/// A position between two lines of the log. It stays valid for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    segment: Timestamp,
    offset: u64,
}

impl Cursor {
    pub const START: Self = Self { segment: Timestamp::UNIX_EPOCH, offset: 0 };
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.segment.as_millisecond(), self.offset)
    }
}

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse = |(segment, offset): (&str, &str)| {
            let segment = Timestamp::from_millisecond(segment.parse().ok()?).ok()?;
            Some(Self { segment, offset: offset.parse::<i64>().ok()?.try_into().ok()? })
        };
        let cursor = text.split_once('-').and_then(parse);
        cursor
            .ok_or_else(|| anyhow::anyhow!("{text:?} is not a cursor; pass one that a page of the log gave"))
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        String::deserialize(parser)?.parse().map_err(serde::de::Error::custom)
    }
}

/// An entry that passed a filter.
pub struct Found<'a> {
    /// The position before its line.
    pub cursor: Cursor,
    pub line: &'a str,
    pub entry: Entry<'a>,
}

impl Found<'_> {
    /// The position after its line.
    pub fn end(&self) -> Cursor {
        Cursor { offset: self.cursor.offset + self.line.len() as u64 + 1, ..self.cursor }
    }
}

pub trait Visit: FnMut(Found<'_>) -> ControlFlow<()> {}
impl<T: FnMut(Found<'_>) -> ControlFlow<()>> Visit for T {}

/// A folder of segments.
#[derive(Clone, Debug)]
pub struct LogReader {
    folder: PathBuf,
}

impl LogReader {
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().to_owned() }
    }

    /// The position after the last whole line.
    pub fn end(&self) -> io::Result<Cursor> {
        let mut end = Cursor::START;
        self.backward(None, &Filter::default(), |found| {
            end = found.end();
            ControlFlow::Break(())
        })?;
        Ok(end)
    }

    /// Visits the entries after `from`, oldest first, and returns where to go on.
    pub fn forward(&self, from: Cursor, filter: &Filter, visit: impl Visit) -> io::Result<Cursor> {
        self.between(from, None, filter, visit)
    }

    /// As [`Self::forward`], but not past `before`.
    pub fn between(
        &self,
        from: Cursor,
        before: Option<Cursor>,
        filter: &Filter,
        mut visit: impl Visit,
    ) -> io::Result<Cursor> {
        let mut reached = from;
        for segment in segments::list(&self.folder)?.iter().filter(|segment| segment.began >= from.segment) {
            let Some(limit) = bytes_before(segment, before) else { break };
            let Some(mut file) = open(segment, filter)? else { continue };
            let start = from.max(Cursor { segment: segment.began, offset: 0 });
            file.seek(SeekFrom::Start(start.offset))?;
            match scan(file.take(limit.saturating_sub(start.offset)), start, filter, &mut visit)? {
                ControlFlow::Continue(end) => reached = end,
                ControlFlow::Break(end) => return Ok(end),
            }
        }
        Ok(reached)
    }

    /// Visits the entries before `before`, or all, newest first.
    pub fn backward(&self, before: Option<Cursor>, filter: &Filter, mut visit: impl Visit) -> io::Result<()> {
        let mut buffer = Vec::new();
        for segment in segments::list(&self.folder)?.iter().rev() {
            let Some(limit) = bytes_before(segment, before) else { continue };
            let Some(mut file) = open(segment, filter)? else { continue };
            let mut end = file.metadata()?.len().min(limit);
            let mut window = CHUNK_BYTES as u64;
            while end > 0 {
                let start = end.saturating_sub(window);
                buffer.resize((end - start) as usize, 0);
                file.seek(SeekFrom::Start(start))?;
                file.read_exact(&mut buffer)?;
                let first_line =
                    if start == 0 { Some(0) } else { memchr::memchr(b'\n', &buffer).map(|at| at + 1) };
                let Some(first_line) = first_line.filter(|at| *at < buffer.len()) else {
                    window *= 4;
                    continue;
                };
                (end, window) = (start + first_line as u64, CHUNK_BYTES as u64);
                let lines = whole_lines(&buffer[first_line..]);
                let candidates: Vec<_> = candidates(lines, filter).collect();
                for (at, line) in candidates.into_iter().rev() {
                    let cursor = Cursor { segment: segment.began, offset: end + at as u64 };
                    if filter
                        .pass(line)
                        .is_some_and(|(line, entry)| visit(Found { cursor, line, entry }).is_break())
                    {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

/// How much of a segment lies before a cursor, if any does.
fn bytes_before(segment: &Segment, before: Option<Cursor>) -> Option<u64> {
    match before {
        Some(before) if before.segment <= segment.began => {
            (before.segment == segment.began).then_some(before.offset)
        }
        _ => Some(u64::MAX),
    }
}

/// `None` if the segment has been rotated away, or lies outside the filter's period.
fn open(segment: &Segment, filter: &Filter) -> io::Result<Option<File>> {
    let file = match File::open(&segment.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    // A file system's clock is coarse.
    let written = Timestamp::try_from(file.metadata()?.modified()?).unwrap_or(Timestamp::MAX);
    let is_before = filter.period.since.is_some_and(|since| since.duration_since(written).as_secs() > 2);
    let is_after = filter.period.until.is_some_and(|until| segment.began.duration_since(until) > QUEUE_TIME);
    Ok((!is_before && !is_after).then_some(file))
}

/// Visits the whole lines of `input`, which starts at `cursor`, and returns the position reached.
pub fn scan(
    mut input: impl Read,
    mut cursor: Cursor,
    filter: &Filter,
    mut visit: impl Visit,
) -> io::Result<ControlFlow<Cursor, Cursor>> {
    let mut buffer = Vec::with_capacity(2 * CHUNK_BYTES);
    loop {
        let held = buffer.len();
        if input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut buffer)? == 0 {
            return Ok(ControlFlow::Continue(cursor));
        }
        let Some(last) = memchr::memrchr(b'\n', &buffer[held..]) else { continue };
        let length = held + last + 1;
        for (at, line) in candidates(&buffer[..length], filter) {
            let Some((line, entry)) = filter.pass(line) else { continue };
            let found = Found { cursor: Cursor { offset: cursor.offset + at as u64, ..cursor }, line, entry };
            let end = found.end();
            if visit(found).is_break() {
                return Ok(ControlFlow::Break(end));
            }
        }
        cursor.offset += length as u64;
        buffer.drain(..length);
    }
}

fn whole_lines(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1)]
}

/// The lines that may pass the filter, each with its position and without its ending.
fn candidates<'a>(lines: &'a [u8], filter: &Filter) -> impl Iterator<Item = (usize, &'a [u8])> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let hit = from + filter.next_candidate(&lines[from..])?;
        let start = from + whole_lines(&lines[from..hit]).len();
        let end = hit + memchr::memchr(b'\n', &lines[hit..])?;
        from = end + 1;
        Some((start, &lines[start..end]))
    })
}
