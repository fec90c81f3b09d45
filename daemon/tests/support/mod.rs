//! What the tests share: a home of their own, a client that drives the real shim, and a scriptable server.
//! Include it with `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, reason = "each test binary uses its own part")]

mod client;

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use client::Client;
use mcp_weir::processes::Process;
use serde_json::Value;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");
pub const SHIM: &str = env!("CARGO_BIN_EXE_weir-shim");
/// How long anything is waited for before a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The scriptable server, whose options are listed in `server/main.rs`.
/// `cargo test` builds it, but `cargo test --test NAME` needs `cargo build --examples` first.
pub fn server() -> &'static str {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        Path::new(WEIR)
            .with_file_name("examples")
            .join(format!("test-server{}", std::env::consts::EXE_SUFFIX))
    });
    assert!(PATH.exists(), "run `cargo build --examples` first");
    PATH.to_str().unwrap()
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn is_running(pid: u32) -> bool {
    Process::find(pid).is_some()
}

/// Sends a signal to a process that the test has started.
#[cfg(unix)]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: a plain system call.
    unsafe { libc::kill(pid as i32, signal) };
}

/// The text of a tool result's first block.
#[track_caller]
pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// A user's folder, which is also the working directory, with Weir's home inside it. Dropping it stops
/// the daemon.
pub struct Home {
    folder: tempfile::TempDir,
}

impl Home {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    /// A home with this `config.toml`.
    pub fn with_settings(settings: &str) -> Self {
        let home = Self::new();
        home.write(".weir/config.toml", settings);
        home
    }

    /// A path inside the user's folder. Weir's own files are under `.weir`.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.folder.path().canonicalize().unwrap().join(name);
        // No process on Windows reports its directory in the form that `canonicalize` gives.
        if cfg!(windows) { path.to_str().unwrap().trim_start_matches(r"\\?\").into() } else { path }
    }

    pub fn weir_home(&self) -> weir_proto::Home {
        weir_proto::Home::at(self.path(".weir"))
    }

    /// Writes a file, all at once, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        mcp_weir::files::write_private(&self.path(name), content.as_ref()).unwrap();
        self.path(name).to_str().unwrap().to_owned()
    }

    /// A file's text, or nothing where it does not exist.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A command with this home and nothing else of the test's environment but `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let kept = ["PATH", "SystemRoot", "PATHEXT"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept).current_dir(self.path(""));
        command
            .env("HOME", self.path(""))
            .env("USERPROFILE", self.path(""))
            .env("WEIR_HOME", self.path(".weir"));
        command
    }

    pub fn shim(&self, args: &[&str]) -> Command {
        // A background job starts with this signal ignored, and the shim would keep it so.
        // SAFETY: no handler is installed.
        #[cfg(unix)]
        unsafe {
            libc::signal(libc::SIGINT, libc::SIG_DFL)
        };
        let mut command = self.command(SHIM);
        command.args(args);
        command
    }

    /// Runs a shim on this input, to its end.
    pub fn pipe(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        let mut shim = self
            .shim(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut stdin, input) = (shim.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        shim.wait_with_output().unwrap()
    }

    /// A client of a shim with these arguments, which has sent nothing yet.
    pub fn client(&self, args: &[&str]) -> Client {
        Client::spawn(&mut self.shim(args))
    }

    /// A client that has been through the `initialize` handshake.
    pub fn session(&self, args: &[&str]) -> Client {
        self.client(args).opened()
    }

    pub fn weir(&self, args: &[&str]) -> Output {
        self.command(WEIR).args(args).output().unwrap()
    }

    /// What a `weir` command that must succeed prints.
    #[track_caller]
    pub fn weir_text(&self, args: &[&str]) -> String {
        let output = self.weir(args);
        assert!(output.status.success(), "weir {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The same, with `--json`.
    #[track_caller]
    pub fn weir_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.weir_text(&[args, &["--json"]].concat())).unwrap()
    }

    pub fn daemon_pid(&self) -> Option<u32> {
        let status: Value = serde_json::from_slice(&self.weir(&["status", "--json"]).stdout).ok()?;
        status["pid"].as_u64().map(|pid| pid as u32)
    }

    /// Calls the running daemon's API. Returns the status and the body.
    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let mut socket = weir_shim::os::connect(&self.weir_home()).unwrap();
        write!(
            socket,
            "{method} {path} HTTP/1.0\r\nHost: weir\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// What the servers that were given `--record NAME` have read: their pids, and `"started"` or a message.
    pub fn recorded(&self, name: &str) -> Vec<(u32, Value)> {
        let lines = self.read(name);
        let whole = lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        whole
            .map(|(pid, line)| {
                (pid.parse().unwrap(), serde_json::from_str(line).unwrap_or_else(|_| line.into()))
            })
            .collect()
    }

    /// The recorded messages that have this method.
    pub fn received(&self, name: &str, method: &str) -> Vec<Value> {
        self.recorded(name)
            .into_iter()
            .map(|(_, message)| message)
            .filter(|message| message["method"] == method)
            .collect()
    }

    /// The pids of the recording servers, in the order of their starts.
    pub fn starts(&self, name: &str) -> Vec<u32> {
        self.recorded(name).into_iter().filter(|(_, line)| line == "started").map(|(pid, _)| pid).collect()
    }

    /// Whether a daemon of this home runs, be it one that does not listen yet. Only Linux can tell.
    fn has_daemon(&self) -> bool {
        let ours = format!("WEIR_HOME={}\0", self.path(".weir").display());
        std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|process| {
            let read = |name| std::fs::read_to_string(process.path().join(name)).unwrap_or_default();
            read("cmdline").ends_with("daemon\0--detached\0") && read("environ").contains(&ours)
        })
    }
}

impl Drop for Home {
    /// A shim that was killed may have just begun to start another daemon.
    fn drop(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.command(WEIR).arg("stop").output().is_ok()
            && self.has_daemon()
            && Instant::now() < deadline
        {}
    }
}
