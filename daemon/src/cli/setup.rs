use std::process::ExitCode;

use weir_proto::Home;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _home: &Home) -> anyhow::Result<ExitCode> {
    anyhow::bail!("weir setup is not built yet")
}
