//! A secret is planted in every input, and sought in every output. The servers here repeat each one without
//! its name, so only knowing it can mask it. The traffic itself is left alone.

use serde_json::{Value, json};

use crate::collector::Collector;
use crate::http::{self, Server};
use crate::outputs::Outputs;
use crate::provider::Protected;
use crate::support::{Client, Home, WEIR, server, text, wait_until};

const WORDS: [&str; 15] = [
    "--api-key",
    "canary-in-flag",
    "--token=canary-in-joined-flag",
    "-e",
    "DB_PASSWORD=canary-in-variable-argument",
    "--url",
    "https://me:canary-in-userinfo@example.invalid/x?access_token=canary-in-query",
    "--header",
    "Authorization: Bearer canary-in-header",
    "--settings",
    r#"{"apiKey":"canary-in-json-argument"}"#,
    "--hook",
    "https://example.invalid/s/canary-in-path-0123456789abcdef/mcp",
    "--dsn",
    "Server=db;Password=canary-in-connection-string;Pooling=true",
];
const VARIABLES: [(&str, &str); 4] = [
    ("SERVICE_TOKEN", "canary-in-environment"),
    ("DATABASE_URL", "postgres://me:canary-in-database-url@db/x"),
    ("HTTPS_PROXY", "http://me:canary-in-proxy@proxy.invalid"),
    ("AWS_SECRET_ACCESS_KEY", "canary-in-cloud-key"),
];

/// Each canary in a text, with nothing that tells what it is.
fn bare(text: &str) -> String {
    let word =
        |(at, _)| text[at..].split(|next: char| !next.is_alphanumeric() && next != '-').next().unwrap();
    text.match_indices("canary").map(word).collect::<Vec<_>>().join(" ")
}

fn launch_secrets() -> String {
    bare(&format!("{WORDS:?} {VARIABLES:?}"))
}

/// A home whose daemon sends spans, segments and changes of tools to the server that comes with it.
fn exporting_home() -> (Home, Collector) {
    let receiver = Collector::start(&[]);
    let origin = &receiver.address;
    let settings = format!(
        "[webhook]\nurl = \"{origin}/hook\"\nsecret = \"canary-in-webhook-key\"\n\
         [export]\notlp = \"{origin}\"\notlp_headers = [\"X-Key: canary-in-export-header\"]"
    );
    (Home::with_settings(&settings), receiver)
}

#[test]
fn no_secret_of_a_local_server_or_its_traffic_is_in_any_output() {
    let (home, receiver) = exporting_home();
    let has_received = |end| receiver.received().iter().any(|request| request.uri.path().ends_with(end));
    let (mut outputs, secrets) = (Outputs::new(&home), launch_secrets());
    let tools = |description: &str| {
        let tool =
            |name| json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
        home.write("tools.json", json!(["echo", "whoami", "exit", "reply"].map(tool)).to_string());
    };
    tools("Old");
    let server_words = [&["--tools", "tools.json"][..], &WORDS].concat();
    let entry = json!({"command": server(), "args": server_words, "env": {"OWN_SECRET": "canary-in-config"}});
    home.write("servers.json", json!({"mcpServers": {"merged": entry}}).to_string());
    let open = |args: &[&str]| {
        Client::spawn(home.shim(args).envs(VARIABLES).env("WEIR_LOG_FILE", ".weir/named.log")).opened()
    };
    let wrap = |flags: &[&str]| open(&[flags, &[server()], &server_words].concat());
    let mut clients = vec![wrap(&["--name", "bare"])];
    let streams = ["/v1/events", "/v1/logs/stream"].map(|path| outputs.follow(path));
    clients.extend([
        wrap(&["--name", "shared", "--share", "--mode", "lazy"]),
        wrap(&["--name", "alone", "--standalone", "--mode", "search"]),
        open(&["--config", "servers.json"]),
    ]);

    let arguments = json!({
        "password": "canary-in-argument",
        "back": "http://localhost/cb?code=canary-in-code",
        "nested": json!({"client_secret": "canary-in-nested-json"}).to_string(),
        "shape": concat!("ghp", "_canary0123456789abcdefghijABCDEFGHIJ"),
        "bare": secrets,
    });
    for client in &mut clients {
        client.tools();
        assert_eq!(client.call_json("echo", arguments.clone()), arguments, "the traffic is never masked");
        assert!(client.call("whoami", json!({})).to_string().contains("canary-in-environment"));
        let long = format!("{} api_key=canary-in-long-result", "word ".repeat(3000));
        client.call(
            "reply",
            json!({"result": {"content": [{"type": "text", "text": long}], "isError": false}}),
        );
        client.request("canary-in-flag", json!({"_meta": {"authorization": "canary-in-meta"}}));
        client.write("not JSON, but token=canary-in-stray-line\n");
        client.unread.clear();
    }
    #[cfg(target_os = "linux")]
    outputs.processes();
    for description in ["password: hunter2", &secrets] {
        tools(description);
        outputs.add("a restart", home.api("POST", "/v1/servers/shared/restart", "").1);
        outputs.add("an invalidation", home.api("DELETE", "/v1/cache/shared", "").1);
        clients[1].expect("notifications/tools/list_changed");
        clients[1].tools();
    }
    wait_until("the change is posted", || has_received("/hook"));
    outputs.reports(&["bare", "shared", "merged"]);
    outputs.verb(&["tools", "shared"]);
    // The cache must hold a definition as it is, but the record of its change need not.
    assert!(home.read(".weir/changes.ndjson").contains("password: [masked]"));
    tools("Old");

    let last_words =
        json!({"code": 1, "stderr": format!("failed with {secrets} and secret=canary-in-stderr")});
    for client in &mut clients[1..] {
        outputs.add("an error reply", client.call_error("exit", last_words.clone()));
        outputs.own_stderr(client);
    }
    let failure = outputs.verb(&["call", "shared", "exit", &last_words.to_string()]);
    assert!(failure.contains("failed with [masked] [masked]"), "{failure}");
    let diff = outputs.verb(&["setup", "--dry-run", "servers.json"]);
    assert!(diff.contains("weir-shim"), "{diff}");
    outputs.verb(&["setup", "--yes", "servers.json"]);
    outputs.verb(&["doctor", "servers.json"]);
    outputs.run(home.command(WEIR).args(["setup", "--undo", "servers.json"]));
    outputs.run(home.command(WEIR).args(["demo", "--", server()]).args(&server_words).envs(VARIABLES));
    outputs.verb(&["export", "--to", &receiver.address]);
    wait_until("spans are sent", || has_received("/v1/traces"));
    assert!(has_received(".gz"));
    outputs.verb(&["logs", ".weir/named.log"]);
    outputs.verb(&["stop"]);

    for request in receiver.received() {
        let unpacked = std::io::read_to_string(flate2::read::MultiGzDecoder::new(&*request.body));
        let body = unpacked.unwrap_or_else(|_| String::from_utf8(request.body.to_vec()).unwrap());
        outputs.add(request.uri.path(), format!("{} {body}", request.uri));
    }
    for stream in streams {
        assert!(outputs.add("a stream", stream.join().unwrap()).contains("shared"));
    }
    outputs.files();
    outputs.assert_clean();
}

#[test]
fn no_secret_in_the_name_of_a_tool_or_a_client_is_in_any_output() {
    let home = Home::new();
    let (mut outputs, name) = (Outputs::new(&home), "get-canary-in-environment");
    let tool = json!({"name": name, "inputSchema": {"type": "object"}});
    let tools = home.write("tools.json", json!([tool]).to_string());
    let clients = ["eager", "lazy"].map(|mode| {
        let mut shim = home.shim(&["--name", mode, "--mode", mode, server(), "--tools", &tools]);
        let mut client = Client::spawn(shim.envs(VARIABLES));
        client.name = "agent token=canary-in-client-name";
        client.open();
        assert_eq!(client.tool_names()[0], name);
        client.call(name, json!({"text": "word ".repeat(3000)}));
        client.request("tools/call", json!({"name": "fetch?api_key=canary-in-invented-name"}));
        client.request("tools/call", json!({"name": "describe_tool", "arguments": {"name": name}}));
        client
    });
    outputs.reports(&["eager", "lazy"]);
    drop(clients);
    outputs.verb(&["stop"]);
    let ledger = home.read(".weir/.mcp-proxy-metrics.jsonl");
    for kind in ["list", "call", "lookup", "shortened"] {
        let is_masked =
            |line: &str| line.contains(&format!(r#""kind":"{kind}""#)) && line.contains("get-[masked]");
        assert!(ledger.lines().any(is_masked), "{kind}: {ledger}");
    }
    outputs.files();
    outputs.assert_clean();
}

/// All the credentials that a request carries, in the forms in which a careless server would repeat them.
fn credentials(request: &http::Request) -> String {
    let values = ["authorization", "proxy-authorization"].iter().filter_map(|name| request.header(name));
    let encoded: Vec<&str> = values.filter_map(|value| value.rsplit(' ').next()).collect();
    format!("{} {}", encoded.join(" "), bare(&format!("{} {:?}", request.target, request.headers)))
}

#[test]
fn no_credential_of_a_remote_server_is_in_any_output() {
    let careless = Server::start(|request, wire| {
        let error = json!({"jsonrpc": "2.0", "id": request.json["id"], "error": {"code": 1, "message": credentials(request)}});
        match (request.method(), request.json["params"]["name"].as_str()) {
            ("tools/call", Some("page")) => wire.respond(401, &[], &credentials(request)),
            ("tools/call", Some("away")) => wire.respond(302, &[("location", &request.target)], ""),
            ("tools/call", _) => wire.json(200, error),
            ("initialize", _) if request.target.contains("shut") => wire.json(200, error),
            _ => http::plain(request, wire),
        }
    });
    let home = Home::new();
    let (mut outputs, url) = (Outputs::new(&home), careless.url());
    let proxy = careless.origin.replace("://", "://me:canary-in-proxy@");
    let variables =
        [("MINE", "canary-in-bearer"), ("TENANT", "canary-in-header-variable"), ("HTTP_PROXY", &proxy)];
    let with = |userinfo| url.replace("://", &format!("://{userinfo}@"));
    let servers = json!({
        "bearer": {"url": format!("{url}?key=canary-in-query"), "bearerEnv": "MINE"},
        "headers": {"url": url, "headers": {"X-Api-Key": "canary-in-header", "X-Tenant": "${TENANT}"}},
        "password": {"url": with("me:canary-in-userinfo")},
        "user": {"url": with("canary-in-user")},
        "path": {"url": format!("{}/s/canary-in-path-0123456789abcdef/mcp", careless.origin)},
        // Only the proxy is asked for this name.
        "proxied": {"url": "http://mcp.invalid/mcp"},
        "shut": {"url": format!("{url}?shut"), "bearerEnv": "MINE"},
    });
    let names: Vec<&str> = servers.as_object().unwrap().keys().map(String::as_str).collect();
    let mut clients = Vec::new();
    for name in &names {
        let file = home.write(
            "one.json",
            json!({"mcpServers": {*name: servers[name], "open": {"command": server()}}}).to_string(),
        );
        let mut client =
            Client::spawn(home.shim(&["--mode", "search", "--config", &file]).envs(variables)).opened();
        let found = client.call("find_tools", json!({}));
        assert_eq!(text(&found).contains("is unavailable"), *name == "shut", "{found}");
        outputs.add("find_tools", found);
        outputs.verb(&["call", name, "t"]);
        clients.push(client);
    }
    let direct = [
        "--bearer-env",
        "MINE",
        "--header",
        "X-Api-Key: canary-in-header",
        "--header-env",
        "X-Tenant=TENANT",
    ];
    for (flags, name) in [(&direct[..], "path"), (&[], "password"), (&[], "user"), (&[], "proxied")] {
        let mut shim = home.shim(&[flags, &["--http", servers[name]["url"].as_str().unwrap()]].concat());
        let mut client = Client::spawn(shim.envs(variables)).opened();
        assert!(client.call_error("t", json!({})).len() > 10, "a server's own error is traffic");
        for tool in ["page", "away"] {
            outputs.add("an error reply", client.call_error(tool, json!({})));
        }
        clients.push(client);
    }
    home.write("servers.json", json!({"mcpServers": servers}).to_string());
    for verb in [&["doctor"][..], &["setup", "--dry-run"]] {
        outputs.run(home.command(WEIR).args(verb).arg("servers.json").envs(variables));
    }
    outputs.reports(&names);
    clients.iter().for_each(|client| outputs.own_stderr(client));
    outputs.verb(&["stop"]);
    outputs.files();
    outputs.assert_clean();
}

#[test]
fn no_code_or_token_of_a_sign_in_is_in_any_output() {
    let (home, protected) = (Home::new(), Protected::start());
    let (mut outputs, url) = (Outputs::new(&home), protected.server.url());
    let mut login = home.command(WEIR);
    login.args(["login", "--no-browser", "--json", &url, "--oauth-client-id", "app"]);
    login.args(["--oauth-client-secret-env", "S", "--oauth-redirect", "http://127.0.0.1:0/back"]);
    let mut login = Client::spawn(login.env("S", "canary-in-client-secret"));
    let started: Value = serde_json::from_str(outputs.add("login", login.line())).unwrap();
    login.write(format!(
        "{}\n",
        protected.consent(&started["authorizationUrl"].as_str().unwrap().parse().unwrap())
    ));
    assert!(login.wait().success());
    outputs.add("login", format!("{:?} {}", login.rest(), login.stderr()));

    let mut client = home.session(&["--name", "tracker", "--http", &url]);
    for _refresh in 0..2 {
        client.call("t", json!({}));
        // A tool that tells who is signed in may well show the token.
        let token = protected.state().access_tokens.keys().next().unwrap().clone();
        client.call("t", json!({"text": token}));
        protected.state().access_tokens.clear();
    }
    protected.state().refresh_tokens.clear();
    outputs.add("an error reply", client.call_error("t", json!({})));
    outputs.reports(&["tracker"]);
    outputs.own_stderr(&client);
    outputs.run(home.command(WEIR).args(["logout", &url]));
    outputs.verb(&["stop"]);
    outputs.files();
    outputs.assert_clean();
}

#[test]
fn no_complaint_about_a_mistake_repeats_a_secret() {
    let home = Home::new();
    let mut outputs = Outputs::new(&home);
    let refusing = Server::start(|request, wire| wire.respond(403, &[], &credentials(request)));
    let greeting = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}});
    let complaint = |args: &[&str]| {
        let output = home.pipe(args, format!("{greeting}\n"));
        assert!(!output.stderr.is_empty(), "{args:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let entry = |entry: Value| json!({"mcpServers": {"s": entry}}).to_string();
    let files = [
        entry(json!({"command": "missing", "args": "--token canary-in-args"})),
        entry(json!({"command": "missing --token canary-in/command"})),
        entry(json!({"url": "example.invalid/?key=canary-in-url"})),
        entry(json!({"url": refusing.url(), "headers": {"Bearer canary-in-header-name": "x"}})),
        r#"{"mcpServers": {"s": {"env": {"TOKEN": canary-in-broken-json}}}}"#.to_owned(),
    ];
    for content in files {
        home.write("wrong.json", content);
        outputs.add("the shim", complaint(&["--config", "wrong.json"]));
        outputs.run(home.command(WEIR).args(["doctor", "wrong.json"]));
        outputs.run(home.command(WEIR).args(["setup", "--dry-run", "wrong.json"]));
    }
    home.write("wrong.toml", "[mcp_servers.s]\nenv = { TOKEN = canary-in-broken-toml }");
    outputs.run(home.command(WEIR).args(["setup", "wrong.toml"]));
    for args in [
        &["missing --token canary-in-command"][..],
        &["missing --token x/canary-in-command"],
        &["TOKEN=canary-in-assignment", "missing"],
        &["--api-key=canary-in-unknown-flag", "missing"],
        &["--server", "missing --token canary-in-spec"],
        &["--server", "s:stdio:missing:--token:canary-in-spec"],
        &["--server", "https://me:canary-in-spec@example.invalid"],
        &["--header-env", "canary-in-header-variable", "--http", &refusing.url()],
        &["--config", r#"{"env":{"TOKEN":"canary-in-inline-config"}}"#],
    ] {
        outputs.add("the shim", complaint(args));
    }
    let bucket = Collector::start(&[403; 100]);
    let address =
        bucket.address.replace("://", "://me:canary-in-export-url@") + "/x?sig=canary-in-export-query";
    for (flag, address) in
        [("--to", &address), ("--otlp", &address), ("--to", &bucket.address), ("--otlp", &bucket.address)]
    {
        home.session(&[server()]).call("echo", json!({}));
        outputs.verb(&["export", flag, address, "--header", "X-Key: canary-in-export-header"]);
    }
    outputs.verb(&["export", "--otlp", &bucket.address, "--header", "canary-in-export-header"]);
    for verb in ["login", "logout"] {
        outputs.verb(&[verb, &address]);
    }
    outputs.reports(&["s"]);
    outputs.verb(&["stop"]);
    for settings in [
        "[export]\nheaders = \"X-Key: canary-in-settings\"",
        "[webhook]\nurl = \"hooks.invalid/canary-in-settings\"\nsecret = \"s\"",
        "[webhook]\nsecret = canary-in-settings",
    ] {
        home.write(".weir/config.toml", settings);
        assert!(outputs.run(&mut home.shim(&[server()])).contains("config.toml:2"));
        outputs.verb(&["doctor", "wrong.toml"]);
    }
    outputs.files();
    outputs.assert_clean();
}
