//! Sends a JSON Lines file of requests as fast as the quota allows, and resumes where it stopped.
//!
//! `survey` reads the requests and the earlier results, and decides which lines to send. `dispatch` sends them as
//! calls and `jobs` through the provider's batch API, or `dry_run` works out what that would take.
//! `docs/bulk.md` describes the formats.

mod answer;
mod args;
mod blame;
mod client;
mod dispatch;
mod dry_run;
mod endpoint;
mod jobs;
mod lines;
mod progress;
mod requests;
mod results;
mod survey;
#[cfg(test)]
mod tests;
mod tiers;
mod upstream;

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use indicatif::ProgressBar;

pub(crate) use self::args::BatchArgs;
use self::client::Client;
use self::progress::{BatchProgress, Tally};
use self::results::Results;
use self::survey::Survey;
use crate::signals;

type Fallible<T> = Result<T, Box<dyn Error>>;

pub(crate) fn start(args: BatchArgs) -> ExitCode {
    let bar = ProgressBar::no_length();
    let outcome = execute(&args, &bar);
    bar.finish_and_clear();
    outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        ExitCode::from(2)
    })
}

fn execute(args: &BatchArgs, bar: &ProgressBar) -> Fallible<ExitCode> {
    let mut warn = |warning: String| bar.suspend(|| say(warning));
    if args.dry_run {
        let estimate = dry_run::run(args, bar, &mut warn)?;
        bar.finish_and_clear();
        println!("{estimate}\n\n{}", estimate.tiers);
        return Ok(ExitCode::SUCCESS);
    }
    let tally =
        tokio::runtime::Runtime::new()?.block_on(run(args, bar, &mut warn, signals::stop_requests_or_hangup))?;
    bar.finish_and_clear();
    say(&tally);
    Ok(ExitCode::from(u8::from(!tally.is_all_served())))
}

/// `stop_requests` is called only when sending starts, so that until then a signal ends the program at once.
async fn run<S: AsyncFnMut()>(
    args: &BatchArgs,
    bar: &ProgressBar,
    warn: &mut dyn FnMut(String),
    stop_requests: impl FnOnce() -> std::io::Result<S>,
) -> Fallible<Tally> {
    let client = Client::connect(args)?;
    let results = Results::open(&args.results).map_err(about(&args.results))?;
    if !args.jobs.provider_batches {
        jobs::refuse_if_any(args)?;
    }
    let Survey { mut pending, superseded, tally } = Survey::take(args, Some(results.file()), warn)?;
    let results = results.without_lines(superseded).map_err(about(&args.results))?;

    let mut progress = BatchProgress::start(bar, tally, warn);
    let sent = if args.jobs.provider_batches {
        jobs::send_all(&client, pending, results, args, &mut progress, stop_requests()?).await
    } else {
        let pending = std::iter::from_fn(|| pending.next().transpose());
        dispatch::send_all(&client, pending, results, args, &mut progress, stop_requests()?).await
    };
    client.flush().await?;
    sent.map(|()| progress.tally)
}

/// `eprintln!` would panic once the terminal has closed, and the calls in flight would be lost.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}

fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
