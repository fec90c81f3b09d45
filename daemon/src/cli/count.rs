//! `weir count`: the short-lived process that counts tokens for the ledger.

use std::process::ExitCode;

use weir_proto::Home;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _home: &Home) -> anyhow::Result<ExitCode> {
    crate::ledger::serve_counts(std::io::stdin().lock(), std::io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
