//! `weir call`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::StatusCode;
use hyper::Method;
use serde_json::value::RawValue;
use weir_proto::Home;
use weir_proto::frame::Parting;
use weir_proto::json::{self, Object};

use super::output;
use crate::api::ApiError;
use crate::api::client::{Client, escaped};
use crate::api::tools::call_tool;
use crate::launch::Context;
use crate::script::Script;
use crate::services::Services;
use crate::setup::servers;

const TOOL_FAILED: u8 = 1;
const BAD_REQUEST: u8 = 2;
const UNKNOWN_SERVER: u8 = 3;
const SERVER_FAILED: u8 = 4;

const HELP: &str = "\
Examples:
  weir call filesystem read_text_file path=README.md head=20
  weir call tracker create_issue title=Crash labels:='[\"bug\"]'
  weir call tracker create_issue '{\"title\": \"Crash\"}'

Exit status: 0 success, 1 the tool reported an error, 2 no such tool or arguments that do not fit,
3 no such server, 4 the server failed.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// A server that a client uses, or one in your clients' configs
    server: String,
    /// One of its tools, as `weir tools SERVER` lists them
    tool: String,
    /// KEY=VALUE (typed by the tool's schema), KEY:=JSON, a JSON object, or - to read one from stdin
    arguments: Vec<String>,
    /// Print the whole result as JSON, not only its text
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let result = match arguments(&args.arguments) {
        Ok(arguments) => {
            output::with_progress(&format!("Calling {}", args.tool), call(&args, &arguments, home)).await
        }
        Err(error) => Err(ApiError::new(StatusCode::BAD_REQUEST, format!("{error:#}")).into()),
    };
    let result = match result {
        Ok(result) => result,
        Err(error) => {
            output::complain(&format!("{error:#}"));
            return Ok(ExitCode::from(match error.downcast_ref::<ApiError>().map(|error| error.status) {
                Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT) => UNKNOWN_SERVER,
                Some(status) if status.is_client_error() => BAD_REQUEST,
                _ => SERVER_FAILED,
            }));
        }
    };
    let [content, structured, is_error] =
        json::fields(result.get(), ["content", "structuredContent", "isError"]);
    let blocks = content
        .and_then(json::items)
        .filter(|blocks| !blocks.is_empty())
        .unwrap_or_else(|| Vec::from_iter(structured));
    if args.json {
        output::data(result.get());
    } else {
        blocks
            .into_iter()
            .for_each(|block| output::data(&json::get_str(block, &["text"]).unwrap_or(block.into())));
    }
    Ok(if is_error == Some("true") { TOOL_FAILED.into() } else { ExitCode::SUCCESS })
}

async fn call(args: &Args, arguments: &str, home: &Home) -> Result<Box<RawValue>> {
    let route = format!("{}/{}?{}", tools_route(&args.server), escaped(&args.tool), whereabouts()?);
    let asked = Client::connect_or_start(home).await?.json(Method::POST, &route, arguments).await;
    or_configured(asked, &args.server, home, async |_, script| {
        Ok(call_tool(script, &args.tool, arguments).await?)
    })
    .await
}

pub(super) fn tools_route(server: &str) -> String {
    format!("/v1/servers/{}/tools", escaped(server))
}

pub(super) fn whereabouts() -> Result<String> {
    Ok(format!("directory={}", escaped(&std::env::current_dir()?.to_string_lossy())))
}

/// The daemon's answer or, where it knows no such server, the outcome of `work` on the server of that
/// name in the clients' configs, which runs in this process.
pub(super) async fn or_configured<T>(
    asked: Result<T>,
    server: &str,
    home: &Home,
    work: impl AsyncFnOnce(&Services, &mut Script) -> Result<T>,
) -> Result<T> {
    let is_unknown = asked.as_ref().is_err_and(|error| {
        error.downcast_ref::<ApiError>().is_some_and(|error| error.status == StatusCode::NOT_FOUND)
    });
    let context = Context::current()?;
    let Some(configured) = is_unknown.then(|| servers::find(server, &context)).flatten() else {
        return asked;
    };
    let (configured, services) = (configured?, Services::standalone(home)?);
    let outcome = async { work(&services, &mut Script::open(&services, &configured).await?).await }.await;
    services.close(Parting::Stopped, Duration::ZERO).await;
    outcome
}

/// The text of the argument object.
fn arguments(words: &[String]) -> Result<String> {
    let mut all = Object::default();
    for word in words {
        let text = if word == "-" { std::io::read_to_string(std::io::stdin())? } else { word.clone() };
        let text = text.trim_start_matches('\u{feff}');
        match (Object::parse(text), text.split_once('=').filter(|_| word != "-" && !text.starts_with('{'))) {
            (Some(object), _) => object.iter().for_each(|(key, value)| all.set(key, value.to_owned())),
            (_, Some((key, value))) => match key.strip_suffix(':') {
                Some(key) if json::is_valid(value) => all.set(key, value.to_owned()),
                Some(key) => bail!("the value of {key} is not valid JSON. Write {key}=VALUE for plain text."),
                None => all.set(key, json::encode(value)),
            },
            _ => bail!("an argument is neither KEY=VALUE nor a valid JSON object. See `weir call --help`."),
        }
    }
    Ok(all.to_string())
}
