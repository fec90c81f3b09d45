//! A local server whose every line the test itself reads and writes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::json;
use weir_proto::{Message, mcp};

use crate::support::{Client, Home};

/// What stands behind the shim: two pipes, joined to the server's stdin and stdout.
const COMMAND: [&str; 3] = ["sh", "-c", "cat from-puppet & exec cat > to-puppet"];

pub struct Puppet {
    input: BufReader<File>,
    output: File,
}

impl Puppet {
    /// A session with these flags, whose server plays `script`.
    pub fn session(home: &Home, flags: &[&str], script: impl FnOnce(Self) + Send + 'static) -> Client {
        let pipes = [home.path("to-puppet"), home.path("from-puppet")];
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        std::thread::spawn(move || {
            let input = BufReader::new(File::open(&pipes[0]).unwrap());
            script(Self { input, output: File::options().write(true).open(&pipes[1]).unwrap() });
        });
        home.session(&[flags, &COMMAND].concat())
    }

    /// Another client of the same server, where the flags share it.
    pub fn join(home: &Home, flags: &[&str]) -> Client {
        home.session(&[flags, &COMMAND].concat())
    }

    fn message(&mut self) -> Option<Message> {
        let mut line = Vec::new();
        self.input.read_until(b'\n', &mut line).ok().filter(|count| *count > 0)?;
        Some(Message::parse(line.into()))
    }

    pub fn await_notification(&mut self, method: &str) {
        while self.message().is_some_and(|message| message.method() != method) {}
    }

    /// The next request, passing over notifications and answering the handshake and pings.
    pub fn request(&mut self) -> Option<Message> {
        loop {
            let message = self.message()?;
            match &*message.method() {
                _ if message.request_id().is_none() => {}
                mcp::INITIALIZE => {
                    let info = json!({"name": "puppet", "version": "1"});
                    let opened = json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info});
                    self.answer(&message, &opened.to_string());
                }
                mcp::PING => self.answer(&message, "{}"),
                _ => return Some(message),
            }
        }
    }

    /// The next request that is not for the list, which has one tool, `t`.
    pub fn call(&mut self) -> Option<Message> {
        loop {
            let request = self.request()?;
            if request.method() != mcp::TOOLS_LIST {
                return Some(request);
            }
            self.answer(&request, r#"{"tools":[{"name":"t","inputSchema":{"type":"object"}}]}"#);
        }
    }

    pub fn answer(&mut self, request: &Message, result: &str) {
        self.send(Message::result(&request.id().unwrap(), result).bytes());
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.output.write_all(bytes);
    }
}
