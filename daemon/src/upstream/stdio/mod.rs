//! A local server: a child process, spoken to over its stdin and stdout. When the link ends, for whatever
//! reason, the server's whole process tree ends.

#[cfg(unix)]
mod family;
#[cfg(unix)]
#[path = "unix.rs"]
mod os;
#[cfg(windows)]
#[path = "windows.rs"]
mod os;
#[cfg(unix)]
pub mod reaper;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncRead;
use tokio::process::{ChildStdin, Command as Process};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use weir_proto::frame::Exit;
use weir_proto::lines::Line;

use self::os::Tree;
use super::{Command, Event, Port};
use crate::launch::Context;
use crate::queue::{Receiver, Sender};
use crate::wire::{LineReader, Reader, Writer};

/// How long a server has to exit of itself once its stdin is closed and it is to stop.
const EOF_GRACE: Duration = Duration::from_millis(500);
/// How long a process has between being asked to end and being killed.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// How long a dead server's output is waited for. A process that left the tree may hold it open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

/// The file that `program` names, by the shim's `PATH` and directory.
pub fn resolve(program: &OsStr, context: &Context) -> io::Result<PathBuf> {
    let path = context.var_os("PATH").unwrap_or(os::DEFAULT_PATH.as_ref());
    // A relative entry is relative to the shim's directory, not to ours.
    let path = std::env::join_paths(std::env::split_paths(path).map(|folder| context.cwd.join(folder)))
        .unwrap_or_else(|_| path.to_owned());
    #[cfg(not(windows))]
    let found = which::which_in(program, Some(path), &context.cwd).ok();
    #[cfg(windows)]
    let found = os::find(program, &path, context);
    found.ok_or_else(|| {
        if Path::new(program).components().count() > 1 && context.cwd.join(program).exists() {
            io::Error::new(ErrorKind::PermissionDenied, "it is not an executable file")
        } else {
            io::Error::new(
                ErrorKind::NotFound,
                "no such command. Install it, or give its full path or a PATH that has it",
            )
        }
    })
}

/// Runs the server until it or the link ends. `on_start` is given its process id.
pub async fn serve(
    program: &OsStr,
    args: &[OsString],
    context: &Context,
    port: Port,
    on_start: impl FnOnce(u32),
) -> Exit {
    let Port { commands, events } = port;
    match spawn(program, args, context) {
        Ok(tree) => {
            on_start(tree.pid());
            let exit = supervise(tree, commands, &events).await;
            let engine = Path::new(program).file_stem().filter(|name| *name == "docker" || *name == "podman");
            if let Some(engine) = engine.filter(|_| exit == os::KILLED) {
                let warning = format!(
                    "{0} had to be killed, which does not stop its container. Look for it with `{0} ps`, and give `run` the option --init.",
                    engine.display()
                );
                events.send(Event::Error(warning));
            }
            exit
        }
        Err(error) => {
            events.send(Event::Error(format!("cannot start {}: {error}", program.display())));
            // As a shell would report it.
            Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

fn spawn(program: &OsStr, args: &[OsString], context: &Context) -> io::Result<Tree> {
    if !context.cwd.is_dir() {
        return Err(io::Error::other(format!("its directory {} does not exist", context.cwd.display())));
    }
    let mut process = Process::new(resolve(program, context)?);
    process.args(args).current_dir(&context.cwd).env_clear().envs(&context.env);
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Tree::spawn(process, program, context.inherited)
}

async fn supervise(mut tree: Tree, mut commands: Receiver<Command>, events: &Sender<Event>) -> Exit {
    let (stdin, stdout, stderr) = tree.take_pipes();
    let dead = CancellationToken::new();
    let relays = [
        tokio::spawn(relay_stdout(stdout, events.clone(), Listening::until(&dead))),
        tokio::spawn(relay_stderr(stderr, events.clone(), Listening::until(&dead))),
    ];
    let exit = live(&mut tree, stdin, &mut commands).await;
    drop(commands);
    tree.end_the_rest(TERM_GRACE).await;
    dead.cancel();
    let mut is_held_open = false;
    for relay in relays {
        is_held_open |= relay.await.unwrap_or(true);
    }
    if is_held_open {
        tree.note_writers().await;
        tree.end_the_rest(TERM_GRACE).await;
    }
    exit
}

/// Feeds the server until it exits or is told to stop, and returns how it ended.
async fn live(tree: &mut Tree, stdin: ChildStdin, commands: &mut Receiver<Command>) -> Exit {
    let mut stdin = Some(Writer::new(stdin));
    let abandoned = commands.abandoned();
    // A server that does not read must not keep us from stopping it.
    let mut abandoned = pin!(async {
        abandoned.await;
        sleep(EOF_GRACE).await;
    });
    let signal = loop {
        let fed = tokio::select! {
            biased;
            fed = feed(&mut stdin, commands) => fed,
            exit = tree.wait() => return exit,
            () = &mut abandoned => None,
        };
        // Descendants can be told by their parent only while it lives, and closing stdin may end it.
        tree.note_descendants();
        match fed {
            Some(Command::Finish) => stdin = None,
            Some(Command::Signal(signal)) => break Some(signal),
            _ => break None,
        }
    };
    if let Some(signal) = signal {
        tree.signal(signal);
    }
    drop(stdin);
    if let Ok(exit) = timeout(EOF_GRACE, tree.wait()).await {
        return exit;
    }
    tree.terminate();
    if let Ok(exit) = timeout(TERM_GRACE, tree.wait()).await {
        return exit;
    }
    tree.kill();
    tree.wait().await
}

/// Writes messages until another command comes, and returns that.
async fn feed(stdin: &mut Option<Writer<ChildStdin>>, commands: &mut Receiver<Command>) -> Option<Command> {
    loop {
        let mut next = Some(commands.recv().await?);
        // A server that has closed its stdin may still have things to say, so write errors end nothing.
        while let Some(Command::Send(message)) = &next {
            if let Some(writer) = stdin
                && writer.push(message.bytes()).await.is_err()
            {
                *stdin = None;
            }
            next = commands.try_recv();
        }
        if let Some(writer) = stdin
            && writer.flush().await.is_err()
        {
            *stdin = None;
        }
        if next.is_some() {
            return next;
        }
    }
}

/// Reads a server's output until shortly after its death.
struct Listening {
    dead: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Once it is dead: how much longer its output is waited for, in all.
    left: Option<Duration>,
}

impl Listening {
    fn until(dead: &CancellationToken) -> Self {
        Self { dead: Box::pin(dead.clone().cancelled_owned()), left: None }
    }

    /// Whether the output has not ended with the server.
    fn has_given_up(&self) -> bool {
        self.left == Some(Duration::ZERO)
    }

    async fn to<T>(&mut self, read: impl Future<Output = T>) -> Option<T> {
        let mut read = pin!(read);
        if self.left.is_none() {
            tokio::select! {
                biased;
                outcome = &mut read => return Some(outcome),
                () = &mut self.dead => {}
            }
        }
        let (left, started) = (self.left.unwrap_or(LAST_OUTPUT), Instant::now());
        let outcome = timeout(left, read).await.ok();
        self.left = Some(left.saturating_sub(started.elapsed()));
        outcome
    }
}

/// Like [`relay_stderr`], it returns whether some process still holds the pipe open.
async fn relay_stdout(
    stdout: impl AsyncRead + Unpin,
    events: Sender<Event>,
    mut listening: Listening,
) -> bool {
    let mut lines = LineReader::new(stdout);
    while let Some(line) = listening.to(lines.next()).await.unwrap_or_else(|| lines.rest()) {
        events.send(match line {
            Line::Whole(message) => Event::Message(message),
            Line::Oversize(skeleton) => Event::Oversize(skeleton),
        });
        events.room().await;
    }
    listening.has_given_up()
}

async fn relay_stderr(
    stderr: impl AsyncRead + Unpin,
    events: Sender<Event>,
    mut listening: Listening,
) -> bool {
    let mut reader = Reader::new(stderr);
    while listening.to(reader.fill()).await == Some(true) {
        events.send(Event::Stderr(reader.buffer.split().freeze()));
        events.room().await;
    }
    listening.has_given_up()
}
