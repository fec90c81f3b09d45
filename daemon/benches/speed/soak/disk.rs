//! A disk that can really be full: a tmpfs in a mount namespace of the benchmark's own.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Set for the copy of the benchmark that runs in the namespace.
const INSIDE: &str = "WEIR_SOAK_NAMESPACE";
const ROOMY: &str = "size=8g";

/// Runs `part` of the benchmark in a namespace, unless this is that run or the system allows none.
pub fn rerun_in_namespace(part: &str) -> bool {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount"]);
        command
    };
    let is_allowed = || unshare().arg("true").stderr(Stdio::null()).status().is_ok_and(|end| end.success());
    if std::env::var_os(INSIDE).is_some() || !is_allowed() {
        return false;
    }
    let run = unshare().arg(std::env::current_exe().unwrap()).arg(part).env(INSIDE, "1").status();
    assert!(run.unwrap().success());
    true
}

pub struct Disk(PathBuf);

impl Disk {
    /// `None` outside the namespace, where a mount would be everyone's.
    pub fn mount(folder: &Path) -> Option<Self> {
        std::env::var_os(INSIDE)?;
        std::fs::create_dir_all(folder).unwrap();
        let options = format!("{ROOMY},mode=700");
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", &options, "none"]).arg(folder).status();
        mounted.is_ok_and(|end| end.success()).then(|| Self(folder.to_owned()))
    }

    /// Fills the disk for as long as `during` runs.
    pub fn full(&self, during: impl FnOnce()) {
        // It shrinks first, since filling all of it would take that much memory.
        let used = Command::new("df").args(["-B1M", "--output=used"]).arg(&self.0).output().unwrap().stdout;
        let used: u64 = String::from_utf8(used).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
        self.resize(&format!("size={}m", used + 256));
        let mut filler = std::fs::File::create(self.0.join("filler")).unwrap();
        let refusal = std::iter::repeat_with(|| filler.write_all(&[0; 1 << 16])).find_map(Result::err);
        assert_eq!(refusal.unwrap().kind(), ErrorKind::StorageFull);
        during();
        std::fs::remove_file(self.0.join("filler")).unwrap();
        self.resize(ROOMY);
    }

    fn resize(&self, size: &str) {
        let options = format!("remount,{size}");
        let resized = Command::new("mount").args(["-o", &options, "none"]).arg(&self.0).status();
        assert!(resized.unwrap().success());
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
