//! An HTTP server that keeps what it is sent, and fails on request.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use bytes::Bytes;

#[derive(Clone)]
pub struct Received {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub was_accepted: bool,
}

pub struct Collector {
    pub address: String,
    received: Arc<Mutex<Vec<Received>>>,
    _runtime: tokio::sync::oneshot::Sender<()>,
}

impl Collector {
    /// It answers with `statuses` first, and then with 200.
    pub fn start(statuses: &[u16]) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let statuses = Arc::new(Mutex::new(VecDeque::from(statuses.to_vec())));
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let kept = received.clone();
        let keep = async move |uri, headers, body| {
            let status = StatusCode::from_u16(statuses.lock().unwrap().pop_front().unwrap_or(200)).unwrap();
            kept.lock().unwrap().push(Received { uri, headers, body, was_accepted: status.is_success() });
            (status, [("etag", "\"1\"")])
        };
        let (_runtime, dropped) = tokio::sync::oneshot::channel::<()>();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, axum::Router::new().fallback(keep)).into_future());
                let _ = dropped.await;
            });
        });
        Self { address, received, _runtime }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Received> {
        self.received().into_iter().filter(|request| request.was_accepted).collect()
    }
}
