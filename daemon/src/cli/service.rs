//! `weir service`.

use std::process::ExitCode;

use anyhow::Result;
use weir_proto::Home;

use super::output;
use crate::service::Service;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the service and start it. A running daemon hands its clients over, unless it is that of a service with other paths, which is stopped
    Install,
    /// Remove the service. Shims start the daemon themselves again
    Uninstall,
    /// Say whether the service is installed and active. Exits with 3 if it is not both
    Status,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let service = Service::for_this_system(home)?;
    match args.action {
        Action::Install => service.install(home)?,
        Action::Uninstall => service.uninstall()?,
        Action::Status => {}
    }
    let state = service.state();
    match (state.installed, state.active) {
        _ if args.json => output::json(&state),
        (true, true) => {
            output::line(format!("The service is installed, and {} has it active.", state.manager))
        }
        (true, false) => output::line("The service is installed but not active. Run `weir service install`."),
        (false, _) => output::line("The service is not installed. Shims start the daemon when they need it."),
    }
    let is_wanting = matches!(args.action, Action::Status) && !(state.installed && state.active);
    Ok(if is_wanting { super::status::NOT_RUNNING.into() } else { ExitCode::SUCCESS })
}
