//! What it takes to start one server, and the surroundings that it would have had without Weir.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;

use weir_proto::frame::Inherited;

use crate::mask::Masker;
use crate::upstream::http::Remote;

/// The directory and environment of a shim. Nothing of the daemon's own ever stands in for them.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub cwd: PathBuf,
    pub env: Environment,
    pub inherited: Inherited,
}

type Variables = BTreeMap<OsString, OsString>;

/// A connection and its servers hold one copy between them, until one of them changes it.
#[derive(Clone, Debug, Default)]
pub struct Environment(Arc<Variables>);

impl Deref for Environment {
    type Target = Variables;

    fn deref(&self) -> &Variables {
        &self.0
    }
}

impl DerefMut for Environment {
    fn deref_mut(&mut self) -> &mut Variables {
        Arc::make_mut(&mut self.0)
    }
}

impl Extend<(OsString, OsString)> for Environment {
    fn extend<I: IntoIterator<Item = (OsString, OsString)>>(&mut self, variables: I) {
        variables.into_iter().for_each(|(name, value)| drop(self.insert(name, value)));
    }
}

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(variables: I) -> Self {
        Self(Arc::new(variables.into_iter().collect()))
    }
}

impl<'a> IntoIterator for &'a Environment {
    type Item = (&'a OsString, &'a OsString);
    type IntoIter = std::collections::btree_map::Iter<'a, OsString, OsString>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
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
