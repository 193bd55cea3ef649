//! What a soak measured, and whether that passes.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde_json::Value;

use crate::Outcome;
use crate::caller::Ending;
use crate::server::Server;

/// From the third quarter of the run to the last. In the first half, metric series and the heap are still filling.
const MOST_GROWTH: f64 = 1.025;

pub(crate) struct Sample {
    streams: u64,
    in_flight: u64,
    queued: u64,
    resident_kib: u64,
    files: u64,
}

impl Sample {
    pub(crate) async fn take(gateway: &Server, streams: u64) -> Outcome<Self> {
        let (resident_kib, files) = (gateway.resident_kib()?, gateway.open_files()?);
        let metrics = gateway.get("/metrics").await?;
        let total = |name: &str| {
            let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
            let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
            values.reduce(|sum, value| sum + value).ok_or(format!("/metrics lacks {name}"))
        };
        Ok(Self { streams, in_flight: total("llm_in_flight")?, queued: total("llm_queue_depth")?, resident_kib, files })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { streams, in_flight, queued, resident_kib, files } = self;
        write!(f, "{streams:7}  {in_flight:9}  {queued:6}  {:7.1}  {files:5}", *resident_kib as f64 / 1024.0)
    }
}

pub(crate) struct Run {
    pub(crate) streams: u64,
    pub(crate) files_at_start: u64,
    pub(crate) samples: Vec<Sample>,
    pub(crate) at_rest: Sample,
    pub(crate) calls: Vec<(String, Ending)>,
    pub(crate) ledger: Vec<Value>,
    /// The simulator's report.
    pub(crate) provider: Value,
    pub(crate) stopped_cleanly: bool,
}

impl Run {
    /// Prints each check, and says whether all passed.
    pub(crate) fn judge(&self) -> bool {
        let checks = [self.resources(), self.records()].concat();
        for (passed, text) in &checks {
            println!("{} {text}", if *passed { "ok  " } else { "FAIL" });
        }
        checks.iter().all(|check| check.0)
    }

    /// The median in each of the last three quarters.
    fn medians(&self, figure: fn(&Sample) -> u64) -> [u64; 3] {
        [1, 2, 3].map(|quarter| {
            let samples = &self.samples[self.samples.len() * quarter / 4..self.samples.len() * (quarter + 1) / 4];
            let mut figures: Vec<u64> = samples.iter().map(figure).collect();
            figures.sort_unstable();
            figures[figures.len() / 2]
        })
    }

    fn resources(&self) -> Vec<(bool, String)> {
        let is_flat = |[_, third, last]: [u64; 3]| last as f64 <= third as f64 * MOST_GROWTH;
        let streams = self.medians(|sample| sample.streams);
        let (memory, files) = (self.medians(|sample| sample.resident_kib), self.medians(|sample| sample.files));
        let Sample { in_flight, queued, files: files_left, .. } = self.at_rest;
        let (at_provider, files_at_start) = (&self.provider["in_flight"], self.files_at_start);
        vec![
            (streams.iter().all(|&open| open >= self.streams), format!("open streams by quarter: {streams:?}")),
            (is_flat(memory), format!("resident KiB by quarter: {memory:?}")),
            (is_flat(files), format!("open files by quarter: {files:?}")),
            (files_left <= files_at_start, format!("{files_left} files open at rest, {files_at_start} at the start")),
            (in_flight + queued == 0, format!("{in_flight} calls in flight and {queued} queued at rest")),
            (at_provider == 0, format!("{at_provider} calls still running at the provider")),
            (self.stopped_cleanly, "the gateway's exit status".into()),
        ]
    }

    fn records(&self) -> Vec<(bool, String)> {
        let mut statuses: HashMap<&str, Vec<&str>> = HashMap::new();
        for record in &self.ledger {
            let text = |field: &str| record[field].as_str().unwrap_or_default();
            statuses.entry(text("workload")).or_default().push(text("final_status"));
        }
        let (mut pairs, mut not_once) = (BTreeMap::new(), 0);
        for (name, ending) in &self.calls {
            match statuses.get(name.as_str()).map(Vec::as_slice) {
                Some(&[status]) => *pairs.entry((*ending, status)).or_insert(0) += 1,
                _ => not_once += 1,
            }
        }
        let (calls, records) = (self.calls.len(), self.ledger.len());
        let attempts: u64 = self.ledger.iter().filter_map(|record| record["attempt_count"].as_u64()).sum();
        let received = self.provider["attempts"].as_u64().unwrap_or(u64::MAX);
        let mut checks = vec![
            (calls == records && not_once == 0, format!("{calls} calls, {records} records, {not_once} unmatched")),
            // A hang-up can catch an attempt that has not yet reached the provider.
            (received <= attempts, format!("{attempts} attempts recorded, {received} received by the provider")),
        ];
        checks.extend(pairs.into_iter().map(|((ending, status), count)| {
            (agree(ending, status), format!("{count} calls ended {ending:?} and are recorded as {status}"))
        }));
        checks
    }
}

fn agree(ending: Ending, status: &str) -> bool {
    match ending {
        Ending::Complete => status == "success",
        Ending::Error => ["failed", "refused"].contains(&status),
        Ending::Broken => status == "interrupted",
        // The call may have ended in any way just as its caller left.
        Ending::HungUp => true,
        Ending::SilentlyCut | Ending::NoResponse => false,
    }
}
