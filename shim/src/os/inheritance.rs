//! What a Unix process passes to its children besides the directory and the environment. The shim reads its
//! own, and a server is given that in place of the daemon's, which is that of whichever client came first.
#![allow(clippy::useless_conversion, reason = "the widths of these types differ between systems")]

use weir_proto::frame::Inherited;

/// Each resource, and how much of it the daemon must be able to give if the shim has as much. Limits on the
/// others differ between a service and a terminal, and harm no server.
const RESOURCES: [(i32, u64); 8] = [
    (libc::RLIMIT_NOFILE as _, 4096),
    (libc::RLIMIT_CPU as _, u64::MAX),
    (libc::RLIMIT_FSIZE as _, u64::MAX),
    (libc::RLIMIT_AS as _, u64::MAX),
    (libc::RLIMIT_DATA as _, u64::MAX),
    (libc::RLIMIT_STACK as _, 0),
    (libc::RLIMIT_CORE as _, 0),
    (libc::RLIMIT_NPROC as _, 0),
];

/// Rust's runtime ignores SIGPIPE in the shim itself, which says nothing of the client.
fn signals() -> impl Iterator<Item = i32> {
    (1..32).filter(|signal| *signal != libc::SIGPIPE)
}

fn limit(resource: i32) -> Option<[u64; 2]> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value.
    let is_known = unsafe { libc::getrlimit(resource as _, &raw mut limit) } == 0;
    is_known.then_some([limit.rlim_cur.into(), limit.rlim_max.into()])
}

fn niceness() -> i32 {
    // SAFETY: the call has no preconditions, and cannot fail for the caller itself.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(target_os = "linux")]
fn processors() -> Option<[u64; 16]> {
    let mut set = [0; 16];
    // SAFETY: the pointer and the size are those of a live array.
    (unsafe { libc::sched_getaffinity(0, size_of_val(&set), set.as_mut_ptr().cast()) } == 0).then_some(set)
}

#[cfg(not(target_os = "linux"))]
fn processors() -> Option<[u64; 16]> {
    None
}

/// This process's own. It must be read before any other thread runs.
pub(crate) fn inherited() -> Inherited {
    // SAFETY: no other thread could create a file while the mask is being read by setting it.
    let umask = unsafe {
        let umask = libc::umask(0o077);
        libc::umask(umask);
        umask
    };
    Inherited {
        umask: Some(umask.into()),
        limits: RESOURCES.map(|(resource, _)| limit(resource)),
        niceness: Some(niceness()),
        processors: processors(),
        ignored_signals: Some(signals().filter(|signal| is_ignored(*signal)).map(|signal| 1 << signal).sum()),
    }
}

/// Why a child of this process cannot be given `wanted`, if it cannot. Neither a hard limit nor a priority
/// can be raised.
pub fn shortfall(wanted: &Inherited) -> Option<&'static str> {
    let is_short = |((resource, needed), wanted): (&(i32, u64), Option<[u64; 2]>)| {
        wanted.zip(limit(*resource)).is_some_and(|([soft, _], [_, ours])| ours < soft.min(*needed))
    };
    if wanted.niceness.is_some_and(|wanted| niceness() > wanted.max(0)) {
        return Some("a lower priority");
    }
    RESOURCES.iter().zip(wanted.limits).any(is_short).then_some("a lower limit on a resource")
}

/// Gives this process as much of `wanted` as it can have. It is safe to call between fork and exec.
pub fn adopt(wanted: &Inherited) {
    // SAFETY: these are plain system calls, and the pointers are to live values.
    unsafe {
        wanted.umask.inspect(|umask| _ = libc::umask(*umask as libc::mode_t));
        wanted.niceness.inspect(|niceness| _ = libc::setpriority(libc::PRIO_PROCESS, 0, *niceness));
        #[cfg(target_os = "linux")]
        wanted
            .processors
            .inspect(|set| _ = libc::sched_setaffinity(0, size_of_val(set), set.as_ptr().cast()));
        for ((resource, _), wanted) in RESOURCES.into_iter().zip(wanted.limits) {
            if let Some(([soft, hard], [_, ours])) = wanted.zip(limit(resource)) {
                let limit = libc::rlimit { rlim_cur: soft.min(ours) as _, rlim_max: hard.min(ours) as _ };
                libc::setrlimit(resource as _, &raw const limit);
            }
        }
        if let Some(ignored) = wanted.ignored_signals {
            for signal in signals() {
                libc::signal(
                    signal,
                    if ignored & (1 << signal) == 0 { libc::SIG_DFL } else { libc::SIG_IGN },
                );
            }
        }
    }
}
