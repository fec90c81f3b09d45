//! `weir logout`: deletes a sign-in, for every client.

use std::process::ExitCode;

use hyper::Method;
use weir_proto::{Home, json};

use super::output;
use crate::api::client::Client;
use crate::api::login::AccountRequest;
use crate::auth::{SignIn, SignInOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The server's URL or name
    server: String,
    /// Which of several sign-ins for that URL
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Print the account as it was, as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, home: &Home) -> anyhow::Result<ExitCode> {
    let options = SignInOptions { account: args.account, ..SignInOptions::default() };
    let request = json::encode(&AccountRequest::here(Some(args.server), options)?);
    let was: SignIn =
        Client::connect_or_start(home).await?.json(Method::POST, "/v1/logout", &request).await?;
    let shown = output::printable(&was.to_string()).into_owned();
    match (args.json, was.signed_in) {
        (true, _) => output::json(&was),
        (false, true) => output::line(format!("Signed out of {shown}")),
        (false, false) => {
            output::line(format!("Was not signed in to {shown}. `weir login --list` shows the accounts."))
        }
    }
    Ok(ExitCode::SUCCESS)
}
