//! Reading a log that has torn and foreign lines: forwards, backwards and in pages, a filter finds just
//! the entries that a plain look at each line finds.
#![no_main]

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::LazyLock;

use mcp_weir::log::page::{Page, Paging};
use mcp_weir::log::{Cursor, Entry, Filter, Found, LogReader, Query};
use serde_json::json;
use weir_fuzz::{JSON, parts, value};

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| weir_fuzz::scratch("log"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [tool, other, message, junk] = parts(bytes, JSON);
    let entry = |tool: &str| {
        let message = value(&message).unwrap_or_else(|| json!(message));
        json!({"timestamp": "2026-03-31T10:00:00.000Z", "type": "request", "tool": tool, "message": message})
    };
    let torn = entry(&tool).to_string();
    let torn = &torn[..torn.floor_char_boundary(junk.len())];
    let text = format!("{}\n{junk}\n{}\n{torn}\n{}\n{torn}", entry(&tool), entry(&other), entry(&tool));
    std::fs::write(FOLDER.join("20260331T100000.000Z.ndjson"), &text).unwrap();

    let wanted = Some(tool).filter(|tool| !tool.contains('*') && tool.len() < 50);
    let passes = |line: &&str| {
        Entry::parse(line).is_some_and(|entry| wanted.as_ref().is_none_or(|tool| entry.tool == *tool))
    };
    let expected: Vec<&str> =
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).filter(passes).collect();
    let (log, filter) =
        (LogReader::new(&*FOLDER), Filter::new(&Query { tool: wanted, ..Query::default() }).unwrap());
    let (mut forward, mut backward) = (Vec::new(), Vec::new());
    let keep = |lines: &mut Vec<String>, found: Found<'_>| {
        lines.push(found.line.to_owned());
        ControlFlow::Continue(())
    };
    log.forward(Cursor::START, &filter, |found| keep(&mut forward, found)).unwrap();
    log.backward(None, &filter, |found| keep(&mut backward, found)).unwrap();
    backward.reverse();
    assert!(forward == expected && backward == expected);

    let mut paging = Paging { after: Some(Cursor::START), limit: Some(1), ..Paging::default() };
    for line in expected {
        let page = Page::read(&log, &filter, &paging).unwrap();
        assert_eq!(page.items[0].entry.get(), line.trim());
        paging.after = Some(page.end);
    }
});
