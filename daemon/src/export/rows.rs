//! Log entries as rows of CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use weir_proto::json;

use crate::log::Entry;

const COLUMNS: [&str; 13] = [
    "timestamp",
    "type",
    "backendCmd",
    "server",
    "connection",
    "id",
    "method",
    "tool",
    "durationMs",
    "failed",
    "weir",
    "side",
    "message",
];

pub struct Csv<W: Write>(csv::Writer<W>);

impl<W: Write> Csv<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(output);
        writer.write_record(COLUMNS).map_err(into_io)?;
        Ok(Self(writer))
    }

    pub fn row(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let plain = |text| json::string(text).unwrap_or(Cow::Borrowed(text));
        let duration = entry.duration_ms.map(|duration| duration.to_string()).unwrap_or_default();
        let cells: [&str; COLUMNS.len()] = [
            &entry.timestamp,
            &entry.kind,
            &entry.backend_cmd,
            &entry.server,
            &entry.connection,
            &plain(entry.id().unwrap_or_default()),
            &entry.method,
            &entry.tool,
            &duration,
            if entry.failed { "true" } else { "false" },
            &entry.weir,
            if entry.is_server_side() { "server" } else { "" },
            &plain(entry.message()),
        ];
        self.0.write_record(cells.map(as_text).iter().map(|cell| cell.as_bytes())).map_err(into_io)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if is_formula { format!("'{cell}").into() } else { cell.into() }
}

/// Keeps the error's kind, so that a closed pipe is still told apart.
fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
