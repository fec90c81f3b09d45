//! A small HTTP/1.1 server on loopback that writes exactly what a test tells it to, and records what it
//! is sent.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    /// The body, or null if that is not JSON.
    pub json: Value,
    /// Which of the server's connections it came on.
    pub connection: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// The JSON-RPC method, or else the HTTP one.
    pub fn method(&self) -> &str {
        self.json["method"].as_str().unwrap_or(&self.verb)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// A field of the query or of the form.
    pub fn field(&self, name: &str) -> Option<String> {
        let fields = self.target.split_once('?').map_or(self.body.as_str(), |(_, query)| query);
        let mut fields = url::form_urlencoded::parse(fields.as_bytes());
        fields.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn result(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.json["id"], "result": result})
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// The connection that a request came on. Unless a whole response is sent, it is closed afterwards.
pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    is_complete: bool,
}

impl Wire {
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        let stream = self.stream.get_mut();
        let _ = stream.write_all(bytes.as_ref()).and_then(|()| stream.flush());
    }

    pub fn respond(&mut self, status: u16, headers: &[(&str, &str)], body: &str) {
        self.raw(format!("{}content-length: {}\r\n\r\n{body}", head(status, headers), body.len()));
        self.is_complete = true;
    }

    pub fn status(&mut self, status: u16) {
        self.respond(status, &[], "");
    }

    pub fn json(&mut self, status: u16, body: Value) {
        self.respond(status, &[("content-type", "application/json")], &body.to_string());
    }

    /// Starts a stream of events, which lasts until the handler returns.
    pub fn events(&mut self) {
        self.raw(head(200, &[("content-type", "text/event-stream"), ("connection", "close")]) + "\r\n");
    }

    pub fn event(&mut self, message: Value) {
        self.raw(format!("event: message\ndata: {message}\n\n"));
    }

    /// Waits until the peer closes the connection.
    pub fn hold(&mut self) {
        let _ = self.stream.read(&mut [0]);
    }

    fn request(&mut self, connection: usize) -> Option<Request> {
        let mut lines = (&mut self.stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let (verb, rest) = first.split_once(' ')?;
        let field = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        let headers: HashMap<String, String> = lines.filter_map(field).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        self.stream.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).unwrap();
        let (target, json) =
            (rest.split(' ').next()?.to_owned(), serde_json::from_str(&body).unwrap_or_default());
        Some(Request { verb: verb.to_owned(), target, headers, body, json, connection })
    }
}

fn head(status: u16, headers: &[(&str, &str)]) -> String {
    headers
        .iter()
        .fold(format!("HTTP/1.1 {status} X\r\n"), |head, (name, value)| format!("{head}{name}: {value}\r\n"))
}

pub struct Server {
    pub port: u16,
    pub origin: String,
    seen: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(handler: impl Fn(&Request, &mut Wire) + Send + Sync + 'static) -> Self {
        Self::start_with(None, handler)
    }

    pub fn start_with(
        tls: Option<Arc<rustls::ServerConfig>>,
        handler: impl Fn(&Request, &mut Wire) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let origin = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let server = Self { port, origin, seen: Arc::default(), stopped: Arc::default() };
        let (seen, stopped, handler) = (server.seen.clone(), server.stopped.clone(), Arc::new(handler));
        thread::spawn(move || {
            for (connection, socket) in
                listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)).enumerate()
            {
                socket.set_nodelay(true).unwrap();
                let stream: Box<dyn Stream> = match tls.clone() {
                    Some(tls) => Box::new(rustls::StreamOwned::new(
                        rustls::ServerConnection::new(tls).unwrap(),
                        socket,
                    )),
                    None => Box::new(socket),
                };
                let (seen, handler) = (seen.clone(), handler.clone());
                let mut wire = Wire { stream: BufReader::new(stream), is_complete: true };
                thread::spawn(move || {
                    while std::mem::take(&mut wire.is_complete)
                        && let Some(request) = wire.request(connection)
                    {
                        seen.lock().unwrap().push(request.clone());
                        handler(&request, &mut wire);
                    }
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    pub fn all(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    /// The requests with this JSON-RPC method, HTTP method or path.
    pub fn seen(&self, what: &str) -> Vec<Request> {
        self.all().into_iter().filter(|request| request.method() == what || request.path() == what).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// Answers as a plain Streamable HTTP server does. A call's result holds its arguments.
pub fn plain(request: &Request, wire: &mut Wire) {
    match request.method() {
        "GET" => wire.status(405),
        "initialize" => open_session(request, wire, "first"),
        _ if request.json["id"].is_null() || request.json["method"].is_null() => wire.status(202),
        _ => wire.json(200, answer(request)),
    }
}

pub fn open_session(request: &Request, wire: &mut Wire, id: &str) {
    let headers = [("content-type", "application/json"), ("mcp-session-id", id)];
    wire.respond(200, &headers, &answer(request).to_string());
}

pub fn answer(request: &Request) -> Value {
    request.result(match request.method() {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mock", "version": "1"},
        }),
        "tools/list" => json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}]}),
        "tools/call" => json!({"content": [], "echo": request.json["params"]["arguments"]}),
        _ => json!({}),
    })
}
