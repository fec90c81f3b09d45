//! `--server` loses no character of a command, and any word can be written with escaped colons.
#![no_main]

use mcp_weir::config::Plan;
use mcp_weir::launch::Context;
use weir_fuzz::spell;

const WORDS: &str = "s:stdio:|s:http:|://|https://|C:\\|[::1]|me:pw@|:8080|--url=|é|\\:|SSE";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = spell(bytes, WORDS);
    // This one may be refused.
    words_of(&text);
    if !text.is_empty() && !text.contains('\\') {
        assert_eq!(words_of(&format!("s:stdio:{text}")).unwrap().join(":"), text);
    }
    // A backslash at a word's end would escape the separator, and a word that starts a URL or a Windows
    // path takes in what follows it.
    let words: Vec<String> =
        text.split('\0').map(|word| format!("-{}.", word.replace("://", ":/_/"))).collect();
    let escaped: Vec<String> = words.iter().map(|word| word.replace(':', "\\:")).collect();
    assert_eq!(words_of(&format!("s:stdio:{}", escaped.join(":"))).unwrap(), words);
});

fn words_of(spec: &str) -> Option<Vec<String>> {
    let plan = Plan::parse([format!("--server={spec}")], Context::default()).ok()?;
    Some(plan.servers[0].launch.words())
}
