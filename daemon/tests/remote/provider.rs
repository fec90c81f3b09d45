//! An MCP server behind OAuth, and its provider. Refresh tokens work once, and PKCE is checked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::Url;

use crate::http::{self, Request, Server, Wire};

#[derive(Default)]
pub struct State {
    /// Replaces members of the provider's metadata.
    pub metadata: Vec<(&'static str, Value)>,
    /// Replaces members of the server's.
    pub resource_metadata: Vec<(&'static str, Value)>,
    /// Replaces members of each token response.
    pub token: Vec<(&'static str, Value)>,
    /// Where the provider's metadata is, if not at the usual place.
    pub metadata_path: Option<&'static str>,
    /// Whether all but `tools/call` is open to strangers.
    pub is_half_open: bool,
    pub is_down: bool,
    /// The scopes of each valid token.
    pub access_tokens: HashMap<String, String>,
    pub refresh_tokens: HashMap<String, String>,
    pub token_padding: usize,
    pub issuer: String,
    codes: HashMap<String, Request>,
    issued: usize,
}

pub struct Protected {
    pub server: Server,
    pub provider: Server,
    state: Arc<Mutex<State>>,
}

impl Protected {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    pub fn start_with(tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let (one, other) = (state.clone(), state.clone());
        let scheme = if tls.is_some() { "https" } else { "http" };
        let origin = move |request: &Request| format!("{scheme}://{}", request.header("host").unwrap());
        let provider = Server::start_with(tls.clone(), move |request, wire| {
            one.lock().unwrap().provide(&origin(request), request, wire);
        });
        let server = Server::start_with(tls, move |request, wire| {
            other.lock().unwrap().protect(&origin(request), request, wire);
        });
        state.lock().unwrap().issuer = provider.origin.clone();
        Self { server, provider, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn refreshes(&self) -> Vec<Request> {
        let mut requests = self.provider.seen("/token");
        requests.retain(|request| request.field("grant_type").unwrap() == "refresh_token");
        requests
    }

    /// Plays the user who consents. Returns the address that the browser is sent to.
    pub fn consent(&self, page: &Url) -> Url {
        assert!(page.as_str().starts_with(&self.provider.origin), "{page}");
        let (verb, target, body, json) = (String::new(), page.to_string(), String::new(), Value::Null);
        let request = Request { verb, target, headers: HashMap::new(), body, json, connection: 0 };
        let mut back: Url = request.field("redirect_uri").unwrap().parse().unwrap();
        let mut state = self.state();
        let code = format!("code-canary-{}", state.codes.len());
        back.query_pairs_mut()
            .append_pair("code", &code)
            .append_pair("state", &request.field("state").unwrap());
        state.codes.insert(code, request);
        back
    }
}

fn with(mut document: Value, changes: &[(&'static str, Value)]) -> Value {
    for (key, value) in changes {
        document[key] = value.clone();
    }
    document
}

impl State {
    /// A call needs the scope that its argument `needs` names.
    fn protect(&self, origin: &str, request: &Request, wire: &mut Wire) {
        if request.path() == "/about" {
            let document =
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [self.issuer]});
            return wire.json(200, with(document, &self.resource_metadata));
        }
        let challenge = |rest: &str| format!(r#"Bearer resource_metadata="{origin}/about"{rest}"#);
        let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let needs = request.json["params"]["arguments"]["needs"].as_str();
        match (token.and_then(|token| self.access_tokens.get(token)), needs) {
            _ if self.is_half_open && request.method() != "tools/call" => http::plain(request, wire),
            (None, _) => {
                let body = format!("{token:?} is not valid");
                wire.respond(401, &[("www-authenticate", &challenge(""))], &body);
            }
            (Some(scopes), Some(needs)) if !scopes.split(' ').any(|scope| scope == needs) => {
                let challenge = challenge(&format!(r#", error="insufficient_scope", scope="{needs}""#));
                wire.respond(403, &[("www-authenticate", &challenge)], "");
            }
            _ => http::plain(request, wire),
        }
    }

    fn provide(&mut self, origin: &str, request: &Request, wire: &mut Wire) {
        match request.path() {
            _ if self.is_down => wire.respond(503, &[], "<html>down</html>"),
            path if path == self.metadata_path.unwrap_or("/.well-known/oauth-authorization-server") => {
                let document = json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "revocation_endpoint": format!("{origin}/revoke"),
                    "code_challenge_methods_supported": ["S256"],
                });
                wire.json(200, with(document, &self.metadata));
            }
            "/register" => {
                self.issued += 1;
                wire.json(201, json!({"client_id": format!("{origin}#{}", self.issued)}));
            }
            "/token" => match self.scopes_for(request) {
                Some(scopes) => wire.json(200, self.issue(scopes)),
                None => wire.json(400, json!({"error": "invalid_grant"})),
            },
            "/revoke" => wire.status(200),
            _ => wire.status(404),
        }
    }

    fn scopes_for(&mut self, request: &Request) -> Option<String> {
        if let Some(token) = request.field("refresh_token") {
            return self.refresh_tokens.remove(&token);
        }
        let asked = self.codes.get(&request.field("code")?)?;
        let challenge =
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, request.field("code_verifier")?.as_bytes()));
        let is_same =
            ["redirect_uri", "resource"].iter().all(|name| asked.field(name) == request.field(name));
        (is_same && asked.field("code_challenge")? == challenge)
            .then(|| asked.field("scope").unwrap_or_default())
    }

    fn issue(&mut self, scopes: String) -> Value {
        self.issued += 1;
        let access = format!("access-canary-{}{}", self.issued, "x".repeat(self.token_padding));
        let refresh = format!("refresh-canary-{}", self.issued);
        self.access_tokens.insert(access.clone(), scopes.clone());
        self.refresh_tokens.insert(refresh.clone(), scopes);
        let tokens = json!({"access_token": access, "refresh_token": refresh, "token_type": "bearer", "expires_in": 3600});
        with(tokens, &self.token)
    }
}
