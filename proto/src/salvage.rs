//! Finds the id and method of a message that cannot be parsed, being too large or broken, so that its
//! request can still be answered. The id may stand last, so the whole line streams through.

use crate::json::{self, Object};
use crate::{Message, Origin};

/// A top-level member longer than this is not an id or a method.
const MAX_MEMBER_BYTES: usize = 1024;

#[derive(Default)]
pub(crate) struct Salvage {
    depth: usize,
    in_string: bool,
    escaped: bool,
    member: Vec<u8>,
    found: Object<'static>,
}

impl Salvage {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else {
                match (byte, self.depth) {
                    (b'{', 0) => {
                        self.depth = 1;
                        continue;
                    }
                    (_, 0) => continue,
                    (b',' | b'}', 1) => {
                        self.end_member();
                        self.depth -= usize::from(byte == b'}');
                        continue;
                    }
                    (b'{' | b'[', _) => self.depth += 1,
                    (b'}' | b']', _) => self.depth -= 1,
                    (b'"', _) => self.in_string = true,
                    _ => {}
                }
            }
            if self.member.len() < MAX_MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let member = String::from_utf8_lossy(&self.member);
        if let Some((key, value)) = member.split_once(':') {
            match json::string(key).as_deref() {
                Some(key @ ("id" | "method")) if json::is_valid(value) => {
                    self.found.set(key, value.trim().to_owned());
                }
                Some("result" | "error") => self.found.set("result", "{}"),
                _ => {}
            }
        }
        self.member.clear();
    }

    /// A message of the same kind, id and method, without a body.
    pub(crate) fn finish(mut self) -> Message {
        self.end_member();
        Message::from_json(self.found.to_string(), Origin::Peer)
    }
}
