//! Starting from the cache, and starting again.

use serde_json::json;

#[cfg(unix)]
use crate::plain_tools;
use crate::support::{Client, Home, server, text, wait_until};

const LISTS: [&str; 4] = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"];

fn on_demand(home: &Home, args: &[&str]) -> Client {
    home.client(&[&["--on-demand", server(), "--record", "seen"], args].concat())
}

#[test]
fn the_opening_and_every_list_come_from_the_cache_until_the_first_real_request() {
    for is_modern in [false, true] {
        let home = Home::new();
        let greet = || {
            let mut client = on_demand(&home, &["--era", "dual"]).in_era(is_modern);
            let answers = (client.open(), LISTS.map(|method| client.result(method, json!({}))));
            (client, answers)
        };
        let (_, live) = greet();
        home.weir_text(&["stop"]);
        let (mut client, cached) = greet();
        if is_modern {
            client.start("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
            client.expect("notifications/subscriptions/acknowledged");
        } else {
            client.result("ping", json!({}));
            client.result("logging/setLevel", json!({"level": "error"}));
        }
        assert_eq!((cached, home.starts("seen").len()), (live, 1));
        assert_eq!(home.weir_json(&["status"])["servers"][0]["state"], "idle");

        let pid = client.server_pid();
        let methods: Vec<_> = home
            .recorded("seen")
            .into_iter()
            .filter(|(of, _)| *of == pid)
            .map(|(_, message)| message["method"].clone())
            .collect();
        let expected: &[&str] = if is_modern {
            &["server/discover", "subscriptions/listen"]
        } else {
            &["initialize", "notifications/initialized", "logging/setLevel"]
        };
        assert_eq!(methods[1..=expected.len()], *expected);
        client.tools();
        assert!(client.unread.is_empty(), "{:?}", client.unread);
    }
}

#[test]
fn a_probe_that_failed_once_is_answered_from_the_cache() {
    let home = Home::new();
    for _ in 0..2 {
        let mut client = on_demand(&home, &[]).in_era(true);
        assert_eq!(client.request("server/discover", json!({}))["error"]["code"], -32601);
        assert_eq!(client.in_era(false).opened().tools().len(), 8);
    }
    assert_eq!(home.starts("seen").len(), 1);
}

#[test]
fn the_key_covers_what_may_change_the_answer_and_holds_no_secret() {
    let home = Home::new();
    home.write("script.js", "one");
    home.write("other/.keep", "");
    let (record, script) = (home.path("seen"), home.path("script.js"));
    let args = ["--on-demand", server(), "--record", record.to_str().unwrap(), script.to_str().unwrap()];
    let starts = |change: &dyn Fn(&mut std::process::Command), capabilities| {
        let (before, mut command) = (home.starts("seen").len(), home.shim(&args));
        change(command.env("API_TOKEN", "canary-canary-canary"));
        Client::spawn(&mut command).able_to(capabilities).opened().tools();
        home.starts("seen").len() - before
    };
    assert_eq!(starts(&|_| {}, json!({})), 1);
    assert_eq!(
        starts(
            &|command| _ = command.env("TERM_SESSION_ID", "2").env("CLAUDE_CODE_SESSION_ID", "3"),
            json!({})
        ),
        0
    );
    assert_eq!(starts(&|command| _ = command.env("API_TOKEN", "another"), json!({})), 1);
    assert_eq!(starts(&|command| _ = command.current_dir(home.path("other")), json!({})), 1);
    assert_eq!(starts(&|_| {}, json!({"sampling": {}})), 1);
    home.write("script.js", "longer");
    assert_eq!(starts(&|_| {}, json!({})), 1);
    home.weir_text(&["stop"]);
    assert!(
        !String::from_utf8_lossy(&std::fs::read(home.path(".weir/cache/db")).unwrap()).contains("canary")
    );
}

/// Gives the server its tools by a name that is not a file argument, so the cache cannot know of a change.
#[cfg(unix)]
pub fn with_hidden_tools(home: &Home, flags: &[&str]) -> Client {
    let script = format!("exec '{}' --era dual --record seen --tools tools.json", server());
    home.client(&[flags, &["--name", "srv", "sh", "-c", &script]].concat())
}

#[cfg(unix)]
#[test]
fn a_real_start_refreshes_the_cache_and_tells_of_a_real_change() {
    for is_modern in [false, true] {
        let home = Home::new();
        let open = || with_hidden_tools(&home, &["--on-demand"]).in_era(is_modern).opened();
        home.write("tools.json", plain_tools(&["a", "b"]));
        open().tools();
        home.write("tools.json", plain_tools(&["c", "d"]));
        let mut client = open();
        if is_modern {
            client.start("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
        }
        assert_eq!(client.tool_names(), ["a", "b"]);
        client.call("echo", json!({}));
        client.expect("notifications/tools/list_changed");
        assert_eq!(
            (open().tool_names(), home.starts("seen").len()),
            (vec!["c".to_owned(), "d".to_owned()], 2)
        );
    }
}

#[test]
fn the_call_that_starts_a_server_waits_until_that_has_its_roots() {
    let home = Home::new();
    let open =
        || on_demand(&home, &["--on-initialized", "roots/list"]).able_to(json!({"roots": {}})).opened();
    open().tools();
    let mut client = open();
    let call = client.start_call("echo", json!({}));
    let question = client.expect("roots/list");
    client.tools();
    client.answer(&question, json!({"roots": []}));
    client.reply(&call);
    let seen = home.recorded("seen");
    let place = |key: &str| seen.iter().rposition(|(_, message)| message.to_string().contains(key)).unwrap();
    assert!(place("\"roots\":[]") < place("tools/call"));
}

#[test]
fn a_server_that_dies_is_explained_and_started_again() {
    let home = Home::new();
    let mut client = Client::spawn(
        home.shim(&["--on-demand", server(), "--record", "seen"]).env("DB_PASSWORD", "canary-canary"),
    )
    .opened();
    let (first, bystander) = (client.server_pid(), client.start_call("echo", json!({"after": "never"})));
    let error = client.call_error(
        "exit",
        json!({"code": 3, "stderr": format!("{}\nbad login canary-canary", "noise\n".repeat(50_000))}),
    );
    assert!(
        error.contains("exit status 3") && error.contains("bad login") && error.contains("unknown"),
        "{error}"
    );
    assert!(!error.contains("canary") && error.len() < 3000);
    assert!(client.reply(&bystander)["error"].is_object());
    assert_ne!(client.server_pid(), first);
    assert_eq!(
        (home.received("seen", "initialize").len(), home.received("seen", "tools/call").len()),
        (2, 4)
    );
}

#[cfg(unix)]
#[test]
fn a_server_that_never_starts_gives_each_request_its_reason() {
    let home = Home::new();
    let mut client = home.client(&["--on-demand", "sh", "-c", "echo 'set API_URL' >&2; exit 1"]);
    for _ in 0..3 {
        let error = client.request("initialize", json!({}))["error"]["message"].to_string();
        assert!(error.contains("exit status 1") && error.contains("set API_URL"), "{error}");
    }
    assert_eq!(home.weir_json(&["cache"])["entries"], json!([]));
}

#[test]
fn a_slow_start_is_shared_by_all_who_wait_and_has_a_deadline() {
    let home = Home::new();
    let args = ["--share", server(), "--record", "seen", "--gate", "go"];
    let mut clients = [home.client(&args), home.client(&args)];
    let openings = clients.each_mut().map(|client| client.start("initialize", json!({})));
    wait_until("both are connected", || {
        home.daemon_pid().is_some() && home.weir_json(&["status"])["connections"][1].is_object()
    });
    assert_eq!(text(&home.session(&["--on-demand", server()]).call("echo", json!({}))), "{}");
    home.write("go", "");
    clients
        .iter_mut()
        .zip(&openings)
        .for_each(|(client, id)| assert!(client.reply(id)["result"].is_object()));
    assert_eq!(home.starts("seen").len(), 1);

    let impatient = Home::with_settings("[daemon]\nstart_deadline = \"100ms\"");
    let reply = on_demand(&impatient, &["--gate", "never"]).request("initialize", json!({}));
    assert!(reply["error"]["message"].as_str().unwrap().contains("did not answer its opening within 100ms"));
}

#[test]
fn a_slow_start_does_not_hold_up_what_the_cache_can_answer() {
    let home = Home::new();
    let open = || on_demand(&home, &["--gate", "go.out"]).opened();
    home.write("go.out", "");
    open().tools();
    std::fs::remove_file(home.path("go.out")).unwrap();
    let mut client = open();
    let call = client.start_call("echo", json!({}));
    wait_until("the server is starting", || home.starts("seen").len() == 2);
    client.result("ping", json!({}));
    assert_eq!((client.tools().len(), open().tools().len()), (8, 8));
    home.write("go.out", "");
    assert!(client.reply(&call)["result"].is_object());
}

#[test]
fn a_reply_that_is_a_servers_last_act_arrives() {
    let home = Home::new();
    let result = json!({"content": [{"type": "text", "text": "x".repeat(200_000)}]});
    for flags in [&[][..], &["--on-demand"], &["--share"]] {
        let mut client = home.session(&[flags, &[server()]].concat());
        assert!(client.call("exit", json!({"code": 1, "result": result})) == result, "{flags:?}");
    }
}

#[test]
fn a_client_of_another_protocol_version_is_not_answered_from_the_cache_or_by_a_shared_process() {
    for flag in ["--on-demand", "--share"] {
        let home = Home::new();
        let _clients = ["2025-11-25", "2025-03-26", "2025-11-25"].map(|version| {
            let mut client = home.client(&[flag, server(), "--record", "seen"]);
            let opening =
                client.result("initialize", json!({"protocolVersion": version, "capabilities": {}}));
            assert_eq!(opening["protocolVersion"], version);
            client
        });
        assert_eq!(home.starts("seen").len(), 2);
    }
}

#[test]
fn a_stream_that_the_server_fails_is_ended_for_resources_and_opened_again_for_lists() {
    let home = Home::new();
    let mut client = on_demand(&home, &["--era", "modern"]).in_era(true).opened();
    let [_, resources] = [json!({"promptsListChanged": true}), json!({"resourceSubscriptions": ["a://x"]})]
        .map(|filter| {
            let stream = client.start("subscriptions/listen", json!({"notifications": filter}));
            client.expect("notifications/subscriptions/acknowledged");
            stream
        });
    client.call("end_streams", json!({}));
    assert_eq!(client.reply(&resources)["error"]["message"], "The stream broke");
    client.tools();
    client.call("notify", json!({"method": "notifications/prompts/list_changed"}));
    client.expect("notifications/prompts/list_changed");
}
