//! The processes that end with a server on Unix: its group, and the descendants that have left the group.

use crate::processes::{self, Process};

pub struct Family {
    leader: u32,
    /// The inodes of the pipes that are its stdout and stderr.
    outputs: [u64; 2],
    descendants: Vec<Process>,
}

impl Family {
    pub fn of(leader: u32, outputs: [u64; 2]) -> Self {
        Self { leader, outputs, descendants: Vec::new() }
    }

    pub fn note_descendants(&mut self) {
        self.note_tree(self.leader);
    }

    /// Once the server is dead, nothing leads to a child that has left its group but the pipes that it
    /// still writes to. One that has let go of those too has made itself a daemon, and is left alone.
    pub fn note_writers(&mut self, writers: &[(u64, u32)]) {
        let outputs = self.outputs;
        writers.iter().filter(|(pipe, _)| outputs.contains(pipe)).for_each(|(_, pid)| self.note_tree(*pid));
    }

    fn note_tree(&mut self, root: u32) {
        for found in processes::tree(root) {
            if !self.descendants.iter().any(|known| known.pid == found.pid) {
                self.descendants.push(found);
            }
        }
    }

    pub fn signal(&self, signal: i32) {
        let group = self.leader as libc::pid_t;
        // SAFETY: plain system calls. Each descendant is checked to be the process that was seen.
        unsafe {
            libc::killpg(group, signal);
            for process in self.descendants.iter().filter(|process| process.is_running()) {
                if libc::getpgid(process.pid as libc::pid_t) != group {
                    libc::kill(process.pid as libc::pid_t, signal);
                }
            }
        }
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: signal 0 only asks whether the group exists.
        let group_exists = unsafe { libc::killpg(self.leader as libc::pid_t, 0) } == 0;
        group_exists || self.descendants.iter().any(Process::is_running)
    }
}
