//! What makes two launches the same, for the cache and for sharing. Only digests are kept, so an
//! identity holds no secret.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::launch::{Launch, Target};
use crate::upstream::stdio;

pub type Digest = [u8; 16];

/// Variables that differ between two windows or two runs and say nothing about the server's work.
/// A trailing `*` stands for any ending but that of a secret's name.
const VOLATILE: &[&str] = &[
    // Shells and terminals
    "_",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "PS1",
    "COLUMNS",
    "LINES",
    "TERM",
    "TERM_*",
    "COLORTERM",
    "COLORFGBG",
    "ITERM_*",
    "LC_TERMINAL*",
    "KITTY_*",
    "WEZTERM_*",
    "ALACRITTY_*",
    "GHOSTTY_*",
    "KONSOLE_*",
    "GNOME_TERMINAL_*",
    "VTE_VERSION",
    "WT_SESSION",
    "WT_PROFILE_ID",
    "WARP_*",
    "TMUX",
    "TMUX_PANE",
    "STY",
    "WINDOW",
    "WINDOWID",
    "ZELLIJ*",
    "GPG_TTY",
    "SSH_TTY",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "STARSHIP_SESSION_KEY",
    "ATUIN_SESSION",
    "ATUIN_HISTORY_ID",
    "FNM_MULTISHELL_PATH",
    // Sessions and service managers
    "XDG_SESSION_ID",
    "XDG_ACTIVATION_TOKEN",
    "DESKTOP_STARTUP_ID",
    "GIO_LAUNCHED_*",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "SYSTEMD_EXEC_PID",
    "SECURITYSESSIONID",
    "XPC_SERVICE_NAME",
    "LaunchInstanceID",
    "WSL_INTEROP",
    // Editors and clients
    "VSCODE_*",
    "CURSOR_TRACE_ID",
    "AI_AGENT",
    "AGENT",
    "CLAUDECODE",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_LAUNCHED_BY_*",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "VSCODE_GIT_IPC_AUTH_TOKEN",
    "CLAUDE_CODE_CHILD_NOTES_DIR",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_CODE_PERSONS_*",
    "COREPACK_ENABLE_AUTO_PIN",
    "NoDefaultCurrentDirectoryInExePath",
    "GEMINI_CLI",
    "GEMINI_CLI_NO_RELAUNCH",
    "OPENCODE",
    "OPENCODE_PID",
    "npm_config_user_agent",
    "CODEX_THREAD_ID",
    // Weir's own
    "WEIR_HOME",
    "WEIR_LOG_*",
    "TUMIKI_LOG_*",
];

/// The extensions, and the words in options, of files that servers write to.
const WRITTEN: [&str; 12] = [
    "log", "logfile", "out", "output", "pid", "record", "trace", "db", "database", "sqlite", "sqlite3",
    "duckdb",
];
/// A script is read even if it follows a switch such as `--trace-warnings`.
pub const CODE_EXTENSIONS: [&str; 11] =
    ["js", "mjs", "cjs", "ts", "py", "rb", "sh", "jar", "dll", "exe", "cmd"];

/// Variables that only repeat the working directory.
const DIRECTORY_VARIABLES: [&str; 2] = ["CLAUDE_PROJECT_DIR", "INIT_CWD"];
const DIRECTORY: &str = "directory";

/// The parts of a launch, each under a label that may be shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The command line or the URL. Launches that agree in this are look-alikes.
    command: Digest,
    parts: BTreeMap<String, Digest>,
}

impl Identity {
    pub fn of(launch: &Launch) -> Self {
        let context = &launch.context;
        let mut parts = BTreeMap::new();
        match &launch.target {
            Target::Remote(remote) => {
                let labelled = remote.identity(context).into_iter();
                parts.extend(labelled.map(|(label, value)| (label.to_owned(), digest([value]))));
            }
            Target::Command { program, args } => {
                parts.insert(DIRECTORY.to_owned(), digest([context.cwd.as_os_str().as_encoded_bytes()]));
                let executable = stdio::resolve(program, context).ok();
                parts.insert("executable".to_owned(), digest(executable.as_deref().and_then(stamp)));
                let stamps = files_read(args).filter_map(|name| stamp(&context.cwd.join(name)));
                parts.insert("file arguments".to_owned(), digest(stamps));
                for (name, value) in &context.env {
                    let name = name.to_string_lossy();
                    if !is_volatile(&name) {
                        parts.insert(format!("variable {name}"), variable_digest(&name, value));
                    }
                }
            }
        }
        Self { command: digest(launch.words()), parts }
    }

    /// The identity of a server whose directory does not matter.
    #[must_use]
    pub fn anywhere(mut self) -> Self {
        self.parts.remove(DIRECTORY);
        for name in DIRECTORY_VARIABLES {
            self.parts.remove(&format!("variable {name}"));
        }
        self
    }

    pub fn digest(&self) -> Digest {
        self.digest_of(|_| true)
    }

    /// A digest that a new version of the server's code keeps, so that its tools can be compared.
    pub fn lineage(&self) -> Digest {
        self.digest_of(|label| label != "executable" && label != "file arguments")
    }

    fn digest_of(&self, counts: impl Fn(&str) -> bool) -> Digest {
        let parts = self.parts.iter().filter(|(label, _)| counts(label));
        digest(parts.flat_map(|(label, part)| [label.as_bytes(), part]).chain([&self.command[..]]))
    }

    pub fn looks_like(&self, other: &Self) -> bool {
        self.command == other.command
    }

    /// The labels of the parts that differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let added = other.parts.keys().filter(|label| !self.parts.contains_key(*label));
        let differing = self.parts.keys().filter(|label| self.parts.get(*label) != other.parts.get(*label));
        differing.chain(added).cloned().collect()
    }
}

/// One digest of several values, in which their boundaries count.
pub fn digest<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for value in values {
        hasher.update(&(value.as_ref().len() as u64).to_le_bytes()).update(value.as_ref());
    }
    *hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes")
}

fn is_volatile(name: &str) -> bool {
    let is_like = |start| name.starts_with(start) && !crate::mask::is_secret_variable(name);
    VOLATILE.iter().any(|pattern| pattern.strip_suffix('*').map_or(*pattern == name, is_like))
}

fn variable_digest(name: &str, value: &OsStr) -> Digest {
    if !name.eq_ignore_ascii_case("PATH") {
        return digest([value.as_encoded_bytes()]);
    }
    // Codex and fnm put a newly named folder on the path of each run.
    let folders = std::env::split_paths(value).map(|folder| folder.to_string_lossy().into_owned());
    digest(folders.filter(|folder| !folder.contains("codex-arg0") && !folder.contains("fnm_multishells")))
}

/// The arguments that may name a file that the server reads. One that it writes changes with every use,
/// and would keep the server from ever being cached or shared.
fn files_read(args: &[OsString]) -> impl Iterator<Item = &str> {
    let words = args.iter().map(|arg| arg.to_str().unwrap_or_default());
    let preceding = std::iter::once("").chain(words.clone());
    preceding.zip(words).filter_map(|(before, word)| {
        let (option, name) = word.split_once('=').filter(|_| word.starts_with('-')).unwrap_or((before, word));
        let mut hints = option.strip_prefix("--").into_iter().flat_map(|option| option.split(['-', '_']));
        let extension = Path::new(name).extension().and_then(OsStr::to_str).unwrap_or_default();
        let is_code = CODE_EXTENSIONS.contains(&extension);
        (is_code || !(WRITTEN.contains(&extension) || hints.any(|hint| WRITTEN.contains(&hint))))
            .then_some(name)
    })
}

/// Which file a path leads to, and which version of it. A folder has none: its time moves with its content.
fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let modified = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{} {} {}", path.canonicalize().ok()?.display(), file.len(), modified.as_nanos()))
}
