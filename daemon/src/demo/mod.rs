//! The server that `weir demo` drives: an issue tracker with generated content, kept in memory.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use serde_json::{Map, Value, json};
use weir_proto::{Message, mcp};

const TOOLS: &str = include_str!("tools.json");
const FILTERS: [&str; 4] = ["state", "priority", "team", "component"];
const ISSUES: usize = 150;

/// Serves one client until its input ends.
pub fn serve(input: impl BufRead, mut output: impl Write) -> io::Result<()> {
    let mut tracker = Tracker::generated();
    for line in input.lines() {
        let request = Message::parse(line?.into());
        let Some(id) = request.request_id() else { continue };
        let params: Value = serde_json::from_str(request.body()).unwrap_or_default();
        let reply = match &*request.method() {
            mcp::INITIALIZE => {
                let info = json!({"name": "tracker", "version": weir_proto::VERSION});
                let result = json!({"protocolVersion": mcp::LEGACY_VERSIONS[0], "capabilities": {"tools": {}}, "serverInfo": info});
                Message::result(&id, &result.to_string())
            }
            mcp::PING => Message::result(&id, "{}"),
            mcp::TOOLS_LIST => Message::result(&id, &format!(r#"{{"tools":{TOOLS}}}"#)),
            mcp::TOOLS_CALL => {
                let arguments = params["arguments"].as_object().cloned().unwrap_or_default();
                let answer = tracker.call(params["name"].as_str().unwrap_or_default(), arguments);
                let text =
                    answer.as_ref().map_or("There is no such tool or issue.".to_owned(), Value::to_string);
                Message::result(
                    &id,
                    &json!({"content": [{"type": "text", "text": text}], "isError": answer.is_none()})
                        .to_string(),
                )
            }
            _ => Message::error(&id, mcp::code::METHOD_NOT_FOUND, "Method not found"),
        };
        output.write_all(reply.bytes())?;
        output.flush()?;
    }
    Ok(())
}

struct Tracker(Vec<Map<String, Value>>);

impl Tracker {
    fn generated() -> Self {
        const FAULTS: [&str; 7] = [
            "is slow",
            "times out",
            "loses its filter",
            "shows stale data",
            "fails on Unicode",
            "leaks memory",
            "ignores the time zone",
        ];
        let mut tracker = Self(Vec::new());
        for n in 0..ISSUES {
            let (component, fault) =
                (["search", "billing", "export", "sign-in", "reports"][n % 5], FAULTS[n % 7]);
            let fields = json!({
                "title": format!("The {component} page {fault}"),
                "body": format!("Seen {} times since release 2.{}. Open the {component} page and wait: it {fault}.", n % 11 + 2, n % 13),
                "state": if n % 4 == 0 { "closed" } else { "open" },
                "priority": (["low", "normal", "high"][n % 3]),
                "team": (["web", "platform"][n % 2]),
                "component": component,
            });
            tracker.create(fields.as_object().cloned().unwrap_or_default());
        }
        tracker
    }

    fn create(&mut self, fields: Map<String, Value>) -> Value {
        let defaults = [
            ("number", json!(self.0.len() + 1)),
            ("state", json!("open")),
            ("priority", json!("normal")),
            ("comments", json!([])),
        ];
        self.0.push(defaults.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(fields).collect());
        json!(self.0.last())
    }

    fn call(&mut self, tool: &str, arguments: Map<String, Value>) -> Option<Value> {
        let given = |key: &str| arguments.get(key).unwrap_or(&Value::Null);
        let query = given("query").as_str().unwrap_or_default().to_lowercase();
        let matching = self.0.iter().filter(|issue| {
            FILTERS.iter().all(|key| given(key).is_null() || issue.get(*key) == Some(given(key)))
                && json!(issue).to_string().to_lowercase().contains(&query)
        });
        let place = given("number").as_u64().and_then(|number| usize::try_from(number).ok()?.checked_sub(1));
        match tool {
            "list_issues" | "search_issues" => Some(json!(
                matching.take(given("limit").as_u64().unwrap_or(100) as usize).collect::<Vec<_>>()
            )),
            "count_issues" => {
                let mut counts = BTreeMap::<&str, usize>::new();
                let by = given("by").as_str()?;
                matching.for_each(|issue| {
                    *counts.entry(issue.get(by).and_then(Value::as_str).unwrap_or("none")).or_default() += 1
                });
                Some(json!(counts))
            }
            "create_issue" => Some(self.create(arguments)),
            "get_issue" => Some(json!(self.0.get(place?)?)),
            "update_issue" => {
                self.0.get_mut(place?)?.extend(arguments);
                Some(json!(self.0[place?]))
            }
            "add_comment" => {
                self.0.get_mut(place?)?.get_mut("comments")?.as_array_mut()?.push(given("text").clone());
                Some(json!(self.0[place?]))
            }
            _ => None,
        }
    }
}
