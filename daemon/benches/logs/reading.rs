//! `weir logs` and `weir report` on a gigabyte of log, beside jq.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mcp_weir::log::segments;

use crate::writing::{self, Call};

/// Eight servers of five tools, with replies from 100 B to 20 kB, of which one in 200 fails.
fn workload() -> Vec<Call> {
    let call = |number: usize| {
        let bytes = if number.is_multiple_of(37) { 20_000 } else { [100, 300, 1500][number % 3] };
        let (server, tool) = (format!("server-{}", number % 8), format!("tool-{}", number % 40));
        Call::new(&server, &tool, &writing::prose(bytes), number == 99)
    };
    (0..200).map(call).collect()
}

struct Run {
    time: Duration,
    lines: usize,
    peak_mb: Option<f64>,
}

fn measure(command: &mut Command) -> io::Result<Run> {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let (mut output, mut buffer, mut lines) = (child.stdout.take().unwrap(), vec![0; 1 << 16], 0);
    let status = format!("/proc/{}/status", child.id());
    let (done, is_done) = std::sync::mpsc::channel::<()>();
    let watcher = std::thread::spawn(move || {
        let read = || {
            let text = std::fs::read_to_string(&status).ok()?;
            text.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()
        };
        let mut peak = None;
        while is_done.recv_timeout(Duration::from_millis(2)).is_err() {
            peak = read().or(peak);
        }
        peak.map(|kilobytes| kilobytes / 1000.0)
    });
    while let read @ 1.. = io::Read::read(&mut output, &mut buffer)? {
        lines += memchr::memchr_iter(b'\n', &buffer[..read]).count();
    }
    assert!(child.wait()?.success());
    let time = started.elapsed();
    done.send(()).unwrap();
    Ok(Run { time, lines, peak_mb: watcher.join().unwrap() })
}

/// The median of five runs.
fn weir(home: &Path, arguments: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.args(arguments.split(' ')).env("WEIR_HOME", home).stderr(Stdio::null());
    let mut runs: Vec<Run> = (0..5).map(|_| measure(&mut command).unwrap()).collect();
    runs.sort_by_key(|run| run.time);
    runs.swap_remove(2)
}

pub async fn run() {
    let home = tempfile::tempdir().unwrap();
    writing::write(home.path(), &workload(), 540_000).await;
    let files: Vec<_> =
        segments::list(&home.path().join("logs")).unwrap().into_iter().map(|segment| segment.path).collect();
    let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    println!("\n{:.2} GB in 1,080,000 entries, in the page cache.\n", bytes as f64 / 1e9);
    println!(
        "| weir | Lines | Time (ms) | Peak memory (MB) | jq (ms) | Times as fast |\n|---|---|---|---|---|---|"
    );
    for (arguments, filter) in [
        ("logs --json --tool tool-7", Some(r#"select(.tool == "tool-7")"#)),
        ("logs --json --server server-3", Some(r#"select(.server == "server-3")"#)),
        ("logs --json --errors", Some(r#"select(.failed or .type == "error")"#)),
        ("logs --json --method tools/call", Some(r#"select(.method == "tools/call")"#)),
        ("logs --json --grep nowhere", None),
        ("logs", None),
        ("logs --errors", None),
        ("report", None),
    ] {
        let ours = weir(home.path(), arguments);
        let arguments_of = |filter| {
            ["-c", filter].map(OsStr::new).into_iter().chain(files.iter().map(|file| file.as_os_str()))
        };
        let theirs = filter.and_then(|filter| measure(Command::new("jq").args(arguments_of(filter))).ok());
        let beside = theirs.map_or(" | ".to_owned(), |theirs| {
            assert_eq!(ours.lines, theirs.lines, "{arguments}");
            format!("{} | {:.0}", theirs.time.as_millis(), theirs.time.div_duration_f64(ours.time))
        });
        let peak = ours.peak_mb.map(|peak| format!("{peak:.0}")).unwrap_or_default();
        println!("| `{arguments}` | {} | {} | {peak} | {beside} |", ours.lines, ours.time.as_millis());
    }
}
