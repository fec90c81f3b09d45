//! `weir cache`.

use std::process::ExitCode;

use anyhow::Result;
use hyper::Method;
use weir_proto::Home;

use super::output::{self, bytes};
use crate::api::client::{Client, escaped};
use crate::catalog::CacheSummary;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The same as `weir cache clear`
    #[arg(long)]
    clear: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Empty the cache, or have one server asked again
    Clear { server: Option<String> },
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let (method, route) = match args.action {
        Some(Action::Clear { server: Some(server) }) => {
            (Method::DELETE, format!("/v1/cache/{}", escaped(&server)))
        }
        None if !args.clear => (Method::GET, "/v1/cache".to_owned()),
        _ => (Method::DELETE, "/v1/cache".to_owned()),
    };
    let cache: CacheSummary = Client::connect_or_start(home).await?.json(method, &route, "").await?;
    if args.json {
        output::json(&cache);
    } else if cache.entries.is_empty() {
        output::line("The cache is empty.");
    } else {
        let rows = cache.entries.into_iter().map(|list| {
            let expires =
                list.expires.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string();
            [list.server, list.tools.to_string(), bytes(list.schema_bytes as u64), expires, list.command]
        });
        output::table(["SERVER", ">TOOLS", ">SCHEMAS", "EXPIRES", "COMMAND"], rows);
        let (stored, saved) = (bytes(cache.stored_bytes as u64), bytes(cache.saved_bytes as u64));
        output::line(format!(
            "\n{} distinct schemas take {stored}. Storing each once saves {saved}.",
            cache.schemas
        ));
    }
    Ok(ExitCode::SUCCESS)
}
