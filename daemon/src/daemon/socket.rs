//! A shim's socket, watched for room to write only while there is none.
//!
//! A Unix socket reports room each time its peer reads. Watched for that all along, as tokio's own are, it
//! would wake the daemon once more for every message.

use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

pub struct Source(AsyncFd<Arc<UnixStream>>);

pub struct Sink {
    socket: Arc<UnixStream>,
    /// A second descriptor, since one can be watched in only one way.
    blocked: Option<AsyncFd<Arc<UnixStream>>>,
}

pub fn split(stream: tokio::net::UnixStream) -> io::Result<(Source, Sink)> {
    let socket = Arc::new(stream.into_std()?);
    Ok((Source(watch(socket.clone(), Interest::READABLE)?), Sink { socket, blocked: None }))
}

fn watch(socket: Arc<UnixStream>, interest: Interest) -> io::Result<AsyncFd<Arc<UnixStream>>> {
    // SAFETY: the descriptor stays open and the same for as long as the `Arc` lives.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl AsyncRead for Source {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut readable = ready!(self.0.poll_read_ready(context))?;
            // SAFETY: `read` only writes to the spare bytes, and as many as it reports are then initialised.
            let read = readable.try_io(|socket| unsafe {
                let spare = buffer.unfilled_mut();
                let count = libc::read(socket.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len());
                let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
                buffer.assume_init(count);
                buffer.advance(count);
                Ok(count)
            });
            if let Ok(outcome) = read {
                // A short read has emptied the socket, which spares the call that would say so.
                if matches!(outcome, Ok(1..)) && buffer.remaining() > 0 {
                    readable.clear_ready();
                }
                return Poll::Ready(outcome.map(drop));
            }
        }
    }
}

impl AsyncWrite for Sink {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            match (&*self.socket).write_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
            let blocked = match self.blocked.take() {
                Some(blocked) => blocked,
                None => watch(self.socket.try_clone()?.into(), Interest::WRITABLE)?,
            };
            ready!(self.blocked.insert(blocked).poll_write_ready(context))?.clear_ready();
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.blocked = None;
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
