//! The shim's command line. A `--config` file's keys are parsed by the same definitions.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use globset::Glob;

use crate::upstream::http::RemoteOptions;

const EXAMPLES: &str = "\
Examples:
  weir-shim npx -y @modelcontextprotocol/server-filesystem .
  weir-shim --mode lazy --on-demand uvx mcp-server-git
  weir-shim --http https://example.com/mcp --bearer-env MY_TOKEN
  weir-shim --config servers.json --mode search";

/// Stand in for an MCP server: log its traffic and, if asked, cut its tokens and keep it ready
#[derive(Clone, Debug, Default, Parser)]
#[command(name = "weir-shim", after_help = EXAMPLES, args_override_self = true)]
#[command(override_usage = "\
weir-shim [OPTIONS] [--] COMMAND [ARGS]...
       weir-shim [OPTIONS] --http URL
       weir-shim [OPTIONS] --config FILE")]
pub struct ShimArgs {
    /// A remote server
    #[arg(long, value_name = "URL", conflicts_with_all = ["config", "server", "command"])]
    pub http: Option<String>,
    /// Several servers as one, from Weir's or a client's own file
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub config: Option<PathBuf>,
    /// One of several servers, as ID:stdio:COMMAND:ARG:ARG or ID:http:URL
    #[arg(long, value_name = "SPEC", conflicts_with = "command")]
    pub server: Vec<String>,
    #[command(flatten)]
    pub options: Options,
    /// Print the tokens saved, as JSON
    #[arg(long, help_heading = None)]
    pub report: bool,
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long = "version", id = "print_version", help_heading = None)]
    pub version: bool,
    /// A local server's command and arguments
    #[arg(trailing_var_arg = true, help_heading = None)]
    pub command: Vec<OsString>,
}

/// What may be said on the command line, at the top of a config file, and of one server in it.
#[derive(Clone, Debug, Default, Args)]
pub struct Options {
    /// The server's name in logs and commands [default: from the command or URL]
    #[arg(long, allow_hyphen_values = true)]
    pub name: Option<String>,
    /// How tools are offered [default: eager; lazy for several servers]
    #[arg(long, ignore_case = true)]
    pub mode: Option<Mode>,
    /// Shorten large results, recoverably [default: on, except in eager and for Codex]
    #[arg(long, overrides_with = "no_compress")]
    pub compress: bool,
    /// Never shorten results
    #[arg(long)]
    pub no_compress: bool,
    /// Offer only the tools that match
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<Glob>,
    /// Hide the tools that match. A hidden tool cannot be called
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<Glob>,
    /// List the tools that match in full, whatever the mode
    #[arg(long, value_name = "GLOB")]
    pub pin: Vec<Glob>,
    /// Answer the handshake and lists from the cache, start the server at its first use, restart it if it dies
    #[arg(long, overrides_with = "no_on_demand")]
    pub on_demand: bool,
    /// Start the servers of --config or --server at once
    #[arg(long)]
    pub no_on_demand: bool,
    /// One process for all clients with the same launch identity
    #[arg(long, value_name = "SCOPE", num_args = 0..=1, require_equals = true, ignore_case = true)]
    #[arg(default_missing_value = "directory")]
    pub share: Option<Share>,
    /// Run in the client's own process tree, without the daemon
    #[arg(long)]
    pub standalone: bool,
    #[command(flatten, next_help_heading = "Remote servers")]
    pub remote: RemoteOptions,
    /// Send the header NAME with the value of the variable VAR, if that is set
    #[arg(long, value_name = "NAME=VAR", help_heading = "Remote servers")]
    pub header_env: Vec<String>,
    /// Only a config file sets these.
    #[arg(skip)]
    pub limits: Option<ShortenLimits>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// The server's own list
    Eager,
    /// A stub per tool, and describe_tool for its schema
    Lazy,
    /// A stub per tool; errors name the argument at fault
    StubOnly,
    /// Three helpers that find and call tools
    Search,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Lazy => "lazy",
            Self::StubOnly => "stub-only",
            Self::Search => "search",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Share {
    /// A process per client
    Off,
    /// Among clients in one directory
    Directory,
    /// Whatever the directory
    Global,
}

/// When and how far a result is shortened, in characters and items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortenLimits {
    pub min_compress_length: usize,
    pub max_text_length: usize,
    pub max_array_items: usize,
}

impl Default for ShortenLimits {
    fn default() -> Self {
        Self { min_compress_length: 10_000, max_text_length: 10_000, max_array_items: 3 }
    }
}

impl Options {
    /// These options, with `base` for what they leave unsaid. What either hides stays hidden.
    #[must_use]
    pub fn over(self, base: &Self) -> Self {
        let compress = self.compress_choice().or(base.compress_choice());
        let on_demand = self.on_demand_choice().or(base.on_demand_choice());
        // Credentials are never mixed: a server that has any of its own gets none of the others.
        let has_credentials = self.remote
            != RemoteOptions { sse: self.remote.sse, ..RemoteOptions::default() }
            || !self.header_env.is_empty();
        Self {
            name: self.name.or_else(|| base.name.clone()),
            mode: self.mode.or(base.mode),
            compress: compress == Some(true),
            no_compress: compress == Some(false),
            include: if self.include.is_empty() { base.include.clone() } else { self.include },
            exclude: [self.exclude.as_slice(), &base.exclude].concat(),
            pin: [self.pin.as_slice(), &base.pin].concat(),
            on_demand: on_demand == Some(true),
            no_on_demand: on_demand == Some(false),
            share: self.share.or(base.share),
            standalone: self.standalone || base.standalone,
            remote: if has_credentials {
                self.remote
            } else {
                RemoteOptions { sse: self.remote.sse || base.remote.sse, ..base.remote.clone() }
            },
            header_env: if has_credentials { self.header_env } else { base.header_env.clone() },
            limits: self.limits.or(base.limits),
        }
    }

    pub fn compress_choice(&self) -> Option<bool> {
        (self.compress || self.no_compress).then_some(self.compress)
    }

    pub fn on_demand_choice(&self) -> Option<bool> {
        (self.on_demand || self.no_on_demand).then_some(self.on_demand)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_shim_knows_every_switch() {
        let mut command = ShimArgs::command();
        command.build();
        let switches = command
            .get_arguments()
            .filter(|arg| !arg.get_action().takes_values() || arg.is_require_equals_set());
        let spellings = switches.flat_map(|arg| {
            let shorts = arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
            shorts.map(|short| format!("-{short}")).chain(arg.get_long().map(|long| format!("--{long}")))
        });
        let known: BTreeSet<String> = weir_proto::args::SWITCHES.iter().map(ToString::to_string).collect();
        assert_eq!(spellings.collect::<BTreeSet<_>>(), known);
    }
}
