//! The forwarder that a client runs in place of its server. It hands its arguments, directory and
//! environment to the daemon and relays stdin, stdout, stderr and the exit status.
//!
//! It knows no policy. It remembers only the handshake, the subscriptions, the unanswered ids and a
//! fingerprint of each list, which is what it takes to outlive the daemon.

mod attach;
mod buffer;
mod inbound;
mod listings;
mod memory;
pub mod os;
mod outbound;
mod start;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_proto::frame::{Exit, Hello, Parting, Resume};
use weir_proto::{Home, VERSION, args};

use crate::attach::Attachment;
use crate::inbound::Ending;
use crate::outbound::Outbound;
pub use crate::start::{connect_or_start, weir_executable};

/// How long the daemon may take to accept a shim before the shim runs without it.
const ATTACH_PATIENCE: Duration = Duration::from_secs(10);
/// A service manager starts the next daemon only once the last one has drained.
const RESTART_PATIENCE: Duration = Duration::from_secs(45);
/// A connection that is lost sooner than this is not reopened at once.
const SHORTEST_LIFE: Duration = Duration::from_millis(50);

/// Runs the shim with these arguments, and exits as the server did.
pub fn run(args: Vec<OsString>) -> ! {
    os::exit(forward(args).unwrap_or_else(|error| {
        warn(&error.to_string());
        Exit::Code(1)
    }))
}

fn forward(args: Vec<OsString>) -> io::Result<Exit> {
    // Asked now, because after an upgrade the running file no longer has its name.
    let weir = weir_executable()?;
    let switches = args::own_switches(&args);
    if let Some(words) = switches.iter().find_map(|switch| delegated(switch)) {
        let status = Command::new(weir).args(words).status().map_err(|error| start::missing(weir, &error))?;
        return Ok(Exit::Code(status.code().unwrap_or(1)));
    }
    let standalone = switches.contains(&"--standalone");
    let home = Home::from_env()?;
    let mut hello = Hello {
        version: VERSION.to_owned(),
        pid: std::process::id(),
        args,
        cwd: std::env::current_dir()?.into(),
        env: std::env::vars_os().collect(),
        inherited: os::inherited(),
        resume: None,
    };
    let mut attachment = attach::open(&home, &hello, standalone, ATTACH_PATIENCE)?;
    buffer::tune_allocator();
    let outbound = Outbound::start();
    let mut stdout = os::stdout();
    loop {
        let attached = Instant::now();
        let Attachment { reader, writer, child } = attachment;
        outbound.connect(writer);
        let ending = inbound::relay(reader, &mut stdout, &outbound);
        let lost_calls = outbound.disconnect(ending.cause());
        if let Some(mut child) = child {
            child.wait()?;
        }
        let parting = match ending {
            Ending::Exit(exit) => return Ok(exit),
            Ending::Parted(parting) => Some(parting),
            Ending::Lost => None,
        };
        for error in &lost_calls {
            stdout.write_all(error.bytes())?;
        }
        if !outbound.wait_for_work(parting != Some(Parting::Stopped)) {
            return Ok(Exit::Code(i32::from(!lost_calls.is_empty())));
        }
        std::thread::sleep(SHORTEST_LIFE.saturating_sub(attached.elapsed()));
        attachment = reattach(&home, &mut hello, standalone, parting, &outbound)?;
    }
}

fn reattach(
    home: &Home,
    hello: &mut Hello,
    standalone: bool,
    parting: Option<Parting>,
    outbound: &Arc<Outbound>,
) -> io::Result<Attachment> {
    let server_restarted = parting == Some(Parting::ServerRestarting);
    let listings = outbound.memory().listings.hand_over();
    hello.resume = Some(Resume { replay: outbound.memory().replay(), listings, server_restarted });
    let patience = if parting == Some(Parting::Restarting) { RESTART_PATIENCE } else { ATTACH_PATIENCE };
    attach::open(home, hello, standalone, patience)
}

/// The `weir` command that serves a switch.
fn delegated(switch: &str) -> Option<&'static [&'static str]> {
    match switch {
        "-h" => Some(&["run", "-h"]),
        "--help" => Some(&["run", "--help"]),
        "-v" | "-V" | "--version" => Some(&["--version"]),
        "--report" => Some(&["report", "--json"]),
        _ => None,
    }
}

fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "weir: {text}");
}
