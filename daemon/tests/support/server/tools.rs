//! The built-in tools. Any of them first waits for the file that its `after` argument names.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use serde_json::{Value, json};
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Message, json};

use crate::{QUESTIONS, STREAMS, await_file, option, send};

/// `end_streams`, which fails every open stream, is not listed.
const TOOLS: [(&str, &str); 8] = [
    ("echo", "Answers with the text of its arguments"),
    ("whoami", "Answers with the process's pid, name, directory and environment"),
    ("exit", "Writes `stderr`, answers with any `result`, and exits with `code`"),
    ("ask", "Sends the client the request `method`, and answers with the reply"),
    ("progress", "Reports progress twice"),
    ("big", "Answers with `bytes` characters, and the id last"),
    ("reply", "Answers with `result`"),
    ("notify", "Sends the notification `method` with `params`, `times` times"),
];

pub fn definitions() -> String {
    let padding =
        "It is a tool of the test server, and this sentence makes its definition longer than a stub.";
    let define = |(name, line)| json!({"name": name, "description": format!("{line}. {padding}"), "inputSchema": {"type": "object"}});
    Value::from_iter(TOOLS.map(define)).to_string()
}

fn text(text: &str) -> Option<String> {
    Some(json!({"content": [{"type": "text", "text": text}]}).to_string())
}

/// The `result`, unless the tool has written its own reply.
pub fn call(id: &Id, request: &Message) -> Option<String> {
    let raw = request.get(&["arguments"]).unwrap_or("{}");
    let arguments: Value = serde_json::from_str(raw).unwrap_or_default();
    arguments["after"].as_str().inspect(|path| await_file(path));
    let params = json::get(raw, &["params"]).unwrap_or("{}");
    match &*request.get_str(&["name"])? {
        "whoami" => {
            let (env, cwd) = (std::env::vars().collect::<BTreeMap<_, _>>(), std::env::current_dir().unwrap());
            text(
                &json!({"pid": std::process::id(), "name": option("--name"), "cwd": cwd, "env": env})
                    .to_string(),
            )
        }
        "exit" => {
            eprintln!("{}", arguments["stderr"].as_str().unwrap_or_default());
            if let Some(result) = json::get(raw, &["result"]) {
                send(Message::result(id, result).bytes());
            }
            std::process::exit(arguments["code"].as_i64().unwrap_or(0) as i32)
        }
        "ask" => ask(request, arguments["method"].as_str()?, params),
        "progress" => {
            for step in 1..=2 {
                let token = request.get(&["_meta", "progressToken"])?;
                send(
                    Message::notification(
                        mcp::PROGRESS,
                        &format!(r#"{{"progressToken":{token},"progress":{step}}}"#),
                    )
                    .bytes(),
                );
            }
            text("done")
        }
        "big" => {
            let filler = "x".repeat(arguments["bytes"].as_u64()? as usize);
            send(format!(
                "{{\"result\":{{\"content\":[{{\"type\":\"text\",\"text\":\"{filler}\"}}]}},\"jsonrpc\":\"2.0\",\"id\":{id}}}\n"
            ));
            None
        }
        "end_streams" => {
            let ended = |stream: Message| Message::error(&stream.id().unwrap(), -32603, "The stream broke");
            STREAMS.lock().unwrap().drain(..).for_each(|stream| send(ended(stream).bytes()));
            text("ended")
        }
        "reply" => json::get(raw, &["result"]).map(str::to_owned),
        "notify" => {
            let notification = Message::notification(arguments["method"].as_str()?, params);
            (0..arguments["times"].as_u64().unwrap_or(1))
                .for_each(|_| notify(Era::of(request), &notification));
            text("sent")
        }
        _ => text(raw),
    }
}

fn notify(era: Era, notification: &Message) {
    let method = notification.method();
    if era == Era::Legacy || method == mcp::LOG_MESSAGE {
        return send(notification.bytes());
    }
    let wanted = notification
        .get(&["uri"])
        .map_or_else(|| format!("{}ListChanged", method.split('/').nth(1).unwrap()), str::to_owned);
    for stream in STREAMS.lock().unwrap().iter().filter(|stream| stream.body().contains(&wanted)) {
        send(
            notification.with(&["_meta", mcp::meta::SUBSCRIPTION], &stream.id().unwrap().to_string()).bytes(),
        );
    }
}

fn ask(request: &Message, method: &str, params: &str) -> Option<String> {
    static ASKED: AtomicU64 = AtomicU64::new(0);
    if Era::of(request) == Era::Modern {
        return match request.get(&["inputResponses", "q"]) {
            Some(answer) if request.get(&["requestState"]) == Some("\"asked\"") => text(answer),
            _ => Some(format!(
                r#"{{"resultType":"input_required","inputRequests":{{"q":{{"method":"{method}","params":{params}}}}},"requestState":"asked"}}"#
            )),
        };
    }
    let (id, (answered, answer)) = (Id::Number(ASKED.fetch_add(1, Ordering::SeqCst)), mpsc::channel());
    QUESTIONS.lock().unwrap().insert(id.clone(), answered);
    send(Message::request(&id, method, params).bytes());
    text(answer.recv().ok()?.body())
}
