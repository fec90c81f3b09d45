//! `weir serve`: hosts the configured servers in this process until it is signalled.

use std::path::PathBuf;
use std::process::ExitCode;

use weir_proto::Home;

use super::output;
use crate::config::{Options, Plan, ShimArgs};
use crate::daemon::os;
use crate::launch::Context;
use crate::serve::{Hosted, ServeOptions, TOKEN_VARIABLE};

#[derive(clap::Args)]
pub struct Args {
    /// The servers, in Weir's or a client's own file
    #[arg(long, value_name = "FILE", required_unless_present = "server")]
    config: Option<PathBuf>,
    /// One of the servers, as ID:stdio:COMMAND:ARG:ARG or ID:http:URL
    #[arg(long, value_name = "SPEC")]
    server: Vec<String>,
    #[command(flatten)]
    endpoint: ServeOptions,
    #[command(flatten, next_help_heading = "Servers")]
    options: Box<Options>,
}

pub async fn run(args: Args, home: &Home) -> anyhow::Result<ExitCode> {
    let mut context = Context::current()?;
    let token = context.var(TOKEN_VARIABLE).map(str::to_owned);
    // A server that shows its environment would hand every caller's token to any one of them.
    context.env.retain(|name, _| !name.eq_ignore_ascii_case(TOKEN_VARIABLE));
    let servers =
        ShimArgs { config: args.config, server: args.server, options: *args.options, ..ShimArgs::default() };
    let plan = Plan::load(servers, context)?;
    plan.problems.iter().for_each(|problem| output::complain(problem));
    let names: Vec<&str> = plan.servers.iter().map(|server| server.launch.name.as_str()).collect();
    let names = output::printable(&names.join(", ")).into_owned();
    let signalled = os::shutdown_signal()?;
    let hosted = Hosted::bind(&args.endpoint, token.as_deref(), plan, home).await?;
    let access = match &hosted.token_source {
        Some(source) => format!("Clients send a bearer token from {}", output::printable(source)),
        None => "No token is needed".to_owned(),
    };
    output::line(format!("Serving {names} at {}\n{access}", hosted.url));
    hosted.run(signalled).await;
    Ok(ExitCode::SUCCESS)
}
