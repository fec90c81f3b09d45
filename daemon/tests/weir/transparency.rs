//! A bare wrap changes nothing.

use serde_json::json;

use crate::support::{Client, Home, server, text};

#[test]
fn a_call_passes_in_both_eras_and_every_way_of_running() {
    let home = Home::new();
    for flags in [&[][..], &["--standalone"], &["--mode", "lazy"], &["--on-demand"], &["--share"]] {
        for is_modern in [false, true] {
            let mut client =
                home.client(&[flags, &[server(), "--era", "dual"]].concat()).in_era(is_modern).opened();
            assert!(client.tool_names().contains(&"echo".to_owned()));
            assert_eq!(text(&client.call("echo", json!({"a": 1}))), r#"{"a":1}"#);
            assert!(client.finish().success(), "{flags:?}");
        }
    }
}

#[cfg(unix)]
#[test]
fn every_byte_passes_both_ways() {
    let home = Home::new();
    let input: &[u8] =
        b"banner\n\n{ \"id\" : 1234567890123456789012, \"x\":1.50 }\r\n\xff\xfe\n[1,2]\nno ending";
    for flags in [&[][..], &["--standalone"]] {
        let output = home.pipe(&[flags, &["cat"]].concat(), input);
        assert_eq!((&output.stdout[..], &output.stderr[..]), (input, &b""[..]));
    }
}

#[cfg(unix)]
#[test]
fn stderr_and_the_exit_status_are_the_servers() {
    use std::os::unix::process::ExitStatusExt;

    let home = Home::new();
    let output = home
        .pipe(&["sh", "-c", "head -c 300000 /dev/zero >&2; printf 'why\\377' >&2; echo last; exit 7"], "");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"last\n"[..]));
    assert_eq!(output.stderr, [&[0; 300_000][..], b"why\xff"].concat());
    assert_eq!(home.pipe(&["sh", "-c", "kill -USR1 $$"], "").status.signal(), Some(libc::SIGUSR1));
}

#[cfg(unix)]
#[test]
fn the_servers_flags_are_not_read_as_ours() {
    let words = ["run", "-i", "-v", "a:b", "--http", "x", "-h", "--standalone", "--", "--version"];
    let home = Home::new();
    let output = home.pipe(&[&["--name", "n", "printf", "%s\\n"], &words[..]].concat(), "");
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().collect::<Vec<_>>(), words);
    assert!(home.daemon_pid().is_some());
}

#[cfg(unix)]
#[test]
fn the_server_gets_the_shims_environment_directory_and_mask() {
    let home = Home::new();
    let _first =
        Client::spawn(home.shim(&[server()]).env("ONLY_FIRST", "a").env("PATH", "/nowhere")).opened();
    home.write("project/bin/.keep", "");
    std::os::unix::fs::symlink(server(), home.path("project/bin/my-server")).unwrap();
    let mut command = home.shim(&["my-server"]);
    command.env("PATH", "bin").env("TOKEN", "b").current_dir(home.path("project"));
    let expected: serde_json::Map<_, _> = command
        .get_envs()
        .map(|(name, value)| (name.to_str().unwrap().to_owned(), json!(value.unwrap().to_str())))
        .collect();
    let seen = Client::spawn(&mut command).opened().call_json("whoami", json!({}));
    assert_eq!((&seen["env"], &seen["cwd"]), (&json!(expected), &json!(home.path("project"))));

    let script =
        format!("umask 027; ulimit -Sn 321; exec '{}' sh -c 'umask; ulimit -Sn'", crate::support::SHIM);
    assert_eq!(home.command("sh").args(["-c", &script]).output().unwrap().stdout, b"0027\n321\n");
}

#[test]
fn a_missing_command_or_a_bad_option_is_explained() {
    let home = Home::new();
    for (args, code, words) in [
        (&["no-such-server"][..], 127, "cannot start no-such-server: no such command"),
        (&["--mode", "quick", "x"], 2, "possible values: eager, lazy, stub-only, search"),
        (&[], 2, "name a server"),
    ] {
        let output = home.pipe(args, "");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
        assert!(home.weir_text(&["logs", "--errors", "--full"]).contains(words));
    }
}

#[test]
fn help_and_version_need_no_daemon() {
    let home = Home::new();
    assert!(
        String::from_utf8_lossy(&home.pipe(&["--help"], "").stdout)
            .contains("weir-shim [OPTIONS] --http URL")
    );
    assert_eq!(
        String::from_utf8_lossy(&home.pipe(&["-v"], "").stdout).trim(),
        format!("weir {}", weir_proto::VERSION)
    );
    assert_eq!(home.daemon_pid(), None);
}

#[test]
fn weir_run_is_the_shim() {
    let home = Home::new();
    let mut client =
        Client::spawn(home.command(crate::support::WEIR).args(["run", "--mode", "lazy", server()])).opened();
    assert!(client.tool_names().contains(&"describe_tool".to_owned()));
}

#[test]
fn unknown_methods_fields_and_large_numbers_survive_routing() {
    let home = Home::new();
    let params = r#"{"z":12345678901234567890123,"_meta":{"k":1.50},"a":"\u00e9"}"#;
    for flags in [&["--mode", "lazy"][..], &["--share"]] {
        let mut client = home.session(&[flags, &[server()]].concat());
        client.write(format!("{{\"jsonrpc\":\"2.0\",\"id\":9223372036854775807123,\"method\":\"test/echo\",\"params\":{params}}}\r\n"));
        assert_eq!(
            client.line(),
            format!(r#"{{"jsonrpc":"2.0","id":9223372036854775807123,"result":{params}}}"#)
        );
    }
}

#[test]
fn a_banner_passes_a_bare_wrap_and_no_other() {
    let home = Home::new();
    assert_eq!(home.client(&[server(), "--banner", "v1.0"]).line(), "v1.0");
    for flags in [&["--mode", "lazy"][..], &["--on-demand"]] {
        let home = Home::new();
        // The client fails on any line that is not JSON.
        let mut client = home.session(&[flags, &[server(), "--banner", "v1.0"]].concat());
        assert_eq!(text(&client.call("echo", json!({}))), "{}");
        assert!(home.weir_text(&["logs", "--json"]).contains(r#""raw":"v1.0""#), "{flags:?}");
    }
}

#[test]
fn deeply_nested_arrays_harm_nobody() {
    let (home, nested) = (Home::new(), "[".repeat(15_000) + &"]".repeat(15_000));
    let mut client = home.session(&["--on-demand", server(), "--banner", &nested]);
    client.write(format!("{nested}\n"));
    assert_eq!(client.next(|message| message["id"].is_null())["error"]["code"], -32600);
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
}

#[test]
fn a_message_may_arrive_in_any_pieces() {
    let home = Home::new();
    let mut client = home.session(&["--mode", "lazy", "--no-compress", server()]);
    let word = "é€😀".repeat(600_000);
    let request = json!({"jsonrpc": "2.0", "id": "cut", "method": "test/echo", "params": {"word": word}});
    format!("{request}\n").as_bytes().chunks(4099).for_each(|piece| client.write(piece));
    assert!(client.reply(&json!("cut"))["result"]["word"] == word);
}

#[test]
fn a_message_at_the_limit_passes_and_a_larger_one_costs_only_itself() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    client.start_call("big", json!({"bytes": 0}));
    let room = weir_proto::MAX_MESSAGE_BYTES - client.line().len();
    client.start_call("big", json!({"bytes": room}));
    assert_eq!(client.line().len(), weir_proto::MAX_MESSAGE_BYTES);
    assert!(client.call_error("big", json!({"bytes": room + 1})).contains("larger than 128 MiB"));

    client.write(format!(
        "{{\"method\":\"ping\",\"params\":{{\"a\":\"{}\"}},\"id\":\"huge\"}}\n",
        "x".repeat(weir_proto::MAX_MESSAGE_BYTES)
    ));
    assert!(client.reply(&json!("huge"))["error"]["message"].as_str().unwrap().contains("not delivered"));
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
}

#[test]
fn a_slow_reader_holds_back_only_its_own_connection() {
    let home = Home::new();
    let mut slow = home.session(&[server()]);
    let params = json!({"level": "info", "data": "x".repeat(10_000)});
    let flood = slow
        .start_call("notify", json!({"method": "notifications/message", "params": params, "times": 3000}));
    assert_eq!(text(&home.session(&[server()]).call("echo", json!({}))), "{}");
    slow.reply(&flood);
    assert_eq!(slow.unread.len(), 3000);
}

#[test]
fn requests_before_the_end_of_input_are_still_answered() {
    let home = Home::new();
    let input = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}}}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "echo", "arguments": {"args": {"last": true}}}}),
    ];
    let spec = format!("a:stdio:{}", server());
    for args in [&["--mode", "lazy", server()][..], &["--on-demand", server()], &["--server", &spec]] {
        let output = home.pipe(args, input.iter().map(|message| format!("{message}\n")).collect::<String>());
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("last"),
            "{output:?}"
        );
    }
}

#[test]
fn batches_and_broken_lines_are_answered_where_weir_routes() {
    let home = Home::new();
    let mut client = home.session(&["--exclude", "exit", server()]);
    let call =
        |id, name| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}});
    client.send(json!([call("a", "echo"), call("b", "exit")]));
    let mut replies = client.next(|message| message.is_array()).as_array().unwrap().clone();
    replies.sort_by_key(|reply| reply["id"].to_string());
    assert_eq!((text(&replies[0]["result"]), &replies[1]["error"]["code"]), ("{}", &json!(-32602)));
    client.write("{\"id\":\"c\",\"method\":\"ping\",\"params\":{\"n\":NaN}}\n");
    assert_eq!(client.reply(&json!("c"))["error"]["code"], -32700);
}
