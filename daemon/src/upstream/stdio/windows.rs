//! A process tree on Windows: a job object, which the system ends when Weir's handle to it closes.

use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use weir_proto::frame::{Exit, Inherited};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

pub const DEFAULT_PATH: &str = "";

/// How a server ends that had to be killed.
pub const KILLED: Exit = Exit::Code(1);

pub struct Tree {
    child: Box<dyn ChildWrapper>,
    pid: u32,
}

impl Tree {
    /// The standard library runs a `.cmd` file through `cmd.exe` and quotes by its rules.
    pub fn spawn(command: Command, _name: &OsStr, _inherited: Inherited) -> io::Result<Self> {
        let mut flags = CreationFlags(Default::default());
        flags.0.0 = CREATE_NO_WINDOW;
        let child = CommandWrap::from(command).wrap(flags).wrap(KillOnDrop).wrap(JobObject).spawn()?;
        Ok(Self { pid: child.id().expect("the child has not been waited for"), child })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn take_pipes(&mut self) -> (ChildStdin, ChildStdout, ChildStderr) {
        let child = &mut self.child;
        let pipes = child.stdin().take().zip(child.stdout().take()).zip(child.stderr().take());
        let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
        (stdin, stdout, stderr)
    }

    /// Waits for the server itself, not for its whole job.
    pub async fn wait(&mut self) -> Exit {
        Exit::Code(self.child.inner_mut().wait().await.ok().and_then(|status| status.code()).unwrap_or(1))
    }

    /// No process leaves a job.
    pub fn note_descendants(&mut self) {}

    /// Windows has no signals, so the end of input is the only polite request.
    pub fn signal(&mut self, _signal: i32) {}

    pub fn terminate(&mut self) {}

    pub fn kill(&mut self) {
        let _ = self.child.start_kill();
    }

    pub async fn end_the_rest(&mut self, _grace: Duration) {
        self.kill();
    }
}
