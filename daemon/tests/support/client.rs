//! An MCP client of either era, over the pipes of a process.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use weir_proto::mcp::{self, meta};

use super::{PATIENCE, text, wait_for};

pub struct Client {
    pub process: Child,
    /// Whether requests carry the stateless era's `_meta`.
    pub is_modern: bool,
    pub capabilities: Value,
    pub name: &'static str,
    /// What has arrived and has not been asked for.
    pub unread: VecDeque<Value>,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    stderr: Arc<Mutex<String>>,
    last_id: u64,
}

impl Client {
    pub fn spawn(command: &mut Command) -> Self {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, errors) =
            (BufReader::new(process.stdout.take().unwrap()), BufReader::new(process.stderr.take().unwrap()));
        // A client that does not ask for messages does not read them either.
        let ((arrived, lines), stderr) = (mpsc::sync_channel(64), Arc::<Mutex<String>>::default());
        let collected = stderr.clone();
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| arrived.send(line))
        });
        std::thread::spawn(move || {
            errors.lines().map_while(Result::ok).for_each(|line| *collected.lock().unwrap() += &(line + "\n"))
        });
        let stdin = process.stdin.take();
        Self {
            process,
            is_modern: false,
            capabilities: json!({}),
            name: "test-client",
            unread: VecDeque::new(),
            stdin,
            lines,
            stderr,
            last_id: 0,
        }
    }

    /// In the stateless era if `is_modern`.
    pub fn in_era(mut self, is_modern: bool) -> Self {
        self.is_modern = is_modern;
        self
    }

    pub fn able_to(mut self, capabilities: Value) -> Self {
        self.capabilities = capabilities;
        self
    }

    #[track_caller]
    pub fn opened(mut self) -> Self {
        self.open();
        self
    }

    /// Opens in the client's era, and returns the result.
    #[track_caller]
    pub fn open(&mut self) -> Value {
        if self.is_modern {
            return self.result(mcp::DISCOVER, json!({}));
        }
        let info = json!({"name": self.name, "version": "1"});
        let result = self.result(
            mcp::INITIALIZE,
            json!({"protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": info}),
        );
        self.notify(mcp::INITIALIZED, json!({}));
        result
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn send(&mut self, message: Value) {
        self.write(format!("{message}\n"));
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Answers a request of the server's.
    pub fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }

    /// Sends a request, and returns its id.
    pub fn start(&mut self, method: &str, mut params: Value) -> Value {
        self.last_id += 1;
        if self.is_modern {
            params["_meta"][meta::VERSION] = json!(mcp::MODERN_VERSION);
            params["_meta"][meta::CAPABILITIES] = self.capabilities.clone();
            params["_meta"][meta::CLIENT_INFO] = json!({"name": self.name, "version": "1"});
        }
        self.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        json!(self.last_id)
    }

    pub fn start_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.start(mcp::TOOLS_CALL, json!({"name": tool, "arguments": arguments}))
    }

    /// The next line of stdout as it is, passing over what is `unread`.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!(
                "no line came ({error}). Unread: {:.2000} Stderr: {}",
                format!("{:?}", self.unread),
                self.stderr()
            ),
        }
    }

    /// The first message that passes a test.
    #[track_caller]
    pub fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.unread.iter().position(&is_wanted) {
            return self.unread.remove(at).unwrap();
        }
        loop {
            let line = self.line();
            let message = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line:?}"));
            if is_wanted(&message) {
                return message;
            }
            self.unread.push_back(message);
        }
    }

    /// The next notification or request with this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        self.next(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn reply(&mut self, id: &Value) -> Value {
        self.next(|message| message["id"] == *id && message.get("method").is_none())
    }

    /// The whole reply, which may be an error.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.start(method, params);
        self.reply(&id)
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.request(method, params);
        assert!(reply.get("result").is_some(), "{method}: {reply} Stderr: {}", self.stderr());
        reply["result"].take()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.result(mcp::TOOLS_CALL, json!({"name": tool, "arguments": arguments}))
    }

    /// The message of the JSON-RPC error that a call must end in.
    #[track_caller]
    pub fn call_error(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.request(mcp::TOOLS_CALL, json!({"name": tool, "arguments": arguments}));
        reply["error"]["message"].as_str().unwrap_or_else(|| panic!("no error in {reply}")).to_owned()
    }

    /// A tool's answer, which must be JSON text.
    #[track_caller]
    pub fn call_json(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.call(tool, arguments);
        serde_json::from_str(text(&result)).unwrap_or_else(|_| panic!("not JSON: {result}"))
    }

    #[track_caller]
    pub fn server_pid(&mut self) -> u32 {
        self.call_json("whoami", json!({}))["pid"].as_u64().unwrap() as u32
    }

    #[track_caller]
    pub fn tools(&mut self) -> Vec<Value> {
        self.result(mcp::TOOLS_LIST, json!({}))["tools"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn tool_names(&mut self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    /// What has come on stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Closes stdin and waits for the process to end.
    pub fn finish(&mut self) -> ExitStatus {
        self.stdin = None;
        self.wait()
    }

    /// Every message that has not been asked for, up to the end of stdout.
    pub fn rest(&mut self) -> Vec<Value> {
        let late = self.lines.iter().map(|line| serde_json::from_str(&line).unwrap());
        self.unread.drain(..).chain(late).collect()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the shim has exited", || self.process.try_wait().unwrap())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
