//! How much of a quota each client uses, and how many 429s it draws, on simulated providers and simulated time.
//!
//! `cargo bench --all-features --bench quota -- --help`

mod cases;
mod chart;
mod clients;
mod extras;
mod traffic;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use cases::{CASES, Case};
use clients::Kind;
use traffic::{Crowd, Tally};

#[derive(Parser)]
struct Args {
    /// Run only the rows whose name, CASE/CLIENT, holds one of these. The last three cases are urgent, fairness and outage
    filter: Vec<String>,
    /// How many seeds to pool
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Simulated minutes in a run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Draw the chart
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "docs/quota.svg")]
    svg: Option<PathBuf>,
    /// Fail if a target is missed
    #[arg(long)]
    check: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn wants(&self, case: &str, kind: Kind) -> bool {
        let name = format!("{case}/{}", kind.name());
        self.filter.is_empty() || self.filter.iter().any(|part| name.contains(&part.to_lowercase()))
    }

    /// Runs every seed on a clock of its own.
    fn each_seed<F: Future>(&self, run: impl Fn(u64, Duration) -> F) -> Vec<F::Output> {
        // Ending just short of the minute keeps a window that opens at the last instant out of the allowance.
        let length = Duration::from_secs(60 * self.minutes) - Duration::from_millis(1);
        let paused = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        (0..self.seeds).map(|nth| paused().block_on(run(u64::from(self.seed) + nth, length))).collect()
    }
}

/// One client on one case, over all seeds. Shares are percentages.
struct Row {
    case: &'static Case,
    kind: Kind,
    quota_use: f64,
    worst_use: f64,
    throttled: f64,
    failed: f64,
    calls: u64,
    p99_wait: f64,
}

impl Row {
    fn measure(args: &Args, case: &'static Case, kind: Kind) -> Self {
        let runs = args.each_seed(|seed, length| async move {
            let simulator = case.simulator(seed);
            let callers = Crowd::new(case.callers).start(case, &kind.client(case, &simulator, seed), seed);
            tokio::time::sleep(length).await;
            (simulator.report(), callers.tally())
        });
        let uses: Vec<f64> = runs.iter().map(|(report, _)| 100.0 * report.quota_use().unwrap()).collect();
        let attempts = runs.iter().map(|(report, _)| report.attempts()).sum();
        let throttled = runs.iter().map(|(report, _)| report.throttled()).sum();
        let tally: Tally = runs.into_iter().map(|(_, tally)| tally).sum();
        Self {
            case,
            kind,
            quota_use: uses.iter().sum::<f64>() / uses.len() as f64,
            worst_use: uses.into_iter().fold(f64::INFINITY, f64::min),
            throttled: percent(throttled, attempts),
            failed: percent(tally.failed, tally.calls()),
            calls: tally.calls(),
            p99_wait: tally.wait(0.99),
        }
    }

    fn meets_target(&self) -> Option<bool> {
        let (least_use, most_throttled) = self.case.target.filter(|_| self.kind.is_ours())?;
        Some(self.quota_use >= least_use && self.throttled <= most_throttled)
    }

    fn print(&self) {
        let Self { quota_use, worst_use, throttled, failed, calls, p99_wait, .. } = self;
        let verdict = self
            .meets_target()
            .zip(self.case.target)
            .map(|(met, (least, most))| format!("{} (≥ {least}%, ≤ {most}%)", if met { "met" } else { "MISSED" }));
        println!(
            "| {:<16} | {:<14} | {quota_use:>8.1}% | {worst_use:>9.1}% | {throttled:>6.2}% | {failed:>6.2}% | {calls:>6} \
             | {p99_wait:>6.1} s | {} |",
            self.case.name,
            self.kind.name(),
            verdict.unwrap_or_default(),
        );
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn heading(columns: &str) {
    println!("\n| {columns} |\n{}|", "|---".repeat(columns.split('|').count()));
}

fn main() -> ExitCode {
    let args = Args::parse();
    // `cargo test --all-targets` runs this too, without optimisation.
    if !args.bench {
        return ExitCode::SUCCESS;
    }
    println!("Simulated providers, {} min, {} seeds from {}.", args.minutes, args.seeds, args.seed);
    println!("safety_factor is 1 here. Its default holds use to about 90%.");

    let all = CASES.iter().flat_map(|case| Kind::ALL.map(|kind| (case, kind)));
    let wanted: Vec<_> = all.filter(|&(case, kind)| args.wants(case.name, kind)).collect();
    if !wanted.is_empty() {
        heading(
            "Case             | Client         | Quota use | Worst seed |    429s |  Failed |  Calls | p99 wait | Target",
        );
    }
    let rows: Vec<_> =
        wanted.into_iter().map(|(case, kind)| Row::measure(&args, case, kind)).inspect(Row::print).collect();
    if rows.len() + extras::run(&args) == 0 {
        eprintln!("error: no row's name holds any of {:?}", args.filter);
        return ExitCode::FAILURE;
    }
    if let Some(path) = &args.svg
        && let Err(error) = std::fs::write(path, chart::draw(&rows, args.minutes, args.seeds))
    {
        eprintln!("error: {}: {error}", path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::from(u8::from(args.check && rows.iter().any(|row| row.meets_target() == Some(false))))
}
