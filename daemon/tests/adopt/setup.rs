//! `weir setup`.

use serde_json::{Value, json};

use crate::support::{Client, Home, SHIM, server, text};
use crate::{installed, said};

fn setup(home: &Home, args: &[&str]) -> String {
    let output = installed(home, &[&["setup"], args].concat());
    assert!(output.status.success(), "{}", said(&output));
    said(&output)
}

fn parsed(home: &Home, name: &str) -> Value {
    serde_json::from_str(&home.read(name)).unwrap()
}

/// What setup makes of one entry in Cursor's file, and what it says.
fn wrapped(entry: &Value) -> (Value, String) {
    let home = Home::new();
    home.write(".cursor/mcp.json", json!({"mcpServers": {"s": entry}}).to_string());
    let said = setup(&home, &["--yes"]);
    (parsed(&home, ".cursor/mcp.json")["mcpServers"]["s"].clone(), said)
}

fn words(args: &Value) -> String {
    args.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_clients_file_is_found_wrapped_once_and_restored_exactly() {
    let applications = if cfg!(windows) {
        "AppData/Roaming"
    } else if cfg!(target_os = "macos") {
        "Library/Application Support"
    } else {
        ".config"
    };
    let entry = json!({"s": {"command": "srv", "args": []}});
    let files = [
        (
            ".claude.json".to_owned(),
            json!({"numStartups": 3, "projects": {"/p": {"mcpServers": entry}}}).to_string(),
            "eager",
        ),
        (
            format!("{applications}/Claude/claude_desktop_config.json"),
            json!({"mcpServers": entry}).to_string(),
            "lazy",
        ),
        (".codex/config.toml".to_owned(), "[mcp_servers.s]\ncommand = \"srv\"\n".to_owned(), "eager"),
        (".cursor/mcp.json".to_owned(), json!({"mcpServers": entry}).to_string(), "lazy"),
        (
            format!("{applications}/Code/User/mcp.json"),
            json!({"servers": entry, "inputs": []}).to_string(),
            "lazy",
        ),
        (".gemini/settings.json".to_owned(), json!({"mcpServers": entry}).to_string(), "lazy"),
        (
            ".config/opencode/opencode.json".to_owned(),
            json!({"mcp": {"servers": {"s": {"type": "local", "command": ["srv"]}}}}).to_string(),
            "lazy",
        ),
        (".codeium/windsurf/mcp_config.json".to_owned(), json!({"mcpServers": entry}).to_string(), "lazy"),
        (
            ".config/zed/settings.json".to_owned(),
            json!({"context_servers": {"s": {"command": {"path": "srv"}}}}).to_string(),
            "lazy",
        ),
    ];
    let home = Home::new();
    files.iter().for_each(|(name, content, _)| drop(home.write(name, content)));
    let contents = || files.each_ref().map(|(name, ..)| home.read(name));
    let originals = contents();
    assert!(setup(&home, &[]).contains("run this with --yes") && contents() == originals);

    setup(&home, &["--yes"]);
    let changed = contents();
    for (text, (name, _, mode)) in changed.iter().zip(&files) {
        let squeezed: String = text.split_whitespace().collect();
        assert!(
            squeezed.contains(&format!(r#""--name","s","--mode","{mode}","--","srv"]"#))
                && text.contains("weir-shim"),
            "{name}: {text}"
        );
    }
    assert!(setup(&home, &["--yes"]).contains("nothing to change") && contents() == changed);
    setup(&home, &["--undo"]);
    assert_eq!(contents(), originals);
    assert!(setup(&home, &["--undo"]).contains("nothing to undo"));
}

#[test]
fn a_wrapped_entry_works() {
    let (entry, _) = wrapped(&json!({"command": server(), "args": ["--name", "inner"]}));
    let home = Home::new();
    let args = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut client = Client::spawn(home.command(entry["command"].as_str().unwrap()).args(args)).opened();
    assert!(text(&client.call("whoami", json!({}))).contains("inner"));
    assert_eq!(home.weir_json(&["status"])["servers"][0]["name"], "s");
}

#[test]
fn comments_layout_and_placeholders_stay() {
    let home = Home::new();
    let json = "\u{feff}{\r\n\t// mine\r\n\t\"servers\": {\r\n\t\t\"s\": {\r\n\t\t\t\"command\": \"srv\", // why\r\n\t\t\t\"args\": [\r\n\t\t\t\t\"${input:dir}\", /* where */\r\n\t\t\t],\r\n\t\t},\r\n\t},\r\n}\r\n";
    let toml = "# top\r\n[mcp_servers.s] # mine\r\ncommand  = 'srv' # why\r\nargs = [\r\n  # where\r\n  '/a',\r\n]\r\n\r\n[mcp_servers.s.env]\r\nA = '1'\r\n";
    home.write("p/.vscode/mcp.json", json);
    home.write("p/.codex/config.toml", toml);
    setup(&home, &["--yes", "p/.vscode/mcp.json", "p/.codex/config.toml"]);
    let added = |mode: &str, indent: &str| {
        ["--name", "s", "--mode", mode, "--", "srv"].map(|word| format!("{indent}\"{word}\",\r\n")).concat()
    };
    let expected = json
        .replace("\"srv\"", "\"weir-shim\"")
        .replace("[\r\n", &format!("[\r\n{}", added("lazy", "\t\t\t\t")));
    assert_eq!(home.read("p/.vscode/mcp.json"), expected);
    let expected = toml
        .replace("'srv'", "\"weir-shim\"")
        .replace("= [\r\n", &format!("= [\r\n{}", added("eager", "  ")));
    assert_eq!(home.read("p/.codex/config.toml"), expected);
}

#[test]
fn a_string_of_several_lines_keeps_its_endings_in_a_file_that_mixes_them() {
    let home = Home::new();
    let string = "notes = \"\"\"one\ntwo\r\nthree\"\"\"";
    let original = format!("{string}\r\n[mcp_servers.s]\r\ncommand = \"srv\"\n");
    home.write(".codex/config.toml", &original);
    setup(&home, &["--yes"]);
    let now = home.read(".codex/config.toml");
    assert!(now.starts_with(string) && now.contains("weir-shim"), "{now:?}");
    setup(&home, &["--undo"]);
    assert_eq!(home.read(".codex/config.toml"), original);
}

#[test]
fn the_flags_suit_the_server() {
    for (command, flags) in [
        ("npx -y @scope/server@1.2", "--mode lazy --on-demand"),
        ("docker run -i image", "--mode lazy --on-demand"),
        ("uvx mcp-server-time==1.0", "--mode lazy --on-demand --share=global"),
        ("cmd /c npx -y @modelcontextprotocol/server-filesystem .", "--mode lazy --on-demand --share"),
        ("uvx --from git+https://host/fork mcp-server-time", "--mode lazy --on-demand"),
        ("npx tsx src/server.ts", "--mode lazy"),
        ("./node_modules/.bin/tsx src/server.ts", "--mode lazy"),
        ("uvx --from . my-server", "--mode lazy"),
        ("node ${workspaceFolder}/build/index.js", "--mode lazy"),
        ("./mcp-server-time", "--mode lazy"),
    ] {
        let all: Vec<&str> = command.split(' ').collect();
        let (entry, _) = wrapped(&json!({"command": all[0], "args": all[1..]}));
        assert_eq!(words(&entry["args"]), format!("--name s {flags} -- {command}"));
    }
    assert!(
        words(&wrapped(&json!({"command": "srv", "includeTools": ["a"]})).0["args"]).contains("--mode eager")
    );
}

#[test]
fn the_predecessors_entries_are_converted() {
    let (entry, _) = wrapped(
        &json!({"command": "/usr/local/bin/tumiki-proxy", "args": ["npx", "srv"], "env": {"TUMIKI_LOG_FILE": "a.log"}}),
    );
    assert_eq!(
        entry,
        json!({"command": SHIM, "args": ["--name", "s", "npx", "srv"], "env": {"TUMIKI_LOG_FILE": "a.log"}})
    );
    let (entry, _) =
        wrapped(&json!({"command": "npx", "args": ["-y", "mcp-lazy-proxy@0.2.0", "--config", "c.json"]}));
    assert_eq!(entry, json!({"command": SHIM, "args": ["--name", "s", "--config", "c.json"]}));
}

#[test]
fn a_remote_entrys_key_travels_in_a_variable_and_no_other_key_joins_it() {
    let headers = json!({"Authorization": "Bearer canary-canary-1", "X-Team": "${env:TEAM}"});
    let (entry, said) =
        wrapped(&json!({"type": "sse", "url": "https://example.com/sse", "headers": headers}));
    let args = "--name s --mode lazy --on-demand --sse --header-env Authorization=WEIR_HEADER_AUTHORIZATION --header-env X-Team=WEIR_HEADER_X_TEAM --http https://example.com/sse";
    assert_eq!(
        (words(&entry["args"]), &entry["type"], entry.get("url")),
        (args.to_owned(), &json!("stdio"), None)
    );
    assert_eq!(
        entry["env"],
        json!({"WEIR_HEADER_AUTHORIZATION": "Bearer canary-canary-1", "WEIR_HEADER_X_TEAM": "${env:TEAM}"})
    );
    assert!(!said.contains("canary"), "{said}");

    let home = Home::new();
    home.write(
        ".codex/config.toml",
        "[mcp_servers.s]\nurl = \"https://example.com/mcp\"\nbearer_token_env_var = \"MY_TOKEN\"\n",
    );
    setup(&home, &["--yes"]);
    let entry =
        &toml_edit::de::from_str::<Value>(&home.read(".codex/config.toml")).unwrap()["mcp_servers"]["s"];
    assert!(
        words(&entry["args"]).ends_with("--bearer-env MY_TOKEN --http https://example.com/mcp")
            && entry["env_vars"] == json!(["MY_TOKEN"])
    );
}

#[test]
fn an_entry_that_would_stop_working_or_leak_is_left_alone_with_the_reason() {
    let key = json!({"X-Api-Key": "k"});
    for (entry, reason) in [
        (json!({"url": "https://example.com/mcp"}), "the client's own sign-in"),
        (
            json!({"url": "https://example.com/mcp", "headers": key, "oauth": {"clientId": "c"}}),
            "the client's own sign-in",
        ),
        (json!({"url": "https://example.com/mcp?token=abc", "headers": key}), "a secret in its URL"),
        (json!({"url": "https://example.com/${env:PATH_KEY}", "headers": key}), "a secret in its URL"),
        (
            json!({"type": "ws", "url": "wss://example.com", "headers": key}),
            "a transport that Weir does not speak",
        ),
        (json!({"url": "https://example.com/mcp", "headers": {"Authorization": null}}), "is not text"),
        (json!({"command": "srv", "sandboxEnabled": true}), "the client's sandbox"),
        (json!({"command": "npx -y srv"}), "its arguments inside"),
    ] {
        let (after, said) = wrapped(&entry);
        assert!(after == entry && said.contains(reason), "{entry}: {said}");
    }
}

#[test]
fn a_teams_file_gets_no_path_of_this_machine() {
    let home = Home::new();
    let original = json!({"mcpServers": {"s": {"command": "srv"}}}).to_string();
    home.write(".mcp.json", &original);
    let unreachable =
        home.command(crate::support::WEIR).env("PATH", "").args(["setup", "--yes"]).output().unwrap();
    assert!(said(&unreachable).contains("first on PATH") && home.read(".mcp.json") == original);
    setup(&home, &["--yes"]);
    assert_eq!(parsed(&home, ".mcp.json")["mcpServers"]["s"]["command"], "weir-shim");
}

#[test]
fn undo_keeps_later_edits_even_across_two_runs() {
    let home = Home::new();
    let file = ".cursor/mcp.json";
    let remote = json!({"url": "https://example.com/mcp", "headers": {"Authorization": "Bearer k"}});
    home.write(
        file,
        json!({"mcpServers": {"a": {"command": "a"}, "b": {"command": "b", "args": ["1"]}, "r": remote}})
            .to_string(),
    );
    setup(&home, &["--yes"]);
    let mut edited = parsed(&home, file);
    edited["mcpServers"]["a"]["env"] = json!({"NEW": "1"});
    edited["mcpServers"]["b"]["args"].as_array_mut().unwrap().push(json!("2"));
    edited["mcpServers"]["c"] = json!({"command": "c"});
    home.write(file, format!("// a note\n{edited}"));
    setup(&home, &["--yes"]);
    setup(&home, &["--undo"]);
    let restored = home.read(file);
    let servers = json!({"a": {"command": "a", "env": {"NEW": "1"}}, "b": {"command": "b", "args": ["1", "2"]}, "r": remote, "c": {"command": "c"}});
    assert_eq!(
        serde_json::from_str::<Value>(restored.strip_prefix("// a note\n").unwrap()).unwrap()["mcpServers"],
        servers
    );
}

#[test]
fn undo_reads_back_entries_that_were_renamed_rekeyed_or_wrapped_elsewhere() {
    let (home, teammate) = (Home::new(), Home::new());
    let remote = |key: &str| json!({"type": "http", "url": "https://example.com/mcp", "headers": {"Authorization": key}});
    home.write(
        ".mcp.json",
        json!({"mcpServers": {"a": {"command": "a", "args": ["1"]}, "r": remote("old-key")}}).to_string(),
    );
    setup(&home, &["--yes"]);
    let edited = home.read(".mcp.json").replacen("\"a\":", "\"b\":", 1).replace("old-key", "new-key");
    for home in [&home, &teammate] {
        home.write(".mcp.json", &edited);
        setup(home, &["--undo"]);
        assert_eq!(
            parsed(home, ".mcp.json")["mcpServers"],
            json!({"b": {"command": "a", "args": ["1"]}, "r": remote("new-key")})
        );
    }
    // Without Weir, the hidden tools would be back.
    home.write(".mcp.json", edited.replace("\"--\"", "\"--exclude\",\"delete_*\",\"--\""));
    let refused = installed(&home, &["setup", "--undo"]);
    assert!(
        !refused.status.success()
            && said(&refused).contains("--exclude")
            && home.read(".mcp.json").contains("delete_*")
    );
}

#[test]
fn the_diff_hides_secrets_and_nothing_else() {
    let (_, said) = wrapped(
        &json!({"command": "srv", "args": ["--api-key", "canary-canary", "/data"], "env": {"TOKEN": "${env:T}"}}),
    );
    assert!(!said.contains("canary") && said.contains("/data") && said.contains("${env:T}"), "{said}");
    let (_, said) = wrapped(
        &json!({"url": "https://example.com/mcp", "headers": {"Authorization": "Bearer canary-canary"}}),
    );
    assert!(said.contains("Authorization=WEIR_HEADER_AUTHORIZATION") && said.contains("--http"), "{said}");
}

#[test]
fn a_shim_that_has_moved_is_replaced() {
    let gone = std::env::temp_dir().join("gone/weir-shim");
    assert_eq!(
        wrapped(&json!({"command": gone, "args": ["srv"]})).0,
        json!({"command": SHIM, "args": ["srv"]})
    );
}

#[test]
fn a_file_that_does_not_parse_is_refused_and_the_others_are_done() {
    let home = Home::new();
    let broken = "{\"mcpServers\": {\n\"s\": {\"command\": \"srv\" \"args\": []}}}";
    home.write(".cursor/mcp.json", broken);
    home.write(".gemini/settings.json", json!({"mcpServers": {"s": {"command": "srv"}}}).to_string());
    let output = installed(&home, &["setup", "--yes"]);
    assert!(!output.status.success() && said(&output).contains("mcp.json:2:"), "{}", said(&output));
    assert!(
        home.read(".cursor/mcp.json") == broken && home.read(".gemini/settings.json").contains("weir-shim")
    );
}

#[cfg(unix)]
#[test]
fn a_link_and_the_files_mode_stay_and_the_backup_is_private() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new();
    let original = json!({"mcpServers": {"s": {"command": "srv"}}}).to_string();
    let real = home.write("dotfiles/claude.json", &original);
    std::fs::set_permissions(&real, std::fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&real, home.path(".claude.json")).unwrap();
    let backup =
        serde_json::from_str::<Value>(&setup(&home, &["--yes", "--json"])).unwrap()["changed"][0]["backup"]
            .as_str()
            .unwrap()
            .to_owned();
    let mode = |path: &str| std::fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert!(
        home.path(".claude.json").is_symlink() && home.read("dotfiles/claude.json").contains("weir-shim")
    );
    assert_eq!(
        (mode(&real), mode(&backup), std::fs::read_to_string(&backup).unwrap()),
        (0o640, 0o600, original)
    );
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_client_writes_while_the_user_reads_the_diff_is_kept() {
    use std::io::Write;
    use std::os::fd::FromRawFd;

    let home = Home::new();
    let state =
        |starts: u32| json!({"numStartups": starts, "mcpServers": {"s": {"command": "srv"}}}).to_string();
    home.write(".claude.json", state(1));
    let (mut keyboard, mut terminal) = (0, 0);
    // SAFETY: the call fills in two descriptors, which nothing else owns.
    let (mut keyboard, terminal) = unsafe {
        assert_eq!(
            libc::openpty(
                &raw mut keyboard,
                &raw mut terminal,
                std::ptr::null_mut(),
                std::ptr::null(),
                std::ptr::null()
            ),
            0
        );
        (std::fs::File::from_raw_fd(keyboard), std::fs::File::from_raw_fd(terminal))
    };
    let prompt = std::fs::File::create(home.path("prompt")).unwrap();
    let mut running = home
        .command(crate::support::WEIR)
        .arg("setup")
        .stdin(terminal)
        .stdout(std::process::Stdio::null())
        .stderr(prompt)
        .spawn()
        .unwrap();
    crate::support::wait_until("the user is asked", || home.read("prompt").contains("[y/N]"));
    home.write(".claude.json", state(2));
    keyboard.write_all(b"y\n").unwrap();
    assert!(running.wait().unwrap().success());
    let after = parsed(&home, ".claude.json");
    assert_eq!((&after["numStartups"], &after["mcpServers"]["s"]["command"]), (&json!(2), &json!(SHIM)));
}

#[test]
fn arguments_that_are_all_commented_out_stay() {
    for (name, content) in [
        (
            ".cursor/mcp.json",
            "{\"mcpServers\": {\"s\": {\"command\": \"srv\", \"args\": [\n  // \"--verbose\"\n]}}}",
        ),
        (".codex/config.toml", "[mcp_servers.s]\ncommand = \"srv\"\nargs = [\n  # \"--verbose\"\n]\n"),
    ] {
        let home = Home::new();
        home.write(name, content);
        setup(&home, &["--yes"]);
        let now = home.read(name);
        assert!(now.contains("weir-shim") && now.contains("\"--verbose\""), "{now}");
    }
}
