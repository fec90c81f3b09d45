//! `weir completions`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use weir_proto::Home;

use super::{Cli, output};
use crate::config::ShimArgs;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir completions bash > ~/.local/share/bash-completion/completions/weir")]
pub struct Args {
    /// The shell to print completions for
    #[arg(required_unless_present = "man")]
    shell: Option<Shell>,
    /// Write the man pages into this folder
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub async fn run(args: Args, _home: &Home) -> Result<ExitCode> {
    if let Some(shell) = args.shell {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
        output::raw(&script);
    }
    if let Some(folder) = args.man {
        let write = |command| {
            std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder))
        };
        [Cli::command(), ShimArgs::command()]
            .into_iter()
            .try_for_each(write)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
