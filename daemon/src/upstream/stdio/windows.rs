//! A process tree on Windows: a job object, which the system ends when Weir's handle to it closes.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use weir_proto::frame::{Exit, Inherited};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use crate::launch::Context;

pub const DEFAULT_PATH: &str = "";

/// How a server ends that had to be killed. It is told apart from any code that a server may exit with.
pub const KILLED: Exit = Exit::Signal(9);

/// The kinds of file that start without a file association, in the system's usual order.
const RUNNABLE: [&str; 4] = [".com", ".exe", ".bat", ".cmd"];

/// Looks for a program by the shim's `PATHEXT`, which many clients strip. `which` would read the daemon's.
pub fn find(program: &OsStr, path: &OsStr, context: &Context) -> Option<PathBuf> {
    let runnable = |ending: &str| RUNNABLE.into_iter().find(|known| known.eq_ignore_ascii_case(ending));
    let endings: Vec<&str> = match (Path::new(program).extension(), context.var("PATHEXT")) {
        (Some(own), _) if runnable(&format!(".{}", own.display())).is_some() => vec![""],
        (_, Some(listed)) => listed.split(';').filter_map(runnable).collect(),
        (_, None) => RUNNABLE.into(),
    };
    let is_bare = Path::new(program).components().count() == 1;
    // Windows looks in the working directory too. Coming last, a file there never shadows an installed one.
    let mut folders = std::env::split_paths(path).filter(|_| is_bare).chain([context.cwd.clone()]);
    folders.find_map(|folder| {
        let named = |ending| folder.join([program, OsStr::new(ending)].join(OsStr::new("")));
        // An app's alias is a link that cannot be followed.
        endings.iter().map(named).find(|file| file.symlink_metadata().is_ok_and(|found| !found.is_dir()))
    })
}

pub struct Tree {
    child: Box<dyn ChildWrapper>,
    pid: u32,
    was_killed: bool,
}

impl Tree {
    /// The standard library runs a `.cmd` file through `cmd.exe` and quotes by its rules.
    pub fn spawn(command: Command, _name: &OsStr, _inherited: Inherited) -> io::Result<Self> {
        let flags = CreationFlags(CREATE_NO_WINDOW);
        let child = CommandWrap::from(command).wrap(flags).wrap(KillOnDrop).wrap(JobObject).spawn()?;
        Ok(Self { pid: child.id().expect("the child has not been waited for"), child, was_killed: false })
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
        let code = self.child.inner_mut().wait().await.ok().and_then(|status| status.code());
        code.filter(|_| !self.was_killed).map_or(KILLED, Exit::Code)
    }

    /// No process leaves a job.
    pub fn note_descendants(&mut self) {}

    pub async fn note_writers(&mut self) {}

    /// Windows has no signals, so the end of input is the only polite request.
    pub fn signal(&mut self, _signal: i32) {}

    pub fn terminate(&mut self) {}

    pub fn kill(&mut self) {
        self.was_killed = true;
        let _ = self.child.start_kill();
    }

    pub async fn end_the_rest(&mut self, _grace: Duration) {
        self.kill();
    }
}
