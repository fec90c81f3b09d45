//! Keys, redirects, proxies and certificates.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::http::{self, Server};
use crate::{Home, Window, assert_error};

/// A name that is never looked up: only the test's proxy is asked for it.
const FAR_URL: &str = "http://mcp.invalid/mcp";

/// A server's TLS settings, and the file of the private authority that signed them.
pub fn private_authority(home: &Home) -> (Arc<rustls::ServerConfig>, PathBuf) {
    let crate::tls::Issued { authority, certificate, key } = crate::tls::issue();
    let chain = vec![PemObject::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PemObject::from_pem_slice(key.as_bytes()).unwrap();
    mcp_weir::install_tls_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let tls =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = Arc::new(tls.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let file = home.path("authority.pem");
    // As Notepad saves it.
    std::fs::write(&file, format!("\u{feff}{}", authority.replace('\n', "\r\n"))).unwrap();
    (tls, file)
}

#[test]
fn the_first_variable_that_may_go_to_the_host_is_sent() {
    let (home, server) = (Home::new(), Server::start(http::plain));
    let all = [("CONTEXT7_API_KEY", "c7"), ("MCP_API_KEY", "mcp"), ("API_KEY", "api")];
    let url = server.url();
    for (url, args, variables, expected) in [
        (url.as_str(), &[][..], &all[..], Some("c7")),
        (&url, &[], &all[2..], Some("api")),
        (&url, &[], &[], None),
        (FAR_URL, &[], &all, Some("mcp")),
        (FAR_URL, &[], &[all[0], all[2]], None),
        (FAR_URL, &["--bearer-env", "API_KEY"], &all, Some("api")),
    ] {
        let env = [variables, &[("http_proxy", &server.origin)]].concat();
        Window::open(&home, url, args, &env).initialize();
        let request = server.seen("initialize").pop().unwrap();
        assert_eq!(request.target, if url == FAR_URL { FAR_URL } else { "/mcp" }, "loopback skips the proxy");
        assert_eq!(request.header("authorization"), expected.map(|key| format!("Bearer {key}")).as_deref());
        assert_eq!(request.header("x-context7-api-key"), expected);
    }
}

#[test]
fn a_401_says_which_key_was_held_back() {
    let (home, proxy) = (Home::new(), Server::start(|_, wire| wire.status(401)));
    let mut window =
        Window::open(&home, FAR_URL, &[], &[("HTTP_PROXY", &proxy.origin), ("API_KEY", "canary")]);
    assert_error(
        &window.request("initialize", crate::greeting()),
        &["401", "held back", "--bearer-env API_KEY"],
    );
}

#[test]
fn no_key_reaches_an_error_the_log_or_the_status() {
    let server = Server::start(|request, wire| match request.method() {
        "tools/call" => wire.respond(
            401,
            &[],
            &format!(
                "{} {:?}",
                request.target,
                request.headers.values().filter(|value| value.contains("canary")).collect::<Vec<_>>()
            ),
        ),
        "ping" => {}
        _ => http::plain(request, wire),
    });
    let home = Home::new();
    let args = ["--bearer-env", "MINE", "--header", "X-Tenant: ${TENANT}", "--header", "X-Api-Key:canary3"];
    let env = [("MINE", "canary-bearer-1\r\n"), ("TENANT", "canary-tenant-2")];
    let mut window = Window::open(&home, &format!("{}?api_key=canary-query-4", server.url()), &args, &env);
    window.initialize();
    let replies = [window.call(json!({})), window.request("ping", json!({}))];
    assert_error(&replies[0], &["401", "Check the key in MINE"]);
    let status = crate::weir(&home, &["status", "--json"]).1 + &crate::weir(&home, &["status"]).1;
    window.finish();
    let request = &server.seen("tools/call")[0];
    assert_eq!(request.header("authorization"), Some("Bearer canary-bearer-1"));
    assert_eq!(
        (request.header("x-tenant"), request.header("x-api-key")),
        (Some("canary-tenant-2"), Some("canary3"))
    );
    for text in [format!("{replies:?}"), status, crate::log(&home)] {
        assert!(!text.contains("canary"), "{text}");
    }
}

#[test]
fn a_mistake_in_the_options_is_named_without_repeating_a_key() {
    let (home, server) = (Home::new(), Server::start(http::plain));
    let url = server.url();
    for (args, words) in [
        (&["--header", "canary", "--http", &url][..], "Name: value"),
        (&["--header", "A: ${UNSET}", "--http", &url], "UNSET"),
        (&["--header", "A: canary\nB: c", "--http", &url], "control character"),
        (&["--bearer-env", "UNSET", "--http", &url], "UNSET is not set"),
        (&["--bearer-env", "sk-canary", "--http", &url], "name of a variable"),
        (&["--ca-file", "missing.pem", "--http", &url], "missing.pem"),
        (&["--http", "localhost:1/canary"], "must be a URL"),
    ] {
        let (succeeded, output) = crate::weir(&home, &[&["run"], args].concat());
        assert!(!succeeded && output.contains(words) && !output.contains("canary"), "{output}");
    }
    assert!(server.all().is_empty());
}

#[test]
fn a_redirect_keeps_credentials_only_within_the_origin() {
    let other = Server::start(http::plain);
    let elsewhere = other.url();
    let server = Server::start(move |request, wire| match request.path() {
        "/mcp" => wire.respond(308, &[("location", "/mcp/")], ""),
        _ if request.method() == "tools/call" => wire.respond(307, &[("location", &elsewhere)], ""),
        _ if request.method() == "ping" => wire.respond(307, &[("location", "/mcp/")], ""),
        _ => http::plain(request, wire),
    });
    let home = Home::new();
    let mut window = Window::open(
        &home,
        &server.url().replace("://", "://me:canary@"),
        &["--header", "X-Key: canary"],
        &[],
    );
    window.initialize();
    window.echo(json!({}));
    assert_error(&window.request("ping", json!({})), &["redirects more than"]);
    let within = &server.seen("/mcp/")[0];
    assert_eq!(
        (within.header("x-key"), within.header("authorization")),
        (Some("canary"), Some("Basic bWU6Y2FuYXJ5"))
    );
    let outside = &other.seen("tools/call")[0];
    assert_eq!(["x-key", "authorization", "mcp-session-id"].map(|name| outside.header(name)), [None; 3]);
}

#[test]
fn a_private_authority_is_trusted_only_by_the_shims_that_name_it() {
    let home = Home::new();
    let (tls, file) = private_authority(&home);
    let (server, file) = (Server::start_with(Some(tls), http::plain), file.to_str().unwrap());
    // The first one starts the daemon, and stays.
    let mut first = Window::open(&home, &server.url(), &[], &[("SSL_CERT_FILE", file)]);
    first.initialize();
    Window::open(&home, &server.url(), &[], &[("NODE_EXTRA_CA_CERTS", file)]).initialize();
    Window::ready(&home, &server, &["--ca-file", file]).echo(json!({}));
    let reply = Window::open(&home, &server.url(), &[], &[]).request("initialize", crate::greeting());
    assert_error(&reply, &["TLS failed", "UnknownIssuer", "--ca-file"]);
}

#[test]
fn a_redirect_never_leaves_tls() {
    let (home, plain) = (Home::new(), Server::start(http::plain));
    let (tls, file) = private_authority(&home);
    let target = plain.url();
    let server =
        Server::start_with(Some(tls), move |_, wire| wire.respond(307, &[("location", &target)], ""));
    let mut window = Window::open(&home, &server.url(), &["--ca-file", file.to_str().unwrap()], &[]);
    assert_error(&window.request("initialize", crate::greeting()), &["without TLS"]);
    assert!(plain.all().is_empty());
}
