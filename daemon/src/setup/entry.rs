//! One server's entry in a client's config, whichever way the client writes a command.

use std::path::Path;

use serde_json::{Value, json};

use super::clients::Dialect;
use super::document::Fields;

/// The command and its arguments, where the entry is a local server's.
pub fn words(entry: &Fields) -> Option<Vec<Value>> {
    let (program, holder) = match entry.get("command")? {
        Value::Array(words) => {
            return Some(words.clone()).filter(|words| words.first().is_some_and(Value::is_string));
        }
        // Zed's older form.
        Value::Object(inner) => (inner.get("path")?, inner),
        program => (program, entry),
    };
    let args = match holder.get("args") {
        None | Some(Value::Null) => &[][..],
        Some(args) => args.as_array()?,
    };
    program
        .as_str()
        .filter(|program| !program.is_empty())
        .map(|_| [std::slice::from_ref(program), args].concat())
}

/// The words as the server would get them, placeholders aside.
pub fn texts(words: &[Value]) -> Vec<String> {
    words.iter().map(text).collect()
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Puts a command into an entry, in the form that the entry has or else that the client wants.
pub fn set_words(entry: &mut Fields, words: &[Value], dialect: &Dialect) {
    let (program, args) = (words[0].clone(), json!(words[1..]));
    match entry.get_mut("command") {
        Some(Value::Object(inner)) => inner.extend([("path".to_owned(), program), ("args".to_owned(), args)]),
        Some(Value::Array(all)) => *all = words.to_vec(),
        None if dialect.has_one_array => drop(entry.insert("command".to_owned(), json!(words))),
        _ => {
            entry.insert("command".to_owned(), program);
            let after_command = entry.keys().position(|key| key == "command").map_or(0, |at| at + 1);
            match entry.get_mut("args") {
                Some(old) => *old = args,
                None => drop(entry.shift_insert(after_command, "args".to_owned(), args)),
            }
        }
    }
}

/// The variables that the entry sets.
pub fn env<'a>(entry: &'a Fields, dialect: &Dialect) -> Option<&'a Fields> {
    entry.get("command").and_then(Value::as_object).unwrap_or(entry).get(dialect.env_key)?.as_object()
}

pub fn is_disabled(entry: &Fields) -> bool {
    entry.get("disabled") == Some(&json!(true)) || entry.get("enabled") == Some(&json!(false))
}

/// A program's name, without its folder or a Windows extension.
pub fn program_name(word: &str) -> String {
    let name = word.rsplit(['/', '\\']).next().unwrap_or(word).to_lowercase();
    [".exe", ".cmd", ".bat"]
        .iter()
        .find_map(|extension| name.strip_suffix(extension))
        .unwrap_or(&name)
        .to_owned()
}

/// The shim's arguments, where the command already runs Weir.
pub fn shim_args(words: &[String]) -> Option<&[String]> {
    let launched =
        super::packages::launched(words).filter(|(package, _)| package == "mcp-weir").map(|(_, rest)| rest);
    let windows_shell =
        (program_name(&words[0]) == "cmd").then(|| words.get(2..)).flatten().filter(|rest| !rest.is_empty());
    let words = windows_shell.unwrap_or(words);
    match (&*program_name(&words[0]), &words[1..], launched) {
        ("weir-shim", args, _) => Some(args),
        ("weir", [verb, args @ ..], _) | (_, _, Some([verb, args @ ..]))
            if verb == "run" || verb == "weir-shim" =>
        {
            Some(args)
        }
        _ => None,
    }
}

pub fn is_wrapped(entry: &Fields) -> bool {
    words(entry).is_some_and(|words| shim_args(&texts(&words)).is_some())
}

/// Whether a word names something inside the project.
pub fn is_in_project(word: &str, project: &Path) -> bool {
    let is_home = std::env::home_dir().is_some_and(|home| home.starts_with(project));
    word.starts_with('.')
        || word.contains("${workspace")
        || word.contains("PROJECT_DIR")
        || (!is_home && Path::new(word).starts_with(project))
}
