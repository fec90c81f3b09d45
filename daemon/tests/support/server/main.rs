//! A scriptable MCP server for the tests. Each request runs in a thread of its own.
//!
//! Options, each with one value:
//! - `--era legacy|modern|dual`: `dual` keeps to the era of the first opening that it answers.
//! - `--probe error|silent|flood|exit`: what a legacy server does with `server/discover`.
//! - `--gate FILE`: read nothing until the file exists.
//! - `--record FILE`: append `PID started`, then `PID LINE` for each line read.
//! - `--tools FILE`: list this JSON array, read anew each time, instead of the built-in tools.
//! - `--page N`, `--cursor TEXT`: list in pages, or end every page with the same cursor. An empty one is refused.
//! - `--on-initialized METHOD`: send this request once the handshake is done.
//! - `--lose METHOD`: ignore the first such request.
//! - `--ttl MS`, `--name NAME`, `--banner TEXT`.
//!
//! A tool that is not built in answers with the text of its arguments. See `tools.rs` for the rest.

mod tools;

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::sync::{LazyLock, Mutex, OnceLock, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, json};

static ERA: OnceLock<Era> = OnceLock::new();
/// The server's own requests that wait for an answer.
static QUESTIONS: LazyLock<Mutex<HashMap<Id, mpsc::Sender<Message>>>> = LazyLock::new(Mutex::default);
static STREAMS: Mutex<Vec<Message>> = Mutex::new(Vec::new());

fn option(name: &str) -> Option<String> {
    std::env::args().skip_while(|arg| arg != name).nth(1)
}

fn send(line: impl AsRef<[u8]>) {
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(line.as_ref()).and_then(|()| stdout.flush());
}

fn record(text: &str) {
    if let Some(path) = option("--record") {
        let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{} {text}\n", std::process::id()).as_bytes()).unwrap();
    }
}

fn await_file(path: &str) {
    while !std::path::Path::new(path).exists() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn main() {
    record("started");
    option("--banner").inspect(|banner| send(format!("{banner}\n\n")));
    option("--gate").inspect(|gate| await_file(gate));
    let mut to_lose = option("--lose");
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        record(&line);
        let message = Message::parse(line.into());
        match (message.kind(), message.id()) {
            _ if to_lose.take_if(|method| *method == message.method()).is_some() => {}
            (Kind::Request, Some(id)) if message.method() == mcp::TOOLS_CALL => {
                drop(std::thread::spawn(move || answer(&id, &message)))
            }
            (Kind::Request, Some(id)) => answer(&id, &message),
            (Kind::Result | Kind::Error, Some(id)) => {
                drop(QUESTIONS.lock().unwrap().remove(&id).map(|asker| asker.send(message)))
            }
            _ if message.method() == mcp::INITIALIZED => {
                option("--on-initialized")
                    .inspect(|method| send(Message::request(&Id::string("first"), method, "{}").bytes()));
            }
            _ => STREAMS.lock().unwrap().retain(|stream| stream.id() != mcp::cancelled_id(&message)),
        }
    }
}

fn answer(id: &Id, request: &Message) {
    match serve(id, request) {
        Ok(Some(result)) if json::get(&result, &["resultType"]).is_some() => {
            send(Message::result(id, &result).bytes())
        }
        Ok(Some(result)) => send(Message::result(id, &Era::of(request).complete(&result)).bytes()),
        Ok(None) => {}
        Err((code, reason)) => send(Message::error(id, code, &reason).bytes()),
    }
}

fn serve(id: &Id, request: &Message) -> Result<Option<String>, (i32, String)> {
    let (name, method, era) = (option("--name").unwrap_or("test".into()), request.method(), Era::of(request));
    let spoken = match option("--era").as_deref() {
        Some("modern") => Era::Modern,
        Some("dual") => *ERA.get_or_init(|| era),
        _ => Era::Legacy,
    };
    let capabilities = json!({"tools": {"listChanged": true}, "prompts": {}, "resources": {"subscribe": true}, "logging": {}, "completions": {}});
    let (info, instructions) = (json!({"name": name, "version": "1"}), format!("About {name}."));
    let params: Value = serde_json::from_str(request.body()).unwrap_or_default();
    let mut result = match (&*method, option("--probe").as_deref()) {
        (mcp::DISCOVER, Some("silent")) => return Ok(None),
        (mcp::DISCOVER, Some("flood")) => {
            eprint!("{}", "This is no valid request.\n".repeat(20_000));
            return Ok(None);
        }
        (mcp::DISCOVER, Some("exit")) => std::process::exit(1),
        _ if era != spoken && spoken == Era::Legacy => return Err((-32601, "Method not found".into())),
        _ if era != spoken => return Err((-32022, "Unsupported protocol version".into())),
        (mcp::INITIALIZE, _) => {
            json!({"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info, "instructions": instructions})
        }
        (mcp::DISCOVER, _) => json!({
            "supportedVersions": [mcp::MODERN_VERSION], "capabilities": capabilities, "instructions": instructions,
            "_meta": {mcp::meta::SERVER_INFO: info},
        }),
        (mcp::TOOLS_LIST, _) => return list_tools(&params).map(Some),
        (mcp::TOOLS_CALL, _) => return Ok(tools::call(id, request)),
        (mcp::LISTEN, _) => {
            STREAMS.lock().unwrap().push(request.clone());
            let acknowledged = json!({"notifications": params["notifications"]}).to_string();
            send(
                Message::notification(mcp::LISTEN_ACKNOWLEDGED, &acknowledged)
                    .with(&["_meta", mcp::meta::SUBSCRIPTION], &id.to_string())
                    .bytes(),
            );
            return Ok(None);
        }
        ("prompts/list", _) => json!({"prompts": [{"name": "greet"}, {"name": format!("only-{name}")}]}),
        (mcp::PROMPTS_GET, _) => {
            json!({"description": format!("{} of {name}", params["name"].as_str().unwrap()), "messages": []})
        }
        ("resources/list", _) => {
            json!({"resources": [{"uri": format!("{name}://readme"), "name": "r"}, {"uri": "common://a", "name": "c"}]})
        }
        ("resources/templates/list", _) => {
            json!({"resourceTemplates": [{"uriTemplate": format!("{name}://item/{{id}}"), "name": "t"}]})
        }
        (mcp::RESOURCES_READ, _) => match params["uri"].as_str().unwrap() {
            uri if uri.contains(&name) || uri == "common://a" => {
                json!({"contents": [{"uri": uri, "text": name}]})
            }
            _ => return Err((-32002, "Resource not found".into())),
        },
        ("completion/complete", _) => json!({"completion": {"values": [name]}}),
        (mcp::PING | mcp::SUBSCRIBE | mcp::UNSUBSCRIBE | mcp::SET_LEVEL, _) if era == Era::Legacy => {
            json!({})
        }
        ("test/echo", _) => return Ok(Some(request.body().to_owned())),
        _ => return Err((-32601, "Method not found".into())),
    };
    if era == Era::Modern {
        (result["ttlMs"], result["cacheScope"]) = (json!(60_000), json!("private"));
    }
    Ok(Some(result.to_string()))
}

fn list_tools(params: &Value) -> Result<String, (i32, String)> {
    let all = option("--tools")
        .map_or_else(|| Ok(tools::definitions()), std::fs::read_to_string)
        .map_err(|error| (-32603, error.to_string()))?;
    let all = json::items(&all).unwrap();
    if params["cursor"] == "" {
        return Err((-32602, "Invalid cursor".into()));
    }
    let start = params["cursor"].as_str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
    let end =
        option("--page").map_or(all.len(), |size| all.len().min(start + size.parse::<usize>().unwrap()));
    let mut result = json::Object::default().with("tools", json::array(&all[start..end]));
    if let Some(cursor) = option("--cursor").or_else(|| (end < all.len()).then(|| end.to_string())) {
        result.set("nextCursor", json::encode(&cursor));
    }
    Ok(option("--ttl").into_iter().fold(result, |result, ttl| result.with("ttlMs", ttl)).to_string())
}
