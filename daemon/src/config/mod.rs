//! Turns a command line, and the file it may name, into a plan with every default filled in.

mod file;
mod naming;
mod options;
mod placeholders;
mod spec;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Context as _, Result, bail, ensure};
use clap::{CommandFactory, FromArgMatches};
use globset::{Glob, GlobSet};

pub use self::file::JSONC;
pub use self::options::{Mode, Options, Share, ShimArgs, ShortenLimits};
pub use self::placeholders::expand;
use crate::identity::Identity;
use crate::launch::{Context, Launch, Target};
use crate::protocol::ListKind;
use crate::upstream::http::Remote;

/// The most servers behind one endpoint.
const MAX_SERVERS: usize = 256;

/// What one client connection is to be.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The only server's name, or the name of the endpoint that joins several.
    pub name: String,
    pub servers: Vec<ServerPlan>,
    /// Whether Weir is the endpoint, as with `--config`, rather than a wrap around one server.
    pub merged: bool,
    pub standalone: bool,
    pub context: Context,
    /// What was accepted but has no effect.
    pub notes: Vec<String>,
    /// Why a configured server is left out.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ServerPlan {
    pub launch: Arc<Launch>,
    pub offer: Offer,
    pub on_demand: bool,
    pub share: Share,
}

impl ServerPlan {
    /// What decides whose cache and whose process this server may use. It reads file times, so it can change.
    pub fn identity(&self) -> Identity {
        let identity = Identity::of(&self.launch);
        if self.share == Share::Global { identity.anywhere() } else { identity }
    }
}

/// How one server's tools and results are shown to the client.
#[derive(Clone, Debug)]
pub struct Offer {
    pub mode: Mode,
    /// `None` leaves it to the mode and the client.
    pub compress: Option<bool>,
    pub limits: ShortenLimits,
    /// The server's name where it is behind an endpoint, and its tools go by a second name.
    server: Option<String>,
    include: Option<GlobSet>,
    exclude: GlobSet,
    pin: GlobSet,
}

impl Offer {
    fn new(options: &Options, server: Option<String>) -> Result<Self> {
        let set = |globs: &[Glob]| if globs.is_empty() { Ok(GlobSet::empty()) } else { GlobSet::new(globs) };
        Ok(Self {
            mode: options.mode.unwrap_or(if server.is_some() { Mode::Lazy } else { Mode::Eager }),
            server,
            compress: options.compress_choice(),
            limits: options.limits.unwrap_or_default(),
            include: (!options.include.is_empty()).then(|| set(&options.include)).transpose()?,
            exclude: set(&options.exclude)?,
            pin: set(&options.pin)?,
        })
    }

    /// `tool` is the name at the server, as below.
    pub fn hides(&self, tool: &str) -> bool {
        self.matches(&self.exclude, tool)
            || self.include.as_ref().is_some_and(|include| !self.matches(include, tool))
    }

    pub fn pins(&self, tool: &str) -> bool {
        self.matches(&self.pin, tool)
    }

    fn matches(&self, globs: &GlobSet, tool: &str) -> bool {
        let qualified = || self.server.as_ref().map(|server| ListKind::Tools.qualified(server, tool));
        !globs.is_empty() && (globs.is_match(tool) || qualified().is_some_and(|name| globs.is_match(name)))
    }

    /// Whether the client is shown exactly what the server says.
    pub fn is_transparent(&self) -> bool {
        self.mode == Mode::Eager
            && self.compress != Some(true)
            && self.include.is_none()
            && self.exclude.is_empty()
    }
}

/// One server as a user described it.
#[derive(Debug, Default)]
struct Entry {
    options: Options,
    command: Vec<OsString>,
    url: Option<String>,
    env: Vec<(String, String)>,
    cwd: Option<PathBuf>,
}

impl Plan {
    /// The plan for the shim's arguments, such as `["--mode", "lazy", "my-server"]`.
    /// Where they do not parse, the error is a [`clap::Error`].
    pub fn parse(args: impl IntoIterator<Item = impl Into<OsString>>, context: Context) -> Result<Self> {
        // Building the parser takes longer than using it, and a client waits meanwhile.
        static PARSER: LazyLock<Mutex<clap::Command>> = LazyLock::new(|| ShimArgs::command().into());
        let words = std::iter::once(OsString::from("weir-shim")).chain(args.into_iter().map(Into::into));
        let matches =
            PARSER.lock().unwrap_or_else(PoisonError::into_inner).try_get_matches_from_mut(words)?;
        Self::load(ShimArgs::from_arg_matches(&matches)?, context)
    }

    pub fn load(args: ShimArgs, context: Context) -> Result<Self> {
        let merged = args.config.is_some() || !args.server.is_empty();
        let mut config = match &args.config {
            Some(path) => file::read(&context.cwd.join(path), &context)?,
            None => file::Config::default(),
        };
        for text in &args.server {
            config.entries.push(spec::parse(text)?);
        }
        let mut shared = args.options.over(&config.options);
        let name = shared.name.take();
        if !merged {
            ensure!(
                args.http.is_some() || !args.command.is_empty(),
                "name a server: weir-shim COMMAND, --http URL or --config FILE. See weir-shim --help."
            );
            let options = Options { name: name.clone(), ..Options::default() };
            config.entries.push(Entry { options, command: args.command, url: args.http, ..Entry::default() });
        }
        check_count(config.entries.len())?;
        let standalone = shared.standalone || config.entries.iter().any(|entry| entry.options.standalone);
        let (mut servers, mut problems, mut names) = (Vec::new(), config.problems, HashSet::new());
        for entry in config.entries {
            let id = entry.options.name.clone().unwrap_or_default();
            match entry.plan(&shared, merged, &context) {
                Ok(server) if names.insert(server.launch.name.clone()) => servers.push(server),
                Ok(_) => bail!("two servers are called {id:?}. Give each its own id."),
                Err(error) if merged => problems.push(format!("server {id:?} is left out: {error:#}")),
                Err(error) => return Err(error),
            }
        }
        let Some(first) = servers.first() else {
            problems
                .push("there is no server to run. List one under \"servers\" or \"mcpServers\".".to_owned());
            bail!(problems.join("; "));
        };
        let name = if merged { name.unwrap_or_else(|| "weir".to_owned()) } else { first.launch.name.clone() };
        Ok(Self { name, servers, merged, standalone, context, notes: config.notes, problems })
    }

    /// Whether a server's processes are a pool's to start and stop, rather than living as long as the client.
    pub fn is_managed(&self, server: &ServerPlan) -> bool {
        self.merged || server.on_demand || server.share != Share::Off
    }

    /// Whether the client is shown anything other than a server's own tools and results.
    pub fn has_view(&self) -> bool {
        self.merged || !self.servers[0].offer.is_transparent()
    }

    /// Whether this is a local server's wrap that must change nothing.
    pub fn is_bare(&self) -> bool {
        let server = &self.servers[0];
        let passes_any_bytes = match server.launch.target {
            Target::Command { .. } => true,
            Target::Remote(_) => false,
        };
        passes_any_bytes && !self.has_view() && !self.is_managed(server)
    }

    /// A plan for a script's use of one known server: all its tools, in full, from a live process.
    pub fn for_script(server: &ServerPlan) -> Self {
        let offer = Offer { mode: Mode::Eager, compress: Some(false), ..server.offer.clone() };
        Self {
            name: server.launch.name.clone(),
            servers: vec![ServerPlan { offer, on_demand: false, ..server.clone() }],
            merged: true,
            standalone: false,
            context: server.launch.context.clone(),
            notes: Vec::new(),
            problems: Vec::new(),
        }
    }
}

fn check_count(servers: usize) -> Result<()> {
    ensure!(servers <= MAX_SERVERS, "more than {MAX_SERVERS} servers. Split them among endpoints.");
    Ok(())
}

impl Entry {
    fn plan(self, shared: &Options, merged: bool, context: &Context) -> Result<ServerPlan> {
        let options = self.options.over(shared);
        let mut context = context.clone();
        context.env.extend(self.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(cwd) = self.cwd {
            context.cwd.push(cwd);
        }
        let target = if let Some(url) = &self.url {
            let mut remote = options.remote.clone();
            for pair in &options.header_env {
                let (header, variable) = pair.split_once('=').context("--header-env takes NAME=VAR")?;
                // As in Codex, whose entries setup converts, such a header is optional.
                remote.header.extend(context.var(variable).map(|_| format!("{header}: ${{{variable}}}")));
            }
            remote.only_given_keys = !options.header_env.is_empty();
            Target::Remote(Box::new(Remote::new(url, remote, &context)?))
        } else {
            let (program, args) = self.command.split_first().context("it has no command")?;
            Target::Command { program: program.clone(), args: args.to_vec() }
        };
        let mut launch = Launch { name: String::new(), target, context };
        launch.name = options.name.clone().unwrap_or_else(|| naming::default_name(&launch));
        ensure!(
            !launch.name.is_empty() && !launch.name.contains(char::is_control),
            "a server's name must not be empty or hold control characters"
        );
        Ok(ServerPlan {
            offer: Offer::new(&options, merged.then(|| launch.name.clone()))?,
            launch: Arc::new(launch),
            on_demand: options.on_demand_choice().unwrap_or(merged),
            share: options.share.unwrap_or(Share::Off),
        })
    }
}
