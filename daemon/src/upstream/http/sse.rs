//! The HTTP+SSE transport of 2024-11-05. One stream is the session: its first event says where to post,
//! and all that the server sends comes on it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use url::Url;

use super::body::{self, Events};
use super::conversation::Conversation;
use super::failure::Failure;
use super::session::Session;
use super::streamable::{Cursor, STEADY};

/// How long the server has to name its endpoint. The stream itself has no time limit.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(20);

impl Conversation {
    pub async fn open_sse(self: &Arc<Self>) -> Result<Arc<Session>, Failure> {
        let unfit = |what: &str| Failure::Unsent(format!("the server {what}, so it does not speak HTTP+SSE"));
        let opening = async {
            let response =
                self.get(None, &Cursor::default()).await?.ok_or_else(|| unfit("sent no stream"))?;
            let base = response.url().clone();
            let mut events = Events::new(response);
            loop {
                let event = events.next().await.map_err(|broken| Failure::Unsent(broken.to_string()))?;
                if let Some(address) = body::event_endpoint(&event) {
                    let inbox = base.join(address).map_err(|_| unfit("named an endpoint that is no URL"))?;
                    return Ok::<_, Failure>((events, base, inbox));
                }
            }
        };
        let opened = timeout(ENDPOINT_TIMEOUT, opening).await.map_err(|_| unfit("named no endpoint"))?;
        let (events, base, inbox) = opened?;
        let session = Arc::new(Session::with_inbox(inbox));
        self.read_in_background(events, base, session.clone());
        Ok(session)
    }

    fn read_in_background(self: &Arc<Self>, mut events: Events, base: Url, session: Arc<Session>) {
        let this = self.clone();
        self.in_background(async move {
            let opened = Instant::now();
            let reading = this.read_until_end(&mut events, &base, &session);
            let Some(why) = session.ended.run_until_cancelled(reading).await else { return };
            drop(events);
            session.ended.cancel();
            this.info(format!("The SSE stream ended: {why}"));
            // A stream that was working comes back at once, for the sake of notifications. One that
            // keeps failing waits for the next request, as does a failure here.
            if opened.elapsed() >= STEADY {
                let _ = this.live_session().await;
            }
        });
    }

    async fn read_until_end(&self, events: &mut Events, base: &Url, session: &Session) -> String {
        loop {
            self.pending.events.room().await;
            let event = match events.next().await {
                Ok(event) => event,
                Err(broken) => return broken.to_string(),
            };
            if body::event_endpoint(&event).is_some_and(|address| base.join(address).ok() != session.inbox) {
                return "the server began another session".to_owned();
            }
            if let Some(message) = body::event_message(event) {
                self.pending.deliver(message, None);
            }
        }
    }
}
