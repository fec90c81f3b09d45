//! Clients and daemons in states that are not the usual ones.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::{Home, WEIR, server, signal, wait_for};

#[test]
fn a_client_may_give_the_shim_streams_that_do_not_block() {
    let (home, (mut ours, theirs)) = (Home::new(), UnixStream::pair().unwrap());
    theirs.set_nonblocking(true).unwrap();
    let stdin = OwnedFd::from(theirs.try_clone().unwrap());
    let mut shim = home.shim(&["cat"]).stdin(stdin).stdout(OwnedFd::from(theirs)).spawn().unwrap();
    let mut echoes = BufReader::new(ours.try_clone().unwrap()).lines();
    for size in [1, 4 << 20, 1] {
        let line = json!({"method": "note", "params": "x".repeat(size)}).to_string();
        writeln!(ours, "{line}").unwrap();
        assert!(echoes.next().unwrap().unwrap() == line);
    }
    ours.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(shim.wait().unwrap().success());
}

#[test]
fn a_tilde_in_the_homes_variable_is_the_users_folder() {
    let home = Home::new();
    home.write("project/file", "");
    let mut shim = home.shim(&["true"]);
    assert!(
        shim.env("WEIR_HOME", "~/.weir").current_dir(home.path("project")).output().unwrap().status.success()
    );
    assert!(home.daemon_pid().is_some() && !home.path("project/~").exists());
}

#[test]
fn commands_give_up_on_a_frozen_daemon_and_name_it() {
    let home = Home::new();
    let (_client, daemon) = (home.session(&[server()]), home.daemon_pid().unwrap());
    signal(daemon, libc::SIGSTOP);
    let home = &home;
    let [status, stop, cache, report] = std::thread::scope(|scope| {
        let running = ["status", "stop", "cache", "report"]
            .map(|verb| scope.spawn(move || home.weir(&[verb, "--json"])));
        running.map(|thread| thread.join().unwrap())
    });
    signal(daemon, libc::SIGCONT);
    for output in [status, stop, cache] {
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(&format!("Kill the process {daemon}")), "{said}");
    }
    assert!(serde_json::from_slice::<Value>(&report.stdout).unwrap()["analysis"].is_object());
}

#[test]
fn a_daemon_that_is_asked_to_make_way_as_it_starts_ends_in_good_order() {
    let home = Home::new();
    let mut daemon = home.command(WEIR).arg("daemon").stderr(std::process::Stdio::null()).spawn().unwrap();
    // Without a pause, so that the signal comes while the cache is being opened.
    while !home.weir_home().pid().exists() && daemon.try_wait().unwrap().is_none() {}
    signal(daemon.id(), libc::SIGUSR1);
    assert!(wait_for("it has ended", || daemon.try_wait().unwrap()).success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_has_its_own_shims_priority_limits_and_signals_whoever_started_the_daemon() {
    // Signals from 32 on are the C library's own, and its posix_spawn ignores them in the child.
    const REPORT: &str = "nice; echo $((0x$(sed -En 's/SigIgn.{10}//p' /proc/self/status) & 0x7fffffff)); \
        grep Cpus_allowed: /proc/self/status; ulimit -St; ulimit -Ht; ulimit -Sn";
    let run = |home: &Home, setting: &str, shim: &str| {
        home.command("sh").args(["-c", &format!("{setting} {shim} sh -c \"$0\""), REPORT]).output().unwrap()
    };
    let shim = format!("'{}'", crate::support::SHIM);
    let one_processor = "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')";
    let undoable = format!("ulimit -St 500; ulimit -Sn 200; trap '' QUIT; {one_processor}");
    // A daemon cannot undo these, so it does not serve a shim that is free of them.
    for (setting, is_served) in [(&*undoable, true), ("nice -n 15", false), ("ulimit -t 500;", false)] {
        for (first, second) in [(setting, ""), ("", setting)] {
            let home = Home::new();
            run(&home, first, &shim);
            let (wrapped, direct) = (run(&home, second, &shim), run(&home, second, ""));
            assert_eq!(String::from_utf8_lossy(&wrapped.stdout), String::from_utf8_lossy(&direct.stdout));
            assert_eq!(wrapped.stderr.is_empty(), is_served || first.is_empty(), "{wrapped:?}");
        }
    }
}
