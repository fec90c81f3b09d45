//! The `logs/` folder: segments named for the time they began, under a total cap.
//!
//! A segment is never renamed, so a position in one stays valid. Only the newest is open. Closing one
//! makes it read-only, which is how every other process learns of it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::append::{Appender, Shortfall};
use crate::files;

const NAME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const MAX_SEGMENT_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub began: Timestamp,
    pub path: PathBuf,
}

impl Segment {
    pub fn in_folder(folder: &Path, began: Timestamp) -> Self {
        Self { began, path: folder.join(format!("{}.ndjson", began.strftime(NAME_FORMAT))) }
    }

    /// The file's name without its extension.
    pub fn name(&self) -> String {
        self.began.strftime(NAME_FORMAT).to_string()
    }

    pub fn is_closed(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| metadata.permissions().readonly())
    }

    fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_suffix(".ndjson")?;
        let began = jiff::civil::DateTime::strptime(NAME_FORMAT, name).ok()?;
        Some(Self { began: jiff::tz::Offset::UTC.to_timestamp(began).ok()?, path })
    }

    /// Whether `bytes` more belong in this segment. Each holds one UTC day at most.
    fn takes(&self, bytes: u64, limit: u64) -> bool {
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        day(Timestamp::now()) <= day(self.began)
            && fs::metadata(&self.path).is_ok_and(|metadata| {
                !metadata.permissions().readonly() && (metadata.len() == 0 || metadata.len() + bytes <= limit)
            })
    }

    fn close(&self) -> io::Result<()> {
        let mut permissions = fs::metadata(&self.path)?.permissions();
        permissions.set_readonly(true);
        fs::set_permissions(&self.path, permissions)
    }

    /// Only some of Windows's file systems delete a read-only file.
    #[cfg(windows)]
    #[expect(clippy::permissions_set_readonly_false, reason = "on Windows it changes no access rules")]
    fn remove_closed(&self) -> io::Result<()> {
        let mut permissions = fs::metadata(&self.path)?.permissions();
        permissions.set_readonly(false);
        fs::set_permissions(&self.path, permissions)?;
        fs::remove_file(&self.path).inspect_err(|_| drop(self.close()))
    }
}

/// The segments in `folder`, oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<Segment>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut segments: Vec<Segment> = entries.filter_map(|entry| Segment::at(entry.ok()?.path())).collect();
    segments.sort_unstable_by_key(|segment| segment.began);
    Ok(segments)
}

/// Closes every segment, and returns them. The next entry begins a new one.
pub fn close_all(folder: &Path) -> io::Result<Vec<Segment>> {
    let _lock = Lock::take(folder)?;
    let segments = list(folder)?;
    segments.iter().filter(|segment| !segment.is_closed()).try_for_each(Segment::close)?;
    Ok(segments)
}

/// Held while a segment is written, closed or begun.
struct Lock(File);

impl Lock {
    fn take(folder: &Path) -> io::Result<Self> {
        let open = || files::private_options().write(true).open(folder.join(".lock"));
        let file = open().or_else(|_| files::create_private_dir(folder).and_then(|()| open()))?;
        file.lock()?;
        Ok(Self(file))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub struct Rotating {
    folder: PathBuf,
    max_bytes: u64,
    open: Option<(Segment, Appender)>,
    /// Whether the end of the log has been deleted, and no line says so yet.
    was_deleted: bool,
}

impl Rotating {
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        Self { folder, max_bytes, open: None, was_deleted: false }
    }

    pub fn segment_bytes(&self) -> u64 {
        (self.max_bytes / 8).min(MAX_SEGMENT_BYTES)
    }

    /// `on_deletion` gives a line to write first if what was last written has vanished since.
    pub fn append(
        &mut self,
        parts: &[&[u8]],
        on_deletion: impl FnOnce() -> Vec<u8>,
    ) -> Result<(), Shortfall> {
        let _lock = Lock::take(&self.folder)?;
        let bytes = parts.iter().map(|part| part.len() as u64).sum();
        let limit = self.segment_bytes();
        if let Some((segment, appender)) = &mut self.open
            && !self.was_deleted
            && segment.takes(bytes, limit)
        {
            return appender.append(parts);
        }
        let segments = list(&self.folder)?;
        // The cap never takes the newest segment without beginning another.
        let newest = segments.last().map(|newest| &newest.path);
        self.was_deleted |= self.open.as_ref().is_some_and(|(own, _)| newest < Some(&own.path));
        let notice = if self.was_deleted { on_deletion() } else { Vec::new() };
        let segment = match segments.last() {
            Some(newest) if newest.takes(bytes, limit) => newest.clone(),
            _ => self.begin_after(&segments, bytes)?,
        };
        let mut appender = Appender::new(segment.path.clone());
        let written = appender.append(&[&[notice.as_slice()], parts].concat());
        self.was_deleted &= written.as_ref().is_err_and(|shortfall| shortfall.whole_lines(&notice) == 0);
        if segment.path.exists() {
            self.open = Some((segment, appender));
        }
        written.map_err(|shortfall| shortfall.after(notice.len()))
    }

    /// Closes the newest segment, makes room for another and names it.
    fn begin_after(&self, segments: &[Segment], bytes: u64) -> io::Result<Segment> {
        let mut began = Timestamp::now();
        if let Some(newest) = segments.last() {
            newest.close()?;
            // Names keep their order even if the clock is set back.
            began = began.max(newest.began + SignedDuration::from_millis(1));
        }
        let mut total = bytes.max(self.segment_bytes());
        for segment in segments.iter().rev() {
            total += fs::metadata(&segment.path).map_or(0, |metadata| metadata.len());
            #[cfg(windows)]
            if total > self.max_bytes && segment.remove_closed().is_ok() {
                continue;
            }
            if total > self.max_bytes
                && let Err(error) = fs::remove_file(&segment.path)
            {
                tracing::warn!("cannot remove {}: {error}", segment.path.display());
            }
        }
        Ok(Segment::in_folder(&self.folder, began))
    }
}
