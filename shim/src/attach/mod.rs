//! Opening a connection: to the daemon by an HTTP upgrade, or to a standalone child over its pipes.

mod socket;

use std::io::{self, ErrorKind, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use weir_proto::Home;
use weir_proto::frame::{ATTACH_PATH, Control, Frame, Hello, PROTOCOL};

use self::socket::Socket;
use crate::inbound::FrameReader;
use crate::{os, start, warn};

/// A daemon may die between accepting us and answering.
const ATTEMPTS: usize = 3;

pub struct Attachment {
    pub reader: FrameReader,
    pub writer: Box<dyn Write + Send>,
    /// The process that stands in for the daemon, if one does.
    pub child: Option<Child>,
}

pub fn open(home: &Home, hello: &Hello, standalone: bool, patience: Duration) -> io::Result<Attachment> {
    let mut greeting = Vec::new();
    Frame::Control(Control::Hello(Box::new(hello.clone()))).encode(&mut greeting);
    if !standalone {
        let died = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            )
        };
        let mut outcome = open_daemon(home, &greeting, patience);
        for _ in 1..ATTEMPTS {
            if outcome.as_ref().is_err_and(died) {
                outcome = open_daemon(home, &greeting, patience);
            }
        }
        match outcome {
            Ok(Some(attachment)) => return Ok(attachment),
            Ok(None) => {}
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                warn("running standalone: the daemon does not answer. Try `weir doctor`.");
            }
            Err(error) => warn(&format!("running standalone: {error}")),
        }
    }
    open_standalone(&greeting)
}

/// `None` means that the user's configuration asks for standalone.
fn open_daemon(home: &Home, greeting: &[u8], patience: Duration) -> io::Result<Option<Attachment>> {
    let mut socket = Socket::new(start::connect_or_start(home)?);
    socket.limit_waits(Some(patience));
    #[cfg(windows)]
    let _deadline = os::deadline(socket.stream.clone(), patience);
    let head = format!(
        "GET {ATTACH_PATH} HTTP/1.1\r\nHost: weir\r\nConnection: upgrade\r\nUpgrade: {PROTOCOL}\r\n\r\n"
    );
    socket.write_all(&[head.as_bytes(), greeting].concat())?;
    let mut reader = FrameReader::new(Box::new(socket.clone()));
    if !reader.http_head()?.starts_with(b"HTTP/1.1 101") {
        return Err(io::Error::other("the daemon is of another version. Run `weir restart`."));
    }
    if !await_verdict(&mut reader)? {
        return Ok(None);
    }
    socket.limit_waits(None);
    Ok(Some(match socket.enclosed_pipes() {
        Some([source, sink]) => {
            Attachment { reader: FrameReader::new(Box::new(source)), writer: Box::new(sink), child: None }
        }
        None => Attachment { reader, writer: Box::new(socket), child: None },
    }))
}

fn open_standalone(greeting: &[u8]) -> io::Result<Attachment> {
    let weir = start::weir_executable()?;
    let mut command = Command::new(weir);
    command.arg("standalone").stdin(Stdio::piped()).stdout(Stdio::piped());
    os::shield(&mut command);
    let mut child = command.spawn().map_err(|error| start::missing(weir, &error))?;
    let mut writer = child.stdin.take().expect("stdin is piped");
    let mut reader = FrameReader::new(Box::new(child.stdout.take().expect("stdout is piped")));
    writer.write_all(greeting)?;
    await_verdict(&mut reader)?;
    Ok(Attachment { reader, writer: Box::new(writer), child: Some(child) })
}

fn await_verdict(reader: &mut FrameReader) -> io::Result<bool> {
    match reader.next()? {
        Frame::Control(Control::Ready { .. }) => Ok(true),
        Frame::Control(Control::Standalone(None)) => Ok(false),
        Frame::Control(Control::Standalone(Some(reason))) => Err(io::Error::other(reason)),
        _ => Err(io::Error::other("the daemon's answer makes no sense. Run `weir restart`.")),
    }
}
