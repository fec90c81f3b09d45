//! Writes batches of records to `logs/` or to a file that the user named, and accounts for what is lost.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::append::Appender;
use super::format::{Formatter, Record};
use super::segments::Rotating;
use super::spool::{Sink, Watch};

/// Lines are written once this many bytes of them wait.
const BUFFER_BYTES: usize = 256 << 10;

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
}

impl Writer {
    pub fn folder(folder: PathBuf, max_bytes: u64) -> Self {
        Self::new(Output::Folder(Rotating::new(folder, max_bytes)), Formatter::default())
    }

    pub fn file(path: PathBuf) -> Self {
        Self::new(Output::File(Appender::new(path)), Formatter::with_raw())
    }

    fn new(output: Output, formatter: Formatter) -> Self {
        Self { output, formatter, buffer: Vec::new(), buffered_entries: 0, gap: None }
    }

    /// Writes the buffer, and after it the rest of its last line if `large` is that.
    fn empty_buffer(&mut self, large: Option<&str>) {
        let notice = self.gap.as_ref().map(|(lost, cause)| {
            self.formatter.gap(Some(*lost), &format!("Up to {lost} log entries were lost here: {cause}"))
        });
        let (large, end) = large.map_or(("", ""), |large| (large, "}\n"));
        let parts = [notice.as_deref().unwrap_or_default(), &self.buffer, large.as_bytes(), end.as_bytes()];
        let written = match &mut self.output {
            Output::Folder(folder) => {
                folder.append(&parts, || self.formatter.gap(None, "The earlier log files were deleted"))
            }
            Output::File(file) => file.append(&parts),
        };
        match written {
            Ok(()) => self.gap = None,
            Err(error) => self.lose(self.buffered_entries, &error),
        }
        self.buffered_entries = 0;
        self.buffer.clear();
        self.buffer.shrink_to(2 * BUFFER_BYTES);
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
                watch.blocking(|| self.empty_buffer(large.as_deref()));
            }
        }
    }

    fn rest(&mut self) {
        self.buffer = Vec::new();
    }
}
