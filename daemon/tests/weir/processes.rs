//! When the client goes, however it goes, so does the server's whole tree.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::support::{Client, Home, is_running, server, signal, wait_until};

/// Ignores the end of input and polite signals, and has one child in its group and one outside it.
const STUBBORN: &str =
    "trap '' TERM INT; sleep 600 & a=$!; set -m; sleep 600 & echo \"[$$,$a,$!]\" >&2; wait";

fn stubborn(home: &Home, flags: &[&str]) -> (Client, Vec<u32>) {
    let mut client = home.client(&[flags, &["bash", "-c", STUBBORN]].concat());
    client.start("initialize", json!({}));
    let pids = crate::support::wait_for("the server has started", || {
        serde_json::from_str(client.stderr().lines().next()?).ok()
    });
    (client, pids)
}

fn assert_all_end(pids: &[u32]) {
    wait_until("the whole tree has ended", || !pids.iter().any(|pid| is_running(*pid)));
}

#[test]
fn the_tree_goes_at_the_end_of_input() {
    let home = Home::new();
    let (mut client, pids) = stubborn(&home, &[]);
    client.notify("notifications/cancelled", json!({"requestId": 1}));
    client.finish();
    assert_all_end(&pids);
}

#[test]
fn the_tree_goes_when_the_shim_is_signalled_or_killed() {
    let home = Home::new();
    let mut trees = Vec::new();
    for flags in [&[][..], &["--standalone"], &["--share"]] {
        for sent in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL] {
            let (client, pids) = stubborn(&home, &[flags, &["--", "env", &format!("CASE={sent}")]].concat());
            signal(client.process.id(), sent);
            trees.push((client, pids));
        }
    }
    trees.iter().for_each(|(_, pids)| assert_all_end(pids));
}

#[test]
fn the_tree_goes_when_the_daemon_is_killed() {
    let home = Home::new();
    let (_client, pids) = stubborn(&home, &[]);
    signal(home.daemon_pid().unwrap(), libc::SIGKILL);
    assert_all_end(&pids);
}

#[test]
fn the_tree_goes_even_if_the_server_has_stopped_reading() {
    let home = Home::new();
    let (mut client, pids) = stubborn(&home, &[]);
    for _ in 0..8 {
        client.notify("filler", json!({"text": "x".repeat(100_000)}));
    }
    drop(client);
    assert_all_end(&pids);
}

#[test]
fn a_signal_reaches_the_server_and_ends_the_shim_as_it_ends_the_server() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    signal(client.process.id(), libc::SIGTERM);
    assert_eq!(client.wait().signal(), Some(libc::SIGTERM));
    // A shell puts off its traps during a foreground command, but not during `wait`.
    let mut client = home.client(&["sh", "-c", "trap 'exit 9' INT; sleep 600 & echo ready; wait"]);
    client.line();
    signal(client.process.id(), libc::SIGINT);
    assert_eq!(client.wait().code(), Some(9));
}

#[test]
fn what_a_server_leaves_behind_goes_with_it() {
    let home = Home::new();
    let output = home.pipe(&["sh", "-c", "sleep 600 & echo $!; exit 3"], "");
    assert_eq!(output.status.code(), Some(3));
    assert_all_end(&[String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_in_a_session_of_its_own_goes_with_a_dead_server_unless_it_has_become_a_daemon() {
    // Each child speaks only once it has left the group.
    let script = "(setsid sh -c 'echo $$; exec sleep 600' &)
                  read go; setsid sh -c 'echo $$; exec sleep 60 >/dev/null 2>&1' & read go; exit 3";
    for is_daemon_killed in [false, true] {
        let home = Home::new();
        let mut client = home.client(&["sh", "-c", script]);
        let attached = client.line().parse().unwrap();
        client.write("\n");
        let detached: u32 = client.line().parse().unwrap();
        wait_until("it has let go", || {
            std::fs::read_to_string(format!("/proc/{detached}/comm")).unwrap() == "sleep\n"
        });
        if is_daemon_killed {
            // The shim would start the server again.
            signal(client.process.id(), libc::SIGSTOP);
            signal(home.daemon_pid().unwrap(), libc::SIGKILL);
            assert_all_end(&[attached]);
        } else {
            client.write("\n");
            assert_eq!(client.wait().code(), Some(3));
            assert!(!is_running(attached) && is_running(detached));
        }
        if is_running(detached) {
            signal(detached, libc::SIGKILL);
        }
    }
}

#[test]
fn the_shim_goes_when_its_parent_dies_though_its_pipes_stay_open() {
    let home = Home::new();
    let script = format!("exec 3<&0; '{}' '{}' <&3 & wait", crate::support::SHIM, server());
    let mut client = Client::spawn(home.command("sh").args(["-c", &script])).opened();
    let pid = client.server_pid();
    signal(client.process.id(), libc::SIGKILL);
    assert_all_end(&[pid]);
}

#[test]
fn a_server_that_dies_in_a_call_takes_a_wrap_with_it() {
    let home = Home::new();
    let mut bare = home.session(&[server()]);
    bare.start_call("exit", json!({"code": 5}));
    assert_eq!(bare.wait().code(), Some(5));
    let mut lazy = home.session(&["--mode", "lazy", server()]);
    assert!(lazy.call_error("exit", json!({"code": 6})).contains("exit status 6"));
    assert_eq!(lazy.wait().code(), Some(6));
}

#[test]
fn a_container_engine_that_had_to_be_killed_is_reported() {
    let home = Home::new();
    std::os::unix::fs::symlink("/bin/sh", home.path("docker")).unwrap();
    let output = home.pipe(&["./docker", "-c", "trap '' TERM; while :; do sleep 1; done"], "");
    assert!(String::from_utf8_lossy(&output.stderr).contains("does not stop its container"), "{output:?}");
}

#[test]
fn only_a_standalone_server_descends_from_its_client() {
    let home = Home::new();
    for (flags, descends) in [(&["--standalone"][..], true), (&[], false)] {
        let mut client = home.session(&[flags, &[server()]].concat());
        let (pid, tree) = (client.server_pid(), mcp_weir::processes::tree(client.process.id()));
        assert_eq!(tree.iter().any(|process| process.pid == pid), descends);
    }
}
