//! Writes batches of records to `logs/` or to a file that the user named, and accounts for what is lost.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::append::{Appender, Shortfall};
use super::format::{Formatter, Record};
use super::gaps::{Mark, time_of};
use super::segments::Rotating;
use super::spool::{Sink, Watch};

/// Lines are written once this many bytes of them wait.
const BUFFER_BYTES: usize = 256 << 10;
/// How often a writer that has work looks for the gaps that other processes have left.
const ORPHAN_INTERVAL: Duration = Duration::from_secs(1);

enum Output {
    Folder(Rotating),
    File(Appender),
}

pub struct Writer {
    output: Output,
    formatter: Formatter,
    buffer: Vec<u8>,
    buffered_entries: u64,
    /// Entries that are lost and not yet owned up to, and why.
    gap: Option<(u64, String)>,
    /// The time of the last entry that was written, or is counted in a gap that was.
    complete_until: SystemTime,
    mark: Arc<Mark>,
    /// When the gaps of other processes were last all recorded.
    looked: Option<Instant>,
}

impl Writer {
    pub fn folder(folder: PathBuf, max_bytes: u64, mark: Arc<Mark>) -> Self {
        Self::new(Output::Folder(Rotating::new(folder, max_bytes)), Formatter::default(), mark)
    }

    pub fn file(path: PathBuf, mark: Arc<Mark>) -> Self {
        Self::new(Output::File(Appender::new(path)), Formatter::with_raw(), mark)
    }

    fn new(output: Output, formatter: Formatter, mark: Arc<Mark>) -> Self {
        Self {
            output,
            formatter,
            buffer: Vec::new(),
            buffered_entries: 0,
            gap: None,
            complete_until: SystemTime::now(),
            mark,
            looked: None,
        }
    }

    /// Writes the buffer, and after it the rest of its last line if `large` is that. That line is of the
    /// time `last`. Returns how many entries are lost and not yet owned up to, and since when.
    fn empty_buffer(&mut self, large: Option<&str>, last: SystemTime) -> (u64, SystemTime) {
        let (large, end) = large.map_or(("", ""), |large| (large, "}\n"));
        let buffer = std::mem::take(&mut self.buffer);
        let written =
            self.record_gaps().and_then(|()| self.append(&[&buffer, large.as_bytes(), end.as_bytes()]));
        match written {
            Ok(()) => self.complete_until = last,
            Err(shortfall) => {
                self.lose(self.buffered_entries - shortfall.whole_lines(&buffer), &shortfall.cause)
            }
        }
        (self.buffer, self.buffered_entries) = (buffer, 0);
        self.buffer.clear();
        self.buffer.shrink_to(2 * BUFFER_BYTES);
        (self.gap.as_ref().map_or(0, |(lost, _)| *lost), self.complete_until)
    }

    /// Writes an entry for each gap that is known: those that other processes have left, and its own.
    fn record_gaps(&mut self) -> Result<(), Shortfall> {
        if self.looked.is_none_or(|looked| looked.elapsed() >= ORPHAN_INTERVAL) {
            for orphan in self.mark.orphans() {
                self.record_gap(orphan.lost, &orphan.notice())?;
                orphan.recorded();
            }
            self.looked = Some(Instant::now());
        }
        if let Some((lost, cause)) = &self.gap {
            let since = time_of(self.complete_until);
            self.record_gap(*lost, &format!("{lost} log entries from {since} on were lost: {cause}"))?;
            self.gap = None;
        }
        Ok(())
    }

    fn record_gap(&mut self, lost: u64, text: &str) -> io::Result<()> {
        let line = self.formatter.gap((lost > 0).then_some(lost), text);
        match self.append(&[&line]) {
            Err(shortfall) if shortfall.whole_lines(&line) == 0 => Err(shortfall.cause),
            _ => Ok(()),
        }
    }

    fn append(&mut self, parts: &[&[u8]]) -> Result<(), Shortfall> {
        match &mut self.output {
            Output::Folder(folder) => {
                folder.append(parts, || self.formatter.gap(None, "The earlier log files were deleted"))
            }
            Output::File(file) => file.append(parts),
        }
    }

    fn lose(&mut self, entries: u64, cause: &io::Error) {
        let gap = self.gap.get_or_insert_with(|| {
            tracing::warn!("cannot write the traffic log: {cause}");
            (0, cause.to_string())
        });
        gap.0 += entries;
    }
}

impl Sink for Writer {
    type Item = Record;
    const PATIENCE: Duration = Duration::from_secs(2);

    fn write(&mut self, batch: &mut VecDeque<Record>, dropped: u64, watch: &Watch) {
        if dropped > 0 {
            self.lose(dropped, &io::Error::other("the disk did not keep up"));
        }
        let limit = match &self.output {
            Output::Folder(folder) => BUFFER_BYTES.min(folder.segment_bytes() as usize / 2),
            Output::File(_) => BUFFER_BYTES,
        };
        while let Some(record) = batch.pop_front() {
            let large = self.formatter.line(&record, &mut self.buffer);
            self.buffered_entries += 1;
            if large.is_some() || self.buffer.len() >= limit || batch.is_empty() {
                watch
                    .blocking(|| self.mark.clone().during(|| self.empty_buffer(large.as_deref(), record.at)));
            }
        }
    }

    fn rest(&mut self) {
        self.buffer = Vec::new();
    }
}
