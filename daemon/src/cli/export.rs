//! `weir export`: the log as rows, or sent to a bucket or a collector.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use weir_proto::Home;

use super::logs::{complete_files, data_output};
use super::output;
use crate::export::otlp::Tracer;
use crate::export::rows::Csv;
use crate::export::upload::Uploader;
use crate::export::{Access, ExportSettings, SPAN_DELAY, until_it_works};
use crate::files;
use crate::log::{Cursor, Filter, Found, LogReader, Query};
use crate::settings::Settings;

/// The arguments of a run that writes rows. A segment is sent whole, so they have no meaning beside a destination.
const ROWS_ONLY: [&str; 3] = ["format", "output", "Query"];

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("sending").args(["to", "otlp"]).conflicts_with_all(ROWS_ONLY)))]
pub struct Args {
    /// The format of the rows [default: csv for an output that ends in .csv, else ndjson]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the rows to this file, not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Upload the segments that are not there yet to s3://, gs:// or https:// [default: from config.toml]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    to: Option<Option<String>>,
    /// Send the requests that are not there yet to this OTLP/HTTP endpoint [default: from config.toml]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    otlp: Option<Option<String>>,
    /// Go on sending until stopped, through any outage
    #[arg(long, short, requires = "sending")]
    follow: bool,
    /// With --follow, the pause between uploads [default: 15m]
    #[arg(long, value_name = "SPAN", requires = "follow", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
    /// This machine's name in the layout [default: its host name]
    #[arg(long, value_name = "NAME", requires = "to")]
    host: Option<String>,
    /// Send this header to an HTTP or OTLP endpoint, written as "Name: value"
    #[arg(long, value_name = "HEADER", requires = "sending")]
    header: Vec<String>,
    /// On a cloud machine, ask its metadata service for credentials
    #[arg(long, requires = "to")]
    instance_credentials: bool,
    /// Say what was sent as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "Filters for rows")]
    query: Query,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Ndjson,
    Csv,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    complete_files(home, false).await;
    match (&args.to, &args.otlp) {
        (Some(to), _) => upload(to.as_deref(), &args, &Settings::load(home)?.export, home).await?,
        (_, Some(endpoint)) => trace(endpoint.as_deref(), &args, &Settings::load(home)?.export, home).await?,
        _ => write_rows(&args, home)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write_rows(args: &Args, home: &Home) -> Result<()> {
    let filter = Filter::new(&args.query)?;
    let is_csv_file = args
        .output
        .as_ref()
        .and_then(|path| path.extension())
        .is_some_and(|kind| kind.eq_ignore_ascii_case("csv"));
    let output = match &args.output {
        Some(path) => {
            let file = files::private_options().write(true).truncate(true).open(path);
            Box::new(file.with_context(|| format!("cannot write {}", path.display()))?)
        }
        None => data_output(),
    };
    let log = LogReader::new(home.logs());
    let each = |write: &mut dyn FnMut(&Found<'_>) -> io::Result<()>| {
        log.between(Cursor::START, Some(log.end()?), &filter, |found| {
            output::settle(write(&found));
            ControlFlow::Continue(())
        })
    };
    let mut output = BufWriter::with_capacity(64 << 10, output);
    let read = if args.format.map_or(is_csv_file, |format| format == Format::Csv) {
        let mut csv = Csv::new(&mut output)?;
        each(&mut |found| csv.row(&found.entry)).inspect(|_| output::settle(csv.flush()))
    } else {
        each(&mut |found| writeln!(output, "{}", found.line))
    };
    output::settle(output.flush());
    read.map(drop).with_context(|| format!("cannot read {}", home.logs().display()))
}

/// The address to send to, and whether it is the one in `config.toml`. Only that gets the credentials there.
fn address<'a>(given: Option<&'a str>, configured: Option<&'a str>, key: &str) -> Result<(&'a str, bool)> {
    match given.or(configured) {
        Some(address) => Ok((address, Some(address) == configured)),
        None => bail!("give --{key} an address, or set `{key}` under [export] in config.toml"),
    }
}

async fn upload(to: Option<&str>, args: &Args, settings: &ExportSettings, home: &Home) -> Result<()> {
    let (to, is_configured) = address(to, settings.to.as_deref(), "to")?;
    let mut access = if is_configured { settings.access() } else { Access::default() };
    // Half of one set of credentials and half of another would be neither.
    if access.env.is_empty() {
        access.env = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
    }
    access.headers.extend(args.header.iter().cloned());
    access.instance_credentials |= args.instance_credentials;
    let uploader = Uploader::new(home, to, &access, args.host.clone().or(settings.host.clone()))?;
    let pass = || async {
        let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        let uploaded =
            uploader.run(|left| spinner.set_message(format!("Segments left to upload: {left}"))).await?;
        drop(spinner);
        if args.json {
            output::line(serde_json::to_string(&uploaded)?);
        } else if !args.follow || !uploaded.objects.is_empty() {
            output::line(format!(
                "Segments uploaded: {} ({}).",
                uploaded.objects.len(),
                output::bytes(uploaded.bytes)
            ));
        }
        Ok(())
    };
    repeat(args, args.every.unwrap_or(settings.every), pass).await
}

async fn trace(endpoint: Option<&str>, args: &Args, settings: &ExportSettings, home: &Home) -> Result<()> {
    let (endpoint, is_configured) = address(endpoint, settings.otlp.as_deref(), "otlp")?;
    let configured = settings.otlp_headers.iter().filter(|_| is_configured);
    let tracer = Tracer::new(home, endpoint, &configured.chain(&args.header).cloned().collect::<Vec<_>>())?;
    let pass = || async {
        match tracer.run().await? {
            0 if args.follow => {}
            spans if args.json => output::line(serde_json::json!({ "spans": spans })),
            spans => output::line(format!("Spans sent: {spans}.")),
        }
        Ok(())
    };
    repeat(args, args.every.unwrap_or(SPAN_DELAY), pass).await
}

async fn repeat<F: Future<Output = Result<()>>>(
    args: &Args,
    pause: Duration,
    pass: impl Fn() -> F,
) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::WARN)
        .init();
    if !args.follow {
        return pass()
            .await
            .map_err(|error| anyhow::anyhow!("{error:#}. Run this again to go on where it stopped."));
    }
    loop {
        until_it_works(&pass).await;
        tokio::time::sleep(pause).await;
    }
}
