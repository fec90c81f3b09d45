//! What carries a shim's frames once it is admitted.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

use super::os::Stream;

/// Sends the frame that admits the shim, and with it a pipe for each direction. On Linux a socket costs
/// a call a fifth more than pipes do: it allocates for each message, and wakes a reader when its peer reads.
#[cfg(target_os = "linux")]
pub async fn open(
    stream: Stream,
    ready: &[u8],
) -> io::Result<(impl AsyncRead + Unpin + use<>, impl AsyncWrite + Unpin + use<>)> {
    use std::mem::MaybeUninit;
    use std::os::fd::AsFd;

    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    use tokio::io::AsyncWriteExt;
    use tokio::net::unix::pipe::{Receiver, Sender};

    let ((source, shim_writes), (shim_reads, sink)) = (io::pipe()?, io::pipe()?);
    let send = || {
        let (ends, mut space) = (
            [shim_reads.as_fd(), shim_writes.as_fd()],
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))],
        );
        let mut enclosed = SendAncillaryBuffer::new(&mut space);
        enclosed.push(SendAncillaryMessage::ScmRights(&ends));
        Ok(sendmsg(&stream, &[io::IoSlice::new(ready)], &mut enclosed, SendFlags::NOSIGNAL)?)
    };
    let sent = stream.async_io(tokio::io::Interest::WRITABLE, send).await?;
    { stream }.write_all(&ready[sent..]).await?;
    Ok((Receiver::from_owned_fd(source.into())?, Sender::from_owned_fd(sink.into())?))
}

/// Sends the frame that admits the shim, and goes on with the same connection.
#[cfg(not(target_os = "linux"))]
pub async fn open(
    mut stream: Stream,
    ready: &[u8],
) -> io::Result<(impl AsyncRead + Unpin + use<>, impl AsyncWrite + Unpin + use<>)> {
    tokio::io::AsyncWriteExt::write_all(&mut stream, ready).await?;
    Ok(tokio::io::split(stream))
}
