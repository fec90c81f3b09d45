//! The pages and the size of a list that Weir joins.

use serde_json::{Value, json};

use crate::caps::Cap;
use crate::puppet::Puppet;
use crate::support::Home;
use crate::{MIB, assert_refused};

/// The answer to a listing of so many pages, each of one tool with a description of so many bytes.
fn list(flags: &[&str], pages: usize, bytes: usize, daemon_mib: usize) -> Value {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, daemon_mib);
    let mut client = Puppet::session(&home, flags, move |mut server| {
        let description = "word ".repeat(bytes / 5);
        while let Some(request) = server.request() {
            let page = request.get_str(&["cursor"]).map_or(1, |cursor| cursor.parse().unwrap());
            let tool = json!({"name": format!("t{page}"), "description": description, "inputSchema": {"type": "object"}});
            let next = (page < pages).then(|| (page + 1).to_string());
            server.answer(&request, &json!({"tools": [tool], "nextCursor": next}).to_string());
        }
    });
    let reply = client.request("tools/list", json!({}));
    client.result("ping", json!({}));
    reply
}

fn count(reply: &Value) -> usize {
    reply["result"]["tools"].as_array().map_or(0, Vec::len)
}

#[test]
#[ignore = "heavy"]
fn a_list_may_have_10_000_pages() {
    for flags in [&["--on-demand"][..], &["--exclude", "none"]] {
        assert_eq!(count(&list(flags, 10_000, 50, 200)), 10_000);
        assert_refused(&list(flags, 10_001, 50, 200), &["10,000 pages"]);
    }
}

#[test]
#[ignore = "heavy"]
fn a_list_may_have_128_mib() {
    assert_eq!(count(&list(&["--on-demand"], 127, MIB, 1500)), 127);
    assert_refused(&list(&["--on-demand"], usize::MAX, MIB, 300), &["128 MiB"]);
}
