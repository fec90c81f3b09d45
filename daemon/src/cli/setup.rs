//! `weir setup`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use weir_proto::Home;

use super::output::{self, BOLD, DIM, GOOD, WARNING, printable, styled};
use crate::setup::clients::{self, CLIENTS, ConfigFile};
use crate::setup::{self, Action, Proposal, Shim};

#[derive(clap::Args)]
#[command(after_help = format!("It knows the files of {}.", CLIENTS.map(|client| client.name).join(", ")))]
pub struct Args {
    /// The config files to change [default: your clients' own, and this folder's]
    files: Vec<PathBuf>,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
    /// Only show the changes
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Take Weir out again, keeping your later edits
    #[arg(long)]
    undo: bool,
    /// Print JSON. Nothing is changed without --yes or --undo
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let cwd = std::env::current_dir()?;
    let named = |paths: &[PathBuf]| paths.iter().map(|path| clients::named(path, &cwd)).collect();
    let files: Vec<ConfigFile> = match &args.files[..] {
        [] if args.undo => {
            let mut files = clients::discover(&cwd);
            let elsewhere = setup::changed_files(home)?
                .into_iter()
                .filter(|path| files.iter().all(|file| file.path != *path));
            files.extend::<Vec<_>>(named(&elsewhere.collect::<Vec<_>>()));
            files
        }
        [] => clients::discover(&cwd),
        paths => named(paths),
    };
    let shim = (!args.undo).then(Shim::find).transpose()?;
    let propose = |file| {
        shim.as_ref()
            .map_or_else(|| Proposal::to_undo(file, home), |shim| Proposal::to_wrap(file, home, shim))
    };
    let mut errors = Vec::new();
    let mut proposals: Vec<_> = files
        .iter()
        .filter_map(|file| Some((file, propose(file).map_err(|error| errors.push(error)).ok()?)))
        .collect();
    proposals.retain(|(_, proposal)| !proposal.entries.is_empty());
    if !args.json {
        proposals.iter().for_each(|(_, proposal)| show(proposal));
    }
    let changing: Vec<_> =
        proposals.iter().filter(|(_, proposal)| args.undo || proposal.changes_anything()).collect();
    let agreed = !changing.is_empty() && !args.dry_run && (args.yes || args.undo || (!args.json && ask()?));
    let mut changed = Vec::new();
    for (file, shown) in changing.iter().filter(|_| agreed) {
        match propose(file).and_then(|fresh| fresh.apply(shown, home)) {
            Ok(backup) => changed.push((&file.path, backup)),
            Err(error) => errors.push(error),
        }
    }
    if args.json {
        let files: Vec<_> = proposals.iter().map(|(_, proposal)| proposal).collect();
        let changed: Vec<_> =
            changed.iter().map(|(path, backup)| json!({"path": path, "backup": backup})).collect();
        output::json(&json!({"files": files, "changed": changed}));
    } else {
        for (path, backup) in &changed {
            let backup =
                backup.as_ref().map(|backup| format!(" Its earlier text is in {}.", backup.display()));
            output::line(printable(&format!("Changed {}.{}", path.display(), backup.unwrap_or_default())));
        }
        output::line(conclusion(
            &args,
            proposals.is_empty() && errors.is_empty(),
            changing.is_empty(),
            changed.is_empty(),
        ));
    }
    errors.iter().for_each(|error| output::complain(&format!("{error:#}")));
    let is_stuck = args.undo
        && proposals
            .iter()
            .flat_map(|(_, proposal)| &proposal.entries)
            .any(|entry| entry.action == Action::Leave);
    Ok(if errors.is_empty() && !is_stuck { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn conclusion(args: &Args, found_nothing: bool, proposed_nothing: bool, changed_nothing: bool) -> String {
    match () {
        () if found_nothing && args.undo => "There is nothing to undo.".to_owned(),
        () if found_nothing && !args.files.is_empty() => "No servers are listed there.".to_owned(),
        () if found_nothing => {
            format!("No servers were found in the configs of {}. Name a file: weir setup FILE", CLIENTS.map(|client| client.name).join(", "))
        }
        () if proposed_nothing => "There is nothing to change in the files that were read.".to_owned(),
        () if changed_nothing && (args.yes || args.undo) => "Nothing was changed.".to_owned(),
        () if changed_nothing => "Nothing was changed. To make these changes, run this with --yes.".to_owned(),
        () if args.undo => "Restart your clients.".to_owned(),
        () => "Restart your clients, then try `weir status`, `weir logs` and `weir report`. `weir setup --undo` takes Weir out.".to_owned(),
    }
}

fn show(proposal: &Proposal) {
    output::line(format!(
        "{} ({})",
        styled(BOLD, printable(&proposal.path.to_string_lossy())),
        proposal.client
    ));
    for entry in &proposal.entries {
        let (style, what) = match entry.action {
            Action::Wrap => (GOOD, "goes through Weir".to_owned()),
            Action::Restore => (GOOD, "goes back to what it was".to_owned()),
            Action::AlreadyWrapped => (DIM, "already goes through Weir".to_owned()),
            Action::Leave => {
                (WARNING, format!("is left alone: it {}.", entry.reason.as_deref().unwrap_or_default()))
            }
        };
        output::line(format!("  {} {}", printable(&entry.name), styled(style, printable(&what))));
    }
    if proposal.shared && proposal.changes_anything() {
        output::line("  Whoever else uses this file will need weir-shim on their PATH.");
    }
    output::line("");
    for line in proposal.diff().lines() {
        output::line(format!("  {}", output::diff_line(line)));
    }
    if proposal.changes_anything() {
        output::line("");
    }
}

fn ask() -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(false);
    }
    write!(std::io::stderr(), "Make these changes? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
