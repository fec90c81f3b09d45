//! One process for many clients, each of which is kept apart from the others.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Client, Home, is_running, server, text, wait_until};

fn shim(home: &Home, share: &str) -> Command {
    home.shim(&[share, server(), "--era", "dual", "--record", home.path("seen").to_str().unwrap()])
}

fn sharer(home: &Home) -> Client {
    Client::spawn(&mut shim(home, "--share"))
}

fn await_calls(home: &Home, count: usize) {
    wait_until("the calls have arrived", || home.received("seen", "tools/call").len() >= count);
}

#[test]
fn clients_with_equal_ids_get_their_own_answers_from_one_process() {
    for is_modern in [false, true] {
        let home = Home::new();
        let mut clients = [0, 1].map(|_| sharer(&home).in_era(is_modern).opened());
        let ids = [0, 1].map(|index| clients[index].start_call("echo", json!({"who": index, "after": "go"})));
        assert_eq!(ids[0], ids[1]);
        await_calls(&home, 2);
        home.write("go", "");
        for (index, client) in clients.iter_mut().enumerate() {
            assert!(text(&client.reply(&ids[index])["result"]).contains(&format!("\"who\":{index}")));
        }
        let status = home.weir_json(&["status"]);
        assert_eq!(
            (status["servers"][0]["connections"].as_array().unwrap().len(), home.starts("seen").len()),
            (2, 1)
        );
        assert_eq!(
            home.received("seen", "initialize").len() + home.received("seen", "server/discover").len(),
            1
        );

        let [mut first, mut second] = clients;
        first.finish();
        let pid = second.server_pid();
        second.finish();
        assert!(pid == home.starts("seen")[0] && !is_running(pid));
    }
}

#[test]
fn an_id_that_is_reused_in_flight_gets_two_answers() {
    let home = Home::new();
    let mut client = sharer(&home).opened();
    for n in 0..2 {
        client.send(json!({"jsonrpc": "2.0", "id": "same", "method": "tools/call", "params": {"name": "echo", "arguments": {"n": n, "after": "go"}}}));
    }
    await_calls(&home, 2);
    home.write("go", "");
    assert_ne!(client.reply(&json!("same")), client.reply(&json!("same")));
}

#[test]
fn only_what_is_truly_alike_shares_and_status_says_why_not() {
    let home = Home::new();
    home.write("other/.keep", "");
    let mut first = Client::spawn(shim(&home, "--share").env("API_KEY", "canary-one")).opened();
    let pid = first.server_pid();
    let why_not = |command: &mut Command, capabilities: Value| {
        let mut other = Client::spawn(command).able_to(capabilities).opened();
        (other.server_pid() != pid).then(|| home.weir_text(&["status"]))
    };
    let alike = |share| {
        let mut command = shim(&home, share);
        command.env("API_KEY", "canary-one");
        command
    };
    assert_eq!(why_not(alike("--share").env("TERM_SESSION_ID", "2"), json!({})), None);
    for (status, reason) in [
        (why_not(alike("--share").env("API_KEY", "canary-two"), json!({})), "differ in: variable API_KEY"),
        (why_not(alike("--share").current_dir(home.path("other")), json!({})), "differ in: directory"),
        (why_not(&mut alike("--share"), json!({"sampling": {}})), "protocol versions or capabilities differ"),
        (why_not(&mut alike("--on-demand"), json!({})), "--share is not given for both"),
    ] {
        assert!(
            status.as_ref().is_some_and(|status| status.contains(reason) && !status.contains("canary")),
            "{reason}: {status:?}"
        );
    }
    let mut here = Client::spawn(&mut alike("--share=global")).opened();
    assert_eq!(
        Client::spawn(alike("--share=global").current_dir(home.path("other"))).opened().server_pid(),
        here.server_pid()
    );
}

#[test]
fn different_roots_never_share() {
    let home = Home::new();
    let roots = |folder: &str| json!({"roots": [{"uri": format!("file:///{folder}")}]});
    let tell_roots = |client: &mut Client, folder: &str| {
        let question = client.expect("roots/list");
        client.answer(&question, roots(folder));
        client.server_pid()
    };
    let mut clients =
        [0, 1, 2].map(|_| sharer(&home).able_to(json!({"roots": {"listChanged": true}})).opened());
    let pids = [(0, "a"), (1, "a"), (2, "b")].map(|(index, folder)| tell_roots(&mut clients[index], folder));
    assert!(pids[0] == pids[1] && pids[1] != pids[2]);
    assert!(home.weir_text(&["status"]).contains("roots differ"));
    assert_eq!(clients[2].call_json("ask", json!({"method": "roots/list"})), roots("b"));
    clients[1].notify("notifications/roots/list_changed", json!({}));
    assert_eq!((tell_roots(&mut clients[1], "b"), clients[0].server_pid()), (pids[2], pids[0]));
}

#[test]
fn a_question_goes_to_the_one_caller_or_ends_the_sharing() {
    let home = Home::new();
    let [mut a, mut b] = [0, 1].map(|_| sharer(&home).opened());
    let call = b.start_call("ask", json!({"method": "elicitation/create"}));
    let question = b.expect("elicitation/create");
    a.answer(&question, json!({"from": "a"}));
    a.result("ping", json!({}));
    b.answer(&question, json!({"from": "b"}));
    assert_eq!(text(&b.reply(&call)["result"]), r#"{"from":"b"}"#);

    let running = a.start_call("echo", json!({"after": "go"}));
    await_calls(&home, 2);
    assert!(
        text(&b.call("ask", json!({"method": "elicitation/create"}))).contains("cannot tell which client")
    );
    assert_ne!(a.server_pid(), b.server_pid());
    assert!(home.weir_text(&["status"]).contains("it sent elicitation/create"));
    home.write("go", "");
    assert!(a.reply(&running)["result"].is_object() && a.unread.is_empty() && b.unread.is_empty());
    wait_until("the shared process has ended", || !is_running(home.starts("seen")[0]));
}

#[test]
fn a_client_that_starts_a_task_gets_a_process_of_its_own() {
    let home = Home::new();
    let [mut a, mut b] = [0, 1].map(|_| sharer(&home).opened());
    let shared = a.server_pid();
    let task = a.result("tools/call", json!({"name": "whoami", "task": {}}));
    assert!(!text(&task).contains(&format!("\"pid\":{shared},")) && a.server_pid() != b.server_pid());
}

#[test]
fn a_secret_counts_even_if_its_name_starts_like_a_terminals_variable() {
    let home = Home::new();
    let mut clients =
        ["alice", "bob"].map(|key| Client::spawn(shim(&home, "--share").env("WARP_API_KEY", key)).opened());
    assert_ne!(clients[0].server_pid(), clients[1].server_pid());
}

#[test]
fn progress_and_cancellations_are_kept_apart() {
    let home = Home::new();
    let [mut a, mut b] = [0, 1].map(|_| sharer(&home).opened());
    let params = json!({"name": "progress", "arguments": {"after": "go"}, "_meta": {"progressToken": 1}});
    let cancelled = a.start("tools/call", params.clone());
    await_calls(&home, 1);
    let kept = b.start("tools/call", params);
    await_calls(&home, 2);
    a.notify("notifications/cancelled", json!({"requestId": cancelled}));
    a.result("ping", json!({}));
    home.write("go", "");
    b.reply(&kept);
    a.result("ping", json!({}));
    assert_eq!(
        b.unread.iter().map(|progress| progress["params"]["progressToken"].clone()).collect::<Vec<_>>(),
        [1, 1]
    );
    assert_eq!(
        home.received("seen", "notifications/cancelled")[0]["params"]["requestId"],
        home.received("seen", "tools/call")[0]["id"]
    );
    assert!(a.unread.is_empty());
}

#[test]
fn subscriptions_and_log_levels_are_kept_apart() {
    let home = Home::new();
    let mut clients = [0, 1, 2].map(|_| sharer(&home).opened());
    for (client, level) in clients.iter_mut().zip(["debug", "error", "error"]) {
        client.result("logging/setLevel", json!({"level": level}));
    }
    clients[..2]
        .iter_mut()
        .for_each(|client| drop(client.result("resources/subscribe", json!({"uri": "a://x"}))));
    clients[0].result("resources/unsubscribe", json!({"uri": "a://x"}));
    clients[2]
        .call("notify", json!({"method": "notifications/resources/updated", "params": {"uri": "a://x"}}));
    // What is logged during a call is for its caller alone, and only at that caller's level.
    for caller in [0, 2] {
        clients[caller]
            .call("notify", json!({"method": "notifications/message", "params": {"level": "info"}}));
    }
    let heard = clients.each_mut().map(|client| {
        client.result("ping", json!({}));
        client.unread.iter().map(|message| message["method"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    });
    assert_eq!(heard, [vec!["notifications/message"], vec!["notifications/resources/updated"], vec![]]);
    assert!(home.received("seen", "resources/unsubscribe").is_empty());
    assert_eq!(home.received("seen", "logging/setLevel").last().unwrap()["params"]["level"], "debug");
}

#[test]
fn a_stalled_client_does_not_freeze_the_others() {
    let home = Home::new();
    let [mut stalled, mut other] = [0, 1].map(|_| sharer(&home).opened());
    let calls: Vec<Value> = (0..200).map(|_| stalled.start_call("big", json!({"bytes": 100_000}))).collect();
    await_calls(&home, 200);
    assert_eq!(text(&other.call("echo", json!({}))), "{}");
    calls.iter().for_each(|id| assert_eq!(text(&stalled.reply(id)["result"]).len(), 100_000));
}

#[test]
fn a_stalled_client_misses_notifications_and_still_gets_its_answers() {
    let home = Home::new();
    let [mut stalled, mut other] = [0, 1].map(|_| sharer(&home).opened());
    stalled.result("resources/subscribe", json!({"uri": "a://x"}));
    let running = stalled.start_call("echo", json!({"after": "go"}));
    let params = json!({"uri": "a://x", "filler": "x".repeat(100_000)});
    other
        .call("notify", json!({"method": "notifications/resources/updated", "params": params, "times": 600}));
    home.write("go", "");
    assert!(stalled.reply(&running)["result"].is_object());
    assert!((1..600).contains(&stalled.unread.len()), "{}", stalled.unread.len());
}

#[test]
fn only_a_shared_server_without_calls_is_stopped_when_idle() {
    let home = Home::with_settings("[daemon]\nshared_idle = \"100ms\"");
    let mut private = home.session(&["--on-demand", server()]);
    let private_pid = private.server_pid();
    let mut busy = sharer(&home).opened();
    let running = busy.start_call("whoami", json!({"after": "go"}));
    await_calls(&home, 1);
    let mut idle = home.session(&["--share", server()]);
    let idle_pid = idle.server_pid();
    wait_until("the idle server has been stopped", || !is_running(idle_pid));
    home.write("go", "");
    assert!(busy.reply(&running)["result"].is_object());
    assert!(private.server_pid() == private_pid && idle.server_pid() != idle_pid);
}

#[test]
fn nothing_is_shared_unless_the_user_says_so() {
    let home = Home::new();
    let spec = format!("a:stdio:{}", server());
    for args in [&[server()][..], &["--on-demand", server()], &["--server", &spec]] {
        let [mut a, mut b] = [0, 1].map(|_| home.session(args));
        let pid = a.server_pid();
        assert!(b.server_pid() != pid && a.server_pid() == pid, "{args:?}");
    }
}

#[test]
fn a_shared_server_that_dies_costs_each_call_one_error_and_is_opened_once_more() {
    let home = Home::new();
    let [mut a, mut b] = [0, 1].map(|_| sharer(&home).opened());
    let running = a.start_call("echo", json!({"after": "never"}));
    await_calls(&home, 1);
    assert!(b.call_error("exit", json!({"code": 4})).contains("exit status 4"));
    assert!(a.reply(&running)["error"].is_object());
    assert_eq!(a.server_pid(), b.server_pid());
    assert!(a.unread.is_empty() && b.unread.is_empty());
    assert_eq!(home.received("seen", "initialize").len(), 2);
    // No progress token was made up either.
    assert!(home.received("seen", "tools/call").iter().all(|call| call["params"].get("_meta").is_none()));
}

#[test]
fn the_end_of_an_elicitation_is_told_to_the_client_that_began_it() {
    let home = Home::new();
    let [mut a, mut b] = [0, 1].map(|_| sharer(&home).opened());
    let (params, method) = (json!({"elicitationId": "e"}), "notifications/elicitation/complete");
    let call = a.start_call("ask", json!({"method": "elicitation/create", "params": params}));
    let question = a.expect("elicitation/create");
    a.answer(&question, json!({"action": "accept"}));
    a.reply(&call);
    b.call("notify", json!({"method": method, "params": params}));
    a.expect(method);
    assert!(b.unread.is_empty());
}

#[test]
fn a_tasks_progress_goes_on_after_its_call() {
    let home = Home::new();
    let mut client = sharer(&home).opened();
    client.result("tools/call", json!({"name": "echo", "task": {}, "_meta": {"progressToken": "mine"}}));
    let params = home.received("seen", "tools/call")[0]["params"]["_meta"].clone();
    client.call("notify", json!({"method": "notifications/progress", "params": params}));
    assert_eq!(client.expect("notifications/progress")["params"]["progressToken"], "mine");
}
