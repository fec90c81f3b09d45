//! What it takes to start one server, and the surroundings that it would have had without Weir.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use weir_proto::frame::Inherited;

use crate::mask::Masker;
use crate::upstream::http::Remote;

/// The directory and environment of a shim. Nothing of the daemon's own ever stands in for them.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    pub inherited: Inherited,
}

impl Context {
    /// The surroundings of this process.
    pub fn current() -> std::io::Result<Self> {
        Ok(Self {
            cwd: std::env::current_dir()?,
            env: std::env::vars_os().collect(),
            inherited: Inherited::default(),
        })
    }

    pub fn var_os(&self, name: &str) -> Option<&OsStr> {
        let value = if cfg!(windows) {
            self.env.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        } else {
            self.env.get(OsStr::new(name))
        };
        value.map(OsString::as_os_str)
    }

    /// A variable that is set, not empty, and text.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.var_os(name)?.to_str().filter(|value| !value.is_empty())
    }
}

/// How a server is reached. Match on it without a wildcard, so that the compiler finds what a new one needs.
#[derive(Clone, Debug)]
pub enum Target {
    Command { program: OsString, args: Vec<OsString> },
    Remote(Box<Remote>),
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// The server's name in logs and commands.
    pub name: String,
    pub target: Target,
    pub context: Context,
}

impl Launch {
    /// The log's `backendCmd`: the command's first word, or `--http`.
    pub fn backend_cmd(&self) -> String {
        match &self.target {
            Target::Command { program, .. } => program.to_string_lossy().into_owned(),
            Target::Remote(_) => "--http".to_owned(),
        }
    }

    /// The command line or the URL, as words. They may hold secrets.
    pub fn words(&self) -> Vec<String> {
        match &self.target {
            Target::Command { program, args } => {
                std::iter::once(program).chain(args).map(|word| word.to_string_lossy().into_owned()).collect()
            }
            Target::Remote(remote) => vec![remote.url.to_string()],
        }
    }

    /// The credentials that the transport sends, beyond what the words and the environment show.
    pub fn secrets(&self) -> Vec<String> {
        match &self.target {
            Target::Command { .. } => Vec::new(),
            Target::Remote(remote) => remote.secrets(&self.context),
        }
    }

    /// The command line or the URL, fit to be shown.
    pub fn display(&self) -> String {
        Masker::for_launches([self]).text(&self.words().join(" ")).into_owned()
    }
}
