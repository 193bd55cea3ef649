//! Sends the pending requests, a window at a time, and writes each result as it arrives.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::answer::LineAnswer;
use super::blame::{Blame, LONG_ROW};
use super::client::Client;
use super::progress::BatchProgress;
use super::requests::Request;
use super::results::Results;
use super::survey::LineStep;
use super::{BatchArgs, Fallible, about};

/// The window opens after one success or this long. Rejections come quickly, so a mistake costs few calls.
const CAUTIOUS_START: Duration = Duration::from_secs(2);
/// No more lines are read while the open calls hold this much.
const WINDOW_BYTES: usize = 256 << 20;
/// The last lines of a file look like an outage if they always fail. They get this long after the last answer, or
/// the shorter time if they all failed in an earlier run.
const LAST_LINES_WAIT: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(2));
const TICK: Duration = Duration::from_millis(250);

pub(super) async fn send_all(
    client: &Client,
    mut pending: impl Iterator<Item = std::io::Result<(Request, LineStep)>>,
    mut results: Results,
    args: &BatchArgs,
    progress: &mut BatchProgress<'_>,
    mut stop_requested: impl AsyncFnMut(),
) -> Fallible<()> {
    let (started, mut ticks) = (Instant::now(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut calls, mut blame, mut held_bytes) = (FuturesUnordered::new(), Blame::new(), 0);
    let (mut stopping, mut interrupted, mut idle_ticks, mut unreadable) = (false, false, 0, None);
    let (mut served_at, mut are_last, mut new_lines_open) = (started, false, 0);
    loop {
        let is_cautious = !blame.has_served() && started.elapsed() < CAUTIOUS_START;
        let window = args.window.get().min(if is_cautious { LONG_ROW } else { usize::MAX });
        while !stopping && unreadable.is_none() && calls.len() < window && held_bytes < WINDOW_BYTES {
            match pending.next().transpose() {
                Ok(Some((request, step))) => {
                    let turn = blame.send(step);
                    new_lines_open += usize::from(step == LineStep::Send);
                    held_bytes += request.body.len();
                    calls.push(async move { (client.send(&request).await, request, step, turn) });
                }
                Ok(None) => {
                    are_last = true;
                    break;
                }
                Err(error) => unreadable = Some(about(&args.requests)(error)),
            }
        }
        // An answer has a whole tick to come up through the layers. The calls that are left were never sent.
        if calls.is_empty() || idle_ticks > 1 {
            break;
        }

        let patience = if new_lines_open > 0 { LAST_LINES_WAIT.0 } else { LAST_LINES_WAIT.1 };
        client.upstream().give_up_on_500s(are_last && served_at.elapsed() > patience);
        client.upstream().give_up_on_long_waits(are_last && new_lines_open == 0);
        let reason_to_stop = tokio::select! {
            biased;
            () = stop_requested() => {
                if std::mem::replace(&mut interrupted, true) {
                    progress.warn("abandoning the calls in flight, which the next run will send again".into());
                    break;
                }
                let count = client.upstream().in_flight();
                Some(format!("waiting for {count} calls in flight. Interrupt again to abandon them"))
            }
            _ = ticks.tick() => {
                progress.show(&client.limiter().snapshot());
                idle_ticks += u32::from(stopping && client.upstream().in_flight() == 0);
                None
            }
            Some((answer, request, step, turn)) = calls.next() => {
                progress.count(&request, &answer);
                (idle_ticks, held_bytes) = (0, held_bytes - request.body.len());
                new_lines_open -= usize::from(step == LineStep::Send);
                let route = answer.record.route_final.clone();
                if let Some(cause) = answer.failure.clone() {
                    let request = Request { body: Default::default(), ..request };
                    blame.failed(turn, step, cause, route, (request, answer)).filter(|_| !stopping)
                } else {
                    results.append(&answer.result_line(&request)?).map_err(about(&args.results))?;
                    blame.served(turn, route);
                    served_at = Instant::now();
                    None
                }
            }
        };
        write_failures(&mut blame, &mut results, args)?;
        if let Some(reason) = reason_to_stop {
            client.upstream().close();
            progress.warn(format!("stopping early: {reason}"));
            stopping = true;
        }
    }
    blame.finish();
    write_failures(&mut blame, &mut results, args)?;
    unreadable.map_or(Ok(()), |error| Err(error.into()))
}

fn write_failures(blame: &mut Blame<(Request, LineAnswer)>, results: &mut Results, args: &BatchArgs) -> Fallible<()> {
    for ((request, mut answer), is_its_own) in blame.decided() {
        answer.is_excused = !is_its_own;
        results.append(&answer.result_line(&request)?).map_err(about(&args.results))?;
    }
    Ok(())
}
