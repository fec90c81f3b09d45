//! An HTTP body gives the same messages however it is cut, as JSON and as server-sent events.
#![no_main]

#[allow(dead_code, reason = "only the two readers are fuzzed")]
#[path = "../src/upstream/http/body.rs"]
mod body;
mod failure {
    pub fn cause(error: &dyn std::error::Error) -> String {
        error.to_string()
    }
}

use futures_util::{FutureExt, stream};
use weir_fuzz::{JSON, chunks, spell, value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((sizes, bytes)) = bytes.split_at_checked(2) else { return };
    let text = spell(bytes, &format!("{JSON}|data:|data: |\n\n|event: message\n|id: 1\n|retry: 5\n"));
    assert_eq!(documents(&text, sizes), documents(&text, &[]));
    assert_eq!(events(&text, sizes), events(&text, &[]));
    if let Some(whole) = value(&text).filter(|whole| whole.is_object()) {
        let stream: String = text.split(['\r', '\n']).map(|line| format!("data: {line}\r\n")).collect();
        for messages in [documents(&text, sizes), events(&(stream + "\r\n"), sizes)] {
            assert!(messages.len() == 1 && !messages[0].contains(['\n', '\r']), "{messages:?}");
            assert_eq!(value(&messages[0]).as_ref(), Some(&whole));
        }
    }
});

fn response(text: &str, sizes: &[u8]) -> reqwest::Response {
    let pieces = Vec::from_iter(
        chunks(text.as_bytes(), sizes).into_iter().map(|piece| std::io::Result::Ok(piece.to_vec())),
    );
    http::Response::new(reqwest::Body::wrap_stream(stream::iter(pieces))).into()
}

fn documents(text: &str, sizes: &[u8]) -> Vec<String> {
    let mut documents = body::Documents::new(response(text, sizes));
    let messages = std::iter::from_fn(|| documents.next().now_or_never().unwrap().unwrap());
    messages.map(|message| message.text().to_owned()).collect()
}

fn events(text: &str, sizes: &[u8]) -> Vec<String> {
    let mut events = body::Events::new(response(text, sizes));
    let events = std::iter::from_fn(|| events.next().now_or_never().unwrap().ok());
    events.filter_map(body::event_message).map(|message| message.text().to_owned()).collect()
}
