//! Setup's editor can wrap any entry of a sound file and unwrap it again, and loses no comment.
#![no_main]

#[allow(dead_code, reason = "nothing is written back")]
#[path = "../src/setup/document.rs"]
mod document;

use std::path::PathBuf;
use std::sync::LazyLock;

use document::Document;
use mcp_weir::{config, files};
use serde_json::{Value, json};
use weir_fuzz::parts;

const WORDS: &str = "/*kept*/|//kept\n|#kept\n|\r\n|\"x\"|'y'|\"k\":|k=|k.j=|\"env\":{}|env={}|[t.s.env]\n|[t.u]\n|\"\"\"|é|true|[]|{}|    ";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| weir_fuzz::scratch("document"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let [start, before, between, args, after] = parts(bytes, WORDS);
    let (name, text) = match choice % 2 {
        0 => (
            "c.json",
            format!(r#"{start}{{"t":{{"s":{{{before}"command":"c",{between}"args":[{args}]{after}}}}}}}"#),
        ),
        _ => ("c.toml", format!("{start}[t.s]\n{before}command = \"c\"{between}\nargs = [{args}]{after}")),
    };
    std::fs::write(FOLDER.join(name), &text).unwrap();
    let Ok(original) = Document::read(&FOLDER.join(name)) else { return };
    let place = vec!["t".to_owned(), "s".to_owned()];
    let Some(old) = original.entry(&place).filter(|old| old.get("args").is_some_and(Value::is_array)) else {
        return;
    };
    let mut new = old.clone();
    new["args"].as_array_mut().unwrap().splice(..0, [json!("--share"), json!("c \"é\\")]);
    new.insert("command".to_owned(), json!("weir-shim"));
    new.insert("added".to_owned(), json!({"A": "b"}));
    let wrapped = original.with([(&place, &new)]).unwrap_or_else(|error| panic!("{error}: {text:?}"));
    assert_eq!(wrapped.entry(&place), Some(&new));
    assert_eq!(
        wrapped.text.matches("kept").count(),
        text.matches("kept").count(),
        "{text:?} {:?}",
        wrapped.text
    );
    assert_eq!(wrapped.with([(&place, old)]).unwrap().root(), original.root());
});
