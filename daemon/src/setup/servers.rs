//! The servers in clients' config files, as Weir would run them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::clients::{self, ClientKind, ConfigFile};
use super::document::Fields;
use super::entry;
use crate::config::{Plan, ServerPlan, expand};
use crate::launch::Context;

pub struct Configured {
    pub name: String,
    pub client: &'static str,
    pub file: PathBuf,
    /// The program that the client starts, where that is Weir.
    pub shim: Option<String>,
    pub plan: Result<Plan>,
}

/// The enabled entries that a client in `context` would start as processes.
pub fn in_file(file: &ConfigFile, context: &Context) -> Result<Vec<Configured>> {
    let (document, client) = super::open(file)?;
    let entries = document.entries(client.tables).into_iter().filter(|(place, fields)| {
        let is_another_projects =
            matches!(&place[..], [_, project, _, _] if !context.cwd.starts_with(project));
        !entry::is_disabled(fields) && !is_another_projects
    });
    let configured = entries.filter_map(|(mut place, fields)| {
        let (name, words) = (place.pop()?, entry::texts(&entry::words(&fields)?));
        let plan =
            plan(&name, &words, &fields, client, Context { cwd: file.project.clone(), ..context.clone() });
        Some(Configured {
            name,
            client: client.name,
            file: file.path.clone(),
            shim: entry::shim_args(&words).map(|_| words[0].clone()),
            plan,
        })
    });
    Ok(configured.collect())
}

/// The server of this name in the project's configs, or else in the user's.
pub fn find(name: &str, context: &Context) -> Option<ServerPlan> {
    let mut files = clients::discover(&context.cwd);
    files.sort_by_key(|file| !file.is_shared);
    let plans = files
        .iter()
        .flat_map(|file| in_file(file, context).unwrap_or_default())
        .filter_map(|configured| configured.plan.ok());
    plans.flat_map(|plan| plan.servers).find(|server| server.launch.name == name)
}

fn plan(
    name: &str,
    words: &[String],
    fields: &Fields,
    client: &ClientKind,
    mut context: Context,
) -> Result<Plan> {
    let outer = context.clone();
    // opencode writes `{env:NAME}`, and Codex has no placeholders.
    let fill = |text: &str| match client.dialect.forwarded_key {
        Some(_) => Ok(text.to_owned()),
        None => expand(&text.replace("${env:", "{env:").replace("{env:", "${env:"), &outer),
    };
    for (variable, value) in
        entry::env(fields, &client.dialect).into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        context.env.insert(variable.into(), fill(&entry::text(value))?.into());
    }
    if let Some(folder) = fields.get("cwd").and_then(Value::as_str) {
        context.cwd.push(Path::new(&fill(folder)?));
    }
    let bare = [&["--name".to_owned(), name.to_owned(), "--".to_owned()], words].concat();
    let args: Result<Vec<String>> =
        entry::shim_args(words).unwrap_or(&bare).iter().map(|word| fill(word)).collect();
    Plan::parse(args?, context)
}
