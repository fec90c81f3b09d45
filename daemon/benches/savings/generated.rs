//! mcp-lazy-proxy's published table, on tools of the kind that it describes: about 344 tokens each at four
//! characters a token, with 3 to 8 described parameters, 70% of them required and half with four choices.

use serde_json::{Map, Value, json};

use crate::support::{Scratch, idle_server, shimmed};
use crate::tokens::{Bill, tokens};

const TABLE: [(usize, usize); 7] = [(1, 10), (3, 30), (5, 60), (10, 100), (10, 200), (15, 225), (20, 200)];
const VERBS: [&str; 7] = ["list", "create", "update", "delete", "search", "export", "archive"];
const THINGS: [&str; 9] =
    ["invoice", "ticket", "customer", "report", "deployment", "message", "contact", "dataset", "project"];
const PARAMETERS: [&str; 8] =
    ["account", "region", "format", "status", "owner", "category", "period", "sort"];

fn tool(n: usize) -> Value {
    let (verb, thing, count) = (VERBS[n % 7], THINGS[n % 9], 3 + (n + 4) % 6);
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for at in 0..count {
        let name = PARAMETERS[(n + at) % 8];
        let description = format!(
            "The {name} that applies to this {thing}. It decides which records the operation reads or changes, and is checked beforehand."
        );
        let mut property = json!({"type": "string", "description": description});
        if (n + at).is_multiple_of(2) {
            property["enum"] = json!(["primary", "secondary", "archived", "pending"]);
        }
        required.extend(((n * 3 + at * 7) % 10 < 7).then_some(name));
        properties.insert(name.to_owned(), property);
    }
    let description = format!(
        "Use this tool to {verb} {thing} records in the connected workspace. It checks permissions first, and returns the affected records with their metadata."
    );
    json!({"name": format!("{verb}_{thing}_{n}"), "description": description, "inputSchema": {"type": "object", "properties": properties, "required": required}})
}

pub fn run() {
    let by_characters: fn(&str) -> u64 = |text| text.len().div_ceil(4) as u64;
    println!(
        "| Servers | Tools | Tokens a tool | Times fewer, at 4 characters a token | Task | Times fewer, in o200k |"
    );
    for (servers, tools) in TABLE {
        let (scratch, all) = (Scratch::new(), Vec::from_iter((0..tools).map(tool)));
        let entry = |(index, own): (usize, &[Value])| {
            let server = idle_server(&[
                "0",
                &scratch.write(&format!("{index}.json"), json!({"tools": own}).to_string()),
            ]);
            json!({"id": format!("server{index}"), "command": server[0], "args": server[1..]})
        };
        let config = json!({"servers": Vec::from_iter(all.chunks(tools / servers).enumerate().map(entry)), "responseCompression": false});
        let mut client =
            scratch.client(&shimmed(&["--config", &scratch.write("config.json", config.to_string())], &[]));
        let [estimated, counted] = [by_characters, tokens].map(|count| {
            let mut bill = Bill::default();
            bill.add(&mut client, "lazy", &all, count);
            bill
        });
        let each = estimated.offered / tools as u64;
        println!(
            "| {servers} | {tools} | {each} | {:.2} | {:.2} | {:.2} |",
            estimated.ratio(),
            estimated.task_ratio(),
            counted.ratio()
        );
    }
}
