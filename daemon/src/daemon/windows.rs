//! The daemon on Windows: a named pipe that only its user can open.

use std::io::{self, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;

pub use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::tokio::{RecvHalf, SendHalf};
use interprocess::local_socket::traits::StreamCommon;
use interprocess::local_socket::traits::tokio::{Listener as _, Stream as _};
use interprocess::local_socket::{GenericFilePath, ListenerOptions, Stream as LocalStream, ToFsName};
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use weir_proto::Home;
use weir_proto::frame::Parting;

use crate::files;

pub struct Listener(interprocess::local_socket::tokio::Listener);

impl Listener {
    /// Windows has no socket activation.
    pub fn activated() -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub fn bind(path: &Path) -> io::Result<Self> {
        let only_us = format!("D:P(A;;GA;;;{})", weir_shim::os::user_of(std::process::id())?);
        let descriptor =
            SecurityDescriptor::deserialize(&widestring::U16CString::from_str_truncate(only_us))?;
        let options = ListenerOptions::new().name(path.to_fs_name::<GenericFilePath>()?);
        options.security_descriptor(descriptor).create_tokio().map(Self)
    }

    /// The next connection, and the process that made it.
    pub async fn accept(&self) -> io::Result<(Stream, Option<u32>)> {
        let stream = self.0.accept().await?;
        let pid = stream.peer_creds().ok().and_then(|peer| peer.pid());
        Ok((stream, pid))
    }
}

/// A pipe opened for blocking use cannot be handed to tokio, so the one just checked is opened again.
pub async fn adopt(_checked: LocalStream, home: &Home) -> io::Result<Stream> {
    Stream::connect(home.pipe().to_fs_name::<GenericFilePath>()?).await
}

pub fn split(stream: Stream) -> io::Result<(RecvHalf, SendHalf)> {
    Ok(stream.split())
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
    // SAFETY: a detached daemon never writes to stdout again.
    drop(unsafe { OwnedHandle::from_raw_handle(io::stdout().as_raw_handle()) });
    Ok(())
}

/// Tells the running daemon, once, to hand its clients over.
pub fn ask_to_make_way(home: &Home, asked: &mut Option<u32>) {
    if let Some(mut pipe) = asked.is_none().then(|| weir_shim::os::connect(home).ok()).flatten() {
        *asked = pipe.peer_creds().ok().and_then(|peer| peer.pid());
        let _ = pipe.write_all(b"POST /v1/restart HTTP/1.1\r\nHost: weir\r\nContent-Length: 0\r\n\r\n");
        let _ = io::Read::read(&mut pipe, &mut [0]);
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
