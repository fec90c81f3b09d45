//! The daemon on Windows: a named pipe that only its user can open.

use std::io::{self, Write};
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, IntoRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use interprocess::local_socket::Stream as LocalStream;
use interprocess::local_socket::traits::StreamCommon;
use interprocess::os::windows::security_descriptor::{AsSecurityDescriptor, SecurityDescriptor};
pub use tokio::net::windows::named_pipe::NamedPipeServer as Stream;
use tokio::net::windows::named_pipe::{NamedPipeClient, ServerOptions};
use tokio::sync::Mutex;
use weir_proto::Home;
use weir_proto::frame::Parting;
use windows_sys::Win32::Security::SECURITY_ATTRIBUTES;
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Pipes::GetNamedPipeClientProcessId;

use crate::files;

/// How long a running daemon has to answer the request to make way.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// The listener of `interprocess` insists on making the pipe anew, which fails for as long as the last
/// daemon drains its connections. It also closes connections in turn, each once its client has read all.
pub struct Listener {
    path: PathBuf,
    waiting: Mutex<Stream>,
}

impl Listener {
    /// Windows has no socket activation.
    pub fn activated() -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub fn bind(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), waiting: Mutex::new(instance(path)?) })
    }

    /// The next connection, and the process that made it.
    pub async fn accept(&self) -> io::Result<(Stream, Option<u32>)> {
        let mut waiting = self.waiting.lock().await;
        let connected = waiting.connect().await;
        let stream = std::mem::replace(&mut *waiting, instance(&self.path)?);
        connected?;
        let mut pid = 0;
        // SAFETY: the handle is open, and the pointer is to a live value.
        let is_known = unsafe { GetNamedPipeClientProcessId(stream.as_raw_handle(), &raw mut pid) } != 0;
        Ok((stream, is_known.then_some(pid)))
    }
}

/// One more end of the pipe: owned by this user, open to no other, and closed to less trusted processes.
fn instance(path: &Path) -> io::Result<Stream> {
    let (user, level) = (weir_shim::os::user()?, weir_shim::os::integrity_level(std::process::id())?);
    let rules = format!("O:{user}D:P(A;;GA;;;{user})S:(ML;;NWNR;;;{level})");
    let descriptor = SecurityDescriptor::deserialize(&widestring::U16CString::from_str_truncate(rules))?;
    let mut attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.as_sd().cast_mut(),
        bInheritHandle: 0,
    };
    // SAFETY: the attributes and their descriptor outlive the call.
    let pipe = unsafe {
        ServerOptions::new().create_with_security_attributes_raw(path, (&raw mut attributes).cast())
    }?;
    weir_shim::os::ensure_own(pipe.as_handle())?;
    Ok(pipe)
}

pub async fn adopt(stream: LocalStream) -> io::Result<NamedPipeClient> {
    let LocalStream::NamedPipe(pipe) = stream;
    // SAFETY: the handle is given up to tokio, and was opened for overlapped use.
    unsafe { NamedPipeClient::from_raw_handle(OwnedHandle::from(pipe).into_raw_handle()) }
}

/// The folder gets its access rules from the user's profile.
pub fn prepare_home(home: &Home) -> io::Result<()> {
    files::create_private_dir(home.root())?;
    std::env::set_current_dir(home.root().ancestors().last().unwrap_or(home.root()))
}

/// The shim has already kept its handles from being inherited.
pub fn close_inherited() {}

/// Closes stdout, which tells the shim that started us that we listen.
pub fn release_starter() -> io::Result<()> {
    let stdout = io::stdout().as_raw_handle();
    // SAFETY: the handle is no longer stdout when it closes, so nothing writes to what gets its number next.
    unsafe {
        SetStdHandle(STD_OUTPUT_HANDLE, std::ptr::null_mut());
        drop(OwnedHandle::from_raw_handle(stdout));
    }
    Ok(())
}

/// Tells the running daemon, once, to hand its clients over.
pub fn ask_to_make_way(home: &Home, asked: &mut Option<u32>) {
    if asked.is_none()
        && let Ok(pipe) = weir_shim::os::connect(home).map(Arc::new)
    {
        *asked = pipe.peer_creds().ok().and_then(|peer| peer.pid());
        let _deadline = weir_shim::os::deadline(pipe.clone(), ANSWER_PATIENCE);
        let _ = (&*pipe).write_all(b"POST /v1/restart HTTP/1.1\r\nHost: weir\r\nContent-Length: 0\r\n\r\n");
        let _ = io::Read::read(&mut &*pipe, &mut [0]);
    }
}

pub fn shutdown_signal() -> io::Result<impl Future<Output = Parting>> {
    let (mut interrupt, mut close) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Parting::Stopped,
            _ = close.recv() => Parting::Stopped,
        }
    })
}

/// This process's stdin and stdout.
pub fn pipes() -> io::Result<(tokio::io::Stdin, tokio::io::Stdout)> {
    Ok((tokio::io::stdin(), tokio::io::stdout()))
}
