//! Priority, fairness and recovery, each on the OpenAI case.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_llm_limits::sim::Fault;
use tower_llm_limits::{CallOptions, Priority};

use crate::cases::{CASES, Case};
use crate::clients::Kind;
use crate::traffic::{Crowd, Tally};
use crate::{Args, heading, percent};

static OPENAI: &Case = &CASES[0];
const OUTAGE: Duration = Duration::from_secs(60);

/// Prints the tables that were asked for, and returns how many rows they had.
pub(crate) fn run(args: &Args) -> usize {
    type Measure = fn(&Args, Kind) -> String;
    let tables: [(&str, &str, Measure); 3] = [
        ("urgent", "Urgent calls under a batch | Median wait | p99 wait | Failed", urgent),
        (
            "fairness",
            "Tenants' shares of tokens | 60 callers | 15 callers | 15, with calls 3 × the size | Jain's index",
            fairness,
        ),
        ("outage", "A minute of 503s | Attempts during it | First success after it | Failed calls | 429s", outage),
    ];
    let mut rows = 0;
    for (name, columns, measure) in tables {
        for (nth, kind) in Kind::ALL.into_iter().filter(|&kind| args.wants(name, kind)).enumerate() {
            if nth == 0 {
                heading(columns);
            }
            println!("| {:<14} | {} |", kind.name(), measure(args, kind));
            rows += 1;
        }
    }
    rows
}

/// Two hundred patient callers keep the quota full, while five urgent ones each call about every 17 s.
fn urgent(args: &Args, kind: Kind) -> String {
    let runs = args.each_seed(|seed, length| async move {
        let client = kind.client(OPENAI, &OPENAI.simulator(seed), seed);
        let patient = CallOptions::new().workload("batch").priority(Priority::Low).max_wait(Duration::MAX);
        Crowd { options: patient, ..Crowd::new(200) }.start(OPENAI, &client, seed);
        let options = CallOptions::new().workload("chat").priority(Priority::High);
        let urgent =
            Crowd { options, rest: Duration::from_secs(10), ..Crowd::new(5) }.start(OPENAI, &client, seed << 32);
        sleep(length).await;
        urgent.tally()
    });
    let tally: Tally = runs.into_iter().sum();
    format!("{:.2} s | {:.2} s | {:.1}%", tally.wait(0.5), tally.wait(0.99), percent(tally.failed, tally.calls()))
}

/// Three tenants that each want more than a third. An index of 1 is an even split.
fn fairness(args: &Args, kind: Kind) -> String {
    let runs = args.each_seed(|seed, length| async move {
        let client = kind.client(OPENAI, &OPENAI.simulator(seed), seed);
        let tenants = [(1, 60, 1.0), (2, 15, 1.0), (3, 15, 3.0)].map(|(tenant, size, scale)| {
            let options = CallOptions::new().tenant(format!("{tenant}")).max_wait(Duration::MAX);
            Crowd { options, scale, ..Crowd::new(size) }.start(OPENAI, &client, seed + (tenant << 32))
        });
        sleep(length).await;
        tenants.map(|tenant| tenant.tally().served.iter().map(|call| call.size).sum::<u64>())
    });
    let tokens = [0, 1, 2].map(|tenant| runs.iter().map(|run| run[tenant]).sum::<u64>());
    let shares @ [many, few, large] = tokens.map(|own| percent(own, tokens.iter().sum()));
    let index = 100.0 * 100.0 / (3.0 * shares.iter().map(|share| share * share).sum::<f64>());
    format!("{many:.1}% | {few:.1}% | {large:.1}% | {index:.3}")
}

/// Three minutes of overload, the outage, and two more minutes. Counts are a mean over seeds, from the outage's start.
fn outage(args: &Args, kind: Kind) -> String {
    let runs = args.each_seed(|seed, _| async move {
        let simulator = OPENAI.simulator(seed);
        let callers = Crowd::new(OPENAI.callers).start(OPENAI, &kind.client(OPENAI, &simulator, seed), seed);
        sleep(3 * OUTAGE).await;
        let (before, failed_before, over) = (simulator.report(), callers.tally().failed, Instant::now() + OUTAGE);
        simulator.outage(Fault::Unavailable, OUTAGE);
        sleep(3 * OUTAGE).await;
        let (after, tally) = (simulator.report(), callers.tally());
        let first = tally.served.iter().filter_map(|call| call.left.checked_duration_since(over)).min();
        [
            after.failures(Fault::Unavailable) as f64,
            first.map_or(f64::INFINITY, |wait| wait.as_secs_f64()),
            (tally.failed - failed_before) as f64,
            (after.throttled() - before.throttled()) as f64,
        ]
    });
    let [attempts, first, failed, throttled] =
        [0, 1, 2, 3].map(|column| runs.iter().map(|run| run[column]).sum::<f64>() / runs.len() as f64);
    format!("{attempts:.0} | {first:.2} s | {failed:.0} | {throttled:.0}")
}
