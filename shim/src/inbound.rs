//! From the daemon to the client. Only whole messages are written, so a daemon that dies in the middle
//! of one leaves no trace of it.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use weir_proto::Message;
use weir_proto::frame::{Control, Exit, Frame, Parting};

use crate::buffer::{BULK_BYTES, ReadBuffer};
use crate::outbound::Outbound;

/// How a connection ended.
pub enum Ending {
    Exit(Exit),
    Parted(Parting),
    Lost,
}

impl Ending {
    /// What a client is told of a call that this left unanswered.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Parted(Parting::Stopped) => "The Weir daemon was stopped",
            Self::Parted(Parting::Restarting) => "The Weir daemon was restarted",
            Self::Parted(Parting::ServerRestarting) => "The server was restarted",
            Self::Exit(_) | Self::Lost => "The Weir daemon went away",
        }
    }
}

pub struct FrameReader {
    source: Box<dyn Read>,
    buffer: ReadBuffer,
}

impl FrameReader {
    pub fn new(source: Box<dyn Read>) -> Self {
        Self { source, buffer: ReadBuffer::default() }
    }

    /// Takes the head of the HTTP response that comes before the frames.
    pub fn http_head(&mut self) -> io::Result<BytesMut> {
        loop {
            if let Some(at) = self.buffer.bytes.windows(4).position(|window| window == b"\r\n\r\n") {
                return Ok(self.buffer.bytes.split_to(at + 4));
            }
            self.fill()?;
        }
    }

    pub fn next(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            self.fill()?;
        }
    }

    fn buffered(&mut self) -> io::Result<Option<Frame>> {
        Frame::decode(&mut self.buffer.bytes)
    }

    fn fill(&mut self) -> io::Result<()> {
        match self.buffer.fill(&mut self.source)? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the daemon closed the connection")),
            _ => Ok(()),
        }
    }
}

/// Relays until the connection ends. All the messages of one read leave in one write.
pub fn relay(mut reader: FrameReader, stdout: &mut impl Write, outbound: &Arc<Outbound>) -> Ending {
    let mut out = Batch { stdout, small: Vec::new(), outbound };
    let ending = loop {
        match reader.buffered() {
            Ok(Some(Frame::Line(line))) => out.push(&line),
            Ok(Some(Frame::Reply(id, line))) => {
                outbound.memory().replied(&id, &line);
                out.push(&line);
            }
            Ok(Some(Frame::Noteworthy(line))) => {
                outbound.memory().received(&Message::parse(line.clone()));
                out.push(&line);
            }
            Ok(Some(Frame::Stderr(bytes))) => {
                out.flush();
                let _ = io::stderr().write_all(&bytes);
            }
            Ok(Some(Frame::Control(Control::Exit(exit)))) => break Ending::Exit(exit),
            Ok(Some(Frame::Control(Control::Part(parting)))) => break Ending::Parted(parting),
            Ok(Some(Frame::Control(Control::Pause))) => outbound.pause(),
            Ok(Some(_)) => {}
            Ok(None) => {
                out.flush();
                if reader.fill().is_err() {
                    break Ending::Lost;
                }
            }
            Err(_) => break Ending::Lost,
        }
    };
    out.flush();
    ending
}

struct Batch<'a, W> {
    stdout: &'a mut W,
    small: Vec<u8>,
    outbound: &'a Arc<Outbound>,
}

impl<W: Write> Batch<'_, W> {
    fn push(&mut self, line: &Bytes) {
        if line.len() < BULK_BYTES {
            return self.small.extend_from_slice(line);
        }
        self.flush();
        if self.stdout.write_all(line).is_err() {
            self.outbound.client_went(None);
        }
    }

    fn flush(&mut self) {
        if self.stdout.write_all(&self.small).is_err() {
            self.outbound.client_went(None);
        }
        self.small.clear();
    }
}
