//! Several servers as one.

use serde_json::{Value, json};

use crate::support::{Client, Home, text, wait_until};
use crate::{config, member, plain_tools};

fn pair(home: &Home) -> Client {
    home.client(&["--config", &config(home, &[member("a", &[]), member("b", &[])], json!({}))])
}

fn values(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

#[test]
fn names_stay_as_they_are_unless_they_collide() {
    let home = Home::new();
    home.write("a.json", plain_tools(&["whoami", "only_a"]));
    home.write("b.json", plain_tools(&["only_b", "whoami"]));
    let file = config(
        &home,
        &[member("git.hub", &["--tools", "a.json"]), member("lab", &["--tools", "b.json"])],
        json!({}),
    );
    let mut client = home.session(&["--config", &file]);
    assert_eq!(client.tool_names(), ["git_hub_whoami", "only_a", "only_b", "lab_whoami"]);
    assert_eq!(client.call_json("lab_whoami", json!({}))["name"], "lab");
    assert_eq!(client.call_json("git_hub_whoami", json!({}))["name"], "git.hub");
    assert!(client.call_error("whoami", json!({})).contains("whoami"));
    assert!(!client.result("tools/list", json!({})).to_string().contains("weir/"));
}

#[test]
fn prompts_resources_templates_completions_and_instructions_route() {
    let home = Home::new();
    let mut client = pair(&home);
    assert_eq!(client.open()["instructions"], "# a\nAbout a.\n\n# b\nAbout b.");
    // Nothing has been listed yet, and a client need not list.
    assert_eq!(client.result("prompts/get", json!({"name": "b_greet"}))["description"], "greet of b");
    assert_eq!(client.result("resources/read", json!({"uri": "b://item/7"}))["contents"][0]["text"], "b");
    assert!(home.received("a.log", "resources/read").is_empty());
    assert_eq!(
        values(&client.result("prompts/list", json!({}))["prompts"], "name"),
        ["a_greet", "only-a", "b_greet", "only-b"]
    );
    let uris = values(&client.result("resources/list", json!({}))["resources"], "uri");
    assert_eq!(uris, ["a://readme", "weir://a/common://a", "b://readme", "weir://b/common://a"]);
    assert_eq!(
        client.result("resources/read", json!({"uri": uris[3]}))["contents"],
        json!([{"uri": uris[3], "text": "b"}])
    );
    assert_eq!(client.result("resources/read", json!({"uri": "link://b"}))["contents"][0]["text"], "b");
    assert_eq!(client.request("resources/read", json!({"uri": "no://where"}))["error"]["code"], -32002);
    for reference in [
        json!({"type": "ref/prompt", "name": "only-b"}),
        json!({"type": "ref/resource", "uri": "b://item/{id}"}),
    ] {
        assert_eq!(
            client.result("completion/complete", json!({"ref": reference}))["completion"]["values"],
            json!(["b"])
        );
    }
}

#[test]
fn questions_progress_and_cancellations_reach_the_right_server() {
    let home = Home::new();
    let mut client = pair(&home).opened();
    let calls = [("a_ask", "elicitation/create"), ("b_ask", "sampling/createMessage")]
        .map(|(tool, method)| (client.start_call(tool, json!({"method": method})), method));
    for (_, method) in calls.iter().rev() {
        let question = client.expect(method);
        client.answer(&question, json!({"to": method}));
    }
    calls.iter().for_each(|(call, method)| assert!(text(&client.reply(call)["result"]).contains(method)));
    client.result("tools/call", json!({"name": "b_progress", "_meta": {"progressToken": 7}}));
    assert_eq!(client.expect("notifications/progress")["params"]["progressToken"], 7);

    let held = client.start_call("b_echo", json!({"after": "never"}));
    client.notify("notifications/cancelled", json!({"requestId": held}));
    wait_until("the cancellation has arrived", || {
        !home.received("b.log", "notifications/cancelled").is_empty()
    });
    assert_eq!(
        home.received("b.log", "notifications/cancelled")[0]["params"]["requestId"],
        home.received("b.log", "tools/call").last().unwrap()["id"]
    );
    assert!(home.received("a.log", "notifications/cancelled").is_empty());
}

#[test]
fn an_update_carries_the_uri_that_was_subscribed_to() {
    let home = Home::new();
    let mut client = pair(&home).opened();
    client.result("resources/subscribe", json!({"uri": "weir://b/common://a"}));
    assert_eq!(
        (
            home.received("a.log", "resources/subscribe").len(),
            home.received("b.log", "resources/subscribe").len()
        ),
        (0, 1)
    );
    client.call(
        "b_notify",
        json!({"method": "notifications/resources/updated", "params": {"uri": "common://a"}}),
    );
    assert_eq!(client.expect("notifications/resources/updated")["params"]["uri"], "weir://b/common://a");
}

#[test]
fn a_slow_or_broken_server_neither_delays_nor_hides_the_rest() {
    let home = Home::new();
    home.write("late.json", plain_tools(&["late", "whoami"]));
    let servers = [
        member("slow", &["--gate", "go", "--tools", "late.json"]),
        json!({"id": "broken", "command": "no-such-server"}),
        member("fine", &[]),
    ];
    let mut client = home.session(&["--config", &config(&home, &servers, json!({}))]);
    assert_eq!(
        (client.tools().len(), client.call_json("whoami", json!({}))["name"].clone()),
        (8, json!("fine"))
    );
    let error = client.call_error("late", json!({}));
    assert!(
        error.contains("slow is still loading")
            && error.contains("broken is unavailable")
            && error.contains("no such command"),
        "{error}"
    );
    assert!(client.stderr().contains("broken is unavailable"));
    home.write("go", "");
    client.expect("notifications/tools/list_changed");
    assert_eq!(client.tool_names()[..2], ["late", "slow_whoami"]);
    // A client that has not listed again still reaches what it was shown.
    assert_eq!(client.call_json("whoami", json!({}))["name"], "fine");
    assert_eq!(home.starts("slow.log").len(), 1);
}

#[test]
fn a_name_that_was_shown_keeps_its_server_and_its_stub() {
    let home = Home::new();
    let change = |client: &mut Client, server: &str, names: &[&str]| {
        home.write(&format!("{server}.out"), plain_tools(names));
        client.tool_names()
    };
    home.write("a.out", plain_tools(&["notify", "x"]));
    home.write("b.out", plain_tools(&["notify"]));
    let file = config(
        &home,
        &[member("a", &["--tools", "a.out"]), member("b", &["--tools", "b.out"])],
        json!({"mode": "lazy"}),
    );
    let mut client = home.session(&["--config", &file]);
    assert!(client.tool_names().contains(&"x".to_owned()));
    assert!(change(&mut client, "b", &["notify", "x"]).contains(&"a_x".to_owned()));
    assert_eq!(client.call_json("x", json!({"args": {"k": 1}})), json!({"k": 1}));
    assert!(change(&mut client, "a", &["notify"]).contains(&"b_x".to_owned()));
    assert!(client.call_error("x", json!({})).starts_with("Unknown tool"));
    assert!(home.received("b.log", "tools/call").is_empty());
}

#[test]
fn filters_match_either_form_of_a_name_even_without_a_collision() {
    let home = Home::new();
    for (filter, shown) in
        [(json!({"exclude": "a_e*"}), 6), (json!({"include": "a_ask"}), 1), (json!({"include": []}), 0)]
    {
        let mut client = home.session(&["--config", &config(&home, &[member("a", &[])], filter)]);
        assert!(client.call_error("exit", json!({})).starts_with("Unknown tool"));
        assert_eq!(client.tools().len(), shown);
    }
}

#[test]
fn an_endpoint_whose_every_server_is_broken_says_why() {
    let home = Home::new();
    let reply = home.client(&["--server", "a:stdio:no-such-server"]).request("initialize", json!({}));
    assert!(reply["error"]["message"].as_str().unwrap().contains("no such command"), "{reply}");
}

#[test]
fn only_the_server_that_is_used_starts_the_second_time() {
    let home = Home::new();
    let first = pair(&home).opened().tools();
    let mut client = pair(&home).opened();
    assert_eq!(client.tools(), first);
    client.call("b_echo", json!({}));
    assert_eq!((home.starts("a.log").len(), home.starts("b.log").len()), (1, 2));
}

#[test]
fn added_names_are_short_plain_and_clash_with_nothing() {
    let home = Home::new();
    let long = "t".repeat(60);
    home.write("both.json", plain_tools(&["whoami", &long]));
    home.write("third.json", plain_tools(&["the_same_long_na_whoami"]));
    let servers = [
        member("the.same.long.name one", &["--tools", "both.json"]),
        member("the.same.long.name two", &["--tools", "both.json"]),
        member("third", &["--tools", "third.json"]),
    ];
    let mut client = home.session(&["--config", &config(&home, &servers, json!({}))]);
    let names = client.tool_names();
    let is_plain =
        |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    assert!(names.iter().all(|name| name.len() <= 64 && is_plain(name)), "{names:?}");
    assert_eq!(
        (std::collections::HashSet::<&String>::from_iter(&names).len(), &*names[4]),
        (5, "the_same_long_na_whoami")
    );
    assert_eq!(client.call_json(&names[2], json!({}))["name"], "the.same.long.name two");
}

#[test]
fn names_with_no_room_for_a_prefix_stay_within_64_characters_and_reach_their_tools() {
    let home = Home::new();
    let reals = ["t".repeat(62), "t".repeat(63), "t".repeat(63) + "a", "t".repeat(63) + "b"];
    home.write("long.json", plain_tools(&reals.each_ref().map(String::as_str)));
    let ids = ["same-one", "same-two"];
    let servers = ids.map(|id| member(id, &["--tools", "long.json"]));
    let mut client = home.session(&["--config", &config(&home, &servers, json!({}))]);
    let names = client.tool_names();
    for (index, name) in names[..8].iter().enumerate() {
        assert!(name.len() <= 64, "{name}");
        client.call(name, json!({"index": index}));
        let calls = home.received(&format!("{}.log", ids[index / 4]), "tools/call");
        assert_eq!(
            calls[index % 4]["params"],
            json!({"name": reals[index % 4], "arguments": {"index": index}})
        );
    }
}

#[test]
fn names_do_not_depend_on_which_server_is_ready_first() {
    let names = ["a", "b"].map(|late| {
        let home = Home::new();
        let servers = ["a", "b"].map(|id| member(id, if id == late { &["--gate", "go"] } else { &[] }));
        let mut client = home.session(&["--config", &config(&home, &servers, json!({"mode": "search"}))]);
        assert!(
            text(&client.call("find_tools", json!({"query": "pid"})))
                .contains(&format!("{late} is still loading"))
        );
        home.write("go", "");
        client.expect("notifications/tools/list_changed");
        client.call("find_tools", json!({"query": ""}))["_meta"]["weir/matches"].take()
    });
    assert_eq!((&names[0], names[0].as_array().unwrap().len()), (&names[1], 16));
}

#[test]
fn one_servers_lifetime_of_zero_neither_hides_nor_starts_another() {
    let home = Home::new();
    home.write("a.out", plain_tools(&["first"]));
    let servers = [
        member("a", &["--era", "modern", "--ttl", "0", "--tools", "a.out"]),
        member("b", &["--era", "modern"]),
    ];
    let file = config(&home, &servers, json!({}));
    let open = || home.client(&["--config", &file]).in_era(true);
    open().tools();
    let mut client = open();
    client.call("first", json!({}));
    home.write("a.out", plain_tools(&["second"]));
    let list = client.result("tools/list", json!({}));
    assert_eq!((&list["tools"][0]["name"], list["tools"].as_array().unwrap().len()), (&json!("second"), 9));
    assert_eq!(
        (&list["ttlMs"], &list["cacheScope"], home.starts("b.log").len()),
        (&json!(0), &json!("private"), 1)
    );
}
