//! Finding the daemon, and starting it where there is none.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use interprocess::local_socket::Stream;
use weir_proto::Home;
use weir_proto::home::HOME_VARIABLE;

use crate::os;

/// The daemon outlives its first client, so it gets none of that client's secrets. Servers never see
/// these: each gets its own shim's environment.
const DAEMON_VARIABLES: [&str; 9] = [
    "HOME",
    "USERPROFILE",
    "SystemRoot",
    "PATH",
    "TZ",
    "TEMP",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "LLVM_PROFILE_FILE",
];

/// A daemon may stop between its start and our connecting.
const START_ATTEMPTS: usize = 3;

/// The `weir` binary, which is installed beside `weir-shim`.
pub fn weir_executable() -> io::Result<&'static Path> {
    static FOUND: OnceLock<PathBuf> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found);
    }
    let name = format!("weir{}", std::env::consts::EXE_SUFFIX);
    let beside = std::env::current_exe()?.with_file_name(&name);
    Ok(FOUND.get_or_init(|| if beside.is_file() { beside } else { name.into() }))
}

pub(crate) fn missing(weir: &Path, error: &io::Error) -> io::Error {
    let advice = if error.kind() == ErrorKind::NotFound { " Install weir beside weir-shim." } else { "" };
    io::Error::other(format!("cannot run {}: {error}.{advice}", weir.display()))
}

/// Connects to the daemon of `home`, after starting it if need be.
pub fn connect_or_start(home: &Home) -> io::Result<Stream> {
    for _ in 0..START_ATTEMPTS {
        match os::connect(home) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                start_daemon(home)?;
            }
            outcome => return outcome,
        }
    }
    os::connect(home)
}

/// Returns once this daemon listens, or has found that another does. It says why not on its stdout.
fn start_daemon(home: &Home) -> io::Result<()> {
    let weir = weir_executable()?;
    let mut command = Command::new(weir);
    command.args(["daemon", "--detached"]).env_clear();
    command.envs(DAEMON_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(home.variable().map(|root| (HOME_VARIABLE, root)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut verdict = String::new();
    os::spawn_detached(&mut command).map_err(|error| missing(weir, &error))?.read_to_string(&mut verdict)?;
    if verdict.is_empty() { Ok(()) } else { Err(io::Error::other(verdict.trim().to_owned())) }
}
