//! The end of what a server wrote on stderr, for the errors of the calls that its death cost.

use weir_proto::frame::Exit;

use crate::launch::Launch;
use crate::mask::Masker;

const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;

#[derive(Default)]
pub struct LastWords(Vec<u8>);

impl LastWords {
    pub fn add(&mut self, bytes: &[u8]) {
        let Self(tail) = self;
        tail.extend_from_slice(&bytes[bytes.len().saturating_sub(2 * TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(2 * TAIL_BYTES));
    }

    /// Completes the sentence "The server ...".
    pub fn obituary(&self, launch: &Launch, exit: Exit) -> String {
        // Twice as much is masked as is shown, so that a secret cut at the start of what was kept is not shown.
        let masked = Masker::for_launches([launch]).text(&String::from_utf8_lossy(&self.0)).into_owned();
        let cut = if self.0.len() > TAIL_BYTES { masked.len() / 2 } else { 0 };
        let lines: Vec<&str> = masked[masked.ceil_char_boundary(cut)..].trim().lines().collect();
        match lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n") {
            tail if tail.is_empty() => format!("ended with {exit}."),
            tail => format!("ended with {exit}. Its last output:\n{tail}"),
        }
    }
}
