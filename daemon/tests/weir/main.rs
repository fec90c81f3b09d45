//! The shim and the daemon, through the real binaries.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod changes;
mod config;
#[cfg(unix)]
mod daemon;
mod demo;
mod eras;
mod lazy;
mod merge;
mod on_demand;
#[cfg(unix)]
mod processes;
#[cfg(unix)]
mod recovery;
mod results;
mod search;
mod sharing;
#[cfg(unix)]
mod surroundings;
mod transparency;

use serde_json::{Value, json};
use support::{Home, server};

/// A tool whose definition is far longer than its stub.
fn tool(name: &str, schema: Value) -> Value {
    let description = format!("Does {name} things. {}", "This sentence is left out of a stub. ".repeat(10));
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn plain_tools(names: &[&str]) -> String {
    Value::from_iter(names.iter().map(|name| tool(name, json!({"type": "object"})))).to_string()
}

/// A tool with nested, optional and referenced arguments.
fn order_tool() -> Value {
    let item = json!({
        "type": "object",
        "properties": {"sku": {"type": "string"}, "count": {"type": "integer", "minimum": 1}},
        "required": ["sku"],
    });
    let properties = json!({
        "customer": {"type": "string", "description": "Who the order is for"},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "rush": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "price": {"type": "number"},
        "extra": {"type": "object"},
    });
    let schema = json!({
        "type": "object", "properties": properties, "required": ["customer"], "additionalProperties": false, "$defs": {"item": item},
    });
    let mut order = tool("order", schema);
    order["annotations"] = json!({"destructiveHint": true});
    order
}

/// A `servers[]` entry for the test server, which records into `ID.log`.
fn member(id: &str, args: &[&str]) -> Value {
    let record = format!("{id}.log");
    let args = [&["--name", id, "--record", &record], args].concat();
    json!({"id": id, "transport": "stdio", "command": server(), "args": args})
}

/// Writes a config in `eager` mode, unless `top` says otherwise.
fn config(home: &Home, servers: &[Value], mut top: Value) -> String {
    top["servers"] = json!(servers);
    top.as_object_mut().unwrap().entry("mode").or_insert(json!("eager"));
    home.write("servers.json", top.to_string())
}
