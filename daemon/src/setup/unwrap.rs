//! Reading back an entry that setup has wrapped, for when it has been edited, renamed or moved since.

use serde_json::{Value, json};

use super::clients::Dialect;
use super::document::Fields;
use super::entry;
use super::wrap::{HEADER_VARIABLE, URL_KEYS};

/// Flags whose loss changes nothing that the server or the model may do.
const HARMLESS: [&str; 7] =
    ["--on-demand", "--share", "--share=global", "--sse", "--compress", "--no-compress", "--standalone"];

/// The shim's arguments after the name and the mode, if they start as setup writes them.
pub fn setups_args(fields: &Fields) -> Option<Vec<Value>> {
    let words = entry::words(fields)?;
    let texts = entry::texts(&words);
    match entry::shim_args(&texts)? {
        [name, _, mode, _, rest @ ..] if name == "--name" && mode == "--mode" => {
            Some(words[words.len() - rest.len()..].to_vec())
        }
        _ => None,
    }
}

/// The entry without Weir. `before` is what it was, if that is known. The error completes "It ...".
pub fn unwrapped(current: &Fields, before: Option<&Fields>, dialect: &Dialect) -> Result<Fields, String> {
    let args = setups_args(current).ok_or("has been rewritten since")?;
    let (mut fields, mut headers, mut rest) = (current.clone(), Vec::new(), &args[..]);
    loop {
        rest = match (rest.first().and_then(Value::as_str), rest) {
            (Some("--"), [_, own @ ..]) if !own.is_empty() => {
                entry::set_words(&mut fields, own, dialect);
                return Ok(fields);
            }
            (Some("--http"), [_, url]) => {
                return remote(fields, url, &headers, args.contains(&json!("--sse")), before, dialect);
            }
            (Some(flag @ ("--header-env" | "--bearer-env")), [_, value, rest @ ..]) => {
                headers.push((flag, entry::text(value)));
                rest
            }
            (Some(flag), [_, rest @ ..]) if HARMLESS.contains(&flag) => rest,
            (flag, _) => {
                return Err(format!(
                    "has been given {}, which only Weir can obey. Remove that first",
                    flag.unwrap_or("arguments")
                ));
            }
        };
    }
}

fn remote(
    mut fields: Fields,
    url: &Value,
    headers: &[(&str, String)],
    is_sse: bool,
    before: Option<&Fields>,
    dialect: &Dialect,
) -> Result<Fields, String> {
    let mut env = entry::env(&fields, dialect).cloned().unwrap_or_default();
    ["command", "args", dialect.env_key]
        .into_iter()
        .chain(dialect.forwarded_key)
        .for_each(|key| drop(fields.shift_remove(key)));
    let url_key = URL_KEYS.into_iter().find(|key| before.is_some_and(|before| before.contains_key(*key)));
    fields.insert(url_key.unwrap_or("url").to_owned(), url.clone());
    if let Some(kind) = fields.get_mut("type") {
        let usual = if dialect.has_one_array {
            "remote"
        } else if is_sse {
            "sse"
        } else {
            "http"
        };
        *kind = before.and_then(|before| before.get("type")).cloned().unwrap_or_else(|| json!(usual));
    }
    let given_key = if dialect.forwarded_key.is_some() { "http_headers" } else { "headers" };
    for (flag, value) in headers {
        let (table, header, value) = match value.split_once('=') {
            Some((header, variable)) if variable.starts_with(HEADER_VARIABLE) => {
                (given_key, header, env.shift_remove(variable))
            }
            Some((header, variable)) if dialect.forwarded_key.is_some() => {
                ("env_http_headers", header, Some(json!(variable)))
            }
            None if *flag == "--bearer-env" && dialect.forwarded_key.is_some() => {
                fields.insert("bearer_token_env_var".to_owned(), json!(value));
                continue;
            }
            _ => return Err("takes a key from a variable, which this client cannot".to_owned()),
        };
        fields.entry(table).or_insert_with(|| json!({}))[header] = value.unwrap_or_default();
    }
    fields.extend((!env.is_empty()).then(|| (dialect.env_key.to_owned(), Value::Object(env))));
    Ok(fields)
}
