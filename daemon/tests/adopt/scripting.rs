//! `weir call`, `weir tools`, the API's description, and the library.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::said;
use crate::support::{Client, Home, WEIR, server, text};

fn configured() -> Home {
    let home = Home::new();
    let schema = json!({"type": "object", "properties": {"zip": {"type": "string"}, "count": {"type": "integer"}}, "required": ["zip"]});
    let tools = json!([{"name": "send", "inputSchema": schema}, {"name": "reply", "inputSchema": {}}, {"name": "exit", "inputSchema": {}}]);
    let args = ["--era", "modern", "--tools", &home.write("tools.json", tools.to_string())];
    home.write(".mcp.json", json!({"mcpServers": {"post": {"command": server(), "args": args}}}).to_string());
    home
}

#[test]
fn arguments_are_typed_by_the_schema_or_given_as_json() {
    let home = configured();
    let sent = home.weir_text(&["call", "post", "send", "zip=12345", "count=3", "tags:=[1.50]", "note=a=b"]);
    assert_eq!(sent, "{\"zip\":\"12345\",\"count\":3,\"tags\":[1.50],\"note\":\"a=b\"}\n");
    assert_eq!(text(&home.weir_json(&["call", "post", "send", r#"{"zip": "1"}"#])), r#"{"zip":"1"}"#);
}

#[test]
fn the_exit_status_says_what_went_wrong() {
    let home = configured();
    for (args, status, words) in [
        (
            &["post", "reply", r#"result:={"isError":true,"content":[{"type":"text","text":"sorry"}]}"#][..],
            1,
            "sorry",
        ),
        (
            &["post", "send", "count=1"],
            2,
            "zip (string) is missing. It takes: send(zip: string, count?: integer)",
        ),
        (&["post", "send", "oops"], 2, "neither KEY=VALUE"),
        (&["post", "nothing"], 2, "no tool \"nothing\""),
        (&["nobody", "send"], 3, "no server is called"),
        (&["post", "exit", "code:=9"], 4, "exit status 9"),
    ] {
        let output = home.weir(&[&["call"], args].concat());
        assert!(
            output.status.code() == Some(status) && said(&output).contains(words),
            "{args:?}: {output:?}"
        );
    }
}

#[test]
fn a_connected_server_is_called_without_touching_its_clients_session_or_filters() {
    let home = Home::new();
    let mut private = home.session(&["--name", "private", "--exclude", "exit", server()]);
    let mut shared = home.session(&["--name", "shared", "--share", "--mode", "search", server()]);
    let pid = |name| {
        serde_json::from_str::<Value>(&home.weir_text(&["call", name, "whoami"])).unwrap()["pid"].clone()
    };
    assert!(pid("private") != private.server_pid() && pid("shared") == shared.server_pid());
    assert_eq!(home.api("POST", "/v1/servers/private/tools/exit", "").0, 422);
    assert_eq!(home.api("POST", "/v1/servers/private/tools/echo", "[]").0, 400);
}

#[test]
fn one_name_in_two_projects_is_told_apart_by_the_folder() {
    let home = Home::new();
    let _clients = ["a", "b"].map(|project| {
        home.write(&format!("{project}/src/.keep"), "");
        Client::spawn(home.shim(&["--name", "files", server()]).current_dir(home.path(project))).opened()
    });
    let called = home
        .command(WEIR)
        .args(["call", "files", "whoami"])
        .current_dir(home.path("a/src"))
        .output()
        .unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&called.stdout).unwrap()["cwd"], json!(home.path("a")));
    assert!(said(&home.weir(&["call", "files", "whoami"])).contains("is both"));
}

#[test]
fn tools_are_listed_with_their_cost() {
    let home = configured();
    let tools = home.weir_json(&["tools", "post"]);
    assert_eq!(
        (&tools[1]["name"], &tools[1]["tokens"]),
        (&json!("reply"), &json!(mcp_weir::ledger::count_tokens(r#"{"name":"reply","inputSchema":{}}"#)))
    );
    home.session(&[server()]).tools();
    let shown = home.weir_text(&["tools"]);
    assert!(
        shown.contains("test-server  whoami") && shown.contains("8 tools cost") && !shown.contains('\u{1b}'),
        "{shown}"
    );
}

#[test]
fn the_api_describes_every_route() {
    let home = Home::new();
    home.weir_text(&["cache"]);
    let document: Value = serde_json::from_str(&home.api("GET", "/v1/openapi.json", "").1).unwrap();
    for route in [
        "status",
        "servers",
        "tools",
        "restart",
        "logs",
        "report",
        "cache",
        "events",
        "servers/{server}/tools/{tool}",
    ] {
        assert!(document["paths"][format!("/v1/{route}")].is_object(), "{route}");
    }
    let text = document.to_string();
    for name in text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(
            document["components"]["schemas"][name].is_object(),
            "{name} is referred to but not described"
        );
    }
    assert_eq!(home.api("GET", "/v1/nothing", "").0, 404);
}

#[test]
fn completions_and_man_pages_are_made_and_a_closed_pipe_is_no_error() {
    let home = Home::new();
    assert!(home.weir_text(&["completions", "zsh"]).contains("--on-demand"));
    home.weir_text(&["completions", "--man", "man"]);
    assert!(
        ["weir.1", "weir-setup.1", "weir-shim.1"]
            .iter()
            .all(|page| home.read(&format!("man/{page}")).contains(".SH"))
    );
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = home
        .command(WEIR)
        .args(["completions", "bash"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_library_serves_a_config_with_no_daemon() {
    let home = configured();
    let example = std::path::Path::new(server()).with_file_name("embed");
    let mut client = Client::spawn(home.command(example).arg(".mcp.json")).opened();
    assert_eq!(client.call_json("send", json!({"zip": 1})), json!({"zip": "1"}));
    assert!(client.finish().success() && home.daemon_pid().is_none());
    assert!(home.weir_text(&["logs"]).contains("tools/call send"));
}
