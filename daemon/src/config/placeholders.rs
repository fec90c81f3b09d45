//! Expands the placeholders of clients' config files from the shim's environment.

use anyhow::{Result, bail};

use crate::launch::Context;

/// Expands `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${workspaceFolder}` and `${userHome}`.
pub fn expand(text: &str, context: &Context) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, inner, after)) = rest
        .split_once("${")
        .and_then(|(before, open)| open.split_once('}').map(|(inner, after)| (before, inner, after)))
    {
        expanded += before;
        expanded += &value(inner, context)?;
        rest = after;
    }
    Ok(expanded + rest)
}

fn value(inner: &str, context: &Context) -> Result<String> {
    let (name, default) =
        inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    let name = match name.strip_prefix("env:").unwrap_or(name) {
        "workspaceFolder" => return Ok(context.cwd.to_string_lossy().into_owned()),
        "userHome" if cfg!(windows) => "USERPROFILE",
        "userHome" => "HOME",
        name if name.starts_with("input:") || name.starts_with("file:") => {
            bail!("only the client itself can fill in ${{{inner}}}. Use ${{NAME}} and set that variable.")
        }
        name if name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') => name,
        // Such as a shell's `${1%.txt}`.
        _ => return Ok(format!("${{{inner}}}")),
    };
    match context.var(name).or(default) {
        Some(value) => Ok(value.to_owned()),
        None if context.var_os(name).is_some() => Ok(String::new()),
        None => {
            bail!("it needs the variable {name}, which is not set. Set it where the client starts weir-shim.")
        }
    }
}
