//! No server outlives Weir, even a Weir that was killed. One small process, `weir reap`, is told of every
//! server over a pipe, and ends those that are left when the pipe closes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::processes::{self, Process};

/// Short, because the next daemon may already be starting the same servers.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

static REAPER: Mutex<Reaper> = Mutex::new(Reaper { process: None, watched: BTreeSet::new() });

/// This process's end of the pipe.
pub struct Reaper {
    process: Option<Child>,
    watched: BTreeSet<u32>,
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
        for pid in reaper.watched.clone() {
            reaper.tell('+', pid);
        }
    }
    Ok(reaper)
}

pub fn forget(pid: u32) {
    let mut reaper = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    reaper.watched.remove(&pid);
    reaper.tell('-', pid);
}

impl Reaper {
    pub fn watch(&mut self, pid: u32) {
        self.watched.insert(pid);
        self.tell('+', pid);
    }

    fn tell(&mut self, sign: char, pid: u32) {
        if let Some(pipe) = self.process.as_mut().and_then(|process| process.stdin.as_mut()) {
            // A reaper that has died is replaced, and told everything, at the next start.
            let _ = pipe.write_all(format!("{sign}{pid}\n").as_bytes());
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
        match line.split_at_checked(1).map(|(sign, pid)| (sign, pid.parse())) {
            Some(("+", Ok(pid))) => families.insert(pid, Family::of(pid)),
            Some(("-", Ok(pid))) => families.remove(&pid),
            _ => None,
        };
    }
    families.values_mut().for_each(Family::note_descendants);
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

/// A server's process group, and the descendants seen so far, which may have left the group.
pub struct Family {
    leader: u32,
    descendants: Vec<Process>,
}

impl Family {
    pub fn of(leader: u32) -> Self {
        Self { leader, descendants: Vec::new() }
    }

    pub fn note_descendants(&mut self) {
        for found in processes::tree(self.leader) {
            if !self.descendants.iter().any(|known| known.pid == found.pid) {
                self.descendants.push(found);
            }
        }
    }

    pub fn signal(&self, signal: i32) {
        let group = self.leader as libc::pid_t;
        // SAFETY: plain system calls. Each descendant is checked to be the process that was seen.
        unsafe {
            libc::killpg(group, signal);
            for process in self.descendants.iter().filter(|process| process.is_running()) {
                if libc::getpgid(process.pid as libc::pid_t) != group {
                    libc::kill(process.pid as libc::pid_t, signal);
                }
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: signal 0 only asks whether the group exists.
        let group_exists = unsafe { libc::killpg(self.leader as libc::pid_t, 0) } == 0;
        group_exists || self.descendants.iter().any(Process::is_running)
    }
}
