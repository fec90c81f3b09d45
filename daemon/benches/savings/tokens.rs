//! What each mode lists for a folder of real catalogs, and what a task then costs in all.

use std::path::{Path, PathBuf};

use mcp_weir::ledger::{count_tokens, counted_part};
use serde_json::{Value, json};

use crate::support::{Client, Scratch, compressor, idle_server, shimmed};

const REQUESTS: u64 = 20;
const TOOLS_USED: usize = 5;

pub fn tokens(text: &str) -> u64 {
    count_tokens(text)
}

pub fn cost(tools: &[Value], count: fn(&str) -> u64) -> u64 {
    tools.iter().map(|tool| count(&counted_part(&tool.to_string()))).sum()
}

/// Lists, and what the task costs: the list on each request, and each look-up on every request after it.
#[derive(Default)]
pub struct Bill {
    pub offered: u64,
    pub listed: u64,
    pub task: u64,
    tools: usize,
    ready: usize,
}

impl Bill {
    /// Adds one client's list, in place of the tools `real`.
    pub fn add(&mut self, client: &mut Client, way: &str, real: &[Value], count: fn(&str) -> u64) {
        let listed = client.tools();
        let shown = |tool: &Value| listed.iter().find(|other| other["name"] == tool["name"]);
        let is_whole = |tool: &Value| {
            shown(tool).is_some_and(|shown| {
                shown["inputSchema"] == tool["inputSchema"] && shown["description"] == tool["description"]
            })
        };
        self.offered += cost(real, count);
        self.listed += cost(&listed, count);
        self.task += REQUESTS * cost(&listed, count);
        self.tools += real.len();
        self.ready += real
            .iter()
            .filter(|tool| is_whole(tool) || needs_no_look_up(tool, way, &json!(listed).to_string()))
            .count();
        for (nth, tool) in real
            .iter()
            .step_by(real.len().div_ceil(TOOLS_USED))
            .enumerate()
            .filter(|(_, tool)| !is_whole(tool))
        {
            let (helper, arguments) = match way {
                "lazy" => ("describe_tool", json!({"name": tool["name"]})),
                "search" => ("find_tools", json!({"query": tool["name"]})),
                // Its only look-up is a call that does not fit.
                "stub-only" => (tool["name"].as_str().unwrap(), json!({"args": {}})),
                _ => ("bench_get_tool_schema", json!({"tool_name": tool["name"]})),
            };
            let answer = client.call(helper, &arguments);
            let look_up =
                count(&format!("{helper}{arguments}{}", answer["content"][0]["text"].as_str().unwrap()));
            self.task += look_up * (REQUESTS - nth as u64 * REQUESTS / TOOLS_USED as u64);
        }
    }

    pub fn ratio(&self) -> f64 {
        self.offered as f64 / self.listed as f64
    }

    pub fn task_ratio(&self) -> f64 {
        (REQUESTS * self.offered) as f64 / self.task as f64
    }

    fn print(&self, label: &str) {
        let ready = 100 * self.ready / self.tools;
        println!(
            "| {label} | {} | {:.2} | {} | {:.2} | {ready}% |",
            self.listed,
            self.ratio(),
            self.task,
            self.task_ratio()
        );
    }
}

/// Whether the list names the tool and all that it requires, none of which is a structure or a choice.
fn needs_no_look_up(tool: &Value, way: &str, listed: &str) -> bool {
    let schema = &tool["inputSchema"];
    let mut required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|name| &schema["properties"][name.as_str().unwrap()]);
    let names_arguments = matches!(way, "lazy" | "low" | "medium" | "high");
    let is_plain = |property: &Value| {
        property.get("enum").is_none()
            && ["string", "integer", "number", "boolean"].iter().any(|kind| property["type"] == *kind)
    };
    listed.contains(tool["name"].as_str().unwrap())
        && required.all(|property| names_arguments && is_plain(property))
}

pub fn compare(folder: &Path) {
    let mut catalogs: Vec<(PathBuf, Vec<Value>)> = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let tools: Vec<Value> = serde_json::from_value(
            serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()).unwrap()["tools"].take(),
        )
        .unwrap();
        if tools.iter().all(|tool| tool["inputSchema"]["type"] == "object") {
            catalogs.push((path, tools));
        } else {
            println!("Left out, as its schemas are invalid: {}", path.file_name().unwrap().display());
        }
    }
    catalogs.sort_by(|a, b| a.0.cmp(&b.0));
    let scratch = Scratch::new();
    let server = |path: &Path| idle_server(&["0", path.to_str().unwrap()]);
    println!(
        "{} servers, {} tools\n",
        catalogs.len(),
        catalogs.iter().map(|(_, tools)| tools.len()).sum::<usize>()
    );
    println!("| | List | Times fewer | Task | Times fewer | Callable without a look-up |");
    let levels = ["low", "medium", "high", "max"].into_iter().filter(|_| compressor().is_some());
    for way in ["eager", "lazy", "stub-only", "search"].into_iter().chain(levels) {
        let mut bill = Bill::default();
        for (path, tools) in &catalogs {
            let words = match compressor().filter(|_| ["low", "medium", "high", "max"].contains(&way)) {
                Some(peer) => [&peer, "-n", "bench", "-c", way, "--"]
                    .into_iter()
                    .map(str::to_owned)
                    .chain(server(path))
                    .collect(),
                None => shimmed(&["--mode", way, "--no-compress"], &server(path)),
            };
            bill.add(&mut scratch.client(&words), way, tools, tokens);
        }
        bill.print(way);
    }
    // The largest catalogs whose tools' names do not collide, so that the task can ask for each by its name.
    catalogs.sort_by_key(|(_, tools)| std::cmp::Reverse(cost(tools, tokens)));
    let (mut servers, mut all) = (Vec::new(), Vec::<Value>::new());
    for (path, tools) in &catalogs {
        if servers.len() < 8 && tools.iter().all(|tool| all.iter().all(|other| other["name"] != tool["name"]))
        {
            servers.push(json!({"id": path.file_stem().unwrap().to_str(), "command": server(path)[0], "args": server(path)[1..]}));
            all.extend(tools.iter().cloned());
        }
    }
    let config = scratch.write("eight.json", json!({"servers": servers, "mode": "search"}).to_string());
    for flag in ["--no-compress", "--compress"] {
        let mut bill = Bill::default();
        bill.add(&mut scratch.client(&shimmed(&["--config", &config, flag], &[])), "search", &all, tokens);
        bill.print(&format!("search, {} servers with {} tokens as one, {flag}", servers.len(), bill.offered));
    }
}
