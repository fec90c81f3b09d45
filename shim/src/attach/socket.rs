//! The connection to the daemon's socket. On Linux it serves only the opening: the frame that admits the
//! shim encloses a pipe for each direction.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use interprocess::local_socket::Stream;
use interprocess::local_socket::traits::Stream as _;

/// One stream, read by one thread and written by another.
#[derive(Clone)]
pub struct Socket {
    pub stream: Arc<Stream>,
    enclosed: Arc<Mutex<Vec<File>>>,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self { stream: Arc::new(stream), enclosed: Arc::default() }
    }

    pub fn limit_waits(&self, limit: Option<Duration>) {
        // Named pipes have no time-outs and say so.
        let _ = self.stream.set_recv_timeout(limit);
        let _ = self.stream.set_send_timeout(limit);
    }

    /// The pipe to read and the pipe to write, if they came with what has been read.
    pub fn enclosed_pipes(&self) -> Option<[File; 2]> {
        std::mem::take(&mut *self.enclosed.lock().ok()?).try_into().ok()
    }
}

impl Read for Socket {
    #[cfg(target_os = "linux")]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};

        let Stream::UdSocket(socket) = &*self.stream;
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut enclosed = RecvAncillaryBuffer::new(&mut space);
        let read =
            recvmsg(socket, &mut [io::IoSliceMut::new(buffer)], &mut enclosed, RecvFlags::CMSG_CLOEXEC)?;
        if read.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("this process may not take the daemon's pipes"));
        }
        if let (Some(RecvAncillaryMessage::ScmRights(ends)), Ok(mut kept)) =
            (enclosed.drain().next(), self.enclosed.lock())
        {
            kept.extend(ends.map(File::from));
        }
        Ok(read.bytes)
    }

    #[cfg(not(target_os = "linux"))]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.stream).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.stream).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
