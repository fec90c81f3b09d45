//! One HTTP exchange with a remote server: credentials, redirects, a refreshed token, and the words for
//! a failure. Credentials go to the origin that the user configured and to no other.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Client, Method, Response, StatusCode};
use tokio::sync::OnceCell;
use url::Url;
use weir_proto::mcp::code;
use weir_proto::{Id, Message, Origin, json};

use super::failure::{self, Failure, Refusal};
use super::keys::{self, Keys};
use super::network::{Network, Pools};
use super::session::Session;
use super::{Remote, body};
use crate::auth::{Account, Challenge, Settings, SignIns};
use crate::launch::Launch;
use crate::mask::{MASK, Masker};

const MAX_REDIRECTS: usize = 5;
const MAX_REFUSAL_BYTES: usize = 1 << 20;
/// The status is the answer; an error page that never ends must not hold it up.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: HeaderMap,
    pub session: Option<&'a Session>,
    pub body: Option<Bytes>,
}

pub struct Endpoint {
    pub url: Url,
    launch: Arc<Launch>,
    keys: Keys,
    /// `None` where the user supplies the `Authorization` header.
    account: Option<Arc<Account>>,
    settings: Settings,
    network: Network,
    pools: Arc<Pools>,
    client: OnceCell<Arc<Client>>,
}

impl Endpoint {
    pub fn new(
        launch: Arc<Launch>,
        remote: &Remote,
        pools: Arc<Pools>,
        sign_ins: &SignIns,
    ) -> anyhow::Result<Self> {
        let options = &remote.options.sign_in;
        let settings = options.settings(&launch.context)?;
        let network = Network::of(&settings.ca_files, &launch.context)?;
        Ok(Self {
            url: remote.url.clone(),
            keys: Keys::of(remote, &launch.context)?,
            account: (!keys::has_own_authorization(remote))
                .then(|| sign_ins.account(&remote.url, options.account.as_deref())),
            // `weir login` runs in another environment, and must trust what this client does.
            settings: Settings { ca_files: network.authorities(), ..settings },
            network,
            pools,
            client: OnceCell::new(),
            launch,
        })
    }

    /// Sends the request, and once more if its token was refused and a newer one can be had.
    pub async fn send(&self, request: Request<'_>) -> Result<Response, Failure> {
        let unsent = |error: anyhow::Error| Failure::Unsent(format!("{error:#}"));
        let client =
            self.client.get_or_try_init(|| self.pools.client(&self.network)).await.map_err(unsent)?;
        let Some(account) = &self.account else { return self.follow(client, &request, None).await };
        let token = account.token(client).await.map_err(unsent)?;
        let outcome = self.follow(client, &request, token.as_deref()).await;
        let refusal = outcome.as_ref().err().and_then(Failure::refusal);
        if refusal
            .is_some_and(|refusal| refusal.status == StatusCode::UNAUTHORIZED && refusal.elsewhere.is_none())
            && let Some(newer) = account.replace(client, token).await.map_err(unsent)?
        {
            return self.follow(client, &request, Some(&newer)).await;
        }
        outcome
    }

    async fn follow(
        &self,
        client: &Client,
        request: &Request<'_>,
        token: Option<&str>,
    ) -> Result<Response, Failure> {
        token.inspect(|token| crate::mask::learn_token(token));
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            if self.url.scheme() == "https" && url.scheme() != "https" {
                let reason = "the server points to an address without TLS; check the URL and its final slash";
                return Err(Failure::Unsent(reason.to_owned()));
            }
            let is_home = url.origin() == self.url.origin();
            let mut headers = HeaderMap::new();
            if is_home {
                headers.clone_from(&self.keys.headers);
                let bearer = token.and_then(|token| keys::sensitive(&format!("Bearer {token}")));
                headers.extend(bearer.map(|bearer| (AUTHORIZATION, bearer)));
                // An absolute redirect or endpoint drops the user name and password.
                let _ = (url.set_username(self.url.username()), url.set_password(self.url.password()));
            }
            headers.extend(request.headers.clone());
            if let Some(session) = request.session {
                session.add_headers(&mut headers, &url, is_home);
            }
            let mut builder = client.request(request.method.clone(), url.clone()).headers(headers);
            if let Some(body) = &request.body {
                builder = builder.body(body.clone());
            }
            let response = builder.send().await?;
            if response.status().is_success() {
                return Ok(response);
            }
            match redirection(&response, &request.method) {
                Some(next) => url = next,
                None => return Err(Failure::Refused(Arc::new(self.refusal(response, token, is_home).await))),
            }
        }
        Err(Failure::Unsent(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    async fn refusal(&self, response: Response, token: Option<&str>, is_home: bool) -> Refusal {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let status = response.status();
        let challenge = Challenge::find(response.headers());
        let retry_after = header(RETRY_AFTER).map(failure::excerpt);
        let location = header(LOCATION).and_then(|location| response.url().join(location).ok());
        let elsewhere = (!is_home).then(|| response.url().origin().ascii_serialization());
        let text = tokio::time::timeout(REFUSAL_TIMEOUT, body::text(response, MAX_REFUSAL_BYTES)).await;
        let mut text = text.ok().and_then(Result::ok).unwrap_or_default();
        if let Some(token) = token {
            text = text.replace(token, MASK);
        }
        let error = failure::as_error(body::message(text.clone()));
        let excerpt = match (location, error.as_ref().and_then(|error| error.get_str(&["message"]))) {
            (Some(to), _) => self.quote(&format!("see {}{}", to.origin().ascii_serialization(), to.path())),
            (None, Some(message)) => self.quote(&message),
            (None, None) => self.quote(&text),
        };
        Refusal { status, error, excerpt, challenge, retry_after, elsewhere }
    }

    /// A server's words, which may echo a key, made fit for an error.
    pub fn quote(&self, text: &str) -> String {
        let secrets = self.keys.secrets.iter();
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, MASK));
        failure::excerpt(&Masker::for_launches([&*self.launch]).text(&text))
    }

    /// The reply that tells the sender of request `id` about `failure`.
    pub async fn reply(&self, id: &Id, failure: &Failure) -> Message {
        let refusal = failure.refusal();
        let error = refusal.filter(|refusal| !asks_for_credentials(refusal)).and_then(|it| it.error.as_ref());
        if let Some(error) = error.filter(|error| error.id().as_ref() == Some(id)) {
            return error.clone();
        }
        let reason = self.explain(failure).await;
        match (error, refusal) {
            (Some(error), _) => {
                let error = json::set(error.body(), &["message"], &json::encode(&reason));
                Message::error_object(id, &error).with_origin(Origin::Changed)
            }
            (None, Some(refusal)) => Message::error(id, code::INTERNAL_ERROR, &reason)
                .with(&["data", "httpStatus"], refusal.status.as_str()),
            (None, None) => Message::error(id, code::INTERNAL_ERROR, &reason),
        }
    }

    /// Puts a failure into words. A demand for a sign-in is also noted for `weir login` and `weir status`.
    pub async fn explain(&self, failure: &Failure) -> String {
        let name = &self.launch.name;
        let refusal = match failure {
            Failure::Unsent(why) => return format!("{name}: {why}. The request was not carried out."),
            Failure::Unknown(why) => {
                return format!(
                    "{name}: {why}. The outcome is unknown: the request may have been carried out."
                );
            }
            Failure::OnlySse => {
                return format!("{name} speaks only HTTP+SSE, which opens with `initialize`.");
            }
            Failure::Refused(refusal) => refusal,
        };
        let mut reason = format!("{name} answered HTTP {}", refusal.status);
        if !refusal.excerpt.is_empty() {
            reason += &format!(": {}", refusal.excerpt.trim_end_matches('.'));
        }
        reason.push('.');
        if let Some(delay) = &refusal.retry_after {
            let unit = if delay.parse::<u64>().is_ok() { " seconds" } else { "" };
            reason += &format!(" Retry after {delay}{unit}.");
        }
        if matches!(refusal.status.as_u16(), 500 | 502 | 504) {
            reason += " The outcome is unknown: the request may have been carried out.";
        }
        if asks_for_credentials(refusal) {
            reason += &self.credentials_advice(refusal).await;
        }
        reason
    }

    async fn credentials_advice(&self, refusal: &Refusal) -> String {
        if let Some(origin) = &refusal.elsewhere {
            return format!(
                " The request was led to {origin}, which gets no credentials. If you trust it, use its address."
            );
        }
        let mut advice = match (&self.keys.variable, self.keys.held_back) {
            (Some(variable), _) => format!(" Check the key in {variable}."),
            (None, Some(variable)) => format!(
                " {variable} is set but was held back, as it may be meant for another service; \
                 `--bearer-env {variable}` sends it."
            ),
            (None, None) if !self.keys.secrets.is_empty() || self.account.is_none() => {
                " Check the credentials in the server's configuration.".to_owned()
            }
            (None, None) if refusal.challenge.as_ref().is_none_or(|it| it.resource_metadata.is_none()) => {
                " If the server takes a key, pass it with --bearer-env or --header.".to_owned()
            }
            (None, None) => String::new(),
        };
        let Some(account) = &self.account else { return advice };
        let challenge = refusal.challenge.clone().unwrap_or_default();
        let scope = self.quote(challenge.scope.as_deref().unwrap_or_default());
        let command = account.login_command(&self.launch);
        advice += &match account.note(&self.launch.name, &self.settings, challenge).await {
            Ok(true) if refusal.status == StatusCode::FORBIDDEN => {
                format!(" To grant the further permission ({scope}), run `{command}`.")
            }
            Ok(true) => format!(" To sign in, run `{command}`."),
            Ok(false) => {
                format!(" The sign-in has the permission asked for ({scope}), so another will not help.")
            }
            Err(error) => format!(" To sign in, run `{command}` ({error:#})."),
        };
        advice
    }
}

fn asks_for_credentials(refusal: &Refusal) -> bool {
    refusal.status == StatusCode::UNAUTHORIZED
        || refusal.status == StatusCode::FORBIDDEN
            && refusal.challenge.as_ref().is_some_and(|challenge| challenge.insufficient_scope)
}

/// Where to send the same request instead. Only 307 and 308 promise that a POST was not acted on.
pub fn redirection(response: &Response, method: &Method) -> Option<Url> {
    let repeat = match response.status().as_u16() {
        307 | 308 => true,
        301..=303 => method == Method::GET,
        _ => false,
    };
    response.url().join(response.headers().get(LOCATION).filter(|_| repeat)?.to_str().ok()?).ok()
}
