//! In `WWW-Authenticate`, only the bearer challenge's own parameters count, whatever is quoted beside them.
#![no_main]

use http::header::{HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use mcp_weir::auth::Challenge;
use weir_fuzz::parts;

const WORDS: &str = "Bearer |Basic |scope=|resource_metadata=|error=insufficient_scope|, |=\"|é|\u{a0}";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [realm, scope, description] = parts(bytes, WORDS);
    assert!(find(&realm).is_none() || realm.to_lowercase().contains("bearer"));
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let header = format!(
        "Basic realm={0}, Bearer error_description={1}, scope={2}, x={1}, DPoP scope={0}",
        quoted(&realm),
        quoted(&description),
        quoted(&scope)
    );
    if HeaderValue::from_bytes(header.as_bytes()).is_ok() {
        assert_eq!(find(&header), Some(Challenge { scope: Some(scope), ..Challenge::default() }));
    }
});

fn find(header: &str) -> Option<Challenge> {
    Challenge::find(&HeaderMap::from_iter([(
        WWW_AUTHENTICATE,
        HeaderValue::from_bytes(header.as_bytes()).ok()?,
    )]))
}
