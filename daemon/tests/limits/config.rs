//! The size of a `--config` file, and the servers behind one endpoint.

use serde_json::{Value, json};

use crate::MIB;
use crate::caps::Cap;
use crate::support::{Home, server};

fn servers(count: usize) -> Value {
    (0..count).map(|number| (format!("s{number}"), json!({"command": server()}))).collect()
}

/// What a shim that must refuse this file says.
#[track_caller]
fn refusal(home: &Home, content: String) -> String {
    let output = home.pipe(&["--config", &home.write("servers.json", content)], "");
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
#[ignore = "heavy"]
fn an_endpoint_may_have_256_servers() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 200);
    let config = |count| json!({"mode": "eager", "mcpServers": servers(count)}).to_string();
    let mut client = home.session(&["--config", &home.write("servers.json", config(256))]);
    crate::support::wait_until("all are listed", || client.tools().len() == 256 * 8);
    assert_eq!(client.call_json("s255_echo", json!({})), json!({}));
    assert!(refusal(&home, config(257)).contains("more than 256 servers. Split them"));
}

#[test]
#[ignore = "heavy"]
fn a_file_may_have_64_mib() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 600);
    // As Claude Code's, most of it is the client's own state.
    let config = |bytes: usize| {
        let prompt = format!(r#"{{"display":"{}","pasted":{{}}}},"#, "word ".repeat(30));
        let history = prompt.repeat(63 * MIB / prompt.len());
        let text = format!(r#"{{"history":[{history}],"mcpServers":{}}}"#, servers(1));
        text.clone() + &" ".repeat(bytes - text.len())
    };
    let mut client = home.session(&["--config", &home.write("servers.json", config(64 * MIB))]);
    assert_eq!(client.call_json("echo", json!({})), json!({}));
    assert!(refusal(&home, config(64 * MIB + 1)).contains("larger than 64 MiB. Name the file"));
}

#[test]
fn a_file_may_nest_512_levels() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let config = |levels: usize| {
        format!(
            r#"{{"own":{}{},"mcpServers":{}}}"#,
            "[".repeat(levels - 1),
            "]".repeat(levels - 1),
            servers(1)
        )
    };
    home.session(&["--config", &home.write("servers.json", config(512))]).tools();
    for levels in [513, 1_000_000] {
        let said = refusal(&home, config(levels));
        assert!(said.contains("servers.json:1") && said.contains("nesting"), "{said}");
        let setup = home.weir(&["setup", "--dry-run", "servers.json"]);
        assert!(setup.status.code() == Some(1) && String::from_utf8_lossy(&setup.stderr).contains("nesting"));
    }
}

#[test]
fn an_object_may_have_10_000_keys() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 100);
    let config = |keys| {
        let mut entry: Value = (1..keys).map(|number| (format!("own{number}"), json!(1))).collect();
        entry["command"] = server().into();
        json!({"mcpServers": {"s": entry}}).to_string()
    };
    home.session(&["--config", &home.write("servers.json", config(10_000))]).tools();
    assert_eq!(home.weir_text(&["logs", "--json", "--grep", "ignored, as"]).lines().count(), 100);
    assert!(refusal(&home, config(10_001)).contains("mcpServers.s: has more than 10,000 keys"));
    assert!(refusal(&home, json!({"mcpServers": servers(10_000)}).to_string()).contains("256 servers"));
}
