//! `weir doctor`.

use serde_json::json;

use crate::support::{Home, server};
use crate::{installed, said};

#[test]
fn a_sound_installation_passes() {
    let home = Home::new();
    home.write(
        ".mcp.json",
        json!({"mcpServers": {"fine": {"command": server()}, "off": {"command": "gone", "disabled": true}}})
            .to_string(),
    );
    installed(&home, &["setup", "--yes"]);
    let output = installed(&home, &["doctor"]);
    assert!(
        output.status.success() && said(&output).contains("ok   fine (Claude Code): 8 tools\n"),
        "{}",
        said(&output)
    );
    let report = home.weir_json(&["report"]);
    assert_eq!((&report["totalSessions"], &report["analysis"]["advice"]), (&json!(0), &json!([])));
}

#[cfg(unix)]
#[test]
fn each_failure_comes_with_its_fix() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new();
    let servers = json!({
        "missing": {"command": "no-such-server"},
        "dying": {"command": "sh", "args": ["-c", "echo 'set API_URL' >&2; exit 1"]},
        "keyless": {"command": server(), "env": {"KEY": "${UNSET_KEY}"}},
        "moved": {"command": "/old/place/weir-shim", "args": [server()]},
    });
    home.write(".cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    home.write(".gemini/settings.json", "{");
    home.write(".weir/auth/.keep", "");
    std::fs::set_permissions(home.path(".weir/auth"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let output = home.weir(&["doctor"]);
    assert_eq!(output.status.code(), Some(1));
    for words in [
        "chmod 700",
        "no such command. Install it",
        "set API_URL",
        "the variable UNSET_KEY",
        "weir setup --undo",
        "settings.json:1:",
    ] {
        assert!(said(&output).contains(words), "{words}: {}", said(&output));
    }
}

#[cfg(unix)]
#[test]
fn a_frozen_daemon_is_named_by_its_id() {
    use crate::support::signal;

    let home = Home::new();
    let _client = home.session(&[server()]);
    let pid = home.daemon_pid().unwrap();
    signal(pid, libc::SIGSTOP);
    let output = home.weir(&["doctor"]);
    signal(pid, libc::SIGCONT);
    assert!(
        said(&output).contains(&format!("does not answer. Kill the process {pid}.")),
        "{}",
        said(&output)
    );
    assert_eq!(
        (home.read(".weir/daemon.pid"), home.read(".weir/daemon.lock")),
        (format!("{pid}\n"), String::new())
    );
}
