//! Hosts whose headers or hints do not tell the whole story, and quotas that are shared.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_llm_limits::sim::{Simulator, Vendor};
use tower_llm_limits::{Bound, CallOptions, LlmLayer};

use crate::provider::{Reply, Scripted};
use crate::support::*;
use crate::throttles::{patient, served, slowest};

/// Counts calls in windows on the clock.
struct Window {
    limit: u32,
    seconds: f64,
    began: f64,
    used: u32,
}

impl Window {
    fn new(limit: u32, seconds: f64) -> Self {
        Self { limit, seconds, began: 0.0, used: 0 }
    }

    fn left(&mut self, now: f64) -> u32 {
        let began = now - now % self.seconds;
        if std::mem::replace(&mut self.began, began) != began {
            self.used = 0;
        }
        self.limit.saturating_sub(self.used)
    }
}

/// A host whose headers show whichever of its limits has the least left.
fn tightest_of(windows: Vec<Window>, adjust: impl Fn(f64, &mut [Window]) + Send + Sync + 'static) -> Scripted {
    let windows = Mutex::new(windows);
    Scripted::new(move |seen, _| {
        let (now, windows) = (seen.at.as_secs_f64() + 7.3, &mut *windows.lock().unwrap());
        adjust(now, windows);
        let fits = windows.iter_mut().all(|window| window.left(now) > 0);
        windows.iter_mut().for_each(|window| window.used += u32::from(fits));
        let (left, shown) = windows.iter_mut().map(|it| (it.left(now), it)).min_by_key(|(left, _)| *left).unwrap();
        let reset = (shown.began + shown.seconds - now).ceil();
        let reply = if fits { Reply::ok().after(1) } else { Reply::throttle(reset) };
        reply
            .header("x-ratelimit-limit", shown.limit)
            .header("x-ratelimit-remaining", left)
            .header("x-ratelimit-reset", reset)
    })
}

#[tokio::test(start_paused = true)]
async fn no_call_goes_before_a_hint_has_passed_though_others_were_being_served() {
    for hint in [2, 5, 60] {
        let provider =
            Scripted::new(move |_, nth| if nth == 10 { Reply::throttle(hint) } else { Reply::ok().after(2) });
        let answers = send_many(&wrap(LlmLayer::new(), provider.clone()), 20, Duration::from_millis(400), chat).await;
        let seen = provider.seen();
        assert_eq!(served(&answers), 20);
        assert!(seen[11].at >= seen[10].at + secs(hint), "{:?} into {hint} s", seen[11].at - seen[10].at);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_never_changes_is_obeyed_again_once_it_is_seen_to_count_down() {
    let ends = Mutex::new(Duration::ZERO);
    let provider = Scripted::new(move |seen, nth| {
        let ends = &mut *ends.lock().unwrap();
        if nth % 30 == 29 && seen.at >= *ends {
            *ends = seen.at + secs(20);
        }
        match ends.saturating_sub(seen.at).as_secs_f64().ceil() as u64 {
            0 => Reply::ok(),
            left => Reply::throttle(left),
        }
    });
    let client = wrap(LlmLayer::new(), provider.clone());
    for _ in 0..200 {
        assert_eq!(send(&client, patient()).await.status(), 200);
        sleep(secs(1)).await;
    }
    // Seven refusals start a block. Only the second block is tested, by one call.
    assert!(provider.count() <= 200 + 7 + 1, "{}", provider.count());
}

/// Allows 600 calls a minute, and ten at once. Its headers count down from `shown_depth`.
fn shallow_bucket(shown_depth: f64) -> Scripted {
    // What is used of a bucket that holds a second's calls, and when that was worked out.
    let used = Mutex::new((0.0_f64, 0.0));
    Scripted::new(move |seen, _| {
        let (now, (used, at)) = (seen.at.as_secs_f64(), &mut *used.lock().unwrap());
        *used = (*used - 10.0 * (now - std::mem::replace(at, now))).max(0.0);
        let fits = *used <= 9.0;
        *used += f64::from(u8::from(fits));
        let reply = if fits { Reply::ok() } else { Reply::throttle(1) };
        reply
            .header("x-ratelimit-limit-requests", 600)
            .header("x-ratelimit-remaining-requests", (shown_depth - *used).floor())
            .header("x-ratelimit-reset-requests", format!("{:.3}s", *used / 10.0))
    })
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_never_shows_its_whole_limit_is_not_taken_to_fill_up() {
    let provider = shallow_bucket(10.0);
    let client = wrap(LlmLayer::new(), provider.clone());
    let mut took = Vec::new();
    for _ in 0..5 {
        took.push(slowest(&send_many(&client, 40, Duration::ZERO, chat).await));
        sleep(secs(20)).await;
    }
    assert!(provider.count() <= 200 + 2 && took.iter().all(|took| *took < 4.0), "{} {took:?}", provider.count());
}

#[tokio::test(start_paused = true)]
async fn one_calls_hint_of_over_a_minute_does_not_stop_the_calls_that_are_being_served() {
    let provider = Scripted::new(|_, nth| if nth == 10 { Reply::throttle(90) } else { Reply::ok().after(1) });
    let answers = send_many(&wrap(LlmLayer::new(), provider), 30, Duration::from_millis(400), chat).await;
    assert!(served(&answers) == 29 && slowest(&answers) < 2.0, "{} {}", served(&answers), slowest(&answers));
}

#[tokio::test(start_paused = true)]
async fn a_minutes_room_in_the_headers_is_not_taken_in_one_second() {
    let provider = shallow_bucket(600.0);
    let answers = send_many(&wrap(LlmLayer::new(), provider.clone()), 200, Duration::ZERO, chat).await;
    let (took, refused) = (slowest(&answers), provider.count() - 200);
    assert!(served(&answers) == 200 && took < 24.0 && refused <= 12, "{took} s, {refused} refusals");
}

#[tokio::test(start_paused = true)]
async fn two_limits_that_headers_show_one_at_a_time_are_both_kept() {
    let provider = tightest_of(vec![Window::new(10, 1.0), Window::new(120, 30.0)], |_, _| {});
    let within_minutes = || with(chat(), CallOptions::new().max_wait(secs(180)));
    let answers =
        send_many(&wrap(LlmLayer::new(), provider.clone()), 600, Duration::from_millis(50), within_minutes).await;
    // The fifth window opens at 112.7 s.
    let (last, refused) = (provider.seen().last().unwrap().at, provider.count() - served(&answers));
    assert!(served(&answers) == 600 && last < secs(145) && refused <= 20, "{}, {last:?}, {refused}", served(&answers));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_has_changed_is_not_kept_as_a_second_one() {
    let provider = tightest_of(vec![Window::new(20, 10.0)], |now, windows| {
        windows[0].limit = if now < 40.0 { 20 } else { 100 };
    });
    let layer = LlmLayer::new();
    let answers = send_many(&wrap(layer.clone(), provider), 400, Duration::from_millis(200), patient).await;
    assert!(served(&answers) == 400 && slowest(&answers[350..]) < 1.5, "{}", slowest(&answers[350..]));
    assert_eq!(layer.limiter().snapshot().pools()[0].limit(Bound::Requests).unwrap().limit(), 600.0);
}

#[tokio::test(start_paused = true)]
async fn chat_gets_its_part_beside_a_batch_in_another_process() {
    fastrand::seed(1);
    let simulator = Simulator::builder(Vendor::OpenAi).tpm(60_000).build();
    let call = async |layer: &LlmLayer, cap: u64, options: CallOptions| {
        let request = post(
            "https://api.openai.com/v1/chat/completions",
            &json!({"model": "m", "max_tokens": cap, "messages": prompt(4)}),
        );
        let (began, response) = (Instant::now(), layer.layer(simulator.clone()).oneshot(with(request, options)).await);
        (response.unwrap().status() == 200).then(|| began.elapsed())
    };
    let (ours, theirs) = (LlmLayer::new(), LlmLayer::new());
    let jobs = stream::iter(0..900).map(|_| call(&theirs, 200, CallOptions::new().max_wait(Duration::MAX)));
    // A quarter of the quota, in calls that are larger than the batch's.
    let chats = (0..60).map(|nth| sleep(secs(2 * nth)).then(|()| call(&ours, 500, CallOptions::new())));
    let (jobs, chats) = tokio::join!(jobs.buffer_unordered(64).collect::<Vec<_>>(), join_all(chats));
    assert!(
        jobs.iter().all(Option::is_some) && chats.iter().all(|took| took.is_some_and(|took| took < secs(30))),
        "{chats:?}"
    );
}
