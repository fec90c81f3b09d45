//! Counts and exact percentiles of answered tool calls, by server, tool and time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::log::Found;

const LARGEST_RESULTS: usize = 10;
const MAX_BUCKETS: i64 = 60;
const BUCKET_SECONDS: [i64; 11] = [1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 12 * 3600, 86_400];

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallStats {
    pub calls: u64,
    /// Error replies, and results with `isError`.
    pub errors: u64,
    pub error_rate: f64,
    /// By nearest rank, so each is the time of a real call.
    pub p50_ms: f32,
    pub p95_ms: f32,
    pub p99_ms: f32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerStats {
    pub server: String,
    #[serde(flatten)]
    pub stats: CallStats,
    /// The most called first.
    pub tools: Vec<ToolStats>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolStats {
    pub tool: String,
    #[serde(flatten)]
    pub stats: CallStats,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Bucket {
    pub start: String,
    #[serde(flatten)]
    pub stats: CallStats,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LargeResult {
    pub cursor: String,
    pub timestamp: String,
    pub server: String,
    pub tool: String,
    pub bytes: usize,
    /// Whether Weir changed it on its way.
    pub changed: bool,
}

#[derive(Clone, Copy)]
struct Sample {
    second: u32,
    milliseconds: f32,
    failed: bool,
}

impl CallStats {
    fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut errors = 0;
        let samples = samples.into_iter().inspect(|sample| errors += u64::from(sample.failed));
        let mut times: Vec<f32> = samples.map(|sample| sample.milliseconds).collect();
        let calls = times.len();
        if calls == 0 {
            return Self::default();
        }
        let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|percent| {
            *times.select_nth_unstable_by((calls * percent).div_ceil(100) - 1, f32::total_cmp).1
        });
        Self { calls: calls as u64, errors, error_rate: errors as f64 / calls as f64, p50_ms, p95_ms, p99_ms }
    }
}

#[derive(Default)]
pub struct Calls {
    samples: BTreeMap<String, BTreeMap<String, Vec<Sample>>>,
    /// The largest first.
    largest: Vec<LargeResult>,
}

impl Calls {
    pub fn add(&mut self, Found { entry, cursor, .. }: &Found<'_>) {
        let Some(milliseconds) = entry.answered_call() else { return };
        let Some(second) = entry.time().and_then(|time| time.as_second().try_into().ok()) else { return };
        let sample = Sample { second, milliseconds: milliseconds as f32, failed: entry.failed };
        match self.samples.get_mut(&*entry.server).and_then(|tools| tools.get_mut(&*entry.tool)) {
            Some(samples) => samples.push(sample),
            None => drop(
                self.samples
                    .entry(entry.server.to_string())
                    .or_default()
                    .insert(entry.tool.to_string(), vec![sample]),
            ),
        }
        let bytes = entry.message().len();
        let rank = self.largest.partition_point(|larger| larger.bytes >= bytes);
        if rank < LARGEST_RESULTS {
            let [timestamp, server, tool] =
                [&entry.timestamp, &entry.server, &entry.tool].map(ToString::to_string);
            let (cursor, changed) = (cursor.to_string(), !entry.weir.is_empty());
            self.largest.insert(rank, LargeResult { cursor, timestamp, server, tool, bytes, changed });
            self.largest.truncate(LARGEST_RESULTS);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Sample> {
        self.samples.values().flat_map(BTreeMap::values).flatten()
    }

    /// The seconds in a bucket, and the buckets from the first call to the last.
    pub fn timeline(&self) -> (i64, Vec<Bucket>) {
        let seconds = || self.all().map(|sample| i64::from(sample.second));
        let Some((first, last)) = seconds().min().zip(seconds().max()) else {
            return (BUCKET_SECONDS[0], Vec::new());
        };
        let least = (last - first) / MAX_BUCKETS + 1;
        let width =
            BUCKET_SECONDS.into_iter().find(|width| *width >= least).unwrap_or((least / 86_400 + 1) * 86_400);
        let index = |second: i64| (second / width - first / width) as usize;
        let mut buckets = vec![Vec::new(); index(last) + 1];
        self.all().for_each(|sample| buckets[index(sample.second.into())].push(*sample));
        let bucket = |(samples, number): (Vec<Sample>, i64)| Bucket {
            start: Timestamp::from_second(number * width).unwrap_or_default().to_string(),
            stats: CallStats::of(&samples),
        };
        (width, buckets.into_iter().zip(first / width..).map(bucket).collect())
    }

    pub fn finish(self) -> (CallStats, Vec<ServerStats>, Vec<LargeResult>) {
        let overall = CallStats::of(self.all());
        let server_stats = |(server, tools): (String, BTreeMap<String, Vec<Sample>>)| {
            let stats = CallStats::of(tools.values().flatten());
            let mut tools: Vec<_> = tools
                .into_iter()
                .map(|(tool, samples)| ToolStats { tool, stats: CallStats::of(&samples) })
                .collect();
            tools.sort_by_key(|tool| std::cmp::Reverse(tool.stats.calls));
            ServerStats { server, stats, tools }
        };
        (overall, self.samples.into_iter().map(server_stats).collect(), self.largest)
    }
}
