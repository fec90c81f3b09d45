//! The daemon on Unix: its socket, socket activation and signals.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use interprocess::local_socket::Stream as LocalStream;
use tokio::net::UnixListener;
pub use tokio::net::UnixStream as Stream;
use tokio::signal::unix::{SignalKind, signal};
use weir_proto::Home;
use weir_proto::frame::Parting;
use weir_shim::os::user_id;

use crate::files;

/// Each client takes a socket and three pipes. macOS refuses a limit above this.
const OPEN_FILES: libc::rlim_t = 10_240;
const STICKY: u32 = 0o1000;

pub struct Listener {
    socket: UnixListener,
    /// The socket's file and its inode, where we made it.
    own_file: Option<(PathBuf, u64)>,
}

impl Listener {
    /// The socket that systemd or launchd has handed over, if one has.
    pub fn activated() -> io::Result<Option<Self>> {
        #[cfg(target_os = "macos")]
        let handed = raunch::activate_socket("Listener").unwrap_or_default().into_iter().next();
        #[cfg(not(target_os = "macos"))]
        let handed = sd_notify::listen_fds()?.next();
        let Some(descriptor) = handed else { return Ok(None) };
        // SAFETY: the service manager has given this descriptor to us alone. Servers must not inherit it.
        let socket = unsafe {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            std::os::unix::net::UnixListener::from_raw_fd(descriptor)
        };
        socket.set_nonblocking(true)?;
        Ok(Some(Self { socket: UnixListener::from_std(socket)?, own_file: None }))
    }

    /// Only for the holder of the lock, which knows that a socket already there is stale.
    pub fn bind(path: &Path) -> io::Result<Self> {
        make_private(path.parent().unwrap_or(path))?;
        let _ = fs::remove_file(path);
        let socket = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { socket, own_file: Some((path.to_owned(), path.metadata()?.ino())) })
    }

    /// A manager starts the daemon again and again for as long as a connection waits.
    pub fn turn_away_waiting(&self) {
        if let Ok(socket) = self.socket.as_fd().try_clone_to_owned() {
            std::os::unix::net::UnixListener::from(socket).incoming().map_while(Result::ok).for_each(drop);
        }
    }

    /// The next connection of the daemon's own user, and the process that made it.
    pub async fn accept(&self) -> io::Result<(Stream, Option<u32>)> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            if let Some(peer) = stream.peer_cred().ok().filter(|peer| peer.uid() == user_id()) {
                return Ok((stream, peer.pid().and_then(|pid| pid.try_into().ok())));
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A service manager may have put its own socket in the place of ours.
        if let Some((path, _)) = self
            .own_file
            .as_ref()
            .filter(|(path, inode)| path.metadata().is_ok_and(|file| file.ino() == *inode))
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// A connection that the shim's library has opened and checked, for use with tokio.
pub async fn adopt(stream: LocalStream) -> io::Result<Stream> {
    let LocalStream::UdSocket(stream) = stream;
    let stream = std::os::unix::net::UnixStream::from(OwnedFd::from(stream));
    stream.set_nonblocking(true)?;
    Stream::from_std(stream)
}

fn make_private(folder: &Path) -> io::Result<()> {
    files::create_private_dir(folder)?;
    let found = folder.metadata()?;
    if found.uid() != user_id() || found.mode() & STICKY != 0 {
        return Err(io::Error::other(format!(
            "{} is not this user's own folder. Set WEIR_HOME to one that is",
            folder.display()
        )));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Makes the home, and this process, fit for a daemon. Each server gets its own shim's mask and limit.
pub fn prepare_home(home: &Home) -> io::Result<()> {
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: plain calls with pointers to a live value.
    unsafe {
        libc::umask(0o077);
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut files) == 0 {
            files.rlim_cur = files.rlim_cur.max(OPEN_FILES.min(files.rlim_max));
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const files);
        }
    }
    make_private(home.root())?;
    std::env::set_current_dir("/")
}

/// Closes what a client let its shim inherit, which the daemon would otherwise keep open for good.
/// It must run before this process opens anything.
pub fn close_inherited() {
    let listed = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors: Vec<RawFd> =
        listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|descriptor| *descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns these descriptors.
        unsafe { libc::close(descriptor) };
    }
}

/// Closes stdout, which tells the shim that started us that we listen.
pub fn release_starter() -> io::Result<()> {
    let null = fs::File::options().write(true).open("/dev/null")?;
    // SAFETY: both descriptors are open, and stdout stays so.
    unsafe { libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO) };
    Ok(())
}

/// Tells the holder of the lock, once, to hand its clients over. Its socket may already be another's.
pub fn ask_to_make_way(home: &Home, asked: &mut Option<u32>) {
    if let Some(pid) = super::Lock::holder(home).filter(|pid| *asked != Some(*pid)) {
        *asked = Some(pid);
        // SAFETY: a plain system call.
        unsafe { libc::kill(pid as libc::pid_t, libc::SIGUSR1) };
    }
}

/// SIGUSR1 asks for a handover; the usual signals ask for a stop.
pub fn shutdown_signal() -> io::Result<impl Future<Output = Parting>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hangup, mut handover) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => Parting::Stopped,
            _ = interrupt.recv() => Parting::Stopped,
            _ = hangup.recv() => Parting::Stopped,
            _ = handover.recv() => Parting::Restarting,
        }
    })
}

/// This process's stdin and stdout, which must be pipes.
pub fn pipes() -> io::Result<(tokio::net::unix::pipe::Receiver, tokio::net::unix::pipe::Sender)> {
    use tokio::net::unix::pipe::{Receiver, Sender};
    // SAFETY: the two descriptors are open, and nothing else in a standalone process uses them.
    let (stdin, stdout) =
        unsafe { (OwnedFd::from_raw_fd(libc::STDIN_FILENO), OwnedFd::from_raw_fd(libc::STDOUT_FILENO)) };
    Ok((Receiver::from_owned_fd(stdin)?, Sender::from_owned_fd(stdout)?))
}
