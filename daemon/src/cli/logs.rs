//! `weir logs`: the traffic log, or any log file, read from the files themselves.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use weir_proto::Home;

use super::output;
use crate::api::logs::ask_to_flush;
use crate::log::read::{self, FOLLOW_INTERVAL};
use crate::log::{Cursor, Entry, Filter, Found, Import, LogReader, Query, render};

const DEFAULT_ENTRIES: usize = 200;
const FOLLOW_ENTRIES: usize = 20;
const GIST_CHARACTERS: usize = 120;

#[derive(clap::Args)]
pub struct Args {
    /// A log file to read instead: Weir's or tumiki-proxy's, or an exported .gz
    file: Option<PathBuf>,
    /// Go on showing entries as they are written
    #[arg(long, short)]
    follow: bool,
    /// Show only the newest COUNT entries [default: 200; 20 with --follow; all with --json, --since or FILE]
    #[arg(long, short = 'n', alias = "tail", value_name = "COUNT")]
    limit: Option<usize>,
    /// Show all entries
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Do not cut long arguments and results
    #[arg(long)]
    full: bool,
    /// Print the entries as they are stored, one JSON object on each line
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Filters")]
    query: Query,
}

impl Args {
    fn limit(&self) -> Option<usize> {
        let default = match self {
            _ if self.all || self.query.since.is_some() => None,
            Self { follow: true, .. } => Some(FOLLOW_ENTRIES),
            Self { json: false, file: None, .. } => Some(DEFAULT_ENTRIES),
            _ => None,
        };
        self.limit.or(default)
    }
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let filter = Filter::new(&args.query)?;
    let mut printer = Printer::new(&args);
    match &args.file {
        Some(file) => show_file(file, &args, &filter, &mut printer).await?,
        None => {
            complete_files(home, false).await;
            let shown = show_folder(&LogReader::new(home.logs()), &args, &filter, &mut printer).await;
            shown.with_context(|| format!("cannot read {}", home.logs().display()))?;
        }
    }
    if printer.printed == 0 && !args.json && args.limit != Some(0) {
        note("No entries match. Traffic is logged for servers that run through weir-shim.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn show_folder(log: &LogReader, args: &Args, filter: &Filter, printer: &mut Printer) -> io::Result<()> {
    let (mut cursor, mut end) = (Cursor::START, Some(log.end()?));
    if let Some(limit) = args.limit() {
        let mut count = 0;
        log.backward(end, filter, |found| {
            count += 1;
            if count <= limit {
                return ControlFlow::Continue(());
            }
            cursor = found.end();
            ControlFlow::Break(())
        })?;
        if count > limit && args.limit.is_none() && !args.follow {
            note(&format!("These are the newest {limit} entries. For more, give --limit, --since or --all."));
        }
    }
    loop {
        cursor = log.between(cursor, end.take(), filter, |found| printer.take(&found))?;
        if !printer.pause(args.follow).await {
            return Ok(());
        }
    }
}

async fn show_file(path: &Path, args: &Args, filter: &Filter, printer: &mut Printer) -> Result<()> {
    let mut import = Import::open(path)?;
    let mut scan = |visit: &mut dyn FnMut(Found<'_>) -> ControlFlow<()>| {
        read::scan(&mut import, Cursor::START, filter, visit)
            .map(drop)
            .with_context(|| format!("cannot read {}", path.display()))
    };
    if let Some(limit) = args.limit() {
        let mut newest = VecDeque::new();
        scan(&mut |found| {
            newest.push_back(found.line.to_owned());
            newest.drain(..newest.len().saturating_sub(limit));
            ControlFlow::Continue(())
        })?;
        newest
            .iter()
            .filter_map(|line| Some((line, Entry::parse(line)?)))
            .for_each(|(line, entry)| printer.print(line, &entry));
    }
    loop {
        scan(&mut |found| printer.take(&found))?;
        if !printer.pause(args.follow).await {
            break;
        }
    }
    if let skipped @ 1.. = import.finish(path)? {
        note(&format!("Lines that are torn or are not entries were left out: {skipped}."));
    }
    Ok(())
}

struct Printer {
    output: BufWriter<Box<dyn Write>>,
    /// How long a gist may be, or `None` for JSON.
    width: Option<usize>,
    zone: TimeZone,
    printed: u64,
}

impl Printer {
    fn new(args: &Args) -> Self {
        let output = if args.json { data_output() } else { Box::new(anstream::stdout()) };
        let width = (!args.json).then_some(if args.full { usize::MAX } else { GIST_CHARACTERS });
        Self {
            output: BufWriter::with_capacity(64 << 10, output),
            width,
            zone: TimeZone::system(),
            printed: 0,
        }
    }

    fn take(&mut self, found: &Found<'_>) -> ControlFlow<()> {
        self.print(found.line, &found.entry);
        ControlFlow::Continue(())
    }

    fn print(&mut self, line: &str, entry: &Entry<'_>) {
        self.printed += 1;
        let rendered = self.width.map(|width| render(entry, &self.zone, width));
        output::settle(writeln!(self.output, "{}", rendered.as_deref().unwrap_or(line)));
    }

    /// Returns whether to read on.
    async fn pause(&mut self, follow: bool) -> bool {
        output::settle(self.output.flush());
        if follow {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
        follow
    }
}

/// Standard output for JSON or CSV. A pipe gets the exact bytes, and a terminal none that it would act on.
pub(super) fn data_output() -> Box<dyn Write> {
    struct Terminal;
    impl Write for Terminal {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let text = String::from_utf8_lossy(bytes);
            let lines: Vec<_> = text.split('\n').map(output::printable).collect();
            io::stdout().write_all(lines.join("\n").as_bytes()).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            io::stdout().flush()
        }
    }
    if io::stdout().is_terminal() { Box::new(Terminal) } else { Box::new(io::stdout()) }
}

/// Brings the files up to this moment, or says that they may lag.
pub(super) async fn complete_files(home: &Home, with_ledger: bool) {
    if let Err(error) = ask_to_flush(home, with_ledger).await {
        output::complain(&format!("{error:#}, so the last moments may be missing"));
    }
}

/// A remark that is no part of the output.
pub(super) fn note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{}", output::styled(output::DIM, text));
}
