//! The originals of shortened results: one private file each, which expires by age and by total size.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use weir_proto::Home;

use crate::files;
use crate::settings::ResultSettings;

/// The folder is looked through at least this often while results are being stored.
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

pub struct ResultStore {
    folder: PathBuf,
    settings: ResultSettings,
    /// When the folder was last looked through, and its size by our own count since.
    tally: Mutex<Option<(Instant, u64)>>,
}

impl ResultStore {
    pub fn new(home: &Home, settings: &ResultSettings) -> Self {
        Self { folder: home.results(), settings: settings.clone(), tally: Mutex::new(None) }
    }

    /// `name` must be fit to be a file's.
    pub(super) fn save(&self, name: &str, text: &str) -> io::Result<()> {
        let size = text.len() as u64;
        if size > self.settings.max_bytes {
            return Err(io::Error::other("it is larger than results.max_bytes"));
        }
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        let roomy = tally.filter(|(swept, bytes)| {
            swept.elapsed() < SWEEP_INTERVAL && bytes + size <= self.settings.max_bytes
        });
        let (swept, bytes) = roomy.unwrap_or_else(|| (Instant::now(), self.sweep(size)));
        *tally = Some((swept, bytes + size));
        files::write_private(&self.folder.join(name), text.as_bytes())
    }

    pub(super) fn open(&self, name: &str) -> io::Result<File> {
        let file = File::open(self.folder.join(name))?;
        if self.has_expired(file.metadata()?.modified()?) {
            Err(ErrorKind::NotFound.into())
        } else {
            Ok(file)
        }
    }

    /// Removes what has expired, and the oldest of the rest until `room` is free. Returns the size left.
    pub fn sweep(&self, room: u64) -> u64 {
        let describe = |entry: fs::DirEntry| {
            entry.metadata().ok().and_then(|file| Some((file.modified().ok()?, file.len(), entry.path())))
        };
        let mut stored: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect();
        stored.sort_unstable();
        let mut total: u64 = stored.iter().map(|(_, size, _)| size).sum();
        // Once it is full, a tenth is freed, so that the next results need no sweep.
        let allowed = self.settings.max_bytes - room;
        let goal = if total > allowed { allowed - allowed / 10 } else { total };
        for (modified, size, path) in stored {
            if (total > goal || self.has_expired(modified)) && fs::remove_file(path).is_ok() {
                total -= size;
            }
        }
        total
    }

    fn has_expired(&self, stored: SystemTime) -> bool {
        stored.elapsed().is_ok_and(|age| age >= self.settings.lifetime)
    }
}
