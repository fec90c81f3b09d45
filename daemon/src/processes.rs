//! Looking at other processes: who descends from whom, and how much memory they hold.

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// A process as it was seen. Its start time tells it from a later one with the same id.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: u32,
    started: u64,
    pub resident_bytes: u64,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        let pid = Pid::from_u32(pid);
        look(ProcessesToUpdate::Some(&[pid]))?.process(pid).and_then(Self::seen)
    }

    pub fn is_named(pid: u32, name: &str) -> bool {
        let pid = Pid::from_u32(pid);
        look(ProcessesToUpdate::Some(&[pid]))
            .is_some_and(|system| system.process(pid).is_some_and(|process| process.name() == name))
    }

    pub fn is_running(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started)
    }

    fn seen(process: &sysinfo::Process) -> Option<Self> {
        let seen = Self {
            pid: process.pid().as_u32(),
            started: process.start_time(),
            resident_bytes: process.memory(),
        };
        (process.status() != ProcessStatus::Zombie).then_some(seen)
    }
}

fn look(at: ProcessesToUpdate) -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(
        at,
        false,
        ProcessRefreshKind::nothing().without_tasks().with_memory(),
    );
    Some(system)
}

/// A process and all its descendants.
pub fn tree(root: u32) -> Vec<Process> {
    let children = children();
    let mut pids = vec![root];
    let mut next = 0;
    while let Some(&parent) = pids.get(next) {
        let found: Vec<u32> = children(parent).into_iter().filter(|child| !pids.contains(child)).collect();
        pids.extend(found);
        next += 1;
    }
    pids.into_iter().filter_map(Process::find).collect()
}

/// Linux lists each thread's children, which spares reading every process of the machine.
#[cfg(target_os = "linux")]
fn children() -> impl Fn(u32) -> Vec<u32> {
    |parent| {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }
}

#[cfg(not(target_os = "linux"))]
fn children() -> impl Fn(u32) -> Vec<u32> {
    let system = look(ProcessesToUpdate::All);
    move |parent| {
        let children = system
            .iter()
            .flat_map(|system| system.processes().values())
            .filter(|process| process.parent() == Some(Pid::from_u32(parent)));
        children.map(|process| process.pid().as_u32()).collect()
    }
}

/// Each pipe that is the stdout or stderr of a process, by its inode, and that process. Only Linux tells.
#[cfg(unix)]
pub fn pipe_writers() -> Vec<(u64, u32)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let pipe = |pid: u32, descriptor: i32| {
        let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
        Some((target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok()?, pid))
    };
    pids.flat_map(|pid| [pipe(pid, libc::STDOUT_FILENO), pipe(pid, libc::STDERR_FILENO)]).flatten().collect()
}
