//! What a process leaves behind when it cannot record a gap itself, being killed or having no room.
//!
//! A writer holds a lock on an empty file in `writers/`, and removes the file when all is written. So a
//! file that nobody holds stands for a gap. All that it says is in its name and its time, which a full
//! disk can change.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use weir_proto::Home;

use crate::identity::digest;
use crate::{files, random};

/// The mark of a named file that has not been written for this long is of no more use.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
const RUNNING: &str = "running";
const ENDED: &str = "ended";

/// This process's mark for one output, named `OUTPUT.UNIQUE.PID.LOST.STATE`. Its time of change is the
/// one up to which every entry is accounted for.
pub struct Mark {
    folder: PathBuf,
    output: String,
    unique: String,
    held: Mutex<Option<Held>>,
}

struct Held {
    file: File,
    lost: u64,
    is_writing: bool,
}

/// The mark of a process that has gone. Nobody else records it while this lives.
pub struct Orphan {
    _lock: File,
    path: PathBuf,
    pid: u32,
    complete_until: SystemTime,
    /// The entries that it knew to be lost.
    pub lost: u64,
    was_killed: bool,
}

impl Mark {
    /// Without room even for the mark, the log is written all the same.
    pub fn new(home: &Home, output: &Path) -> Self {
        let output = u128::from_be_bytes(digest([output.as_os_str().as_encoded_bytes()]));
        let mark = Self {
            folder: home.root().join("writers"),
            output: format!("{output:032x}"),
            unique: random::hex(4),
            held: Mutex::default(),
        };
        // It gets its name once it is locked, or it could be taken for an orphan.
        let unnamed = mark.folder.join(&mark.unique);
        let lock = files::create_private_dir(&mark.folder)
            .and_then(|()| files::private_options().write(true).open(&unnamed))
            .and_then(|lock| {
                lock.lock().and_then(|()| fs::rename(&unnamed, mark.path(0, RUNNING))).map(|()| lock)
            });
        let lock = lock.inspect_err(|_| drop(fs::remove_file(&unnamed)));
        *mark.held() = lock.ok().map(|file| Held { file, lost: 0, is_writing: false });
        mark
    }

    /// Runs a write, which returns how many entries are lost and not yet recorded, and since when.
    pub fn during(&self, write: impl FnOnce() -> (u64, SystemTime)) {
        self.held().iter_mut().for_each(|held| held.is_writing = true);
        let (lost, complete_until) = write();
        if let Some(held) = &mut *self.held() {
            held.is_writing = false;
            let _ = held.file.set_modified(complete_until);
            if lost != held.lost
                && fs::rename(self.path(held.lost, RUNNING), self.path(lost, RUNNING)).is_ok()
            {
                held.lost = lost;
            }
        }
    }

    /// Says that nothing more is queued. A write that is still stalled leaves the mark as a kill would.
    pub fn close(&self) {
        let Some(held) = self.held().take_if(|held| !held.is_writing) else { return };
        let path = self.path(held.lost, RUNNING);
        let _ = match held.lost {
            0 => fs::remove_file(path),
            lost => fs::rename(path, self.path(lost, ENDED)),
        };
    }

    /// The marks that other processes have left for the same output.
    pub fn orphans(&self) -> Vec<Orphan> {
        let orphan = |entry: fs::DirEntry| {
            let (name, path) = (entry.file_name().into_string().ok()?, entry.path());
            let [output, unique, pid, lost, state] = name.split('.').collect::<Vec<_>>()[..] else {
                return None;
            };
            let _lock = (unique != self.unique).then(|| File::options().write(true).open(&path))?.ok()?;
            // Its owner, or another finder, may have removed it just before letting go.
            _lock.try_lock().ok().filter(|()| path.exists())?;
            let complete_until = entry.metadata().ok()?.modified().ok()?;
            if output != self.output {
                (complete_until.elapsed().ok()? > LIFETIME).then(|| fs::remove_file(&path));
                return None;
            }
            Some(Orphan {
                _lock,
                path,
                pid: pid.parse().ok()?,
                complete_until,
                lost: lost.parse().ok()?,
                was_killed: state != ENDED,
            })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(orphan).collect()
    }

    fn path(&self, lost: u64, state: &str) -> PathBuf {
        self.folder.join(format!("{}.{}.{}.{lost}.{state}", self.output, self.unique, std::process::id()))
    }

    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.close();
    }
}

impl Orphan {
    pub fn notice(&self) -> String {
        let (pid, lost, time) = (self.pid, self.lost, time_of(self.complete_until));
        match (self.was_killed, lost) {
            (true, 0) => {
                format!("Weir's process {pid} was killed, so its log entries from {time} on may be missing")
            }
            (true, _) => format!(
                "Weir's process {pid} lost {lost} log entries from {time} on and was killed, so more may be missing"
            ),
            (false, _) => {
                format!("Weir's process {pid} lost {lost} log entries from {time} on, and then ended")
            }
        }
    }

    pub fn recorded(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// As entries are stamped.
pub fn time_of(time: SystemTime) -> String {
    format!("{:.3}", Timestamp::try_from(time).unwrap_or_default())
}
