//! `--config` and `--server`.

use serde_json::json;

use crate::support::{Client, Home, server, wait_until};
use crate::{config, member};

fn refusal(home: &Home, content: &str) -> String {
    home.write("bad.json", content);
    let output = home.pipe(&["--config", "bad.json"], "");
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn an_error_names_the_file_the_line_and_the_key() {
    let home = Home::new();
    for (content, words) in [
        (
            "{\n\"servers\": [\n{\"id\": \"a\", \"command\": \"x\", \"args\": \"-y\"}]}",
            "bad.json:3: servers[0].args: must be an array",
        ),
        ("{\n\"mode\": \"quick\", \"servers\": []}", "bad.json:2: mode: invalid value 'quick'"),
        (
            "{\"mcpServers\": {\"a\": {\n\"command\": \"x\",\n\"exlude\": []}}}",
            "bad.json:3: mcpServers.a.exlude: is not a key. Did you mean \"exclude\"?",
        ),
        (
            "{\"servers\": [\n{\"id\": \"a\", \"transport\": \"http\"}]}",
            "bad.json:2: servers[0]: needs either a \"command\"",
        ),
        (
            "{\"servers\": [{\"id\": \"a\",\n\"transport\": \"ws\"}]}",
            "bad.json:2: servers[0].transport: must be",
        ),
        (
            "{\"responseCompression\":\n{\"maxTextLength\": -1}}",
            "bad.json:2: responseCompression.maxTextLength: must be a whole number",
        ),
        ("{\"servers\": [\n\n{]}", "bad.json:3: not valid JSON"),
        (
            r#"{"servers": [{"id": "a", "command": "x"}, {"id": "a", "command": "y"}]}"#,
            "two servers are called \"a\"",
        ),
        (
            r#"{"servers": {"a": {"url": "http://localhost:1", "headers": {"X-Key": "${input:key}"}}}}"#,
            "only the client itself can fill in ${input:key}",
        ),
        ("{}", "there is no server to run"),
        ("", "bad.json is empty"),
    ] {
        let said = refusal(&home, content);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn every_setting_of_the_manual_is_read() {
    let manual = include_str!("../../../docs/daemon.md");
    let home = Home::with_settings(manual.split("```toml").nth(1).unwrap().split("```").next().unwrap());
    let [documented, default] =
        [mcp_weir::settings::Settings::load(&home.weir_home()).unwrap(), Default::default()];
    assert_eq!(format!("{documented:?}"), format!("{default:?}"));
}

#[test]
fn the_predecessors_file_and_specs_work_and_default_to_lazy() {
    let home = Home::new();
    let entry = json!({"id": "a", "name": "Server A", "transport": "stdio", "command": server(), "args": [], "env": {"PORT": 8080}});
    let file = home.write("servers.json", json!({"servers": [entry], "cacheDir": "/elsewhere"}).to_string());
    let mut client = Client::spawn(home.shim(&["--config", &file]).env("WEIR_LOG_FILE", "log")).opened();
    assert!(client.tool_names().contains(&"describe_tool".to_owned()));
    assert_eq!(client.call_json("whoami", json!({}))["env"]["PORT"], "8080");
    client.finish();
    assert!(home.read("log").contains("cacheDir: ignored, as Weir has one cache"));

    let spec = format!("b:stdio:{}:--name:https://x:8080/p", server());
    assert_eq!(home.session(&["--server", &spec]).call_json("whoami", json!({}))["name"], "https://x:8080/p");
}

#[test]
fn a_clients_own_file_works_as_users_save_it() {
    let home = Home::new();
    let (command, shim) = (json!(server()), json!(crate::support::SHIM));
    let content = format!(
        "\u{feff}{{ // mine\r\n\"theme\": \"dark\", \"Mode\": \"EAGER\", \"mcpServers\": {{\r\n\
         \"a\": {{\"command\": {command}, \"args\": [\"--name\", \"${{WHO}}-${{env:WHO}}-${{UNSET:-x}}\",], \"timeout\": 5}},\r\n\
         \"off\": {{\"command\": \"gone\", \"disabled\": true}},\r\n\
         \"keyless\": {{\"command\": {command}, \"env\": {{\"KEY\": \"${{MISSING_KEY}}\"}}}},\r\n\
         \"self\": {{\"command\": {shim}, \"args\": [\"--config\", \".mcp.json\"]}},\r\n}}}}"
    );
    home.write(".mcp.json", content);
    let mut client = Client::spawn(home.shim(&["--config", ".mcp.json"]).env("WHO", "me")).opened();
    assert_eq!(
        (client.call_json("whoami", json!({}))["name"].clone(), client.tools().len()),
        (json!("me-me-x"), 8)
    );
    wait_until("the missing variable is named", || {
        client.stderr().contains(".mcp.json:5: mcpServers.keyless.env.KEY")
    });
}

#[test]
fn a_servers_keys_beat_the_flags_which_beat_the_top_keys() {
    let home = Home::new();
    let mut own = member("a", &[]);
    (own["mode"], own["include"], own["on-demand"]) = (json!("eager"), json!(["echo", "exit"]), json!(false));
    let file = config(
        &home,
        &[own, member("b", &[])],
        json!({"mode": "lazy", "exclude": "exit", "compress": false}),
    );
    let mut client = home.session(&["--config", &file, "--mode", "search"]);
    assert_eq!(client.tool_names(), ["a_echo", "find_tools", "call_read_tool", "call_tool"]);
    assert!(client.tools()[1]["description"].as_str().unwrap().ends_with("Servers: b"));
    assert_eq!(client.call_json("call_tool", json!({"name": "whoami"}))["name"], "b");
    for hidden in ["exit", "a_exit", "b_exit", "a_whoami"] {
        assert!(client.call_error(hidden, json!({})).starts_with("Unknown tool"));
    }
}
