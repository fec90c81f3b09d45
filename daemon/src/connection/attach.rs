//! A shim as the client of a connection: frames in, frames out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use weir_proto::frame::{Control, Exit, Frame, Hello};
use weir_proto::{Kind, Message, VERSION, mcp};

use super::{Client, Connection, Input};
use crate::config::Plan;
use crate::launch::Context;
use crate::queue::{self, Receiver, Sender, Weighed};
use crate::registry::Dismissal;
use crate::services::Services;
use crate::upstream::Event;
use crate::wire::{Reader, Writer};

/// How long a shim may take to say hello, or to acknowledge a pause.
const SHIM_PATIENCE: Duration = Duration::from_secs(10);
/// A shim that is not being read is written to this often, which is how its death shows.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Which process serves the shim.
pub enum Host {
    /// The daemon, and why it must not serve this shim, if it must not.
    Daemon {
        objection: Option<String>,
    },
    Standalone,
}

impl Weighed for Control {
    fn weight(&self) -> usize {
        0
    }
}

/// Reads a shim's hello and starts its connection, or tells the shim why there is none. `read_ahead` is what
/// has been read from it already. A shim that is admitted sends nothing more until it has been sent [`ready`].
pub async fn greet(
    services: &Arc<Services>,
    read_ahead: Bytes,
    mut shim: impl AsyncRead + AsyncWrite + Unpin,
    host: Host,
) -> Option<Connection> {
    let mut reader = Reader::new(&mut shim);
    reader.buffer.extend_from_slice(&read_ahead);
    let Ok(Some(Frame::Control(Control::Hello(hello)))) =
        timeout(SHIM_PATIENCE, next_frame(&mut reader)).await
    else {
        return None;
    };
    match admit(services, *hello, host) {
        Ok(connection) => Some(connection),
        Err(refusal) => {
            let mut writer = Writer::new(shim);
            refusal.into_iter().for_each(|frame| frame.encode(&mut writer.batch));
            let _ = writer.flush().await;
            None
        }
    }
}

/// The frame that admits a shim.
pub fn ready() -> Vec<u8> {
    let mut encoded = Vec::new();
    ready_frame().encode(&mut encoded);
    encoded
}

fn ready_frame() -> Frame {
    Frame::Control(Control::Ready { version: VERSION.to_owned() })
}

/// Relays frames until the connection has ended.
pub async fn relay(connection: Connection, source: impl AsyncRead + Unpin, sink: impl AsyncWrite + Unpin) {
    let Connection { inputs, events, dismissal } = connection;
    let (controls, controlled) = queue::channel();
    let mut write = std::pin::pin!(write_frames(Writer::new(sink), events, controlled, dismissal.clone()));
    tokio::select! {
        biased;
        () = read_frames(Reader::new(source), inputs, controls, dismissal) => drop(write.await),
        _ = &mut write => {}
    }
}

/// The connection for a hello, or the frames that tell the shim why there is none.
fn admit(services: &Arc<Services>, hello: Hello, host: Host) -> Result<Connection, Vec<Frame>> {
    let standalone = |reason| vec![Frame::Control(Control::Standalone(reason))];
    let is_daemon = match host {
        Host::Daemon { objection: Some(reason) } => return Err(standalone(Some(reason))),
        Host::Daemon { objection: None } => true,
        Host::Standalone => false,
    };
    #[cfg(unix)]
    if let Some(lack) = weir_shim::os::inheritance::shortfall(&hello.inherited).filter(|_| is_daemon) {
        let reason = format!(
            "the daemon was started with {lack}. Run `weir stop`, or `weir service install` for good."
        );
        return Err(standalone(Some(reason)));
    }
    let context =
        Context { cwd: hello.cwd.into(), env: hello.env.into_iter().collect(), inherited: hello.inherited };
    let client = Client { pid: Some(hello.pid), resume: hello.resume, ..Client::default() };
    let other_version = (hello.version != VERSION).then(|| {
        format!("the daemon is version {VERSION} and the shim {}. Run `weir restart`.", hello.version)
    });
    let outcome = match Plan::parse(hello.args, context) {
        Ok(plan) if is_daemon && plan.standalone => return Err(standalone(None)),
        // The shim's own version may know the option that ours does not.
        Err(_) if is_daemon && other_version.is_some() => return Err(standalone(other_version)),
        plan => plan.and_then(|mut plan| {
            plan.notes.extend(other_version);
            Connection::start(services, plan, client)
        }),
    };
    outcome.map_err(|error| {
        // Clients hide stderr, so the log is where the user will look.
        if let Ok(log) = services.log.connection(&crate::random::hex(4), &Context::default(), Arc::default())
        {
            log.server("weir", "weir-shim").error(&format!("a shim was refused: {error:#}"));
        }
        let text = error
            .downcast_ref::<clap::Error>()
            .map_or_else(|| format!("weir: {error:#}\n"), ToString::to_string);
        vec![ready_frame(), Frame::Stderr(text.into()), Frame::Control(Control::Exit(Exit::Code(2)))]
    })
}

/// `None` once the shim has gone or makes no sense. Safe to cancel.
async fn next_frame(reader: &mut Reader<impl AsyncRead + Unpin>) -> Option<Frame> {
    loop {
        if let Some(frame) = Frame::decode(&mut reader.buffer).ok()? {
            return Some(frame);
        }
        if !reader.fill().await {
            return None;
        }
    }
}

async fn read_frames(
    mut reader: Reader<impl AsyncRead + Unpin>,
    inputs: Sender<Input>,
    controls: Sender<Control>,
    mut dismissal: Dismissal,
) {
    let paused = tokio::sync::Notify::new();
    let relay = async {
        while let Some(frame) = next_frame(&mut reader).await {
            match frame {
                Frame::Line(line) => inputs.send(Input::Message(Message::parse(line))),
                Frame::Oversize(skeleton) => inputs.send(Input::Oversize(Message::parse(skeleton))),
                Frame::Control(Control::Eof) => inputs.send(Input::Finish),
                Frame::Control(Control::Signal(signal)) => inputs.send(Input::Signal(signal)),
                Frame::Control(Control::Paused) => paused.notify_one(),
                Frame::Control(Control::Gone) => return,
                _ => {}
            }
            while inputs.is_full() && timeout(PROBE_INTERVAL, inputs.room()).await.is_err() {
                controls.send(Control::Probe);
            }
        }
    };
    // Once the shim has paused, every request that it sent is ahead of the order to drain.
    let dismiss = async {
        let (_, patience) = dismissal.wait().await;
        controls.send(Control::Pause);
        let _ = timeout(SHIM_PATIENCE.min(patience + PROBE_INTERVAL), paused.notified()).await;
        inputs.send(Input::Drain(patience));
        // The order may be stuck behind a server that does not read.
        sleep(patience + PROBE_INTERVAL).await;
    };
    tokio::select! {
        biased;
        () = relay => {}
        () = dismiss => {}
    }
}

async fn write_frames(
    mut writer: Writer<impl AsyncWrite + Unpin>,
    mut events: Receiver<Event>,
    mut controls: Receiver<Control>,
    dismissal: Dismissal,
) -> io::Result<()> {
    loop {
        let mut next = tokio::select! {
            biased;
            Some(control) = controls.recv() => {
                Frame::Control(control).encode(&mut writer.batch);
                None
            }
            event = events.recv() => Some(event.ok_or(io::ErrorKind::BrokenPipe)?),
        };
        while let Some(event) = next {
            if let Event::Closed(exit) = event {
                let last = dismissal.parting().map_or(Control::Exit(exit), Control::Part);
                Frame::Control(last).encode(&mut writer.batch);
                return writer.flush().await;
            }
            let bulk = encode(event, &mut writer.batch);
            writer.push(&bulk).await?;
            next = events.try_recv();
        }
        writer.flush().await?;
    }
}

/// Appends the head of an event's frame, and returns the rest of it.
fn encode(event: Event, out: &mut Vec<u8>) -> Bytes {
    match event {
        Event::Message(message) => {
            let frame = match message.kind() {
                Kind::Result | Kind::Error if let Some(id) = message.id() => {
                    Frame::Reply(id, message.into_bytes())
                }
                Kind::Batch => Frame::Noteworthy(message.into_bytes()),
                Kind::Notification
                    if matches!(&*message.method(), mcp::LISTEN_ACKNOWLEDGED | mcp::CANCELLED) =>
                {
                    Frame::Noteworthy(message.into_bytes())
                }
                _ => Frame::Line(message.into_bytes()),
            };
            frame.encode_head(out)
        }
        Event::Stderr(bytes) => Frame::Stderr(bytes).encode_head(out),
        Event::Error(text) => Frame::Stderr(format!("weir: {text}\n").into()).encode_head(out),
        _ => Bytes::new(),
    }
}
