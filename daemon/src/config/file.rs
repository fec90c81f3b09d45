//! Reads a `--config` file: Weir's own, which is mcp-lazy-proxy's, or a client's `mcpServers` file.
//! Comments, trailing commas and any letter case of a key are fine. An error names the file, line and key.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::{Args, FromArgMatches};
use jsonc_parser::ParseOptions;
use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

use super::options::{Options, ShortenLimits};
use super::{Entry, check_count, placeholders};
use crate::files;
use crate::launch::Context;
use crate::mask::Masker;

/// Claude Code keeps its whole state in the file that lists its servers.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The most keys of an object that Weir reads, and the most that it says it has ignored.
const MAX_KEYS: usize = 10_000;
const MAX_NOTES: usize = 100;

/// JSON as editors save it. Anything looser is more likely a mistake than a style.
pub const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_loose_object_property_names: false,
    allow_trailing_commas: true,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

const TOP_KEYS: [&str; 3] = ["servers", "mcpServers", "cacheDir"];
const SERVER_KEYS: [&str; 13] = [
    "id",
    "transport",
    "type",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "disabled",
    "enabled",
];

#[derive(Default)]
pub(super) struct Config {
    pub options: Options,
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
    pub problems: Vec<String>,
}

pub(super) fn read(path: &Path, context: &Context) -> Result<Config> {
    // Some clients' options take the JSON itself, so it may be given here too.
    let cannot_read =
        || format!("cannot read the config file {}", Masker::default().text(&path.to_string_lossy()));
    let found = path.metadata().with_context(cannot_read)?;
    ensure!(
        found.is_file(),
        "{} is not a plain file, and the daemon cannot wait for a pipe. Save it as one.",
        path.display()
    );
    let size = found.len();
    ensure!(
        size <= MAX_FILE_BYTES,
        "{} is larger than 64 MiB. Name the file that lists the servers.",
        path.display()
    );
    let text = files::read_text(path).with_context(cannot_read)?;
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &JSONC).map_err(|error| {
        anyhow!("{}:{}: not valid JSON: {}", path.display(), error.line_display(), error.kind())
    })?;
    let root = parsed.value.with_context(|| format!("{} is empty. List servers in it.", path.display()))?;
    let root = Field { file: (path, &text), key: "the top level".to_owned(), value: &root };
    let mut reader = Reader { context, config: Config::default(), definitions: definitions() };
    reader.top(&root)?;
    Ok(reader.config)
}

fn definitions() -> clap::Command {
    Options::augment_args(clap::Command::new("config").no_binary_name(true).args_override_self(true))
}

/// A value, and where it stands.
#[derive(Clone)]
struct Field<'a> {
    file: (&'a Path, &'a str),
    key: String,
    value: &'a Value<'a>,
}

impl<'a> Field<'a> {
    fn place(&self) -> String {
        let line = files::line_at(self.file.1, self.value.start());
        format!("{}:{line}: {}", self.file.0.display(), self.key)
    }

    fn fault(&self, problem: &str) -> anyhow::Error {
        anyhow!("{}: {problem}", self.place())
    }

    fn object(&self) -> Result<&'a Object<'a>> {
        self.value.as_object().ok_or_else(|| self.fault("must be an object, in { }"))
    }

    /// The members that are not `null`, each with its key as written.
    fn members(&self) -> Result<Vec<(&'a str, Self)>> {
        let prefix = if self.key.starts_with("the ") { String::new() } else { format!("{}.", self.key) };
        let present =
            self.object()?.properties.iter().filter(|member| member.value.as_null_keyword().is_none());
        if self.object()?.properties.len() > MAX_KEYS {
            return Err(self.fault("has more than 10,000 keys. Name the file that lists the servers."));
        }
        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for member in present {
            let name = member.name.as_str();
            let field = Self { file: self.file, key: format!("{prefix}{name}"), value: &member.value };
            if !names.insert(name) {
                return Err(field.fault("stands twice. Remove one."));
            }
            members.push((name, field));
        }
        Ok(members)
    }

    /// The items of an array, or else the value itself.
    fn items(&self) -> Vec<Self> {
        let Some(array) = self.value.as_array() else { return vec![self.clone()] };
        let item = |(index, value)| Self { file: self.file, key: format!("{}[{index}]", self.key), value };
        array.elements.iter().enumerate().map(item).collect()
    }

    fn text(&self) -> Result<String> {
        match self.value {
            Value::StringLit(string) => Ok(string.value.to_string()),
            Value::NumberLit(number) => Ok(number.value.to_owned()),
            Value::BooleanLit(boolean) => Ok(boolean.value.to_string()),
            _ => Err(self.fault("must be a string")),
        }
    }

    fn boolean(&self) -> Result<bool> {
        self.text()
            .ok()
            .and_then(|text| text.to_lowercase().parse().ok())
            .ok_or_else(|| self.fault("must be true or false"))
    }

    fn count(&self) -> Result<usize> {
        self.text()
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| self.fault("must be a whole number"))
    }
}

/// `onDemand`, `on-demand` and `ON_DEMAND` are one key.
fn fold(key: &str) -> String {
    key.replace(['-', '_'], "").to_lowercase()
}

/// Whether a folded key may be `name`, misspelt.
fn resembles(key: &str, name: &str) -> bool {
    let (slips, name) = (1 + name.len() / 8, fold(name));
    key.chars().count().abs_diff(name.len()) <= slips && strsim::damerau_levenshtein(key, &name) <= slips
}

/// The keys of one object that are also flags, as the words of a command line.
#[derive(Default)]
struct Flags {
    words: Vec<String>,
    limits: Option<ShortenLimits>,
}

struct Reader<'a> {
    context: &'a Context,
    definitions: clap::Command,
    config: Config,
}

impl Reader<'_> {
    fn top(&mut self, root: &Field) -> Result<()> {
        let members = root.members()?;
        let is_clients_own = members.iter().any(|(key, field)| {
            fold(key) == "mcpservers" || (fold(key) == "servers" && field.value.as_object().is_some())
        });
        let mut flags = Flags::default();
        for (key, field) in members {
            match fold(key).as_str() {
                "servers" if field.value.as_array().is_some() => {
                    field.items().iter().try_for_each(|server| self.server(None, server))?;
                }
                "servers" | "mcpservers" => {
                    field.members()?.iter().try_for_each(|(id, server)| self.server(Some(id), server))?;
                }
                "cachedir" => self.ignore(&field, "Weir has one cache"),
                _ if self.flag(key, &field, &mut flags)? => {}
                // A client's file has many keys of its own, some of them much like ours.
                other if is_clients_own && !resembles(other, "exclude") && !resembles(other, "include") => {}
                _ => self.unknown(key, &field, &TOP_KEYS)?,
            }
        }
        self.config.options = self.options(flags, root)?;
        Ok(())
    }

    /// `listed_as` is the key under which a client's own file lists the server.
    fn server(&mut self, listed_as: Option<&str>, server: &Field) -> Result<()> {
        let (mut entry, mut flags) = (Entry::default(), Flags::default());
        let (mut id, mut transport, mut enabled) = (listed_as.map(str::to_owned), None, true);
        let (mut command, mut args, mut unexpanded) = (Vec::new(), Vec::new(), None);
        let context = self.context;
        let mut expand = |field: &Field| {
            Ok::<_, anyhow::Error>(placeholders::expand(&field.text()?, context).unwrap_or_else(|error| {
                unexpanded
                    .get_or_insert_with(|| format!("{}: the server is left out: {error}", field.place()));
                String::new()
            }))
        };
        for (key, field) in server.members()? {
            match fold(key).as_str() {
                "id" => id = id.or(Some(field.text()?)),
                "transport" | "type" => transport = Some((fold(&field.text()?), field)),
                "command" => command = field.items(),
                "args" if field.value.as_array().is_none() => {
                    return Err(field.fault("must be an array of strings"));
                }
                "args" => args = field.items(),
                "cwd" => entry.cwd = Some(expand(&field)?.into()),
                "url" | "httpurl" | "serverurl" => entry.url = Some(expand(&field)?),
                "disabled" => enabled = !field.boolean()?,
                "enabled" => enabled = field.boolean()?,
                "env" => {
                    for (name, value) in field.members()? {
                        entry.env.push((name.to_owned(), expand(&value)?));
                    }
                }
                "headers" => {
                    for (name, value) in field.members()? {
                        flags.words.push(format!("--header={name}: {}", value.text()?));
                    }
                }
                _ if self.flag(key, &field, &mut flags)? => {}
                _ => self.unknown(key, &field, &SERVER_KEYS)?,
            }
        }
        for word in command.iter().chain(&args) {
            // mcp-lazy-proxy passes arguments as they are, and a shell may be meant to expand them.
            entry.command.push(if listed_as.is_some() { expand(word)? } else { word.text()? }.into());
        }
        entry.options = self.options(flags, server)?;
        entry.options.name = id.or(entry.options.name);
        match transport.as_ref().map(|(kind, field)| (kind.as_str(), field)) {
            Some(("stdio" | "local", _)) => entry.url = None,
            Some((kind @ ("http" | "streamablehttp" | "remote" | "sse"), _)) => {
                command.clear();
                entry.options.remote.sse |= kind == "sse";
            }
            Some((_, field)) => return Err(field.fault("must be \"stdio\", \"http\" or \"sse\"")),
            None => {}
        }
        if !enabled || self.runs_this_file(&entry, server.file.0) {
            return Ok(());
        }
        if command.is_empty() == entry.url.is_none() {
            return Err(server.fault("needs either a \"command\" (stdio) or a \"url\" (http, sse)"));
        }
        match unexpanded {
            Some(problem) => self.config.problems.push(problem),
            None => self.config.entries.push(entry),
        }
        check_count(self.config.entries.len() + self.config.problems.len())
    }

    /// A client's file may list the very shim that reads it, which would start itself without end.
    fn runs_this_file(&self, entry: &Entry, file: &Path) -> bool {
        let words = entry.command.iter().filter_map(|word| word.to_str());
        let mut named = words.clone().zip(words.skip(1)).filter_map(|(before, word)| {
            if before == "--config" { Some(word) } else { word.strip_prefix("--config=") }
        });
        let is_weir = entry.command.iter().any(|word| {
            Path::new(word).file_stem().is_some_and(|stem| stem == "weir-shim" || stem == "weir")
        });
        is_weir
            && named.any(|name| self.context.cwd.join(name).canonicalize().ok() == file.canonicalize().ok())
    }

    /// Takes a key that is also a flag of the shim. Returns whether it is one.
    fn flag(&mut self, key: &str, field: &Field, flags: &mut Flags) -> Result<bool> {
        let key = match fold(key).as_str() {
            "responsecompression" | "compress" => return compression(field, flags).map(|()| true),
            "includetools" | "enabledtools" => "include".to_owned(),
            "excludetools" | "disabledtools" => "exclude".to_owned(),
            key => key.to_owned(),
        };
        let find = |key: &str| {
            self.definitions.get_arguments().find(|arg| arg.get_long().is_some_and(|long| fold(long) == key))
        };
        let Some((arg, long)) = find(&key).and_then(|arg| Some((arg, arg.get_long()?))) else {
            return Ok(false);
        };
        let is_switch = !arg.get_action().takes_values();
        let has_opposite = find(&format!("no{key}")).is_some();
        let long = long.to_owned();
        if key == "include" && field.items().is_empty() {
            flags.words.push("--exclude=*".to_owned());
        }
        for item in field.items() {
            let word = match item.boolean() {
                Ok(true) if is_switch || key == "share" => format!("--{long}"),
                Ok(false) if key == "share" => "--share=off".to_owned(),
                Ok(false) if has_opposite => format!("--no-{long}"),
                Ok(false) if is_switch => continue,
                Err(error) if is_switch => return Err(error),
                _ => format!("--{long}={}", item.text()?),
            };
            match self.definitions.try_get_matches_from_mut([&word]) {
                Err(error) if error.kind() != clap::error::ErrorKind::MissingRequiredArgument => {
                    return Err(item.fault(&summary(&error)));
                }
                _ => flags.words.push(word),
            }
        }
        Ok(true)
    }

    fn options(&mut self, flags: Flags, object: &Field) -> Result<Options> {
        let options = self
            .definitions
            .try_get_matches_from_mut(flags.words)
            .and_then(|found| Options::from_arg_matches(&found));
        Ok(Options { limits: flags.limits, ..options.map_err(|error| object.fault(&summary(&error)))? })
    }

    /// A misspelt `exclude` must not expose a tool, but other programs' keys must not stop us.
    fn unknown(&mut self, key: &str, field: &Field, known: &[&str]) -> Result<()> {
        let longs = self.definitions.get_arguments().filter_map(clap::Arg::get_long);
        let key = fold(key);
        let is_near = |name: &&str| resembles(&key, name);
        if let Some(meant) = known.iter().copied().chain(longs).chain(["responseCompression"]).find(is_near) {
            return Err(field.fault(&format!("is not a key. Did you mean \"{meant}\"?")));
        }
        self.ignore(field, "it is not one of Weir's keys");
        Ok(())
    }

    fn ignore(&mut self, field: &Field, reason: &str) {
        if self.config.notes.len() < MAX_NOTES {
            self.config.notes.push(format!("{}: ignored, as {reason}", field.place()));
        }
    }
}

fn compression(field: &Field, flags: &mut Flags) -> Result<()> {
    let mut enabled = true;
    if field.value.as_object().is_none() {
        enabled = field.boolean()?;
    } else {
        let limits = flags.limits.insert(ShortenLimits::default());
        for (key, member) in field.members()? {
            match fold(key).as_str() {
                "enabled" => enabled = member.boolean()?,
                "maxtextlength" => limits.max_text_length = member.count()?,
                "mincompresslength" => limits.min_compress_length = member.count()?,
                "maxarrayitems" => limits.max_array_items = member.count()?,
                _ => {
                    return Err(member
                        .fault("is not one of enabled, maxTextLength, minCompressLength, maxArrayItems"));
                }
            }
        }
    }
    flags.words.push(if enabled { "--compress" } else { "--no-compress" }.to_owned());
    Ok(())
}

/// The first paragraph of a command-line error, on one line.
fn summary(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}
