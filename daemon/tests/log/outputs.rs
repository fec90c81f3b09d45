//! Gathers all that Weir writes or shows, to be searched for the word that every planted secret holds.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::support::{Client, Home, WEIR};

/// Where secrets are kept on purpose: sign-ins, the originals of results, setup's backups and the settings.
const KEEPERS: [&str; 4] = ["auth", "results", "setup", "config.toml"];

pub struct Outputs<'a> {
    home: &'a Home,
    /// Each with where it came from.
    texts: Vec<(String, String)>,
}

impl<'a> Outputs<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home, texts: Vec::new() }
    }

    pub fn add(&mut self, source: &str, text: impl ToString) -> &str {
        &self.texts.push_mut((source.to_owned(), text.to_string())).1
    }

    /// Runs a command, which may fail, and returns all that it printed.
    pub fn run(&mut self, command: &mut Command) -> &str {
        let output = command.output().unwrap();
        let source = format!("{:?}", command.get_args().next().unwrap());
        self.add(&source, String::from_utf8_lossy(&[output.stdout, output.stderr].concat()))
    }

    /// A `weir` command with and without `--json`.
    #[track_caller]
    pub fn verb(&mut self, args: &[&str]) -> &str {
        let said = self.run(self.home.command(WEIR).args(args).arg("--json"));
        assert!(!said.is_empty() && !said.starts_with("error:"), "{args:?}: {said}");
        self.run(self.home.command(WEIR).args(args))
    }

    /// The lines of a shim's stderr that are Weir's own. The rest is the server's, and passes as it is.
    pub fn own_stderr(&mut self, client: &Client) {
        client
            .stderr()
            .lines()
            .filter(|line| line.starts_with("weir:"))
            .for_each(|line| _ = self.add("stderr", line));
    }

    /// Every command that reports, and every route that the API describes, on the socket and in the viewer.
    pub fn reports(&mut self, servers: &[&str]) {
        for args in [
            &["status"][..],
            &["logs", "--all", "--full"],
            &["report"],
            &["tools"],
            &["tools", "--changes"],
            &["cache"],
            &["login", "--list"],
            &["export"],
            &["export", "--format", "csv"],
        ] {
            self.verb(args);
        }
        let mut viewer = Client::spawn(self.home.command(WEIR).args(["ui", "--no-open"]));
        let address = viewer.line();
        let (host, token) = address.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        let described: Value = serde_json::from_str(&self.home.api("GET", "/v1/openapi.json", "").1).unwrap();
        for (route, methods) in described["paths"].as_object().unwrap() {
            let is_stream = methods.to_string().contains("text/event-stream");
            if methods.get("get").is_none() || is_stream {
                continue;
            }
            for server in servers.iter().take(if route.contains("{server}") { usize::MAX } else { 1 }) {
                let path = route.replace("{server}", server).replace("{id}", "0") + "?limit=10000";
                self.add(&path, self.home.api("GET", &path, "").1);
                let mut stream = TcpStream::connect(host).unwrap();
                write!(
                    stream,
                    "GET {path} HTTP/1.0\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\n\r\n"
                )
                .unwrap();
                let page =
                    self.add(&format!("the viewer's {path}"), std::io::read_to_string(stream).unwrap());
                assert!(!page.starts_with("HTTP/1.0 401"), "{page}");
            }
        }
    }

    /// Opens one of the API's streams. What it brings is known once the daemon has ended.
    pub fn follow(&self, path: &str) -> std::thread::JoinHandle<String> {
        let mut socket = BufReader::new(weir_shim::os::connect(&self.home.weir_home()).unwrap());
        write!(socket.get_mut(), "GET {path} HTTP/1.0\r\nHost: weir\r\n\r\n").unwrap();
        socket.read_line(&mut String::new()).unwrap();
        std::thread::spawn(move || {
            let mut text = String::new();
            let _ = socket.read_to_string(&mut text);
            text
        })
    }

    /// The command line and the environment of the daemon, and of the helpers that it has started.
    #[cfg(target_os = "linux")]
    pub fn processes(&mut self) {
        let daemon = self.home.daemon_pid().unwrap().to_string();
        let threads = Path::new("/proc").join(&daemon).join("task").read_dir().unwrap().flatten();
        let children: String = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        for pid in children.split_whitespace().chain([&*daemon]) {
            let part = |name| Path::new("/proc").join(pid).join(name);
            if part("exe").read_link().is_ok_and(|program| program.ends_with("weir")) {
                let texts = ["cmdline", "environ"]
                    .map(|name| std::fs::read_to_string(part(name)).unwrap_or_default());
                self.add("a process", texts.concat());
            }
        }
    }

    /// Every file in Weir's home, each of which must be private.
    pub fn files(&mut self) {
        let root = self.home.path(".weir");
        for file in files_in(&root) {
            let name = file.strip_prefix(&root).unwrap();
            #[cfg(unix)]
            assert_eq!(
                std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077,
                0,
                "{name:?}"
            );
            if !KEEPERS.iter().any(|keeper| name.starts_with(keeper)) {
                let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
                self.add(&name.to_string_lossy(), format!("{name:?} {text}"));
            }
        }
    }

    /// Fails with each place where a canary stands, as it is or in base64.
    #[track_caller]
    pub fn assert_clean(&self) {
        // One for each place in a group of three bytes.
        let encoded = ["canary", "anary-", "nary-i"].map(|part| BASE64_STANDARD.encode(part));
        let mut leaks = std::collections::BTreeSet::new();
        for (source, text) in &self.texts {
            for word in encoded.iter().map(String::as_str).chain(["canary"]) {
                leaks.extend(text.match_indices(word).map(|(at, _)| {
                    format!("{source}: {}", text[at..].chars().take(24).collect::<String>().escape_debug())
                }));
            }
        }
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] })
        .filter(|path| path.is_file())
        .collect()
}
