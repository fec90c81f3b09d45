//! `weir login`: sends the user to a server's sign-in page, and waits for the daemon to hear back.

use std::io::{self, BufRead};
use std::process::ExitCode;

use anyhow::Result;
use hyper::Method;
use tokio::sync::mpsc;
use weir_proto::{Home, json};

use super::output::{self, GOOD};
use super::ui::open_browser;
use crate::api::client::Client;
use crate::api::login::{AccountRequest, Pasted, StartedLogin};
use crate::auth::{SignIn, SignInOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The server's URL or name [default: the one server that is waiting for a sign-in]
    server: Option<String>,
    /// Only print the address of the sign-in page
    #[arg(long)]
    no_browser: bool,
    /// Show the accounts instead of signing in
    #[arg(long, conflicts_with = "server")]
    list: bool,
    /// Print JSON: one line when the login starts, and one when it has succeeded
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: SignInOptions,
}

pub async fn run(args: Args, home: &Home) -> Result<ExitCode> {
    let mut daemon = Client::connect_or_start(home).await?;
    if args.list {
        list(daemon.get("/v1/sign-ins").await?, args.json);
        return Ok(ExitCode::SUCCESS);
    }
    let request = json::encode(&AccountRequest::here(args.server, args.options)?);
    let starting = daemon.json::<StartedLogin>(Method::POST, "/v1/logins", &request);
    let login = output::with_progress("Finding the sign-in page", starting).await?;
    if args.json {
        output::line(json::encode(&login));
    } else {
        let server = login.sign_in.to_string();
        output::line(format!(
            "To sign in to {}, open\n\n  {}\n",
            output::printable(&server),
            login.authorization_url
        ));
        output::line("If the browser is on another machine, it ends at a page that does not load.");
        output::line("Paste that page's address here.");
    }
    if !args.no_browser {
        open_browser(&login.authorization_url);
    }
    let path = format!("/v1/logins/{}", login.id);
    let sign_in: SignIn = tokio::select! {
        outcome = daemon.get(&path) => outcome?,
        Err(error) = pass_pasted_lines(home, &path) => return Err(error),
    };
    if args.json {
        output::line(json::encode(&sign_in));
    } else {
        output::line(format!(
            "{} to {}",
            output::styled(GOOD, "Signed in"),
            output::printable(&sign_in.to_string())
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Hands each line of stdin to the login, and says why one is not taken.
async fn pass_pasted_lines(home: &Home, path: &str) -> Result<()> {
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let typed = io::stdin().lock().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty());
        typed.into_iter().try_for_each(|line| sender.blocking_send(line))
    });
    while let Some(address) = lines.recv().await {
        let (path, body) = (format!("{path}/redirect"), json::encode(&Pasted { address }));
        if let Err(error) = Client::connect_or_start(home).await?.send(Method::POST, &path, &body).await {
            output::complain(&format!("{error:#}"));
        }
    }
    Ok(())
}

fn list(sign_ins: Vec<SignIn>, as_json: bool) {
    if as_json {
        return output::json(&sign_ins);
    }
    if sign_ins.is_empty() {
        return output::line("No server has asked for a sign-in.");
    }
    let row = |sign_in: SignIn| {
        let state = match (sign_in.needs_sign_in, sign_in.signed_in) {
            (true, _) => "needs `weir login`",
            (false, true) => "signed in",
            (false, false) => "signed out",
        };
        let (name, account) = (sign_in.name.unwrap_or_default(), sign_in.account.unwrap_or_default());
        [name, sign_in.server, account, state.to_owned(), sign_in.scopes.join(" ")]
    };
    output::table(["NAME", "URL", "ACCOUNT", "STATE", "SCOPES"], sign_ins.into_iter().map(row));
}
