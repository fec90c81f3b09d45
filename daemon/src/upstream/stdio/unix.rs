//! A process tree on Unix: a process group, and the descendants that have left it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep};
use weir_proto::frame::{Exit, Inherited};

use super::family::Family;
use super::reaper;
use crate::processes;

/// What `execvp` searches where `PATH` is not set.
pub const DEFAULT_PATH: &str = "/usr/bin:/bin";

/// How a server ends that had to be killed.
pub const KILLED: Exit = Exit::Signal(libc::SIGKILL);

/// Processes that are not our children cannot be waited for, only looked for.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Tree {
    child: Child,
    pid: u32,
    family: Family,
}

impl Tree {
    pub fn spawn(mut command: Command, name: &OsStr, inherited: Inherited) -> io::Result<Self> {
        let inherit = move || {
            weir_shim::os::inheritance::adopt(&inherited);
            Ok(())
        };
        let mut reaper = reaper::ensure_running()?;
        // SAFETY: the closure does nothing that is unsafe between fork and exec.
        let child = unsafe { command.arg0(name).process_group(0).pre_exec(inherit) }.spawn()?;
        let pid = child.id().expect("the child has not been waited for");
        let pipes = [child.stdout.as_ref().map(AsFd::as_fd), child.stderr.as_ref().map(AsFd::as_fd)];
        let outputs = pipes.map(|pipe| pipe.and_then(inode).unwrap_or_default());
        reaper.watch(pid, outputs);
        Ok(Self { child, pid, family: Family::of(pid, outputs) })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn take_pipes(&mut self) -> (ChildStdin, ChildStdout, ChildStderr) {
        let child = &mut self.child;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
        (stdin, stdout, stderr)
    }

    pub async fn wait(&mut self) -> Exit {
        let status = self.child.wait().await.ok();
        let signal = status.and_then(|status| status.signal()).map(Exit::Signal);
        signal.unwrap_or_else(|| Exit::Code(status.and_then(|status| status.code()).unwrap_or(1)))
    }

    pub fn note_descendants(&mut self) {
        self.family.note_descendants();
    }

    /// It reads every process of the machine, so it is only for a dead server whose output stays open.
    pub async fn note_writers(&mut self) {
        self.family
            .note_writers(&tokio::task::spawn_blocking(processes::pipe_writers).await.unwrap_or_default());
    }

    pub fn signal(&mut self, signal: i32) {
        self.family.signal(signal);
    }

    pub fn terminate(&mut self) {
        self.note_descendants();
        self.signal(libc::SIGTERM);
    }

    pub fn kill(&mut self) {
        self.note_descendants();
        self.signal(libc::SIGKILL);
    }

    /// Ends what the server left behind.
    pub async fn end_the_rest(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if self.family.is_alive() {
            self.terminate();
        }
        while self.family.is_alive() && Instant::now() < deadline {
            sleep(LOOK_AGAIN).await;
        }
    }
}

fn inode(pipe: BorrowedFd) -> Option<u64> {
    Some(std::fs::File::from(pipe.try_clone_to_owned().ok()?).metadata().ok()?.ino())
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.family.signal(libc::SIGKILL);
        reaper::forget(self.pid);
    }
}
