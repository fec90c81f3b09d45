//! Checks that each answered call is in the log, or falls in a gap that the log itself records.

use std::collections::HashSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;

use mcp_weir::log::{Cursor, Filter, LogReader};

/// A call that had the right answer. No two clients use one id.
pub struct Answered {
    pub id: u64,
    /// From its sending to the reading of its answer, in milliseconds of the wall clock.
    pub span: RangeInclusive<i64>,
}

struct Gap {
    /// From the time that its entry names to the entry's own.
    span: RangeInclusive<i64>,
    lost: u64,
    is_kill: bool,
}

impl Gap {
    fn covers(&self, call: &Answered) -> bool {
        call.span.start() <= self.span.end() && self.span.start() <= call.span.end()
    }
}

/// `folders` hold the log, oldest first. All but the last were taken away from Weir.
pub fn audit(folders: &[PathBuf], calls: &[Answered]) {
    let (mut logged, mut gaps, mut deletions) = (HashSet::new(), Vec::new(), 0);
    for folder in folders {
        let read = LogReader::new(folder).forward(Cursor::START, &Filter::default(), |found| {
            let (entry, at) = (&found.entry, found.entry.time().unwrap().as_millisecond());
            if entry.connection.is_empty() && entry.message().contains("deleted") {
                deletions += 1;
            } else if entry.connection.is_empty() {
                let since = entry.message().split(' ').find_map(|word| word.parse::<jiff::Timestamp>().ok());
                let (lost, is_kill) = (entry.lost.unwrap_or(0), entry.message().contains("killed"));
                gaps.push(Gap { span: since.unwrap().as_millisecond()..=at, lost, is_kill });
            }
            if entry.answered_call().is_some() {
                assert!(logged.insert(entry.id().unwrap().parse::<u64>().unwrap()), "twice: {}", found.line);
            }
            ControlFlow::Continue(())
        });
        read.unwrap();
    }
    let (mut after_kills, mut for_lack_of_room, mut unexplained) = (0, 0, Vec::new());
    for call in calls.iter().filter(|call| !logged.contains(&call.id)) {
        match gaps.iter().filter(|gap| gap.covers(call)).map(|gap| gap.is_kill).max() {
            Some(true) => after_kills += 1,
            Some(false) => for_lack_of_room += 1,
            None => unexplained.push((call.id, &call.span)),
        }
    }
    let (kills, lost) =
        (gaps.iter().filter(|gap| gap.is_kill).count(), gaps.iter().map(|gap| gap.lost).sum::<u64>());
    println!(
        "Of {} answers, {} are in the log, {after_kills} in the {kills} gaps of killed daemons, {for_lack_of_room} in \
         gaps that count {lost} lost entries, and {} in none. {deletions} deletions are recorded.",
        calls.len(),
        calls.len() - after_kills - for_lack_of_room - unexplained.len(),
        unexplained.len(),
    );
    assert!(unexplained.is_empty(), "no gap explains {:?}", &unexplained[..unexplained.len().min(10)]);
    assert!(for_lack_of_room as u64 <= lost, "the gaps count too few");
    assert!(deletions >= folders.len() - 1, "a deletion is not recorded");
}
