//! Calling the daemon's API, as the commands do.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use interprocess::local_socket::Stream;
use serde::de::DeserializeOwned;
use weir_proto::Home;

use super::ApiError;
use crate::daemon::{Lock, os};

const PATIENCE: Duration = Duration::from_secs(10);

pub struct Client(SendRequest<Full<Bytes>>);

impl Client {
    /// `None` where no daemon runs.
    pub async fn connect(home: &Home) -> Result<Option<Self>> {
        again_if_gone(|| Self::find(home)).await
    }

    pub async fn connect_or_start(home: &Home) -> Result<Self> {
        let start = || weir_shim::connect_or_start(home).context("no daemon");
        again_if_gone(|| async { Self::over(home, start()?).await }).await
    }

    async fn find(home: &Home) -> Result<Option<Self>> {
        match weir_shim::os::connect(home) {
            // A frozen daemon's pipe stays busy once one client has tried it.
            Err(error)
                if cfg!(windows)
                    && error.kind() == ErrorKind::ConnectionRefused
                    && Lock::holder(home).is_some() =>
            {
                Err(stuck(home))
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            stream => Self::over(home, stream.context("cannot reach the daemon")?).await.map(Some),
        }
    }

    /// A socket also accepts for a daemon that is frozen or cannot start, and a request may rightly take
    /// long. So the daemon is first asked something that takes no time.
    async fn over(home: &Home, stream: Stream) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(os::adopt(stream).await?)).await?;
        tokio::spawn(connection);
        let mut client = Self(sender);
        let probe = client.exchange(Method::HEAD, "/", "");
        tokio::time::timeout(PATIENCE, probe).await.map_err(|_| stuck(home))??;
        Ok(client)
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        self.json(Method::GET, path, "").await
    }

    /// `body` is JSON text, or empty.
    pub async fn json<T: DeserializeOwned>(&mut self, method: Method, path: &str, body: &str) -> Result<T> {
        let body = self.send(method, path, body).await?.into_body().collect().await?.to_bytes();
        serde_json::from_slice(&body).context("the daemon's answer makes no sense. Run `weir restart`.")
    }

    /// The response, whose body may be a stream. Any status but a success is an [`ApiError`].
    pub async fn send(&mut self, method: Method, path: &str, body: &str) -> Result<Response<Incoming>> {
        let response = self.exchange(method, path, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.into_body().collect().await?.to_bytes();
        let reason = serde_json::from_slice::<ApiError>(&body)
            .map_or_else(|_| String::from_utf8_lossy(&body).into(), |known| known.error);
        Err(ApiError::new(status, reason).into())
    }

    async fn exchange(&mut self, method: Method, path: &str, body: &str) -> Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(path).header(header::HOST, "weir");
        let request =
            request.header(header::CONTENT_TYPE, "application/json").body(Full::from(body.to_owned()))?;
        self.0.ready().await.context("the daemon has gone")?;
        self.0.send_request(request).await.context("the daemon has gone")
    }
}

/// A daemon may end between accepting a connection and answering on it. Nothing has been asked of it by then.
async fn again_if_gone<T, F: Future<Output = Result<T>>>(connect: impl Fn() -> F) -> Result<T> {
    match connect().await {
        Err(error) if error.is::<hyper::Error>() => connect().await,
        outcome => outcome,
    }
}

fn stuck(home: &Home) -> anyhow::Error {
    anyhow::anyhow!("the daemon does not answer. {}", Lock::how_to_break(home))
}

/// A name as one segment of a path, or as a value in a query.
pub fn escaped(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20")
}
