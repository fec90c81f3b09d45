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

/// The enabled entries that a client in `context` would use.
pub fn in_file(file: &ConfigFile, context: &Context) -> Result<Vec<Configured>> {
    let (document, client) = super::open(file)?;
    let entries = document.entries(client.tables).into_iter().filter(|(place, fields)| {
        let is_another_projects =
            matches!(&place[..], [_, project, _, _] if !context.cwd.starts_with(project));
        !entry::is_disabled(fields) && !is_another_projects
    });
    let configured = entries.map(|(mut place, fields)| {
        let (name, words) =
            (place.pop().unwrap_or_default(), entry::words(&fields).map(|words| entry::texts(&words)));
        let shim =
            words.as_ref().filter(|words| entry::shim_args(words).is_some()).map(|words| words[0].clone());
        let plan = match (only_for_the_client(&fields), &words) {
            (None, Some(words)) => {
                plan(&name, words, &fields, client, Context { cwd: file.project.clone(), ..context.clone() })
            }
            (reason, _) => Err(Untried(reason.unwrap_or("is remote, and does not go through Weir")).into()),
        };
        Configured { name, client: client.name, file: file.path.clone(), shim, plan }
    });
    Ok(configured.collect())
}

/// Why only its client can start an entry. It completes "It ...".
#[derive(Debug)]
pub struct Untried(&'static str);

impl std::fmt::Display for Untried {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "only its client can start it: it {}", self.0)
    }
}

impl std::error::Error for Untried {}

fn only_for_the_client(fields: &Fields) -> Option<&'static str> {
    let text = Value::Object(fields.clone()).to_string();
    let needs_client =
        ["${input:", "${file:", "{file:", "${workspaceFolderB", "${pathSeparator", "\"envFile\""]
            .iter()
            .any(|mark| text.contains(mark));
    let has_short_placeholder =
        text.split("\"$").skip(1).any(|rest| rest.starts_with(|next: char| next.is_ascii_uppercase()));
    super::wrap::clients_own_way(fields)
        .or((needs_client || has_short_placeholder).then_some("has values that the client fills in"))
}

/// The server of this name in the project's configs, or else in the user's.
pub fn find(name: &str, context: &Context) -> Option<Result<ServerPlan>> {
    let mut files = clients::discover(&context.cwd);
    files.sort_by_key(|file| !file.is_shared);
    files.iter().flat_map(|file| in_file(file, context).unwrap_or_default()).find_map(|entry| {
        match entry.plan {
            Ok(plan) => plan.servers.into_iter().find(|server| server.launch.name == name).map(Ok),
            Err(error) => (entry.name == name)
                .then(|| Err(error.context(format!("{name} in {}", entry.file.display())))),
        }
    })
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
