//! The lock that picks the one daemon of a home. The system releases it however its holder ends, so only
//! the holder may touch the socket or the cache, and nothing is ever judged dead for being slow.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use interprocess::local_socket::traits::StreamCommon;
use weir_proto::Home;

use crate::files;
use crate::processes::Process;

/// How long a holder that does not listen is given to start or to end.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

pub struct Lock {
    _locked: File,
    pid_file: PathBuf,
}

impl Lock {
    /// `None` where another daemon holds the lock and listens, unless that one is to be replaced.
    pub fn win(home: &Home, replace: bool) -> Result<Option<Self>> {
        let path = home.lock();
        let file = files::private_options()
            .read(true)
            .write(true)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let (deadline, mut asked) = (Instant::now() + PATIENCE, None);
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
                Err(TryLockError::WouldBlock) if replace => super::os::ask_to_make_way(home, &mut asked),
                Err(TryLockError::WouldBlock) if weir_shim::os::connect(home).is_ok() => return Ok(None),
                Err(TryLockError::WouldBlock) => {}
            }
            if Instant::now() > deadline {
                bail!(
                    "another daemon holds {} but does not serve. {}",
                    path.display(),
                    Self::how_to_break(home)
                );
            }
            std::thread::sleep(LOOK_AGAIN);
        }
        // Only a hint for whoever wants to end us, so a full disk does not keep the daemon from starting.
        let _ = std::fs::remove_file(home.pid());
        let _ = files::write_private(&home.pid(), format!("{}\n", std::process::id()).as_bytes());
        Ok(Some(Self { _locked: file, pid_file: home.pid() }))
    }

    /// The other daemon that holds the lock: the one that wrote its id down, or else the one that listens.
    pub fn holder(home: &Home) -> Option<u32> {
        let written = std::fs::read_to_string(home.pid()).ok().and_then(|text| text.trim().parse().ok());
        let listening = || weir_shim::os::connect(home).ok()?.peer_creds().ok()?.pid().map(|pid| pid as _);
        let name = format!("weir{}", std::env::consts::EXE_SUFFIX);
        written.or_else(listening).filter(|pid| *pid != std::process::id() && Process::is_named(*pid, &name))
    }

    /// What to tell a user whose daemon is stuck.
    pub fn how_to_break(home: &Home) -> String {
        Self::holder(home).map_or_else(
            || "Kill the process `weir daemon`.".to_owned(),
            |pid| format!("Kill the process {pid}."),
        )
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.pid_file);
    }
}
