//! Unix: a socket, signals, and a daemon in a session of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{ChildStdout, Command};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use interprocess::local_socket::traits::{Stream as _, StreamCommon};
use interprocess::local_socket::{GenericFilePath, Stream, ToFsName};
use weir_proto::Home;
use weir_proto::frame::Exit;

/// A parent's death has no portable event, so it is looked for this often.
const PARENT_CHECK_MS: i32 = 2000;

pub fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

/// Where the daemon of `home` listens.
pub fn address(home: &Home) -> PathBuf {
    home.socket(user_id())
}

/// Connects to a running daemon, which must be this user's: it is about to be sent the environment.
pub fn connect(home: &Home) -> io::Result<Stream> {
    let path = address(home);
    let stream = Stream::connect(path.as_path().to_fs_name::<GenericFilePath>()?)?;
    // The credentials are those of whoever made the socket listen, which launchd does as root.
    if stream.peer_creds()?.euid().is_none_or(|owner| owner != user_id() && owner != 0) {
        return Err(io::Error::other(format!("{} belongs to another user. Remove it.", path.display())));
    }
    Ok(stream)
}

pub(crate) fn stdin() -> impl Read {
    // SAFETY: descriptor 0 is open, as the runtime ensures, and nothing else reads it.
    Blocking(unsafe { File::from_raw_fd(libc::STDIN_FILENO) })
}

pub(crate) fn stdout() -> impl Write {
    // SAFETY: descriptor 1 is open, as the runtime ensures, and nothing else writes it.
    Blocking(unsafe { File::from_raw_fd(libc::STDOUT_FILENO) })
}

/// A stream that waits even if the client made it non-blocking. The flag is the client's too, so it stays.
struct Blocking(File);

impl Blocking {
    fn when<T>(
        &mut self,
        events: libc::c_short,
        mut attempt: impl FnMut(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match attempt(&mut self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let mut watched = libc::pollfd { fd: self.0.as_raw_fd(), events, revents: 0 };
            // SAFETY: the pointer is to one live value.
            unsafe { libc::poll(&raw mut watched, 1, -1) };
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when(libc::POLLIN, |file| file.read(buffer))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when(libc::POLLOUT, |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts a process in a new session and by a second fork, so that it is in no client's group or tree.
pub(crate) fn spawn_detached(command: &mut Command) -> io::Result<ChildStdout> {
    let detach = || {
        // SAFETY: only async-signal-safe calls are made between fork and exec.
        unsafe {
            libc::setsid();
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: see above.
    let mut middle = unsafe { command.pre_exec(detach) }.spawn()?;
    let verdict = middle.stdout.take().expect("stdout is piped");
    middle.wait()?;
    Ok(verdict)
}

/// Keeps signals to the client's process group from a child, which gets them through the shim.
pub fn shield(command: &mut Command) {
    command.process_group(0);
}

/// Calls `went` when the client sends a signal, closes our stdout or dies.
pub(crate) fn watch_client(went: impl FnOnce(Option<i32>) + Send + 'static) {
    static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn note(signal: i32) {
        // SAFETY: `write` is async-signal-safe, and the byte outlives the call.
        unsafe { libc::write(SIGNAL_PIPE.load(Relaxed), [signal as u8].as_ptr().cast(), 1) };
    }
    let Ok((mut signals, writer)) = io::pipe() else { return };
    SIGNAL_PIPE.store(writer.into_raw_fd(), Relaxed);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler is async-signal-safe. A signal that the client ignores for us stays ignored.
        unsafe {
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    let parent = parent_id();
    std::thread::spawn(move || {
        let mut watched = [(signals.as_raw_fd(), libc::POLLIN), (libc::STDOUT_FILENO, libc::POLLHUP)]
            .map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
        while parent_id() == parent && watched[1].revents & (libc::POLLERR | libc::POLLHUP) == 0 {
            if watched[1].revents != 0 {
                // macOS cannot poll a terminal.
                watched[1].fd = -1;
            }
            // SAFETY: the pointer and the length are those of a live array.
            unsafe { libc::poll(watched.as_mut_ptr(), 2, PARENT_CHECK_MS) };
            let mut signal = [0];
            if watched[0].revents != 0 && signals.read_exact(&mut signal).is_ok() {
                return went(Some(signal[0].into()));
            }
        }
        went(None);
    });
}

/// Ends this process the way the server ended.
pub(crate) fn exit(exit: Exit) -> ! {
    match exit {
        Exit::Code(code) => std::process::exit(code),
        Exit::Signal(signal) => {
            // SAFETY: plain calls with a pointer to a live value. The core of a crashed server is not ours.
            unsafe {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            std::process::exit(128 + signal)
        }
    }
}
