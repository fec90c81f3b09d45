//! `weir service`, against a stand-in for systemctl. The units themselves are run in `interop/service`.

use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use crate::said;
use crate::support::{Home, WEIR};

fn service(home: &Home, script: &str, action: &str) -> Output {
    let systemctl =
        home.write("bin/systemctl", format!("#!/bin/sh\necho \"$*\" >> \"$HOME/calls\"\n{script}"));
    std::fs::set_permissions(systemctl, std::fs::Permissions::from_mode(0o700)).unwrap();
    home.command(WEIR).env("PATH", home.path("bin")).args(["service", action]).output().unwrap()
}

/// A manager that has the socket active from `enable` to `disable`.
const MANAGER: &str = r#"case $2 in
    enable) echo yes > "$HOME/active" ;;
    disable) : > "$HOME/active" ;;
    is-active) test -s "$HOME/active" ;;
esac"#;

#[test]
fn installing_again_hands_over_and_stops_nothing() {
    let home = Home::new();
    assert!(service(&home, MANAGER, "install").status.success());
    home.write("calls", "");
    assert!(service(&home, MANAGER, "install").status.success());
    assert!(home.read("calls").contains("restart weir.service") && !home.read("calls").contains("disable"));
}

#[test]
fn a_mistake_in_the_settings_costs_no_working_daemon() {
    let home = Home::new();
    let pid = home.weir_json(&["restart"])["pid"].clone();
    home.write(".weir/config.toml", "[daemon]\nidle_exit = 5x\n");
    for output in [service(&home, MANAGER, "install"), home.weir(&["daemon", "--replace"])] {
        assert!(!output.status.success() && said(&output).contains("config.toml"), "{output:?}");
    }
    assert_eq!((pid, home.read("calls")), (home.daemon_pid().into(), String::new()));
}

#[test]
fn install_writes_units_for_this_binary_and_home_and_uninstall_removes_them() {
    let home = Home::new();
    assert_eq!(service(&home, "exit 3", "status").status.code(), Some(3));
    assert!(service(&home, MANAGER, "install").status.success());
    let (unit, root) =
        (home.read(".config/systemd/user/weir.service"), home.path(".weir").display().to_string());
    assert!(
        unit.contains(&format!("\nExecStart=\"{WEIR}\" daemon\nEnvironment=\"WEIR_HOME={root}\"\n")),
        "{unit}"
    );
    assert!(
        home.read(".config/systemd/user/weir.socket")
            .contains(&format!("\nListenStream={root}/daemon.sock\n"))
    );
    assert!(
        home.read("calls")
            .contains("--user daemon-reload\n--user enable --now weir.socket\n--user restart weir.service\n")
    );
    assert!(
        service(&home, MANAGER, "status").status.success()
            && service(&home, MANAGER, "uninstall").status.success()
    );
    assert!(
        home.read("calls").contains("disable --now")
            && !home.path(".config/systemd/user/weir.service").exists()
    );
}

#[test]
fn a_manager_that_refuses_leaves_nothing_behind() {
    let home = Home::new();
    let output = service(&home, "echo 'Failed to connect to bus' >&2; exit 1", "install");
    assert!(!output.status.success() && said(&output).contains("Failed to connect to bus"));
    assert!(!home.path(".config/systemd/user/weir.socket").exists());
}
