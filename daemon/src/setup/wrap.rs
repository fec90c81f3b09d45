//! What one entry becomes behind Weir, or why it must stay as it is.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use url::Url;

use super::clients::{ClientKind, ConfigFile};
use super::document::Fields;
use super::{entry, packages};
use crate::mask::Masker;

/// Starts the name of a variable that carries a header's value.
pub const HEADER_VARIABLE: &str = "WEIR_HEADER_";
pub const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];
/// With a list of allowed tools, a client would hide the helpers that stubs need.
const ALLOW_LISTS: [&str; 3] = ["includeTools", "enabled_tools", "tools"];
/// Parts of the keys with which a client signs in, or runs a server in a way of its own.
const CLIENTS_OWN: [(&str, &str); 7] = [
    ("auth", "relies on the client's own sign-in"),
    ("scopes", "relies on the client's own sign-in"),
    ("helper", "gets its headers from a command that the client runs"),
    ("sandbox", "runs in the client's sandbox"),
    ("dev", "is run by the client's debugger"),
    ("remote", "runs on another machine"),
    ("experimental_environment", "runs on another machine"),
];
/// What a remote server needs where a client passes on only the variables that are named.
const NETWORK_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
/// A part of a URL's path this long is taken for a key.
const KEY_CHARS: usize = 24;

pub enum Verdict {
    Wrap(Fields),
    AlreadyWrapped,
    /// The reason completes the sentence "It ...".
    Leave(String),
}

/// Where the native shim is.
pub struct Shim {
    path: PathBuf,
    is_on_path: bool,
}

impl Shim {
    pub fn find() -> anyhow::Result<Self> {
        let beside =
            std::env::current_exe()?.with_file_name(format!("weir-shim{}", std::env::consts::EXE_SUFFIX));
        anyhow::ensure!(beside.is_file(), "{} is missing. Install it beside weir.", beside.display());
        let (path, is_on_path) = lasting_path(beside)?;
        Ok(Self { path, is_on_path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A desktop client's `PATH` may not be the terminal's, so only a shared file goes without the full path.
    fn command_for(&self, file: &ConfigFile) -> Result<Value, String> {
        match (file.is_shared, self.is_on_path) {
            (false, _) => Ok(json!(self.path)),
            (true, true) => Ok(json!("weir-shim")),
            (true, false) => Err(format!(
                "is in a file that a team shares, which must not name this machine's folders. Put {} first on PATH and run this again",
                self.path.parent().unwrap_or(&self.path).display()
            )),
        }
    }
}

/// The name of a program on `PATH`, if that leads to this very file: unlike a package manager's own folder,
/// it outlasts an upgrade. Also says whether it does.
pub fn lasting_path(program: PathBuf) -> anyhow::Result<(PathBuf, bool)> {
    let is_cached = program.components().any(|part| part.as_os_str() == "_npx");
    anyhow::ensure!(
        !is_cached,
        "this copy of Weir is in npx's cache, which does not last. Run `npm install -g mcp-weir` first."
    );
    let found = program.file_name().and_then(|name| which::which(name).ok());
    Ok(found
        .filter(|found| found.canonicalize().ok() == program.canonicalize().ok())
        .map_or((program, false), |found| (found, true)))
}

pub fn judge(name: &str, old: &Fields, client: &ClientKind, file: &ConfigFile, shim: &Shim) -> Verdict {
    let words = entry::words(old);
    if let Some(words) = words.as_ref().filter(|words| entry::shim_args(&entry::texts(words)).is_some()) {
        return repaired(old, words, client, file, shim).map_or(Verdict::AlreadyWrapped, Verdict::Wrap);
    }
    let wrapped = || {
        if let Some(reason) = clients_own_way(old) {
            return Err(reason.to_owned());
        }
        let has_allow_list =
            ALLOW_LISTS.iter().filter_map(|key| old.get(*key)?.as_array()).any(|list| *list != ["*"]);
        let mode = if client.defers_schemas || has_allow_list { "eager" } else { "lazy" };
        let mut new = old.clone();
        let args = match &words {
            Some(words) => local(words, mode, &file.project)?,
            None => remote(&mut new, mode, client)?,
        };
        entry::set_words(
            &mut new,
            &[&[shim.command_for(file)?, json!("--name"), json!(name)], &args[..]].concat(),
            &client.dialect,
        );
        Ok(new)
    };
    wrapped().map_or_else(Verdict::Leave, Verdict::Wrap)
}

/// How the client runs an entry, if it does so in a way that Weir cannot. It completes "It ...".
pub fn clients_own_way(entry: &Fields) -> Option<&'static str> {
    let mut keys = entry
        .iter()
        .filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)))
        .map(|(key, _)| key.to_lowercase());
    keys.find_map(|key| CLIENTS_OWN.iter().find(|(part, _)| key.contains(part))).map(|(_, reason)| *reason)
}

/// A wrapped entry with this shim in the place of one that has gone.
fn repaired(
    old: &Fields,
    words: &[Value],
    client: &ClientKind,
    file: &ConfigFile,
    shim: &Shim,
) -> Option<Fields> {
    let program =
        words[0].as_str().filter(|program| entry::program_name(program) == "weir-shim").map(Path::new)?;
    let (mut new, command) =
        (old.clone(), shim.command_for(file).ok().filter(|_| program.is_absolute() && !program.exists())?);
    entry::set_words(&mut new, &[&[command], &words[1..]].concat(), &client.dialect);
    Some(new)
}

fn local(words: &[Value], mode: &str, project: &Path) -> Result<Vec<Value>, String> {
    let texts = entry::texts(words);
    let program = entry::program_name(&texts[0]);
    let (package, args) = packages::launched(&texts).unwrap_or((program, &texts[1..]));
    if package.starts_with("tumiki-proxy") || package == "mcp-lazy-proxy" {
        // Their arguments are the shim's, and say what the user wants.
        return Ok(words[words.len() - args.len()..].to_vec());
    }
    if texts[0].contains(' ') && !project.join(&texts[0]).exists() && !texts[0].starts_with(['$', '{']) {
        return Err("has its arguments inside \"command\". Move them to \"args\"".to_owned());
    }
    let is_packaged = packages::is_packaged(&texts, project);
    let flags = ["--mode", mode].into_iter().chain(is_packaged.then_some("--on-demand"));
    let flags = flags.chain(packages::share_flag(&texts).filter(|_| is_packaged)).chain(["--"]);
    Ok(flags.map(Value::from).chain(words.iter().cloned()).collect())
}

/// Takes the remote keys out of `entry`, and returns the shim's arguments. Keys travel in variables.
fn remote(entry: &mut Fields, mode: &str, client: &ClientKind) -> Result<Vec<Value>, String> {
    let address = URL_KEYS.iter().filter_map(|key| entry.shift_remove(*key)).last();
    let address = address.as_ref().and_then(Value::as_str).ok_or("has neither a command nor a URL")?;
    ensure_plain(address)?;
    let mut args: Vec<String> = ["--mode", mode, "--on-demand"].map(str::to_owned).into();
    if let Some(kind) = entry.get_mut("type") {
        match kind.as_str().unwrap_or_default().to_lowercase().replace(['-', '_'], "").as_str() {
            "sse" => args.push("--sse".to_owned()),
            "http" | "streamablehttp" | "remote" => {}
            _ => return Err("uses a transport that Weir does not speak".to_owned()),
        }
        *kind = json!(client.dialect.local_type);
    }
    let mut take =
        |key: &str| entry.shift_remove(key).and_then(|map| map.as_object().cloned()).unwrap_or_default();
    let (given, named) = (take("headers").into_iter().chain(take("http_headers")), take("env_http_headers"));
    let (mut env, mut forwarded, mut has_key) = (Fields::new(), Vec::new(), false);
    for (header, value) in given {
        if matches!(value, Value::Null | Value::Array(_) | Value::Object(_)) {
            return Err(format!("has a header, {header}, whose value is not text"));
        }
        let variable = format!(
            "{HEADER_VARIABLE}{}",
            header.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_")
        );
        args.extend(["--header-env".to_owned(), format!("{header}={variable}")]);
        has_key |= is_key(&header);
        env.insert(variable, json!(entry::text(&value)));
    }
    for (header, variable) in named {
        args.extend(["--header-env".to_owned(), format!("{header}={}", entry::text(&variable))]);
        has_key |= is_key(&header);
        forwarded.push(variable);
    }
    if let Some(variable) = entry.shift_remove("bearer_token_env_var") {
        args.extend(["--bearer-env".to_owned(), entry::text(&variable)]);
        has_key = true;
        forwarded.push(variable);
    }
    if !has_key {
        return Err(format!(
            "has no key, so it may rely on the client's own sign-in. To move it to Weir, give it the command weir-shim and the arguments --http {address}, and run `weir login` if asked"
        ));
    }
    if let Some(key) = client.dialect.forwarded_key {
        forwarded.extend(
            NETWORK_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_some()).map(Value::from),
        );
        entry.extend((!forwarded.is_empty()).then(|| (key.to_owned(), json!(forwarded))));
    }
    env.extend(entry::env(entry, &client.dialect).cloned().unwrap_or_default());
    entry.extend((!env.is_empty()).then(|| (client.dialect.env_key.to_owned(), Value::Object(env))));
    Ok(args.into_iter().chain(["--http".to_owned(), address.to_owned()]).map(Value::from).collect())
}

/// Whether a header is one that carries a key, which is so if the log would mask it.
fn is_key(header: &str) -> bool {
    let probe = json!({header: "0123456789"}).to_string();
    Masker::default().json(&probe) != probe
}

/// Only such an address may stand among a process's arguments, where every user of the machine can read it.
fn ensure_plain(address: &str) -> Result<(), String> {
    let has_long_part = |url: &Url| url.path().split('/').any(|part| part.len() >= KEY_CHARS);
    let is_plain = |url: &Url| {
        url.query().is_none() && url.password().is_none() && url.username().is_empty() && !has_long_part(url)
    };
    let url = Url::parse(address).ok().filter(|url| {
        is_plain(url) && !address.contains(['$', '{']) && Masker::default().text(address) == address
    });
    url.map(drop).ok_or_else(|| {
        "may have a secret in its URL, which would become an argument that other processes can read"
            .to_owned()
    })
}
