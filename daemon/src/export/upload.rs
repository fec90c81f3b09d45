//! Uploads closed segments, each under a name that never changes. A segment is marked as done only after
//! it has arrived, so a crash repeats one at most, and the repeat replaces it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use weir_proto::Home;

use super::destination::{self, Access, Destination};
use super::progress::{self, Progress};
use super::{host_name, off_thread};
use crate::log::segments::{self, Segment};
use crate::log::{Cursor, Filter, read};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The name that the first upload used, since a laptop's own changes with its network.
    host: String,
    /// Segments that are still in `logs/` and have arrived.
    done: BTreeSet<String>,
    /// Segments that have not.
    waiting: BTreeSet<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Uploaded {
    /// The objects' names below the destination.
    pub objects: Vec<String>,
    pub bytes: u64,
    /// Segments that left `logs/` before they could be uploaded.
    pub missed: Vec<String>,
}

pub struct Uploader {
    destination: Destination,
    logs: PathBuf,
    progress: PathBuf,
    host: Option<String>,
}

impl Uploader {
    pub fn new(home: &Home, to: &str, access: &Access, host: Option<String>) -> Result<Self> {
        let url = destination::parse_url(to)?;
        let (destination, service) = Destination::open(&url, access)?;
        Ok(Self {
            destination,
            logs: home.logs(),
            progress: progress::path(home, "upload", &url, &service),
            host,
        })
    }

    /// Closes the open segment and uploads all that have not arrived. `on_progress` is told how many are left.
    pub async fn run(&self, on_progress: impl Fn(usize)) -> Result<Uploaded> {
        let (path, logs) = (self.progress.clone(), self.logs.clone());
        let (mut progress, segments) = off_thread(move || {
            let progress = Progress::<State>::take(path)?;
            let segments =
                segments::close_all(&logs).with_context(|| format!("cannot read {}", logs.display()))?;
            Ok((progress, segments))
        })
        .await?;

        let present: BTreeSet<String> = segments.iter().map(Segment::name).collect();
        let state = &mut progress.state;
        let mut uploaded =
            Uploaded { missed: (&state.waiting - &present).into_iter().collect(), ..Uploaded::default() };
        state.done.retain(|name| present.contains(name));
        state.waiting = &present - &state.done;
        if let Some(host) = self.host.clone().or_else(|| state.host.is_empty().then(host_name)) {
            state.host =
                host.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._".contains(letter), "-");
        }
        if !uploaded.missed.is_empty() {
            let missed = uploaded.missed.join(", ");
            tracing::warn!("export: these segments left logs/ before they could be uploaded: {missed}");
        }
        progress.save()?;

        for segment in segments {
            let name = segment.name();
            if !progress.state.waiting.contains(&name) {
                continue;
            }
            on_progress(progress.state.waiting.len());
            let key = self.key(&segment, &progress.state.host);
            let compressed = off_thread(move || match compress(&segment) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                body => body.map(Some).with_context(|| format!("cannot read {}", segment.path.display())),
            });
            // One that has just been rotated away is reported by the next run.
            let Some(body) = compressed.await? else { continue };
            uploaded.bytes += body.len() as u64;
            self.destination.put(&key, body).await.with_context(|| format!("cannot upload {key}"))?;
            uploaded.objects.push(key);
            progress.state.waiting.remove(&name);
            progress.state.done.insert(name);
            progress.save()?;
        }
        Ok(uploaded)
    }

    /// Hive's layout, which DuckDB and ClickHouse read as columns. The last part tells a machine's users apart.
    fn key(&self, segment: &Segment, host: &str) -> String {
        let home = blake3::hash(self.logs.as_os_str().as_encoded_bytes()).to_hex();
        let day = segment.began.strftime("%Y-%m-%d");
        format!("day={day}/host={host}/{}-{}.ndjson.gz", segment.name(), &home[..8])
    }
}

/// Torn lines are left out, since one would fail a query over the whole bucket.
fn compress(segment: &Segment) -> io::Result<Vec<u8>> {
    let mut gzip = io::BufWriter::with_capacity(64 << 10, GzEncoder::new(Vec::new(), Compression::new(3)));
    let mut written = Ok(());
    let _ = read::scan(File::open(&segment.path)?, Cursor::START, &Filter::default(), |found| {
        written = writeln!(gzip, "{}", found.line);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    written?;
    gzip.into_inner()?.finish()
}
