//! Having the system start the daemon. For each manager, a service is some files and some commands.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use weir_proto::Home;

use crate::files;
use crate::settings::Settings;
use crate::setup::{clients, lasting_path};

const SERVICE_UNIT: &str = include_str!("../../systemd/weir.service");
const SOCKET_UNIT: &str = include_str!("../../systemd/weir.socket");
const LAUNCH_AGENT: &str = include_str!("../../launchd/dev.weir.daemon.plist");

const STOP_PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

type Words = Vec<String>;

pub struct Service {
    manager: &'static str,
    files: Vec<(PathBuf, String)>,
    /// Run once the files are written.
    start: Vec<Words>,
    /// Run instead where the active service has these very files, to hand over to the installed binary.
    renew: Vec<Words>,
    /// Run before the files are removed or replaced. They fail where there is nothing to stop.
    stop: Vec<Words>,
    /// Succeeds while the manager has the service active.
    query: Words,
}

#[derive(Serialize)]
pub struct State {
    pub manager: &'static str,
    pub installed: bool,
    pub active: bool,
    pub files: Vec<PathBuf>,
}

fn words(words: &[&str]) -> Words {
    words.iter().map(ToString::to_string).collect()
}

impl Service {
    pub fn for_this_system(home: &Home) -> Result<Self> {
        let (weir, _) = lasting_path(std::env::current_exe()?)?;
        let (user, socket) =
            (std::env::home_dir().context("cannot tell the home folder")?, weir_shim::os::address(home));
        #[cfg(unix)]
        let domain = format!("gui/{}", weir_shim::os::user_id());
        #[cfg(windows)]
        let domain = String::new();
        match std::env::consts::OS {
            "macos" => Self::launchd(&weir, home, &socket, &user, &domain),
            "windows" => Self::log_on(&weir, home),
            _ => Ok(Self::systemd(&weir, home, &socket, &clients::xdg_config().unwrap_or(user))),
        }
    }

    fn systemd(weir: &Path, home: &Home, socket: &Path, config: &Path) -> Self {
        let plain = |path: &Path| path.to_string_lossy().replace('%', "%%");
        let quoted = |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let environment = home
            .variable()
            .map(|root| format!("\nEnvironment={}", quoted(format!("WEIR_HOME={}", plain(root)))));
        // systemd refuses these in the name of a program, but not in an argument.
        let program = match plain(weir) {
            path if path.contains(['\'', '"', '\\']) => {
                format!("/usr/bin/env {}", quoted(path.replace('$', "$$")))
            }
            path => quoted(path),
        };
        let start = format!("{program} daemon{}", environment.unwrap_or_default());
        let (folder, systemctl) =
            (config.join("systemd/user"), |rest: &[&str]| words(&[&["systemctl", "--user"], rest].concat()));
        Self {
            manager: "systemd",
            files: vec![
                (folder.join("weir.service"), SERVICE_UNIT.replace("%h/.cargo/bin/weir daemon", &start)),
                (folder.join("weir.socket"), SOCKET_UNIT.replace("%h/.weir/daemon.sock", &plain(socket))),
            ],
            start: vec![
                systemctl(&["daemon-reload"]),
                systemctl(&["enable", "--now", "weir.socket"]),
                systemctl(&["restart", "weir.service"]),
            ],
            renew: vec![systemctl(&["enable", "weir.socket"]), systemctl(&["restart", "weir.service"])],
            stop: vec![systemctl(&["disable", "--now", "weir.socket", "weir.service"])],
            query: systemctl(&["is-active", "weir.socket"]),
        }
    }

    fn launchd(weir: &Path, home: &Home, socket: &Path, user: &Path, domain: &str) -> Result<Self> {
        // Such a socket is under /tmp, where launchd would find no folder for it after a reboot.
        ensure!(
            socket.starts_with(home.root()),
            "WEIR_HOME is too long a path for launchd's socket. Choose a shorter one."
        );
        let escaped = |path: &Path| path.to_string_lossy().replace('&', "&amp;").replace('<', "&lt;");
        let variable = |root| {
            format!(
                "<key>EnvironmentVariables</key>\n  <dict><key>WEIR_HOME</key><string>{}</string></dict>\n  ",
                escaped(root)
            )
        };
        let agent = LAUNCH_AGENT
            .replace(
                "<key>Label</key>",
                &format!("{}<key>Label</key>", home.variable().map(variable).unwrap_or_default()),
            )
            .replace("/Users/USERNAME/.cargo/bin/weir", &escaped(weir))
            .replace("/Users/USERNAME/.weir/daemon.sock", &escaped(socket))
            .replace("/Users/USERNAME/.weir/daemon.log", &escaped(&home.daemon_log()));
        let (file, target) =
            (user.join("Library/LaunchAgents/dev.weir.daemon.plist"), format!("{domain}/dev.weir.daemon"));
        Ok(Self {
            manager: "launchd",
            start: vec![
                words(&["launchctl", "enable", &target]),
                words(&["launchctl", "bootstrap", domain, &file.to_string_lossy()]),
                words(&["launchctl", "kickstart", &target]),
            ],
            renew: vec![words(&[&weir.to_string_lossy(), "restart"])],
            stop: vec![words(&["launchctl", "bootout", &target])],
            query: words(&["launchctl", "print", &target]),
            files: vec![(file, agent)],
        })
    }

    /// A scheduled task at log-on would need an administrator.
    fn log_on(weir: &Path, home: &Home) -> Result<Self> {
        ensure!(
            home.variable().is_none(),
            "a log-on entry cannot set WEIR_HOME. Unset it and run this again."
        );
        let reg = |verb: &str, rest: &[&str]| {
            words(
                &[&["reg", verb, r"HKCU\Software\Microsoft\Windows\CurrentVersion\Run", "/v", "Weir"], rest]
                    .concat(),
            )
        };
        // The console host, run so, gives the daemon no window.
        let command = format!("conhost.exe --headless \"{}\" daemon --replace", weir.display());
        let start = vec![reg("add", &["/d", &command, "/f"]), words(&[&weir.to_string_lossy(), "restart"])];
        Ok(Self {
            manager: "Windows",
            files: Vec::new(),
            renew: start.clone(),
            start,
            stop: vec![reg("delete", &["/f"])],
            query: reg("query", &[]),
        })
    }

    pub fn install(&self, home: &Home) -> Result<()> {
        // A manager calls a daemon started even if it ends at once.
        Settings::load(home)?;
        files::create_private_dir(home.root())?;
        let is_written = |(path, text): &(PathBuf, String)| {
            std::fs::read(path).is_ok_and(|found| found == text.as_bytes())
        };
        if self.files.iter().all(is_written) && self.state().active {
            return self.renew.iter().try_for_each(|command| run(command));
        }
        self.uninstall()?;
        for (path, text) in &self.files {
            std::fs::create_dir_all(path.parent().unwrap_or(path))
                // launchd refuses a file that others may write.
                .and_then(|()| files::write_private(path, text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.start.iter().try_for_each(|command| run(command)).or_else(|error| {
            self.uninstall()?;
            Err(error.context(format!(
                "{} did not take the service, so nothing was installed. Weir works without it",
                self.manager
            )))
        })
    }

    pub fn uninstall(&self) -> Result<()> {
        if self.state().installed && self.stop.iter().all(|command| run(command).is_ok()) {
            // launchctl returns before the job has gone, and until then it takes no other of that name.
            let deadline = Instant::now() + STOP_PATIENCE;
            while run(&self.query).is_ok() && Instant::now() < deadline {
                std::thread::sleep(LOOK_AGAIN);
            }
        }
        self.files.iter().try_for_each(|(path, _)| match std::fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot remove {}", path.display()))
            }
            _ => Ok(()),
        })
    }

    pub fn state(&self) -> State {
        let (active, files) =
            (run(&self.query).is_ok(), Vec::from_iter(self.files.iter().map(|(path, _)| path.clone())));
        State {
            manager: self.manager,
            installed: files.first().map_or(active, |file| file.exists()),
            active,
            files,
        }
    }
}

fn run(command: &[String]) -> Result<()> {
    let output = Command::new(&command[0])
        .args(&command[1..])
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", command[0]))?;
    ensure!(
        output.status.success(),
        "`{}` failed: {}",
        command.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launch_agent_gets_this_users_paths_as_text() {
        let (home, path) = (Home::at("/h/R&D"), Path::new);
        let service =
            Service::launchd(path("/opt/<weir"), &home, path("/h/R&D/daemon.sock"), path("/h"), "gui/501");
        let agent = &service.unwrap().files[0].1;
        assert!(!agent.contains("USERNAME") && agent.contains("<string>/opt/&lt;weir</string>"));
        assert!(agent.contains("<key>WEIR_HOME</key><string>") && agent.contains("R&amp;D/daemon.sock"));
        assert!(
            Service::launchd(path("/weir"), &home, path("/tmp/weir-501/a.sock"), path("/h"), "gui/501")
                .is_err()
        );
    }

    #[test]
    fn a_program_whose_name_systemd_refuses_is_run_through_env() {
        let (home, path) = (Home::at("/h"), Path::new);
        let service = Service::systemd(path("/o'brien/$1/weir"), &home, path("/h/daemon.sock"), path("/h"));
        assert!(service.files[0].1.contains("\nExecStart=/usr/bin/env \"/o'brien/$$1/weir\" daemon\n"));
    }
}
