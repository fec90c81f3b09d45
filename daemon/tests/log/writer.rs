//! The writer under strain, driven through the library: rotation, several writers, a full or stalled disk.

use std::path::Path;
use std::sync::Arc;

use mcp_weir::launch::Context;
use mcp_weir::log::{ConnectionLog, LogSettings, TrafficLog, segments};
use serde_json::Value;
use weir_proto::Home;

use crate::parse;

fn open(home: &Path, max_mb: u32, variables: &[(&str, &str)]) -> ConnectionLog {
    let settings = LogSettings { max_mb: max_mb.try_into().unwrap(), ..LogSettings::default() };
    let env = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let context = Context { cwd: home.to_owned(), env, ..Context::default() };
    TrafficLog::open(&Home::at(home), &settings).connection("c", &context, Arc::default()).unwrap()
}

/// Logs the numbers in `range`, each padded to `bytes`, and waits as a connection does.
async fn chatter(log: &ConnectionLog, range: std::ops::Range<usize>, bytes: usize) {
    let server = log.server("chatty", "chatty");
    for number in range {
        server.info(&format!("{number:<bytes$}"));
        if log.is_behind() {
            log.caught_up().await;
        }
    }
    log.flush().await;
}

fn entries(home: &Path) -> Vec<Value> {
    let segments = segments::list(&home.join("logs")).unwrap();
    segments.iter().flat_map(|segment| parse(&std::fs::read_to_string(&segment.path).unwrap())).collect()
}

fn numbers(entries: &[Value]) -> Vec<usize> {
    entries.iter().filter_map(|entry| entry["message"].as_str()?.trim().parse().ok()).collect()
}

#[tokio::test]
async fn the_folder_stays_under_its_cap_and_keeps_the_newest_entries() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path(), 1, &[]);
    for round in 0..10 {
        chatter(&log, round * 500..(round + 1) * 500, 1000).await;
        let segments = segments::list(&home.path().join("logs")).unwrap();
        let total: u64 = segments.iter().map(|segment| segment.path.metadata().unwrap().len()).sum();
        assert!(total <= 1 << 20, "{total}");
    }
    let kept = numbers(&entries(home.path()));
    assert_eq!(kept.len(), entries(home.path()).len(), "rotation is no gap");
    assert!(kept.len() > 600, "{}", kept.len());
    assert_eq!(kept, (5000 - kept.len()..5000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_burst_through_a_tiny_queue_loses_nothing() {
    let home = tempfile::tempdir().unwrap();
    chatter(&open(home.path(), 64, &[("TUMIKI_LOG_BUFFER_SIZE", "3")]), 0..2000, 10).await;
    assert_eq!(numbers(&entries(home.path())), (0..2000).collect::<Vec<_>>());
}

#[tokio::test]
async fn writers_that_share_files_neither_interleave_nor_lose_entries_while_segments_close() {
    let home = tempfile::tempdir().unwrap();
    let [one, other] = [(); 2].map(|()| open(home.path(), 16, &[("WEIR_LOG_FILE", "shared.log")]));
    let mut sizes = Vec::new();
    let closer = async {
        for _ in 0..20 {
            let closed = segments::close_all(&home.path().join("logs")).unwrap();
            sizes.extend(
                closed.into_iter().map(|segment| (segment.path.metadata().unwrap().len(), segment.path)),
            );
            one.flush().await;
        }
    };
    tokio::join!(chatter(&one, 0..8000, 100), chatter(&other, 8000..8100, 50_000), closer);
    for (size, path) in sizes {
        assert_eq!(path.metadata().unwrap().len(), size, "a closed segment grew");
    }
    let named = parse(&std::fs::read_to_string(home.path().join("shared.log")).unwrap());
    for mut written in [numbers(&entries(home.path())), numbers(&named)] {
        written.sort_unstable();
        assert_eq!(written, (0..8100).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_torn_last_line_does_not_swallow_the_next_entry() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("own.log"), r#"{"timestamp":"20"#).unwrap();
    chatter(&open(home.path(), 1, &[("TUMIKI_LOG_FILE", "own.log")]), 7..8, 1).await;
    let text = std::fs::read_to_string(home.path().join("own.log")).unwrap();
    assert_eq!(numbers(&parse(text.strip_prefix("{\"timestamp\":\"20\n").unwrap())), [7]);
}

#[tokio::test]
async fn entries_that_cannot_be_written_are_counted_in_a_gap() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("logs"), "in the way").unwrap();
    let log = open(home.path(), 1, &[]);
    chatter(&log, 0..250, 1).await;
    std::fs::remove_file(home.path().join("logs")).unwrap();
    chatter(&log, 250..251, 1).await;
    let entries = entries(home.path());
    assert_eq!((&entries[0]["type"], &entries[0]["lost"]), (&"error".into(), &250.into()));
    assert_eq!(numbers(&entries), [250]);
}

#[tokio::test]
async fn a_deleted_folder_comes_back_and_says_so() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path(), 1, &[]);
    chatter(&log, 0..1, 1).await;
    std::fs::remove_dir_all(home.path().join("logs")).unwrap();
    chatter(&log, 1..2, 1).await;
    let entries = entries(home.path());
    assert_eq!(
        (entries[0]["message"].as_str(), numbers(&entries)),
        (Some("The earlier log files were deleted"), vec![1])
    );
}

#[tokio::test]
async fn a_deleted_newest_segment_is_a_gap_even_if_the_next_write_fails() {
    let home = tempfile::tempdir().unwrap();
    let (log, folder) = (open(home.path(), 1, &[]), home.path().join("logs"));
    chatter(&log, 0..300, 1000).await;
    let newest = segments::list(&folder).unwrap().pop().unwrap();
    std::fs::remove_file(&newest.path).unwrap();
    std::fs::remove_file(folder.join(".lock")).unwrap();
    std::fs::create_dir(folder.join(".lock")).unwrap();
    chatter(&log, 300..301, 1).await;
    std::fs::remove_dir(folder.join(".lock")).unwrap();
    chatter(&log, 301..302, 1).await;
    let entries = entries(home.path());
    let [deleted, lost, next] = entries.last_chunk().unwrap();
    assert!(entries.len() > 3 && deleted["message"] == "The earlier log files were deleted");
    assert_eq!((&lost["lost"], &next["message"]), (&1.into(), &"301".into()));
}

#[cfg(unix)]
#[tokio::test]
async fn a_stalled_file_costs_its_own_entries_only_and_the_gap_is_recorded() {
    use std::io::BufRead;

    let home = tempfile::tempdir().unwrap();
    let pipe = home.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    chatter(&open(home.path(), 64, &[("WEIR_LOG_FILE", "pipe"), ("WEIR_LOG_BUFFER_SIZE", "50")]), 0..1000, 1)
        .await;
    assert_eq!(numbers(&entries(home.path())).len(), 1000);

    let lines = std::io::BufReader::new(std::fs::File::open(&pipe).unwrap()).lines();
    let written: Vec<Value> =
        lines.flat_map(|line| parse(&line.unwrap())).take_while(|entry| entry["message"] != "999").collect();
    let lost: u64 = written.iter().filter_map(|entry| entry["lost"].as_u64()).sum();
    assert!(lost >= 900, "{lost}");
    assert_eq!(lost as usize + numbers(&written).len(), 999);
}

#[tokio::test]
async fn stderr_is_logged_by_lines_however_it_arrives() {
    let home = tempfile::tempdir().unwrap();
    let log = open(home.path(), 1, &[]);
    let mut server = log.server("s", "s");
    for byte in "café\r\npassword=hunter2\nno ending".bytes() {
        server.stderr(&vec![byte].into());
    }
    drop(server);
    log.flush().await;
    let messages: Vec<Value> =
        entries(home.path()).into_iter().map(|entry| entry["message"].clone()).collect();
    assert_eq!(messages, ["café", "password=[masked]", "no ending"]);
}
