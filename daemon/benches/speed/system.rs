//! What the benchmarks ask of Linux, through its own tools and files.

use std::process::{Command, Stdio};

/// Keeps this process, and all that it starts, on one core until dropped. On idle cores, the time that a
/// core takes to wake hides the cost of the work.
pub struct Pinned(String);

impl Pinned {
    pub fn new() -> Self {
        let pinned = Self(status(std::process::id(), "Cpus_allowed_list:").unwrap());
        allow(pinned.0.split([',', '-']).next().unwrap());
        pinned
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        allow(&self.0);
    }
}

fn allow(cores: &str) {
    let set = Command::new("taskset")
        .args(["-pc", cores, &std::process::id().to_string()])
        .stdout(Stdio::null())
        .status();
    assert!(set.unwrap().success());
}

fn status(pid: u32, key: &str) -> Option<String> {
    let all = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(all.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned())
}

/// A process's resident memory in MB, or `None` if it has ended.
pub fn resident(pid: u32) -> Option<f64> {
    Some(status(pid, "VmRSS:")?.trim_end_matches(" kB").parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// The resident memory of a process and its descendants, in MB.
pub fn resident_tree(pid: u32) -> f64 {
    resident(pid).unwrap_or(0.0) + children(pid).into_iter().map(resident_tree).sum::<f64>()
}

pub fn descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

pub fn kill(pid: u32) {
    Command::new("kill").args(["-9", &pid.to_string()]).stderr(Stdio::null()).status().unwrap();
}
