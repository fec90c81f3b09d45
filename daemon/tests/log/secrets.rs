//! No secret reaches anything that Weir writes or shows, and the traffic itself is left alone.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::logs;
use crate::support::{Client, Home, server};

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] })
        .filter(|path| path.is_file())
        .collect()
}

#[test]
fn a_canary_in_every_input_is_in_no_output() {
    let home = Home::new();
    let words = [
        ["--api-key", "canary-in-flag"],
        ["-e", "DB_PASSWORD=canary-in-variable-argument"],
        ["--url", "https://me:canary-in-userinfo@example.com/x?access_token=canary-in-query"],
        ["--header", "Authorization: Bearer canary-in-header"],
    ];
    let mut shim = home.shim(&[&[server()], words.as_flattened()].concat());
    let variables = [("SERVICE_TOKEN", "canary-in-environment"), ("TUMIKI_LOG_FILE", ".weir/named.log")];
    let mut client = Client::spawn(shim.envs(variables)).opened();
    client.tools();

    let bare =
        "canary-in-flag canary-in-variable-argument canary-in-userinfo canary-in-query canary-in-header";
    let arguments = json!({"password": "canary-in-argument", "back": "http://localhost/cb?code=canary-in-code", "bare": bare});
    assert_eq!(client.call_json("echo", arguments.clone()), arguments, "the traffic is never masked");
    assert!(client.call("whoami", json!({})).to_string().contains("canary-in-environment"));
    let mut outputs: Vec<String> =
        ["status", "report"].map(|verb| home.weir_json(&[verb]).to_string()).into();
    client.start_call("exit", json!({"code": 1, "stderr": format!("failed with {bare}")}));
    client.wait();

    outputs.extend(
        [&["logs", "--full"][..], &["export", "--format", "csv"], &["report"]]
            .map(|args| home.weir_text(args)),
    );
    outputs.extend(["/v1/logs", "/v1/metrics"].map(|path| home.api("GET", path, "").1));
    assert!(outputs[2].contains("failed with [masked] [masked]"), "{}", outputs[2]);
    let files = files_in(&home.path(".weir"));
    outputs
        .extend(files.iter().map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()));
    for output in outputs {
        assert!(!output.contains("canary"), "{output}");
    }
    #[cfg(unix)]
    for file in files.iter().filter(|file| !file.starts_with(home.path(".weir/cache"))) {
        let mode = std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap());
        assert_eq!(mode & 0o077, 0, "{}", file.display());
    }
}

#[test]
fn a_schema_that_names_a_password_stays_readable() {
    let home = Home::new();
    let schema =
        json!({"type": "object", "properties": {"password": {"type": "string", "description": "Yours"}}});
    let tools = json!([{"name": "login", "inputSchema": schema}]);
    home.session(&[server(), "--tools", &home.write("tools.json", tools.to_string())]).tools();
    assert_eq!(logs(&home, &["--method", "tools/list"])[1]["message"]["result"]["tools"], tools);
}

#[test]
fn masking_can_be_turned_off_for_one_connection() {
    let home = Home::new();
    for (mask, logged) in [("0", "hunter2"), ("1", "[masked]")] {
        let mut client = Client::spawn(home.shim(&[server()]).env("WEIR_LOG_MASK", mask)).opened();
        client.call("echo", json!({"password": "hunter2"}));
        let request = &logs(&home, &["--tool", "echo", "--type", "request", "-n", "1"])[0];
        assert_eq!(request["message"]["params"]["arguments"]["password"], logged);
    }
}
