//! Limits that the kernel puts on processes which a test has started.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{Client, Home};

/// Sets a soft limit, which needs no privilege to raise again. 0 is this process.
fn limit(pid: u32, resource: libc::__rlimit_resource_t, bytes: u64) -> std::io::Result<()> {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: plain system calls with pointers to a live value.
    let outcome = unsafe {
        libc::prlimit(pid as i32, resource, std::ptr::null(), &raw mut limits);
        limits.rlim_cur = bytes.min(limits.rlim_max);
        libc::prlimit(pid as i32, resource, &raw const limits, std::ptr::null_mut())
    };
    if outcome == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
}

/// Lets no file of a process grow past `bytes`. Writes then fail, or stop short, as on a full disk.
pub fn leave_room(pid: u32, bytes: u64) {
    limit(pid, libc::RLIMIT_FSIZE, bytes).unwrap();
}

/// Lets a process open so many more files.
pub fn leave_descriptors(pid: u32, count: usize) {
    let open = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    limit(pid, libc::RLIMIT_NOFILE, (open + count) as u64).unwrap();
}

/// As [`leave_room`], from a process's start and for all that it starts.
pub fn with_room(command: &mut Command, bytes: u64) -> &mut Command {
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || limit(0, libc::RLIMIT_FSIZE, bytes)) }
}

/// A figure of a living process's memory, in MiB.
fn memory(pid: u32, key: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<usize>().unwrap().div_ceil(1024))
}

/// A cap on how much more memory a process may allocate, used or not. One that asks for more dies, which
/// fails the test. Dropping it prints by how much the process's peak of resident memory has grown.
pub struct Cap {
    name: &'static str,
    pid: u32,
    mib: usize,
    resident: usize,
}

impl Cap {
    pub fn on(name: &'static str, pid: u32, mib: usize) -> Self {
        limit(pid, libc::RLIMIT_DATA, ((memory(pid, "VmData:").unwrap() + mib) << 20) as u64).unwrap();
        Self { name, pid, mib, resident: memory(pid, "VmHWM:").unwrap() }
    }

    /// Starts the home's daemon if need be. Each process that it starts from now on has the same cap.
    pub fn on_daemon(home: &Home, mib: usize) -> Self {
        home.weir_text(&["cache"]);
        Self::on("daemon", home.daemon_pid().unwrap(), mib)
    }

    pub fn on_shim(client: &Client, mib: usize) -> Self {
        Self::on("shim", client.process.id(), mib)
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let Self { name, pid, mib, resident } = *self;
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        match memory(pid, "VmHWM:").map(|peak| peak.saturating_sub(resident)) {
            Some(growth) => eprintln!("{test}: the {name} grew by {growth} MiB, under a cap of {mib}"),
            None if std::thread::panicking() => eprintln!("the {name} has died, perhaps at its cap"),
            None => panic!("the {name} has died under its cap of {mib} MiB"),
        }
    }
}
