//! Signing in, and staying signed in.

#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "it is shared with the tests of limits")]
#[path = "../limits/caps.rs"]
mod caps;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use url::Url;

use crate::provider::Protected;
use crate::{Home, Window, assert_error, sign_ins, weir};

/// A running `weir login`.
struct Login {
    child: Child,
    page: Url,
}

impl Login {
    fn start(home: &Home, args: &[&str]) -> Self {
        let mut command = home.command(crate::support::WEIR);
        command.args(["login", "--no-browser", "--json"]).args(args);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Ok(started) = serde_json::from_str::<Value>(&line) else {
            panic!("{:?}", child.wait_with_output())
        };
        Self { child, page: started["authorizationUrl"].as_str().unwrap().parse().unwrap() }
    }

    fn field(&self, name: &str) -> Option<String> {
        self.page.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    fn paste(&mut self, text: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    /// Whether it succeeded, and what it said.
    fn end(&mut self) -> (bool, String) {
        let mut said = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        (self.child.wait().unwrap().success(), said)
    }

    fn approve(&mut self, protected: &Protected) {
        let page = visit(&protected.consent(&self.page));
        assert!(page.contains("Weir is signed in"), "{page}");
        assert!(self.end().0);
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn visit(url: &Url) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", url.port().unwrap())).unwrap();
    write!(stream, "GET {}?{} HTTP/1.1\r\nhost: localhost\r\n\r\n", url.path(), url.query().unwrap())
        .unwrap();
    std::io::read_to_string(stream).unwrap()
}

fn signed_in() -> (Home, Protected) {
    let (home, protected) = (Home::new(), Protected::start());
    Login::start(&home, &[&protected.server.url()]).approve(&protected);
    (home, protected)
}

fn refusal(home: &Home, protected: &Protected, args: &[&str]) -> Value {
    Window::open(home, &protected.server.url(), args, &[]).request("initialize", crate::greeting())
}

fn login_fails(home: &Home, protected: &Protected, args: &[&str], words: &str) {
    let (succeeded, said) = weir(home, &[&["login", "--no-browser", &protected.server.url()], args].concat());
    assert!(!succeeded && said.contains(words) && !said.contains("/authorize"), "{said}");
}

#[test]
fn signed_out_windows_name_the_command_and_one_login_serves_them_all() {
    let (home, protected) = (Home::new(), Protected::start());
    let url = protected.server.url();
    for _ in 0..3 {
        assert_error(&refusal(&home, &protected, &[]), &["401", &format!("`weir login {url}`")]);
    }
    assert!(protected.provider.all().is_empty(), "no window starts a login");

    let abandoned = Login::start(&home, &[]);
    let mut joined = Login::start(&home, &[&url]);
    assert_eq!(abandoned.page, joined.page);
    drop(abandoned);
    assert_eq!((joined.field("resource"), joined.field("scope")), (Some(url), None));
    joined.approve(&protected);
    assert_eq!(protected.provider.seen("/register").len(), 1);

    Window::ready(&home, &protected.server, &[]).echo(json!({}));
    assert!(weir(&home, &["stop"]).0);
    Window::ready(&home, &protected.server, &[]).echo(json!({}));
    Window::ready(&home, &protected.server, &["--standalone"]).echo(json!({}));
    assert_eq!(protected.provider.seen("/token").len(), 1);
}

#[test]
fn racing_calls_in_two_processes_refresh_once() {
    let (home, protected) = signed_in();
    let mut windows =
        [&[][..], &[], &["--standalone"]].map(|args| Window::ready(&home, &protected.server, args));
    for round in 1..=3 {
        protected.state().access_tokens.clear();
        for window in &mut windows {
            (0..5).for_each(|_| _ = window.start("tools/call", json!({"name": "t", "arguments": {}})));
        }
        for window in &mut windows {
            (0..5).for_each(|_| assert_eq!(window.next()["result"]["echo"], json!({})));
        }
        assert_eq!(protected.refreshes().len(), round);
    }
    assert_eq!(protected.refreshes()[0].field("resource"), Some(protected.server.url()));
}

#[test]
fn a_token_is_refreshed_before_it_is_refused_and_an_outage_then_costs_nothing() {
    let (home, protected) = signed_in();
    let make_due = || {
        let file = account_file(&home);
        let mut record: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        assert!(record["grant"]["refreshAt"].is_i64());
        record["grant"]["refreshAt"] = json!(1);
        std::fs::write(file, record.to_string()).unwrap();
    };
    make_due();
    let mut window = Window::ready(&home, &protected.server, &[]);
    window.echo(json!({}));
    assert_eq!((protected.refreshes().len(), protected.server.seen("initialize").len()), (1, 1));
    protected.state().is_down = true;
    make_due();
    (0..3).for_each(|_| window.echo(json!({})));
    assert_eq!(protected.refreshes().len(), 2);
}

#[test]
fn an_outage_keeps_the_sign_in_and_a_revoked_one_asks_for_another() {
    let (home, protected) = signed_in();
    let mut window = Window::ready(&home, &protected.server, &[]);
    window.echo(json!({}));
    protected.state().is_down = true;
    protected.state().access_tokens.clear();
    let reply = window.call(json!({}));
    assert_error(&reply, &["could not be refreshed", "503"]);
    assert!(!reply.to_string().contains("weir login"));
    protected.state().is_down = false;
    window.echo(json!({}));

    protected.state().access_tokens.clear();
    protected.state().refresh_tokens.clear();
    let replies = [window.call(json!({})), window.call(json!({}))];
    replies.iter().for_each(|reply| assert_error(reply, &["weir login"]));
    Login::start(&home, &[]).approve(&protected);
    window.echo(json!({}));
    window.finish();
    for text in [format!("{replies:?}"), crate::log(&home), sign_ins(&home).to_string()] {
        assert!(!text.contains("canary"), "{text}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_refresh_token_is_not_spent_while_the_next_cannot_be_saved() {
    let (home, protected) = signed_in();
    let mut window = Window::ready(&home, &protected.server, &[]);
    window.echo(json!({}));
    let (daemon, saved) = (home.daemon_pid().unwrap(), std::fs::read(account_file(&home)).unwrap());
    caps::leave_room(daemon, 100);
    protected.state().access_tokens.clear();
    assert_error(&window.call(json!({})), &["cannot save the sign-in", "has room", "not carried out"]);
    assert_eq!(std::fs::read(account_file(&home)).unwrap(), saved);
    caps::leave_room(daemon, u64::MAX);
    window.echo(json!({}));
    assert_eq!(protected.refreshes().len(), 1);
}

#[test]
fn a_preset_client_stays_tied_to_its_issuer_after_that_has_refused_it() {
    let (home, protected) = (Home::new(), Protected::start());
    let preset = ["--oauth-client-id", "app", "--oauth-redirect", "http://127.0.0.1:0/back"];
    Login::start(&home, &[&[&*protected.server.url()], &preset[..]].concat()).approve(&protected);
    let refusing = crate::http::Server::start(|_, wire| wire.json(401, json!({"error": "invalid_client"})));
    let mut record: Value = serde_json::from_slice(&std::fs::read(account_file(&home)).unwrap()).unwrap();
    record["grant"]["tokenEndpoint"] = json!(refusing.origin);
    std::fs::write(account_file(&home), record.to_string()).unwrap();
    protected.state().access_tokens.clear();
    assert_error(&refusal(&home, &protected, &[]), &["weir login"]);
    assert_eq!(refusing.all().len(), 1);

    let other = Protected::start();
    protected.state().issuer = other.provider.origin.clone();
    login_fails(&home, &protected, &[], "another issuer");
}

#[test]
fn a_challenge_at_call_time_shows_in_the_status_and_scopes_add_up() {
    let (home, protected) = (Home::new(), Protected::start());
    protected.state().is_half_open = true;
    protected.state().resource_metadata.push(("scopes_supported", json!(["read"])));
    let mut window = Window::ready(&home, &protected.server, &["--name", "tracker"]);
    assert!(!crate::status_needs_sign_in(&home));
    assert_error(&window.call(json!({})), &["weir login"]);
    assert!(crate::status_needs_sign_in(&home));
    Login::start(&home, &["tracker"]).approve(&protected);
    assert!(!crate::status_needs_sign_in(&home));

    for scope in ["write", "admin"] {
        assert_error(&window.call(json!({"needs": scope})), &["403", scope, "weir login"]);
    }
    window.echo(json!({"needs": "read"}));
    let mut login = Login::start(&home, &["tracker"]);
    assert_eq!(login.field("scope").unwrap(), "read write admin");
    login.approve(&protected);
    window.echo(json!({"needs": "write"}));
    assert_eq!(protected.server.seen("initialize").len(), 1);
}

#[test]
fn a_dynamic_client_keeps_its_port_or_registers_again() {
    let (home, protected) = (Home::new(), Protected::start());
    let url = protected.server.url();
    let abandon = || {
        let login = Login::start(&home, &[&url]);
        assert!(weir(&home, &["stop"]).0);
        (login.field("client_id").unwrap(), login.field("redirect_uri").unwrap())
    };
    let first = abandon();
    assert_eq!(abandon(), first);
    let _busy = TcpListener::bind(("127.0.0.1", Url::parse(&first.1).unwrap().port().unwrap())).unwrap();
    let mut login = Login::start(&home, &[&url]);
    let registrations = protected.provider.seen("/register");
    assert_eq!(registrations.len(), 2);
    assert_eq!(registrations[1].json["redirect_uris"], json!([login.field("redirect_uri")]));
    login.approve(&protected);
}

#[test]
fn without_dynamic_registration_the_shims_preset_client_is_used() {
    let (home, protected) = (Home::new(), Protected::start());
    protected.state().metadata.push(("registration_endpoint", Value::Null));
    login_fails(&home, &protected, &[], "--oauth-client-id");

    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let redirect = format!("http://localhost:{}/back", busy.local_addr().unwrap().port());
    let args =
        ["--oauth-client-id", "my app", "--oauth-client-secret-env", "S", "--oauth-redirect", &redirect];
    Window::open(&home, &protected.server.url(), &args, &[("S", "a:b")])
        .request("initialize", crate::greeting());
    login_fails(&home, &protected, &[], "cannot listen at the redirect address");
    drop(busy);
    let mut login = Login::start(&home, &[]);
    assert_eq!(
        (login.field("client_id").unwrap(), login.field("redirect_uri").unwrap()),
        ("my app".into(), redirect)
    );
    login.approve(&protected);
    // my+app:a%3Ab
    assert_eq!(protected.provider.seen("/token")[0].header("authorization"), Some("Basic bXkrYXBwOmElM0Fi"));
}

#[test]
fn an_issuer_with_a_path_is_sought_in_the_specified_order_and_then_at_the_root() {
    let (home, protected) = (Home::new(), Protected::start());
    let issuer = format!("{}/tenant", protected.provider.origin);
    protected.state().issuer = format!("{issuer}/");
    protected.state().metadata.push(("issuer", json!(issuer)));
    protected.state().resource_metadata.push(("scopes_supported", json!([])));
    let mut login = Login::start(&home, &[&protected.server.url()]);
    assert_eq!(login.field("scope"), None);
    login.approve(&protected);
    protected.state().access_tokens.clear();
    Window::ready(&home, &protected.server, &[]);
    let paths: Vec<String> = protected.provider.all().into_iter().map(|request| request.target).collect();
    let expected = [
        "/.well-known/oauth-authorization-server/tenant",
        "/.well-known/openid-configuration/tenant",
        "/tenant/.well-known/openid-configuration",
        "/.well-known/oauth-authorization-server",
        "/register",
        "/token",
        "/token",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn metadata_that_does_not_check_out_stops_the_login_unless_overridden() {
    let home = Home::new();
    for (key, value, words) in [
        ("issuer", json!("https://other.invalid"), "another issuer"),
        ("code_challenge_methods_supported", Value::Null, "PKCE"),
        ("authorization_endpoint", json!("file:///page"), "needs https"),
    ] {
        let protected = Protected::start();
        protected.state().metadata.push((key, value));
        login_fails(&home, &protected, &[], words);
        assert!(protected.provider.seen("/register").is_empty());
    }
    let protected = Protected::start();
    protected.state().resource_metadata.push(("resource", json!(format!("{}/mc", protected.server.origin))));
    login_fails(&home, &protected, &[], "another resource");
    let login = Login::start(
        &home,
        &[&protected.server.url(), "--oauth-resource", "api://x", "--oauth-scope", "a  b"],
    );
    assert_eq!(
        (login.field("resource").unwrap(), login.field("scope").unwrap()),
        ("api://x".into(), "a b".into())
    );
}

#[test]
fn accounts_at_one_url_are_kept_apart_and_sign_out_alone() {
    let (home, protected) = (Home::new(), Protected::start());
    let url = protected.server.url();
    let tokens = ["work", "personal"].map(|account| {
        assert_error(
            &refusal(&home, &protected, &["--account", account]),
            &[&format!("--account {account}`")],
        );
        Login::start(&home, &[&url, "--account", account]).approve(&protected);
        Window::ready(&home, &protected.server, &["--account", account]).echo(json!({}));
        protected.server.seen("tools/call").pop().unwrap().header("authorization").unwrap().to_owned()
    });
    assert_ne!(tokens[0], tokens[1]);
    assert_error(&refusal(&home, &protected, &[]), &["401"]);

    let mut work = Window::ready(&home, &protected.server, &["--account", "work", "--standalone"]);
    assert!(weir(&home, &["logout", &url, "--account", "work"]).0);
    assert_eq!(protected.provider.seen("/revoke").len(), 1);
    assert_error(&work.call(json!({})), &["weir login"]);
    Window::ready(&home, &protected.server, &["--account", "personal"]).echo(json!({}));
}

#[test]
fn a_new_issuer_sees_nothing_of_the_old_one() {
    let ((home, protected), successor) = (signed_in(), Protected::start());
    protected.state().issuer = successor.provider.origin.clone();
    protected.state().access_tokens.clear();
    protected.state().refresh_tokens.clear();
    assert_error(&refusal(&home, &protected, &[]), &["weir login"]);
    let mut login = Login::start(&home, &[]);
    assert!(login.field("client_id").unwrap().starts_with(&successor.provider.origin));
    login.approve(&successor);
    assert!(!format!("{:?}", successor.provider.all()).contains("refresh-canary"));
}

#[test]
fn an_address_can_be_pasted_back_and_a_wrong_one_leaves_the_login_open() {
    let (home, protected) = (Home::new(), Protected::start());
    protected.state().token_padding = 20_000;
    let mut login = Login::start(&home, &[&protected.server.url()]);
    let back = protected.consent(&login.page);
    let mut forged = back.clone();
    forged.set_query(Some("code=x&state=y"));
    assert!(visit(&forged).starts_with("HTTP/1.1 400"));
    login.paste(login.page.clone().as_str());
    login.paste(&format!(" \"{back}\"\r"));
    let (succeeded, said) = login.end();
    assert!(succeeded && said.contains("must be whole"), "{said}");
    Window::ready(&home, &protected.server, &[]).echo(json!({}));
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&account_file(&home).metadata().unwrap()) & 0o777, 0o600);
}

#[test]
fn a_refusal_or_a_foreign_issuer_ends_the_login_without_a_token() {
    let (home, protected) = (Home::new(), Protected::start());
    for (more, words) in
        [("error=access_denied", "access_denied"), ("iss=other&error=lure", "does not name the issuer")]
    {
        let mut login = Login::start(&home, &[&protected.server.url()]);
        login.paste(&format!("{}&{more}", protected.consent(&login.page)));
        let (succeeded, said) = login.end();
        assert!(!succeeded && said.contains(words) && !said.contains("lure"), "{said}");
    }
    assert!(protected.provider.seen("/token").is_empty());
}

#[test]
fn a_login_trusts_the_authority_that_the_client_does() {
    let home = Home::new();
    let (tls, file) = crate::keys::private_authority(&home);
    let protected = Protected::start_with(Some(tls));
    login_fails(&home, &protected, &[], "TLS failed");
    let mut window =
        Window::open(&home, &protected.server.url(), &[], &[("NODE_EXTRA_CA_CERTS", file.to_str().unwrap())]);
    assert_error(&window.request("initialize", crate::greeting()), &["weir login"]);
    Login::start(&home, &[]).approve(&protected);
    protected.state().access_tokens.clear();
    window.initialize();
}

fn account_file(home: &Home) -> std::path::PathBuf {
    let mut files = home.weir_home().auth().read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.extension().unwrap() == "json").unwrap()
}

#[test]
fn a_stored_sign_in_opens_and_a_damaged_one_is_named() {
    let (home, protected) = signed_in();
    let sample = include_str!("sign-in.json").replace("https://example.com", &protected.server.origin);
    std::fs::write(
        account_file(&home),
        sample.replace("https://auth.example.com", &protected.provider.origin),
    )
    .unwrap();
    protected.state().refresh_tokens.insert("sample-refresh".to_owned(), String::new());
    Window::ready(&home, &protected.server, &[]).echo(json!({}));
    assert_eq!(protected.refreshes()[0].field("client_secret").unwrap(), "sample-secret");
    assert_eq!(sign_ins(&home)[0]["scopes"], json!(["read"]));

    std::fs::write(account_file(&home), "{").unwrap();
    assert_error(&refusal(&home, &protected, &[]), &["damaged"]);
    assert!(weir(&home, &["logout", &protected.server.url()]).0);
    assert_error(&refusal(&home, &protected, &[]), &["To sign in"]);
}

#[test]
fn a_configured_server_that_was_signed_out_joins_in_after_the_login() {
    let (home, protected) = (Home::new(), Protected::start());
    let servers = json!({
        "tracker": {"url": protected.server.url(), "account": "work", "oauthScope": "read"},
        "local": {"command": crate::support::server()},
    });
    let config = home.write("servers.json", json!({"mode": "eager", "mcpServers": servers}).to_string());
    let mut client = home.session(&["--config", &config]);
    assert!(client.tool_names().contains(&"echo".to_owned()));
    assert!(crate::status_needs_sign_in(&home));
    let mut login = Login::start(&home, &["tracker"]);
    assert_eq!(login.field("scope").unwrap(), "read");
    login.approve(&protected);
    crate::wait_until("the server is listed", || client.tool_names().contains(&"t".to_owned()));
    assert_eq!(client.call("t", json!({"needs": "read"}))["echo"]["needs"], "read");
}
