//! What the benchmarks share: a scratch home, a blocking client, and a server that does no work.
#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use weir_proto::json;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");
pub const ONE_BY_ONE: &str = "one-by-one";
pub const SHIM: &str = env!("CARGO_BIN_EXE_weir-shim");

/// The words after `--`, without the one that Cargo adds, or else `defaults`.
/// A benchmark that was started as the idle server serves here instead, and exits.
pub fn arguments_or(defaults: &[&str]) -> Vec<String> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    match words.split_first() {
        None => defaults.iter().map(|word| (*word).to_owned()).collect(),
        Some((first, rest)) if first == "serve" => {
            serve(rest).unwrap();
            std::process::exit(0)
        }
        Some(_) => words,
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The command line of [`serve`]: this benchmark's own binary.
pub fn idle_server(options: &[&str]) -> Vec<String> {
    let own = std::env::current_exe().unwrap().to_str().unwrap().to_owned();
    [own, "serve".to_owned()].into_iter().chain(options.iter().map(ToString::to_string)).collect()
}

/// `words` behind a shim with these flags.
pub fn shimmed(flags: &[&str], words: &[String]) -> Vec<String> {
    [SHIM].iter().chain(flags).map(ToString::to_string).chain(words.iter().cloned()).collect()
}

/// Answers every call with `options[0]` bytes of text like source code, and lists the tools of the file
/// `options[1]`, if one is given. After [`ONE_BY_ONE`] it writes each reply by itself.
fn serve(options: &[String]) -> io::Result<()> {
    let is_one_by_one = options[0] == ONE_BY_ONE;
    let options = &options[usize::from(is_one_by_one)..];
    let size: usize = options[0].parse().unwrap();
    let mut text = String::new();
    for n in 0.. {
        if text.len() >= size.saturating_sub(90) {
            break;
        }
        text += &format!(
            r#"    let row_{n} = table.find(\"column {n}\", limit + {}); // looks one up\n"#,
            n % 97
        );
    }
    let called = format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
    let own = r#"{"tools":[{"name":"echo","description":"Answers with text","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]}"#;
    let catalog = options.get(1).map_or(Ok(own.to_owned()), std::fs::read_to_string)?;
    let listed = format!(r#"{{"tools":{}}}"#, json::minify(json::get(&catalog, &["tools"]).unwrap()));
    let opened = r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"idle","version":"1"}}"#;
    let (mut input, mut output) =
        (BufReader::with_capacity(1 << 16, io::stdin()), BufWriter::with_capacity(1 << 16, raw_stdout()));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let [Some(id), Some(method)] = json::fields(&line, ["id", "method"]) {
            let (member, body) = match method {
                "\"tools/call\"" => ("result", &*called),
                "\"tools/list\"" => ("result", &*listed),
                "\"initialize\"" => ("result", opened),
                _ => ("error", r#"{"code":-32601,"message":"Method not found"}"#),
            };
            writeln!(output, r#"{{"jsonrpc":"2.0","id":{id},"{member}":{body}}}"#)?;
        }
        if is_one_by_one || input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// Stdout without the search for line endings that the standard one makes.
fn raw_stdout() -> std::fs::File {
    #[cfg(unix)]
    return std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().unwrap().into();
    #[cfg(windows)]
    return std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned().unwrap().into();
}

/// A home and working directory. Dropping it stops its daemon.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name).to_str().unwrap().to_owned()
    }

    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("WEIR_HOME", self.path("weir")).current_dir(self.path(""));
        // Cargo points the loader at folders that every start would then search.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    /// What a `weir` command prints with `--json`, or null where it fails.
    pub fn weir(&self, args: &[&str]) -> Value {
        let output = self.command(&[&[WEIR], args, &["--json"]].concat()).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// A client that has been through the handshake.
    pub fn client(&self, words: &[String]) -> Client {
        let mut process = self
            .command(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (input, output) =
            (process.stdin.take(), BufReader::with_capacity(1 << 16, process.stdout.take().unwrap()));
        let mut client = Client { process, input, output, batch: Vec::new(), line: Vec::new(), last_id: 0 };
        client.request("initialize", r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}"#);
        client.batch.extend_from_slice(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n");
        client
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.weir(&["stop"]);
    }
}

pub struct Client {
    pub process: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    batch: Vec<u8>,
    line: Vec<u8>,
    pub last_id: u64,
}

impl Client {
    /// Queues a request. It is sent when the client would otherwise wait.
    pub fn start(&mut self, method: &str, params: &str) {
        self.last_id += 1;
        writeln!(
            self.batch,
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            self.last_id
        )
        .unwrap();
    }

    pub fn send_queued(&mut self) {
        self.input.as_mut().unwrap().write_all(&self.batch).unwrap();
        self.batch.clear();
    }

    pub fn next_line(&mut self) -> &[u8] {
        if self.output.buffer().is_empty() {
            self.send_queued();
        }
        self.line.clear();
        assert!(self.output.read_until(b'\n', &mut self.line).unwrap() > 0, "the connection has ended");
        &self.line
    }

    /// The result of a request that must succeed.
    pub fn request(&mut self, method: &str, params: &str) -> Value {
        self.start(method, params);
        loop {
            let mut message: Value = serde_json::from_slice(self.next_line()).unwrap();
            if message["id"] == self.last_id && message.get("method").is_none() {
                assert!(message.get("result").is_some(), "{message}");
                return message["result"].take();
            }
        }
    }

    pub fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        self.request("tools/call", &json!({"name": tool, "arguments": arguments}).to_string())
    }

    pub fn tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.request("tools/list", "{}")["tools"].take()).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.input = None;
        let _ = self.process.wait();
    }
}

/// The path of mcp-compressor, where the variable of that name gives one.
pub fn compressor() -> Option<String> {
    std::env::var("MCP_COMPRESSOR").ok()
}
