//! No server outlives Weir, even a Weir that was killed. One small process, `weir reap`, is told of every
//! server over a pipe, and ends those that are left when the pipe closes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::family::Family;
use crate::processes;

/// Short, because the next daemon may already be starting the same servers.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

static REAPER: Mutex<Reaper> = Mutex::new(Reaper { process: None, watched: BTreeMap::new() });

/// This process's end of the pipe.
pub struct Reaper {
    process: Option<Child>,
    watched: BTreeMap<u32, [u64; 2]>,
}

pub fn ensure_running() -> io::Result<MutexGuard<'static, Reaper>> {
    let mut reaper = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    if !reaper.process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
        let mut command = Command::new(weir_shim::weir_executable()?);
        command.arg("reap").env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        weir_shim::os::shield(&mut command);
        // A program that embeds the library may have no `weir` beside it. Its servers still get end of input.
        reaper.process =
            command.spawn().inspect_err(|error| tracing::warn!("cannot run `weir reap`: {error}")).ok();
        for (pid, outputs) in reaper.watched.clone() {
            reaper.watch(pid, outputs);
        }
    }
    Ok(reaper)
}

pub fn forget(pid: u32) {
    let mut reaper = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    reaper.watched.remove(&pid);
    reaper.tell(&format!("{pid}\n"));
}

impl Reaper {
    pub fn watch(&mut self, pid: u32, outputs @ [stdout, stderr]: [u64; 2]) {
        self.watched.insert(pid, outputs);
        self.tell(&format!("{pid} {stdout} {stderr}\n"));
    }

    fn tell(&mut self, line: &str) {
        if let Some(pipe) = self.process.as_mut().and_then(|process| process.stdin.as_mut()) {
            // A reaper that has died is replaced, and told everything, at the next start.
            let _ = pipe.write_all(line.as_bytes());
        }
    }
}

/// The body of `weir reap`.
pub fn run() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: ignoring a signal has no preconditions. Whoever signals all of Weir must not end us first.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut families = BTreeMap::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.split(' ').flat_map(str::parse).collect::<Vec<u64>>()[..] {
            [pid, stdout, stderr] => families.insert(pid, Family::of(pid as u32, [stdout, stderr])),
            [pid] => families.remove(&pid),
            _ => None,
        };
    }
    families.values_mut().for_each(Family::note_descendants);
    let writers = processes::pipe_writers();
    families.values_mut().for_each(|family| family.note_writers(&writers));
    families.values().for_each(|family| family.signal(libc::SIGTERM));
    let deadline = Instant::now() + GRACE;
    while !families.is_empty() && Instant::now() < deadline {
        std::thread::sleep(LOOK_AGAIN);
        families.retain(|_, family| family.is_alive());
    }
    for family in families.values_mut() {
        family.note_descendants();
        family.signal(libc::SIGKILL);
    }
}
