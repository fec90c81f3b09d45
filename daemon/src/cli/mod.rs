//! The `weir` command. Each verb has one file here, of the same name.

mod cache;
mod call;
mod completions;
mod count;
mod daemon;
mod demo;
mod doctor;
mod export;
mod login;
mod logout;
mod logs;
pub mod output;
mod report;
mod restart;
mod serve;
mod service;
mod setup;
mod standalone;
mod status;
mod stop;
mod tools;
mod ui;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use weir_proto::Home;

use crate::config::ShimArgs;

/// Log what MCP clients and servers say to each other, cut the tokens that costs, and keep servers ready
#[derive(Parser)]
#[command(name = "weir", version, after_help = "Start with `weir demo`, then `weir setup`.")]
pub struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the traffic and the saving for a sample server, or for any
    Demo(demo::Args),
    /// Put Weir in front of the servers in your clients' configs, or undo that
    Setup(setup::Args),
    /// Check the daemon and each configured server, and name the fixes
    Doctor(doctor::Args),
    /// Stand in for an MCP server, log its traffic and, if asked, cut its tokens (also run as weir-shim)
    Run(Box<ShimArgs>),
    /// Show the daemon, its clients and its servers
    Status(status::Args),
    /// Show the traffic log
    Logs(logs::Args),
    /// Show the tokens saved, and calls, errors and latency
    Report(report::Args),
    /// Open the live viewer in a browser
    Ui(ui::Args),
    /// List servers' tools with their token cost, or how they have changed
    Tools(tools::Args),
    /// Call a server's tool
    Call(call::Args),
    /// Show or clear the schema cache
    Cache(cache::Args),
    /// Sign in to a remote server, for every client
    Login(login::Args),
    /// Forget a sign-in
    Logout(logout::Args),
    /// Write the log as NDJSON or CSV, or upload it
    Export(export::Args),
    /// Serve configured servers as one Streamable HTTP endpoint
    Serve(serve::Args),
    /// Restart the daemon or one server, without restarting any client
    Restart(restart::Args),
    /// Stop the daemon and its servers
    Stop(stop::Args),
    /// Run the daemon in the foreground
    Daemon(daemon::Args),
    /// Have the system's service manager run the daemon
    Service(service::Args),
    /// Print shell completions, or write man pages
    Completions(completions::Args),
    #[command(hide = true)]
    Standalone,
    #[command(hide = true)]
    Count(count::Args),
}

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    // These run before anything else does: they must be lean, or find the process as it was started.
    match words.split_first().and_then(|(verb, rest)| Some((verb.to_str()?, rest))) {
        Some(("run", rest))
            if !weir_proto::args::own_switches(rest)
                .iter()
                .any(|switch| matches!(*switch, "-h" | "--help")) =>
        {
            weir_shim::run(rest.to_vec())
        }
        #[cfg(unix)]
        Some(("reap", [])) => {
            crate::upstream::stdio::reaper::run();
            return ExitCode::SUCCESS;
        }
        Some(("sample-server", [])) => {
            output::settle(crate::demo::serve(std::io::stdin().lock(), std::io::stdout().lock()));
            return ExitCode::SUCCESS;
        }
        Some(("daemon", [only])) if only == "--detached" => crate::daemon::os::close_inherited(),
        _ => {}
    }
    run(Cli::parse().verb).unwrap_or_else(|error| {
        output::complain(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(verb: Verb) -> Result<ExitCode> {
    crate::install_tls_provider();
    crate::files::survive_size_limit();
    let home = Home::from_env()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(verb, &home));
    // A thread that waits for stdin would keep a plain drop from ever returning.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(verb: Verb, home: &Home) -> Result<ExitCode> {
    match verb {
        Verb::Demo(args) => demo::run(args, home).await,
        Verb::Setup(args) => setup::run(args, home).await,
        Verb::Doctor(args) => doctor::run(args, home).await,
        Verb::Run(_) => unreachable!("only a request for help gets as far as the parser, which answers it"),
        Verb::Status(args) => status::run(args, home).await,
        Verb::Logs(args) => logs::run(args, home).await,
        Verb::Report(args) => report::run(args, home).await,
        Verb::Ui(args) => ui::run(args, home).await,
        Verb::Tools(args) => tools::run(args, home).await,
        Verb::Call(args) => call::run(args, home).await,
        Verb::Cache(args) => cache::run(args, home).await,
        Verb::Login(args) => login::run(args, home).await,
        Verb::Logout(args) => logout::run(args, home).await,
        Verb::Export(args) => export::run(args, home).await,
        Verb::Serve(args) => serve::run(args, home).await,
        Verb::Restart(args) => restart::run(args, home).await,
        Verb::Stop(args) => stop::run(args, home).await,
        Verb::Daemon(args) => daemon::run(args, home).await,
        Verb::Service(args) => service::run(args, home).await,
        Verb::Completions(args) => completions::run(args, home).await,
        Verb::Standalone => standalone::run(home).await,
        Verb::Count(args) => count::run(args, home).await,
    }
}
