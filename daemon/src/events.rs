//! What happens in the daemon, for the API's event stream and the webhook.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::catalog::changes::ToolChange;

/// A listener that falls this far behind misses events.
const BACKLOG: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Happening {
    ToolsChanged(ToolChange),
    ServerStarted {
        #[schema(value_type = String)]
        timestamp: Timestamp,
        server: String,
        pid: u32,
    },
    ServerExited {
        #[schema(value_type = String)]
        timestamp: Timestamp,
        server: String,
        /// Such as `exit status 1` or `signal 9`.
        status: String,
    },
}

#[derive(Clone)]
pub struct Events(broadcast::Sender<Happening>);

impl Default for Events {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

impl Events {
    pub fn publish(&self, happening: Happening) {
        // Nobody may be listening.
        let _ = self.0.send(happening);
    }

    pub fn started(&self, server: &str, pid: u32) {
        self.publish(Happening::ServerStarted {
            timestamp: Timestamp::now(),
            server: server.to_owned(),
            pid,
        });
    }

    pub fn exited(&self, server: &str, exit: weir_proto::frame::Exit) {
        let (server, status) = (server.to_owned(), exit.to_string());
        self.publish(Happening::ServerExited { timestamp: Timestamp::now(), server, status });
    }

    /// Everything from now on.
    pub fn subscribe(&self) -> impl futures_util::Stream<Item = Happening> + use<> {
        futures_util::stream::unfold(self.0.subscribe(), |mut receiver| async move {
            loop {
                match receiver.recv().await {
                    Ok(happening) => return Some((happening, receiver)),
                    Err(broadcast::error::RecvError::Lagged(missed)) => {
                        tracing::warn!("a listener missed {missed} events")
                    }
                    Err(broadcast::error::RecvError::Closed) => return None,
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;

    #[tokio::test]
    async fn a_listener_misses_the_oldest_events_only_past_the_backlog() {
        for (count, first) in [(BACKLOG as u32, 0), (BACKLOG as u32 + 1, 1)] {
            let events = Events::default();
            let mut listener = std::pin::pin!(events.subscribe());
            (0..count).for_each(|pid| events.started("a", pid));
            assert!(
                matches!(listener.next().await, Some(Happening::ServerStarted { pid, .. }) if pid == first)
            );
        }
    }
}
