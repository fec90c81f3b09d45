//! A pipe for each direction. On Linux a socket costs a call a fifth more: it allocates for each message,
//! and wakes a waiting reader whenever its peer reads.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncRead, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

/// Sends the frame that admits the shim, with the shim's ends enclosed, and closes the socket.
pub async fn open(mut socket: UnixStream, ready: &[u8]) -> io::Result<(Source, Sender)> {
    let ((source, shim_writes), (shim_reads, sink)) = (io::pipe()?, io::pipe()?);
    let send = || {
        let ends = [shim_reads.as_fd(), shim_writes.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut enclosed = SendAncillaryBuffer::new(&mut space);
        enclosed.push(SendAncillaryMessage::ScmRights(&ends));
        Ok(sendmsg(&socket, &[IoSlice::new(ready)], &mut enclosed, SendFlags::NOSIGNAL)?)
    };
    let sent = socket.async_io(Interest::WRITABLE, send).await?;
    socket.write_all(&ready[sent..]).await?;
    Ok((Source(Receiver::from_owned_fd(source.into())?), Sender::from_owned_fd(sink.into())?))
}

/// Our own pipe is not in packet mode, so a short read has emptied it. That spares the call that would say so.
pub struct Source(Receiver);

impl AsyncRead for Source {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.0).poll_read(context, buffer);
        if outcome.is_ready() && buffer.remaining() > 0 {
            // The runtime has one thread, so no newer event can have come in between, to be cleared too.
            let _ = self.0.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
        outcome
    }
}
