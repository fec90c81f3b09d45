//! Posts each change of a server's tools to the webhook in the settings, in order and off the call path.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::StatusCode;
use ring::hmac;
use weir_proto::json;

use crate::events::Happening;
use crate::random;
use crate::services::Services;
use crate::settings::WebhookSettings;

/// The waits between attempts double from this, which makes about eight minutes in all.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const RETRIES: u32 = 10;
const ATTEMPT_TIME: Duration = Duration::from_secs(15);

pub fn start(services: &Arc<Services>) {
    let Some(webhook) = services.settings.webhook.clone() else { return };
    let happenings = services.events.subscribe();
    tokio::spawn(happenings.for_each(move |happening| {
        let webhook = webhook.clone();
        async move {
            if let Happening::ToolsChanged(_) = happening
                && let Err(error) = deliver(&webhook, json::encode(&happening)).await
            {
                tracing::warn!("the webhook did not take a change: {error}");
            }
        }
    }));
}

async fn deliver(webhook: &WebhookSettings, body: String) -> reqwest::Result<()> {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, webhook.secret.as_bytes()), body.as_bytes());
    let signature: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(ATTEMPT_TIME)
        .build()?;
    let (delivery, mut retries) = (random::hex(16), 0);
    loop {
        let request =
            client.post(webhook.url.clone()).header("content-type", "application/json").body(body.clone());
        let request = request
            .header("x-weir-delivery", &delivery)
            .header("x-weir-signature-256", format!("sha256={signature}"));
        // The URL may hold a secret.
        let Err(error) = request
            .send()
            .await
            .and_then(reqwest::Response::error_for_status)
            .map_err(reqwest::Error::without_url)
        else {
            return Ok(());
        };
        let is_passing =
            |status: StatusCode| status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        if retries == RETRIES || !error.status().is_none_or(is_passing) {
            return Err(error);
        }
        tokio::time::sleep(FIRST_WAIT * (1 << retries)).await;
        retries += 1;
    }
}
