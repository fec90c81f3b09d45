//! From the client to the daemon. What cannot be sent now is held for the next connection, and nothing
//! that may have been sent is ever sent again.

use std::io::{self, Write};
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use weir_proto::frame::{Control, Exit, Frame};
use weir_proto::lines::{Line, LineSplitter};
use weir_proto::{Kind, Message};

use crate::buffer::{BULK_BYTES, ReadBuffer};
use crate::memory::Memory;
use crate::os;

/// Reading stdin waits while this many lines are held.
const MAX_HELD_LINES: usize = 1024;
/// How long the server's end and the last log entries are waited for, once the client has gone.
const FAREWELL: Duration = Duration::from_secs(5);
/// How long a client's last words may take to be read, once it has gone.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Outbound {
    /// Held while writing, which may take long. `memory` is apart so that replies flow meanwhile.
    state: Mutex<State>,
    changed: Condvar,
    memory: Mutex<Memory>,
    client_gone: AtomicBool,
}

#[derive(Default)]
struct State {
    writer: Option<Box<dyn Write + Send>>,
    held: Vec<Line>,
    paused: bool,
    eof: bool,
    frames: Vec<u8>,
}

impl Outbound {
    /// Starts the threads that read stdin and watch the client.
    pub fn start() -> Arc<Self> {
        let outbound = Arc::<Self>::default();
        let (reader, watcher) = (outbound.clone(), outbound.clone());
        os::watch_client(move |signal| watcher.client_went(signal));
        thread::spawn(move || reader.read_stdin());
        outbound
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn connect(self: &Arc<Self>, writer: Box<dyn Write + Send>) {
        let mut state = self.state();
        (state.writer, state.paused) = (Some(writer), false);
        if state.eof || !state.held.is_empty() {
            self.aside(|outbound, state| outbound.send_held(state));
        }
    }

    /// Returns an error for each request that the connection left unanswered.
    pub fn disconnect(&self, cause: &str) -> Vec<Message> {
        let mut state = self.state();
        state.writer = None;
        let (openings, errors) = self.memory().connection_lost(cause);
        state.held.splice(..0, openings.into_iter().map(Line::Whole));
        errors
    }

    /// Whether to connect again. Unless `at_once`, waits until the client sends something.
    pub fn wait_for_work(&self, at_once: bool) -> bool {
        let idle = |state: &mut State| !at_once && state.held.is_empty() && !state.eof && !self.is_gone();
        let state = self.changed.wait_while(self.state(), idle).unwrap_or_else(PoisonError::into_inner);
        !self.is_gone() && (!state.eof || !state.held.is_empty())
    }

    pub fn pause(self: &Arc<Self>) {
        self.aside(|_, state| {
            state.paused = true;
            state.control(Control::Paused);
        });
    }

    /// Has the daemon stop the server, and exits soon whether or not it reports back.
    pub fn client_went(self: &Arc<Self>, signal: Option<i32>) {
        if self.client_gone.swap(true, SeqCst) {
            return;
        }
        let outbound = self.clone();
        thread::spawn(move || {
            let patience = if signal.is_some() { Duration::ZERO } else { LAST_WORDS };
            let waited = outbound.changed.wait_timeout_while(outbound.state(), patience, |state| !state.eof);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            state.control(signal.map_or(Control::Gone, Control::Signal));
            outbound.changed.notify_all();
        });
        thread::spawn(move || {
            thread::sleep(FAREWELL);
            os::exit(signal.map_or(Exit::Code(1), Exit::Signal))
        });
    }

    fn is_gone(&self) -> bool {
        self.client_gone.load(SeqCst)
    }

    /// Writes from another thread, because the caller must go on reading or the daemon may stop reading too.
    fn aside(self: &Arc<Self>, write: impl FnOnce(&Self, &mut State) + Send + 'static) {
        let outbound = self.clone();
        thread::spawn(move || {
            write(&outbound, &mut outbound.state());
            outbound.changed.notify_all();
        });
    }

    fn read_stdin(&self) {
        let (mut stdin, mut buffer, mut splitter) =
            (os::stdin(), ReadBuffer::default(), LineSplitter::default());
        loop {
            let eof = !matches!(buffer.fill(&mut stdin), Ok(1..));
            let crowded = |state: &mut State| state.held.len() >= MAX_HELD_LINES;
            let mut state =
                self.changed.wait_while(self.state(), crowded).unwrap_or_else(PoisonError::into_inner);
            state.held.extend(std::iter::from_fn(|| splitter.next(&mut buffer.bytes)));
            if eof {
                state.held.extend(splitter.finish(&mut buffer.bytes));
                state.eof = true;
            }
            self.send_held(&mut state);
            if eof || !state.held.is_empty() {
                self.changed.notify_all();
            }
            if eof {
                return;
            }
        }
    }

    fn send_held(&self, state: &mut State) {
        let Some(writer) = &mut state.writer else { return };
        let mut lines = take(&mut state.held);
        if state.paused {
            // Replies and notifications still go, as the calls that are draining may wait for them.
            state.held = lines
                .extract_if(.., |line| matches!(message(line).kind(), Kind::Request | Kind::Batch))
                .collect();
        }
        let mut memory = self.memory();
        lines.iter().for_each(|line| memory.sending(message(line)));
        drop(memory);
        let mut counted = Counted { writer, bytes: 0 };
        if write_lines(&mut counted, &lines, &mut state.frames).is_err() {
            if counted.bytes == 0 {
                lines.iter().for_each(|line| self.memory().never_sent(message(line)));
                state.held.splice(..0, lines);
            }
            state.writer = None;
        } else if state.eof && state.held.is_empty() {
            state.control(Control::Eof);
        }
    }
}

impl State {
    fn control(&mut self, control: Control) {
        let mut frame = Vec::new();
        Frame::Control(control).encode(&mut frame);
        // The thread that reads the connection deals with its loss.
        let _ = self.writer.as_mut().map(|writer| writer.write_all(&frame));
    }
}

fn message(line: &Line) -> &Message {
    let (Line::Whole(message) | Line::Oversize(message)) = line;
    message
}

fn write_lines(writer: &mut impl Write, lines: &[Line], frames: &mut Vec<u8>) -> io::Result<()> {
    frames.clear();
    for line in lines {
        let bulk = match line {
            Line::Whole(message) => Frame::Line(message.bytes().clone()).encode_head(frames),
            Line::Oversize(skeleton) => Frame::Oversize(skeleton.bytes().clone()).encode_head(frames),
        };
        if bulk.len() < BULK_BYTES {
            frames.extend_from_slice(&bulk);
        } else {
            writer.write_all(frames)?;
            writer.write_all(&bulk)?;
            frames.clear();
        }
    }
    writer.write_all(frames)
}

/// Tells a write that failed at its first byte, and so provably delivered nothing, from any other.
struct Counted<W> {
    writer: W,
    bytes: usize,
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|count| self.bytes += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
