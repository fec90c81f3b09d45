//! A `--config` file means the same as editors save it, and each server that it gives can be started.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use mcp_weir::config::Plan;
use mcp_weir::launch::Context;
use weir_fuzz::parts;

const WORDS: &str = "\"args\":[|\"env\":{|\"url\":\"http://h/\"|\"headers\":{|\"type\":\"sse\"|\"mode\":\"lazy\"|\"cwd\":|\
                     \"exclude\":|\"share\":|\"onDemand\":|\"disabled\":|\"responseCompression\":{|\"maxArrayItems\":|\
                     \"servers\":[|\"id\":|\"name\":|\"command\":|\"x\"|\"a\":|true|null|${|${A:-|env:|é|,\"t\":{\"command\":\"c\"}";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| weir_fuzz::scratch("config"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [entry, others, top] = parts(bytes, WORDS);
    let text = format!("{{\"mcpServers\":{{\n\"s\":{{\"command\":\"c\",{entry}}}{others}}},\n{top}}}\n");
    let plain = read(&text);
    if !text.contains('\r') {
        assert_eq!(
            read(&format!("\u{feff}/* Mine */{}", text.replace("{\n\"s\"", "{\r\n\"s\"") + "// End")),
            plain
        );
    }
});

/// All that the file decides, or the complaint.
fn read(text: &str) -> Result<Vec<String>, String> {
    std::fs::write(FOLDER.join("servers.json"), text).unwrap();
    let context = Context { cwd: FOLDER.clone(), ..Context::default() };
    let plan = Plan::parse(["--config", "servers.json"], context).map_err(|error| format!("{error:#}"))?;
    let describe = |server: &mcp_weir::config::ServerPlan| {
        assert!(!server.launch.name.is_empty() && !server.launch.words().is_empty());
        let (offer, flags) = (&server.offer, (server.share, server.on_demand));
        format!(
            "{:?} {flags:?} {:?}",
            server.launch,
            (offer.mode, offer.compress, offer.limits, offer.hides("x"))
        )
    };
    Ok(plan.servers.iter().map(describe).chain(plan.notes).chain(plan.problems).collect())
}
