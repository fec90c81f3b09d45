//! The lock that picks the one daemon of a home. The system releases it however its holder ends, so only
//! the holder may touch the socket or the cache, and nothing is ever judged dead for being slow.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use weir_proto::Home;

use crate::files;

/// How long a holder that does not listen is given to start or to end.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

pub struct Lock(File);

impl Lock {
    /// `None` where another daemon holds the lock and listens, unless that one is to be replaced.
    pub fn win(home: &Home, replace: bool) -> Result<Option<Self>> {
        let path = home.lock();
        let mut file = files::private_options()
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
                    "another daemon holds {} but does not serve. End the process whose id is in that file.",
                    path.display()
                );
            }
            std::thread::sleep(LOOK_AGAIN);
        }
        // Only a hint for whoever wants to end us, so a full disk does not keep the daemon from starting.
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
        Ok(Some(Self(file)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
    }
}
