//! Behind one endpoint, servers of both eras serve clients of both eras.

use serde_json::{Value, json};
use weir_proto::mcp::meta;

use crate::support::{Client, Home, server, text, wait_until};
use crate::{config, member};

fn endpoint(home: &Home, is_modern: bool) -> Client {
    let file = config(home, &[member("old", &[]), member("new", &["--era", "modern"])], json!({}));
    let client = home
        .client(&["--config", &file])
        .in_era(is_modern)
        .able_to(json!({"elicitation": {}, "sampling": {}}));
    // A stateless client need not open at all.
    if is_modern { client } else { client.opened() }
}

#[test]
fn each_side_sees_only_its_own_era() {
    for is_modern in [false, true] {
        let home = Home::new();
        let mut client = endpoint(&home, is_modern);
        let list = client.result("tools/list", json!({}));
        assert_eq!(
            (list["tools"].as_array().unwrap().len(), list.get("cacheScope").is_some()),
            (16, is_modern)
        );
        for name in ["old", "new"] {
            let result = client.result(
                "tools/call",
                json!({"name": format!("{name}_progress"), "_meta": {"progressToken": name}}),
            );
            assert!(text(&result) == "done" && (!is_modern || result["resultType"] == "complete"));
            client.next(|message| message["params"]["progressToken"] == name);
        }
        assert_eq!(
            home.received("old.log", "tools/call")[0]["params"]["_meta"],
            json!({"progressToken": "old"})
        );
        assert_eq!(
            home.received("new.log", "tools/call")[0]["params"]["_meta"][meta::CAPABILITIES],
            client.capabilities
        );
        assert_eq!(home.received("old.log", "initialize")[0]["params"]["capabilities"], client.capabilities);
    }
}

#[test]
fn a_session_client_is_asked_for_what_a_stateless_server_requires() {
    let home = Home::new();
    let mut client = endpoint(&home, false);
    let call =
        client.start_call("new_ask", json!({"method": "elicitation/create", "params": {"message": "Sure?"}}));
    let question = client.expect("elicitation/create");
    assert_eq!(question["params"], json!({"message": "Sure?"}));
    client.answer(&question, json!({"action": "accept"}));
    assert_eq!(text(&client.reply(&call)["result"]), r#"{"action":"accept"}"#);

    let call = client.start_call("new_ask", json!({"method": "sampling/createMessage"}));
    let question = client.expect("sampling/createMessage");
    client
        .send(json!({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "no model"}}));
    assert!(client.reply(&call)["error"]["message"].as_str().unwrap().contains("no model"));
}

#[test]
fn a_stateless_client_answers_by_retrying_and_the_call_runs_once() {
    let home = Home::new();
    let mut client = endpoint(&home, true);
    for name in ["old_ask", "new_ask"] {
        let arguments = json!({"method": "elicitation/create", "params": {"message": "Sure?"}});
        let asked = client.call(name, arguments.clone());
        let (key, question) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
        assert_eq!((&asked["resultType"], question), (&json!("input_required"), &arguments));
        let retry = json!({"name": name, "arguments": arguments, "requestState": asked["requestState"], "inputResponses": {key: {"action": "accept"}}});
        assert_eq!(text(&client.result("tools/call", retry.clone())), r#"{"action":"accept"}"#);
        assert_eq!(client.request("tools/call", retry).get("error").is_some(), name == "old_ask");
    }
    assert_eq!(home.received("old.log", "tools/call").len(), 1);
}

#[test]
fn subscriptions_cross_in_both_directions() {
    for is_modern in [false, true] {
        let home = Home::new();
        let mut client = endpoint(&home, is_modern);
        let (uris, mut stream) = (["old://readme", "new://readme"], Value::Null);
        if is_modern {
            stream = client.start(
                "subscriptions/listen",
                json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": uris}}),
            );
            client.expect("notifications/subscriptions/acknowledged");
        } else {
            uris.iter().for_each(|uri| drop(client.result("resources/subscribe", json!({"uri": uri}))));
        }
        client.tools();
        for (name, uri) in ["old_notify", "new_notify"].into_iter().zip(uris) {
            client.call(name, json!({"method": "notifications/resources/updated", "params": {"uri": uri}}));
            let update = client.expect("notifications/resources/updated")["params"].clone();
            assert_eq!((&update["uri"], &update["_meta"][meta::SUBSCRIPTION]), (&json!(uri), &stream));
            client.call(name, json!({"method": "notifications/tools/list_changed"}));
            assert_eq!(
                client.expect("notifications/tools/list_changed")["params"]["_meta"][meta::SUBSCRIPTION],
                stream
            );
        }
    }
}

#[test]
fn a_server_that_refuses_ignores_or_dies_of_the_probe_is_reached_and_remembered() {
    for reaction in ["error", "silent", "flood", "exit"] {
        let home = Home::new();
        let file = config(&home, &[member("old", &["--probe", reaction])], json!({}));
        for _ in 0..2 {
            assert_eq!(
                text(&home.client(&["--config", &file]).in_era(true).opened().call("echo", json!({}))),
                "{}"
            );
        }
        assert_eq!(home.received("old.log", "server/discover").len(), 1, "{reaction}");
    }
}

#[test]
fn a_late_answer_to_the_probe_does_not_leave_the_server_in_the_wrong_era() {
    let home = Home::new();
    let mut client = home
        .client(&["--on-demand", server(), "--era", "dual", "--gate", "go", "--record", "seen"])
        .in_era(true);
    let probe = client.start("server/discover", json!({}));
    wait_until("the server has started", || home.starts("seen").len() == 1);
    client.is_modern = false;
    let opening = client.start("initialize", json!({"protocolVersion": "2025-11-25"}));
    assert!(client.reply(&probe)["error"].is_object());
    home.write("go", "");
    assert_eq!(client.reply(&opening)["result"]["protocolVersion"], "2025-11-25");
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
}

#[test]
fn a_stateless_server_that_is_slower_than_the_probe_starts_once_and_stays_stateless() {
    for era in ["modern", "dual"] {
        let home = Home::new();
        let file = config(&home, &[member("new", &["--era", era, "--gate", "go.out"])], json!({}));
        let mut client = home.client(&["--config", &file]).in_era(true);
        let list = client.start("tools/list", json!({}));
        wait_until("the probe has been given up", || home.weir_text(&["logs"]).contains("initialize"));
        home.write("go.out", "");
        assert!(client.reply(&list)["result"]["tools"].is_array());
        home.weir_text(&["stop"]);
        assert_eq!((client.tools().len(), home.starts("new.log").len()), (8, 1));
    }
}

#[test]
fn a_wrap_sends_no_opening_that_its_client_did_not_choose() {
    let home = Home::new();
    for flags in [&["--mode", "lazy"][..], &["--on-demand"], &["--share"]] {
        home.session(&[flags, &[server(), "--era", "dual", "--record", "seen"]].concat())
            .call("echo", json!({}));
    }
    assert!(home.received("seen", "server/discover").is_empty());
}

#[test]
fn a_process_that_others_use_is_never_probed() {
    let home = Home::new();
    let args = ["--share", server(), "--probe", "exit", "--record", "seen"];
    let mut settled = home.session(&args);
    let pid = settled.server_pid();
    let mut prober = home.client(&args).in_era(true);
    assert!(prober.request("server/discover", json!({}))["error"].is_object());
    assert_eq!((prober.in_era(false).opened().server_pid(), settled.server_pid()), (pid, pid));
    assert!(
        home.recorded("seen")
            .iter()
            .all(|(of, message)| *of != pid || message["method"] != "server/discover")
    );
}

#[test]
fn an_unknown_stateless_version_is_told_the_known_ones() {
    let home = Home::new();
    let mut client = home.client(&["--config", &config(&home, &[member("a", &[])], json!({}))]);
    let error =
        client.request("server/discover", json!({"_meta": {meta::VERSION: "2099-01-01"}}))["error"].clone();
    assert_eq!((&error["code"], &error["data"]["supported"][0]), (&json!(-32022), &json!("2026-07-28")));
}
