//! Where Weir's files live. Only `WEIR_HOME` and the user's home count: clients strip `XDG_*` and `TMPDIR`.

use std::io;
use std::path::{Path, PathBuf};

/// The variable that moves everything out of `~/.weir`.
pub const HOME_VARIABLE: &str = "WEIR_HOME";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    root: PathBuf,
    /// Whether `root` is `~/.weir`.
    is_default: bool,
}

impl Home {
    /// `$WEIR_HOME`, or else `~/.weir`.
    pub fn from_env() -> io::Result<Self> {
        let user = || {
            std::env::home_dir()
                .ok_or_else(|| io::Error::other("cannot tell the home folder; set HOME or WEIR_HOME"))
        };
        let Some(root) = std::env::var_os(HOME_VARIABLE).filter(|root| !root.is_empty()) else {
            return Ok(Self { root: user()?.join(".weir"), is_default: true });
        };
        // No shell has expanded a value from a client's config.
        Ok(Self::at(match Path::new(&root).strip_prefix("~") {
            Ok(inside) => user()?.join(inside),
            Err(_) => std::path::absolute(root)?,
        }))
    }

    /// A home in the absolute folder `root`.
    pub fn at(root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().components().collect(), is_default: false }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The value of `WEIR_HOME` that gives this home, if it needs one.
    pub fn variable(&self) -> Option<&Path> {
        (!self.is_default).then_some(&self.root)
    }

    pub fn settings(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    /// The file that the running daemon holds a lock on.
    pub fn lock(&self) -> PathBuf {
        self.root.join("daemon.lock")
    }

    /// The id of the lock's holder. It is apart because Windows lets nobody else read a locked file.
    pub fn pid(&self) -> PathBuf {
        self.root.join("daemon.pid")
    }

    /// Where a daemon that a shim started writes its own diagnostics.
    pub fn daemon_log(&self) -> PathBuf {
        self.root.join("daemon.log")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    pub fn results(&self) -> PathBuf {
        self.root.join("results")
    }

    pub fn auth(&self) -> PathBuf {
        self.root.join("auth")
    }

    /// The recorded changes of servers' tools.
    pub fn changes(&self) -> PathBuf {
        self.root.join("changes.ndjson")
    }

    /// The ledger: beside `~/.weir`, where mcp-lazy-proxy keeps it, or inside `$WEIR_HOME`.
    pub fn ledger(&self) -> PathBuf {
        const NAME: &str = ".mcp-proxy-metrics.jsonl";
        if self.is_default { self.root.with_file_name(NAME) } else { self.root.join(NAME) }
    }

    /// The daemon's socket. A path too long for a socket address moves to a folder of the user `uid`.
    #[cfg(unix)]
    pub fn socket(&self, uid: u32) -> PathBuf {
        /// macOS allows 104 bytes, the final NUL among them.
        const MAX_PATH_BYTES: usize = 103;
        let socket = self.root.join("daemon.sock");
        if socket.as_os_str().len() <= MAX_PATH_BYTES {
            return socket;
        }
        format!("/tmp/weir-{uid}/{:016x}.sock", self.fingerprint()).into()
    }

    /// The daemon's named pipe.
    #[cfg(windows)]
    pub fn pipe(&self) -> PathBuf {
        // Clients differ in how they spell a drive's letter, and it is one folder all the same.
        let caseless = Self::at(self.root.to_string_lossy().to_lowercase());
        format!(r"\\.\pipe\weir-{:016x}", caseless.fingerprint()).into()
    }

    /// FNV-1a of the path, because it must be the same in every release.
    fn fingerprint(&self) -> u64 {
        let bytes = self.root.as_os_str().as_encoded_bytes().iter();
        bytes
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
    }
}
