//! Starting, finding and stopping the daemon, and doing without it.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::{Client, Home, WEIR, is_running, server, signal, text, wait_for, wait_until};

#[test]
fn twenty_shims_at_once_get_one_daemon_even_after_a_killed_one() {
    let home = Home::new();
    for _ in 0..2 {
        let clients: Vec<Client> = (0..20).map(|_| home.client(&[server()])).collect();
        let clients: Vec<Client> = clients.into_iter().map(Client::opened).collect();
        let status = home.weir_json(&["status"]);
        assert_eq!(status["connections"].as_array().unwrap().len(), 20);
        assert!(clients.iter().all(|client| client.stderr().is_empty()));
        drop(clients);
        let pid = status["pid"].as_u64().unwrap() as u32;
        signal(pid, libc::SIGKILL);
        wait_until("the daemon has died", || !is_running(pid));
        assert!(home.path(".weir/daemon.sock").exists());
    }
}

#[test]
fn a_slow_daemon_is_waited_for_and_not_replaced() {
    let home = Home::new();
    let _first = home.session(&[server()]);
    let pid = home.daemon_pid().unwrap();
    signal(pid, libc::SIGSTOP);
    let second = home.client(&[server()]);
    let rival = home.weir(&["daemon"]);
    signal(pid, libc::SIGCONT);
    assert!(String::from_utf8_lossy(&rival.stderr).contains("already running"));
    assert_eq!((second.opened().stderr(), home.daemon_pid()), (String::new(), Some(pid)));
}

#[test]
fn the_daemon_is_beyond_the_reach_of_its_first_client() {
    let home = Home::new();
    let (mut inherited, kept_open) = std::io::pipe().unwrap();
    let mut command = home.command("sh");
    command
        .args(["-c", "exec 7>&2 2>/dev/null; exec \"$0\" \"$1\"", crate::support::SHIM, server()])
        .env("API_KEY", "first-secret");
    let mut first =
        command.process_group(0).stdin(std::process::Stdio::piped()).stderr(kept_open).spawn().unwrap();
    drop(command);
    let pid = wait_for("the daemon runs", || home.daemon_pid());
    // SAFETY: a plain system call, to the group of a process that this test started.
    unsafe { libc::killpg(first.id() as i32, libc::SIGKILL) };
    first.wait().unwrap();
    assert_eq!(inherited.read(&mut [0]).unwrap(), 0, "the daemon holds a client's descriptor");
    assert_eq!(home.daemon_pid(), Some(pid));
    #[cfg(target_os = "linux")]
    assert!(!std::fs::read_to_string(format!("/proc/{pid}/environ")).unwrap().contains("first-secret"));
}

#[test]
fn the_socket_and_the_files_are_private() {
    let home = Home::new();
    std::fs::create_dir(home.path(".weir")).unwrap();
    home.session(&[server()]).finish();
    for (name, mode) in
        [(".weir", 0o700), (".weir/daemon.sock", 0o600), (".weir/cache", 0o700), (".weir/cache/db", 0o600)]
    {
        assert_eq!(home.path(name).metadata().unwrap().permissions().mode() & 0o777, mode, "{name}");
    }
}

#[test]
fn a_long_home_and_stripped_variables_lead_to_one_daemon() {
    let home = Home::new();
    let deep = home.path(&"long-folder-name/".repeat(10));
    let shim = |tmp: &str| {
        Client::spawn(
            home.shim(&[server()]).env("WEIR_HOME", &deep).env("TMPDIR", tmp).env("XDG_RUNTIME_DIR", tmp),
        )
        .opened()
    };
    let _clients = [shim("/a"), shim("/b")];
    let weir = |args: &[&str]| home.command(WEIR).env("WEIR_HOME", &deep).args(args).output().unwrap().stdout;
    let status: Value = serde_json::from_slice(&weir(&["status", "--json"])).unwrap();
    weir(&["stop"]);
    assert_eq!(status["connections"].as_array().unwrap().len(), 2);
}

#[test]
fn status_names_the_daemon_its_clients_and_its_servers() {
    let home = Home::new();
    assert_eq!(home.weir(&["status"]).status.code(), Some(3));
    let mut client = home.session(&["--name", "notes", server(), "--token", "hunter2-hunter2"]);
    let (code, body) = home.api("GET", "/v1/status", "");
    let status: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((code, &status["connections"][0]["client"]), (200, &json!("test-client")));
    assert_eq!(
        (&status["servers"][0]["name"], &status["servers"][0]["pid"]),
        (&json!("notes"), &json!(client.server_pid()))
    );
    assert!(status["servers"][0]["memoryBytes"].as_u64().unwrap() > 0);
    let shown = home.weir_text(&["status"]);
    assert!(shown.contains("notes") && !(shown + &body).contains("hunter2"));
    home.weir_text(&["stop"]);
    assert!(!is_running(status["pid"].as_u64().unwrap() as u32) && !home.path(".weir/daemon.sock").exists());
}

#[test]
fn only_a_daemon_without_clients_exits_when_idle() {
    let home = Home::with_settings("[daemon]\nidle_exit = \"300ms\"");
    let mut client = home.session(&[server()]);
    let (daemon, first) = (home.daemon_pid().unwrap(), client.server_pid());
    let other = Home::with_settings("[daemon]\nidle_exit = \"900ms\"");
    let clock = { (other.session(&[server()]), other.daemon_pid().unwrap()).1 };
    wait_until("a later and longer limit has passed", || !is_running(clock));
    assert_eq!(client.server_pid(), first);
    client.finish();
    wait_until("the daemon has exited", || !is_running(daemon));
}

#[test]
fn standalone_starts_no_daemon() {
    let home = Home::new();
    let file = crate::config(&home, &[crate::member("a", &[])], json!({"standalone": true}));
    assert_eq!(text(&home.session(&["--standalone", server()]).call("echo", json!({}))), "{}");
    assert_eq!(home.daemon_pid(), None);
    let mut client = home.session(&["--config", &file]);
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
    assert_eq!(
        (home.weir_json(&["status"])["connections"].clone(), client.stderr()),
        (json!([]), String::new())
    );
}

#[test]
fn a_shim_that_can_have_no_daemon_says_so_and_works() {
    let home = Home::new();
    home.write(".weir", "a file is in the way");
    let mut client = home.session(&[server()]);
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
    wait_until("the shim has warned", || client.stderr().contains("running standalone"));
}

#[test]
fn a_daemon_of_another_protocol_does_not_hang_the_shim() {
    let home = Home::new();
    home.write(".weir/.keep", "");
    let older = UnixListener::bind(home.path(".weir/daemon.sock")).unwrap();
    let client = home.client(&[server()]);
    let (mut connection, _) = older.accept().unwrap();
    drop(older);
    connection.write_all(b"HTTP/1.1 426 Upgrade Required\r\nUpgrade: weir-shim/0\r\n\r\n").unwrap();
    let client = client.opened();
    wait_until("the shim has warned", || client.stderr().contains("another version. Run `weir restart`"));
}

#[test]
fn a_command_that_reaches_a_daemon_as_it_ends_looks_again() {
    for (verb, starts_the_next) in [("stop", false), ("cache", true)] {
        let home = Home::new();
        home.write(".weir/.keep", "");
        let ending = UnixListener::bind(home.path(".weir/daemon.sock")).unwrap();
        std::thread::scope(|scope| {
            let command = scope.spawn(|| home.weir(&[verb]));
            let unanswered = ending.accept().unwrap();
            std::fs::remove_file(home.path(".weir/daemon.sock")).unwrap();
            drop(unanswered);
            let output = command.join().unwrap();
            assert!(output.status.success(), "{output:?}");
        });
        assert_eq!(home.daemon_pid().is_some(), starts_the_next);
    }
}

#[test]
fn a_shim_of_another_version_is_served_and_noted_unless_its_options_are_unknown() {
    use weir_proto::frame::{ATTACH_PATH, Control, Frame, Hello, PROTOCOL};

    let home = Home::new();
    let _first = home.session(&[server()]);
    for (args, verdict) in [([server(), "-x"], weir_proto::VERSION), (["--newer", server()], "the shim 99.0")]
    {
        let (args, cwd) = (args.map(Into::into).into(), home.path("").into());
        let hello = Hello { version: "99.0".into(), args, cwd, ..Hello::default() };
        let mut sent =
            format!("GET {ATTACH_PATH} HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: {PROTOCOL}\r\n\r\n")
                .into_bytes();
        [Control::Hello(Box::new(hello)), Control::Eof]
            .map(Frame::Control)
            .into_iter()
            .for_each(|frame| frame.encode(&mut sent));
        let (mut socket, mut answer) = (weir_shim::os::connect(&home.weir_home()).unwrap(), Vec::new());
        socket.write_all(&sent).unwrap();
        let _ = socket.read_to_end(&mut answer);
        assert!(String::from_utf8_lossy(&answer).contains(verdict), "{}", answer.escape_ascii());
    }
    assert!(home.weir_text(&["logs", "--full"]).contains("the shim 99.0. Run `weir restart`"));
}

#[test]
fn a_shim_whose_binaries_were_replaced_starts_the_new_daemon() {
    let (home, folder) = (Home::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let [shim, weir] = [(crate::support::SHIM, "weir-shim"), (WEIR, "weir")].map(|(built, name)| {
        std::fs::hard_link(built, folder.path().join(name)).unwrap();
        folder.path().join(name)
    });
    let mut client = Client::spawn(home.command(&shim).arg(server())).opened();
    std::fs::remove_file(shim).unwrap();
    std::fs::remove_file(&weir).unwrap();
    let script = home.write("newer", format!("#!/bin/sh\necho $1 >> \"$HOME/ran\"; exec '{WEIR}' \"$@\""));
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o700)).unwrap();
    std::os::unix::fs::symlink(script, weir).unwrap();
    home.weir_text(&["stop"]);
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
    assert_eq!((home.read("ran"), client.stderr()), ("daemon\n".to_owned(), String::new()));
}

#[cfg(target_os = "linux")]
#[test]
fn the_daemon_opens_no_port() {
    let home = Home::new();
    let _client = home.session(&[server()]);
    let process = std::path::PathBuf::from(format!("/proc/{}", home.daemon_pid().unwrap()));
    let ports = ["tcp", "tcp6"]
        .map(|table| std::fs::read_to_string(process.join("net").join(table)).unwrap_or_default());
    let targets =
        process.join("fd").read_dir().unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    let sockets: Vec<String> = targets
        .filter_map(|target| Some(target.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
        .collect();
    let is_port =
        |inode: &String| ports.concat().lines().any(|row| row.split_whitespace().nth(9) == Some(inode));
    assert!(!sockets.is_empty() && !sockets.iter().any(is_port), "{sockets:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_confined_shim_does_not_get_its_server_from_the_daemon() {
    let home = Home::new();
    let _free = home.session(&[server()]);
    let mut command = home.shim(&["grep", "Seccomp_filters", "/proc/self/status"]);
    let confine = || {
        let allow_all = libc::sock_filter {
            code: (libc::BPF_RET | libc::BPF_K) as u16,
            jt: 0,
            jf: 0,
            k: libc::SECCOMP_RET_ALLOW,
        };
        let program = libc::sock_fprog { len: 1, filter: (&raw const allow_all).cast_mut() };
        // SAFETY: async-signal-safe calls with a pointer to a live value.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program);
        }
        Ok(())
    };
    // SAFETY: see above.
    let output = unsafe { command.pre_exec(confine) }.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("not in the same container or sandbox"),
        "{output:?}"
    );
    assert!(
        !std::fs::read_to_string("/proc/self/status")
            .unwrap()
            .contains(std::str::from_utf8(&output.stdout).unwrap())
    );
}

#[test]
fn a_foreground_daemon_can_take_over_the_clients_of_another() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    let old = home.daemon_pid().unwrap();
    let mut new = replace(&home, old);
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
    assert_eq!(home.daemon_pid(), Some(new.process.id()));
    signal(new.process.id(), libc::SIGTERM);
    assert!(new.wait().success());
}

#[test]
fn a_mistake_in_the_settings_is_named_and_stops_no_server() {
    let home = Home::with_settings("\u{feff}# note\r\n[daemon]\r\nidle_exit = \"soon\"\r\n");
    let error = String::from_utf8(home.weir(&["daemon"]).stderr).unwrap();
    assert!(error.contains("config.toml:3:"), "{error}");
    let client = home.session(&[server()]);
    wait_until("the shim has warned", || client.stderr().contains("config.toml:3:"));
    { client }.finish();
    assert!(!home.path(".weir/logs").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_that_could_not_write_its_id_down_can_still_be_replaced() {
    let home = Home::new();
    home.write(".weir/daemon.pid/in-the-way", "");
    let _client = home.session(&[server()]);
    let old = home.daemon_pid().unwrap();
    let mut new = replace(&home, old);
    home.weir_text(&["stop"]);
    assert!(new.wait().success());
}

/// A shim may start a daemon in between, which is then replaced in its turn.
fn replace(home: &Home, old: u32) -> Client {
    let new = Client::spawn(home.command(WEIR).args(["daemon", "--replace"]));
    wait_until("the new daemon serves", || home.daemon_pid() == Some(new.process.id()));
    wait_until("the old daemon has gone", || !is_running(old));
    new
}
