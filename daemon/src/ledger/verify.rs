//! Checks a report against the ledger by another route: the report adds up what was offered and sent,
//! and this adds up the saving that each line claims.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Serialize;
use weir_proto::Home;

use super::ReportSettings;
use super::line::{self, Kind, Line};
use super::report::Scope;
use super::tally::Tally;

/// Only the first few faults are spelt out.
const MAX_FAULTS: usize = 20;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub verified: bool,
    /// The lines in the totals, and the sums of their own figures.
    pub lines: u64,
    pub total_calls: u64,
    pub total_tokens_saved: i64,
    pub faults: Vec<String>,
}

impl Verification {
    pub fn run(home: &Home, scope: &Scope) -> anyhow::Result<Self> {
        let path = home.ledger();
        let (mut outcome, mut tally) = (Self::default(), Tally::new(scope));
        line::read(&path, 0, |number, line| {
            match &line {
                Some(line) if scope.admit(line).is_some() => outcome.check(number, line),
                Some(_) => {}
                None => outcome.fault(format!("line {number} is damaged, and is in no total")),
            }
            tally.add(line);
        })
        .with_context(|| format!("cannot read {}", path.display()))?;

        let report = tally.finish(path, &ReportSettings::default());
        for (what, reported) in [
            ("the total", report.total_tokens_saved),
            ("the sum of its servers", report.servers.iter().map(|row| row.totals.tokens_saved).sum()),
            ("the sum of its days", report.days.iter().map(|row| row.totals.tokens_saved).sum()),
        ] {
            let claimed = outcome.total_tokens_saved;
            if reported != claimed {
                outcome.fault(format!(
                    "the lines claim {claimed} tokens saved, but in the report {what} is {reported}"
                ));
            }
        }
        outcome.verified = outcome.faults.is_empty();
        Ok(outcome)
    }

    fn check(&mut self, number: u64, line: &Line<'_>) {
        if matches!(line.kind, Kind::Foreign | Kind::Gap) {
            return;
        }
        self.lines += 1;
        self.total_calls += u64::from(line.kind == Kind::Call);
        self.total_tokens_saved = self.total_tokens_saved.saturating_add(line.tokens_saved);
        if line.tokens_saved != line.saving() {
            let (claimed, saving) = (line.tokens_saved, line.saving());
            self.fault(format!("line {number} claims {claimed} tokens saved, but its counts give {saving}"));
        }
        if let Some(tools) = line.tools {
            let tools: BTreeMap<String, [u32; 2]> = serde_json::from_str(tools.get()).unwrap_or_default();
            let sums = [0, 1].map(|column| tools.values().map(|costs| u64::from(costs[column])).sum::<u64>());
            if sums != [line.offered, line.sent].map(u64::from) {
                self.fault(format!("on line {number} the tools do not add up to the list"));
            }
        }
    }

    fn fault(&mut self, text: String) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(text);
        }
    }
}
