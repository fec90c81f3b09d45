//! A server must never gain access by being started from the daemon, nor lose any. So the daemon starts
//! servers only for a process that is confined exactly as it is itself.

use std::sync::LazyLock;

static OWN: LazyLock<Vec<(&str, Option<String>)>> = LazyLock::new(|| traits(std::process::id()));

/// Why the daemon must not start servers for a process, if it must not.
pub fn objection(peer: Option<u32>) -> Option<String> {
    // A process in a container whose ids we cannot see has none.
    let theirs = traits(peer.unwrap_or(0));
    let (differing, _) = OWN.iter().zip(&theirs).find(|(own, theirs)| own != theirs)?.0;
    Some(format!(
        "the daemon is not in the same container or sandbox as this process (its {differing} differs)"
    ))
}

#[cfg(target_os = "linux")]
fn traits(pid: u32) -> Vec<(&'static str, Option<String>)> {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    let file = |name: &str| format!("/proc/{pid}/{name}");
    let inode =
        |name: &str| fs::metadata(file(name)).ok().map(|found| format!("{}:{}", found.dev(), found.ino()));
    let status = fs::read_to_string(file("status")).unwrap_or_default();
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    vec![
        ("mount namespace", inode("ns/mnt")),
        ("network namespace", inode("ns/net")),
        ("process namespace", inode("ns/pid")),
        ("user namespace", inode("ns/user")),
        ("IPC namespace", inode("ns/ipc")),
        ("root folder", inode("root")),
        // Landlock shows only by this flag, which it requires.
        ("no-new-privileges flag", field("NoNewPrivs:")),
        ("seccomp filter", field("Seccomp_filters:").or_else(|| field("Seccomp:"))),
        ("set of capabilities", field("CapBnd:")),
        ("list of groups", field("Groups:")),
        (
            "security label",
            fs::read_to_string(file("attr/current")).ok().filter(|label| !label.contains("unconfined")),
        ),
    ]
}

#[cfg(target_os = "macos")]
fn traits(pid: u32) -> Vec<(&'static str, Option<String>)> {
    unsafe extern "C" {
        fn sandbox_check(
            pid: libc::pid_t,
            operation: *const libc::c_char,
            filter: libc::c_int,
            ...
        ) -> libc::c_int;
    }
    // SAFETY: with no operation, the call only asks whether the process is sandboxed.
    let is_sandboxed = unsafe { sandbox_check(pid as libc::pid_t, std::ptr::null(), 0) } != 0;
    // Two sandboxes cannot be compared, so each is taken to be unlike any other.
    vec![("sandbox", is_sandboxed.then(|| pid.to_string()))]
}

#[cfg(windows)]
fn traits(pid: u32) -> Vec<(&'static str, Option<String>)> {
    vec![("integrity level", weir_shim::os::integrity_level(pid).ok())]
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn traits(_pid: u32) -> Vec<(&'static str, Option<String>)> {
    Vec::new()
}
