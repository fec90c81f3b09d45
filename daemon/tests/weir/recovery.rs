//! The shim outlives the daemon.

use serde_json::json;

use crate::support::{Client, Home, WEIR, is_running, server, signal, text, wait_until};

fn kill_daemon(home: &Home) {
    let pid = home.daemon_pid().unwrap();
    signal(pid, libc::SIGKILL);
    wait_until("a shim has started the next daemon", || home.daemon_pid().is_some_and(|next| next != pid));
}

fn start_held_call(home: &Home, client: &mut Client) -> serde_json::Value {
    let before = home.received("seen", "tools/call").len();
    let id = client.start_call("echo", json!({"after": "go"}));
    wait_until("the call has arrived", || home.received("seen", "tools/call").len() > before);
    id
}

#[test]
fn a_killed_daemon_costs_the_pending_call_and_nothing_else() {
    for flags in [&[][..], &["--mode", "lazy"], &["--share", "--on-demand"]] {
        let home = Home::new();
        let mut client = home.session(&[flags, &[server(), "--record", "seen"]].concat());
        client.result("resources/subscribe", json!({"uri": "a://kept"}));
        client.result("resources/subscribe", json!({"uri": "a://dropped"}));
        client.result("resources/unsubscribe", json!({"uri": "a://dropped"}));
        client.result("logging/setLevel", json!({"level": "error"}));
        let lost = start_held_call(&home, &mut client);
        kill_daemon(&home);
        assert!(client.reply(&lost)["error"]["message"].as_str().unwrap().contains("outcome is unknown"));

        let new = client.server_pid();
        let seen =
            home.recorded("seen").into_iter().filter(|(pid, message)| *pid == new && message.is_object());
        let mut replayed: Vec<String> =
            seen.map(|(_, message)| format!("{} {}", message["method"], message["params"]["uri"])).collect();
        replayed.retain(|line| !line.contains("/list"));
        let expected = [
            "initialize",
            "notifications/initialized",
            "resources/subscribe",
            "logging/setLevel",
            "tools/call",
        ];
        assert_eq!(replayed.len(), expected.len(), "{replayed:?}");
        assert!(
            replayed.iter().zip(expected).all(|(line, method)| line.contains(method))
                && replayed[2].contains("kept"),
            "{replayed:?}"
        );
        assert!(client.unread.is_empty(), "{:?}", client.unread);
        wait_until("the old server has ended", || !is_running(home.starts("seen")[0]));
    }
}

#[test]
fn a_stream_stays_open_across_a_killed_daemon() {
    let home = Home::new();
    let mut client = home.client(&[server(), "--era", "modern"]).in_era(true).opened();
    let stream = client.start("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    client.expect("notifications/subscriptions/acknowledged");
    kill_daemon(&home);
    client.call("notify", json!({"method": "notifications/tools/list_changed"}));
    assert_eq!(
        client.expect("notifications/tools/list_changed")["params"]["_meta"]
            [weir_proto::mcp::meta::SUBSCRIPTION],
        stream
    );
    assert!(client.unread.is_empty(), "{:?}", client.unread);
}

#[test]
fn after_a_killed_daemon_a_client_hears_of_the_lists_that_differ_and_of_no_other() {
    let words = [server(), "--era", "dual", "--tools", "tools.out"];
    for flags in [&[][..], &["--mode", "stub-only", "--no-compress"], &["--on-demand"]] {
        for is_modern in [false, true] {
            let home = Home::new();
            home.write("tools.out", crate::plain_tools(&["echo"]));
            let mut client = home.client(&[flags, &words].concat()).in_era(is_modern).opened();
            if is_modern {
                let filter = json!({"toolsListChanged": true, "promptsListChanged": true});
                client.start("subscriptions/listen", json!({"notifications": filter}));
                client.expect("notifications/subscriptions/acknowledged");
            }
            client.tools();
            client.result("prompts/list", json!({}));
            kill_daemon(&home);
            client.call("echo", json!({}));
            assert!(client.unread.is_empty(), "{flags:?}: {:?}", client.unread);

            home.write("tools.out", crate::plain_tools(&["echo", "new"]));
            kill_daemon(&home);
            client.call("echo", json!({}));
            client.expect("notifications/tools/list_changed");
            assert_eq!(client.tool_names(), ["echo", "new"]);
            assert!(!format!("{:?}", client.unread).contains("prompts"));
        }
    }
}

#[test]
fn a_client_that_read_a_list_in_pages_is_told_to_read_it_again() {
    let home = Home::new();
    let mut client = home.session(&[server(), "--page", "5"]);
    let cursor = client.result("tools/list", json!({}))["nextCursor"].take();
    client.result("tools/list", json!({"cursor": cursor}));
    kill_daemon(&home);
    client.expect("notifications/tools/list_changed");
}

#[test]
fn an_unanswered_handshake_is_simply_sent_again() {
    let home = Home::new();
    let mut client = home.client(&[server(), "--record", "seen", "--gate", "go"]);
    let opening = client.start("initialize", json!({"protocolVersion": "2025-11-25"}));
    wait_until("the server has started", || home.starts("seen").len() == 1);
    kill_daemon(&home);
    home.write("go", "");
    assert_eq!(client.reply(&opening)["result"]["protocolVersion"], "2025-11-25");
}

#[test]
fn an_answer_to_the_old_server_never_reaches_the_new_one() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    let lost = client.start_call("ask", json!({"method": "elicitation/create"}));
    let old = client.expect("elicitation/create");
    kill_daemon(&home);
    client.reply(&lost);
    let call = client.start_call("ask", json!({"method": "elicitation/create"}));
    let new = client.expect("elicitation/create");
    client.answer(&old, json!({"action": "accept"}));
    client.answer(&new, json!({"action": "decline"}));
    assert_eq!(text(&client.reply(&call)["result"]), r#"{"action":"decline"}"#);
}

#[test]
fn an_answer_in_a_batch_reaches_the_new_server_under_its_own_id() {
    let home = Home::new();
    let mut client = home.session(&[server(), "--record", "seen"]);
    kill_daemon(&home);
    client.start_call("ask", json!({"method": "roots/list"}));
    let question = client.expect("roots/list");
    client.send(json!([{"id": question["id"], "result": {}}]));
    wait_until("it has arrived", || {
        home.recorded("seen").last().unwrap().1 == json!([{"id": 0, "result": {}}])
    });
}

#[test]
fn no_half_message_reaches_the_client() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    let calls: Vec<_> = (0..200).map(|_| client.start_call("big", json!({"bytes": 300_000}))).collect();
    let first = client.next(|_| true);
    client.unread.push_back(first);
    kill_daemon(&home);
    // The client fails on any line that is not JSON.
    let errors = calls.iter().filter(|id| client.reply(id).get("error").is_some()).count();
    client.server_pid();
    assert!(errors > 0 && client.unread.is_empty());
}

#[test]
fn a_restart_lets_running_calls_finish_and_loses_none() {
    let home = Home::new();
    let mut busy = home.session(&[server(), "--record", "seen"]);
    let mut idle = home.session(&[server()]);
    let (old, running) = (home.daemon_pid().unwrap(), start_held_call(&home, &mut busy));
    let mut restart = Client::spawn(home.command(WEIR).arg("restart"));
    wait_until("a new daemon serves", || home.daemon_pid().is_some_and(|pid| pid != old));
    assert_eq!(text(&idle.call("echo", json!({}))), "{}");
    let later = busy.start_call("echo", json!({"later": true}));
    home.write("go", "");
    assert!(
        text(&busy.reply(&running)["result"]).contains("go")
            && text(&busy.reply(&later)["result"]).contains("later")
    );
    assert!(restart.wait().success() && !is_running(old));
    assert_eq!(home.received("seen", "tools/call").len(), 2);
}

#[test]
fn after_a_stop_only_the_next_message_brings_the_daemon_back() {
    let home = Home::new();
    let mut client = home.session(&[server(), "--record", "seen"]);
    let lost = start_held_call(&home, &mut client);
    home.weir_text(&["stop"]);
    assert!(client.reply(&lost)["error"]["message"].as_str().unwrap().contains("was stopped"));
    // A whole daemon's start elsewhere is time enough for a shim that would not wait.
    Home::new().session(&[server()]);
    assert_eq!((home.daemon_pid(), home.starts("seen").len()), (None, 1));
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
    home.weir_text(&["stop"]);
    assert!(client.finish().success());
}

#[test]
fn restarting_a_server_gives_its_clients_new_code() {
    for flags in [&[][..], &["--on-demand"], &["--share"]] {
        let home = Home::new();
        let tools = home.write("tools.json", crate::plain_tools(&["whoami"]));
        let mut client = home.session(&[flags, &["--name", "mine", server(), "--tools", &tools]].concat());
        let mut bystander = home.session(&[server()]);
        let (before, other) = (client.server_pid(), bystander.server_pid());
        client.tools();
        home.write("tools.json", crate::plain_tools(&["whoami", "new"]));
        home.weir_text(&["restart", "mine"]);
        client.expect("notifications/tools/list_changed");
        assert_eq!(client.tool_names(), ["whoami", "new"]);
        assert!(client.server_pid() != before && bystander.server_pid() == other);
        wait_until("the old server has ended", || !is_running(before));
        assert!(
            String::from_utf8_lossy(&home.weir(&["restart", "nobody"]).stderr)
                .contains("no server is called")
        );
    }
}
