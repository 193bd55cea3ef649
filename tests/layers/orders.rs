//! All 120 orders of the five layers.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tower_llm_limits::{
    ClassifiedRetryLayer, FallbackLayer, Limiter, Limits, RateLimitLayer, StreamGuardLayer, TokenReservationLayer,
};

use crate::provider::{ERROR_EVENT, ROLE, Reply, Scripted, Step, data, delta};
use crate::support::*;

const LAYERS: [&str; 5] = ["reserve", "limit", "retry", "fallback", "guard"];

fn orders() -> Vec<Vec<&'static str>> {
    let orders = LAYERS.iter().fold(vec![vec![]], |orders: Vec<Vec<&str>>, &layer| {
        let with_layer = |order: &[&'static str], at| [&order[..at], &[layer], &order[at..]].concat();
        orders.iter().flat_map(|order| (0..=order.len()).map(move |at| with_layer(order, at))).collect()
    });
    assert_eq!(orders.iter().collect::<std::collections::HashSet<_>>().len(), 120);
    orders
}

fn stack(order: &[&str], limiter: &Limiter, provider: &Scripted) -> Client {
    order.iter().rev().fold(Client::new(provider.clone()), |inner, &layer| match layer {
        "reserve" => wrap(TokenReservationLayer::new(), inner),
        "limit" => wrap(RateLimitLayer::from(limiter.clone()), inner),
        "retry" => wrap(ClassifiedRetryLayer::new(), inner),
        "fallback" => wrap(FallbackLayer::new([route("a"), route("b").model("other")]), inner),
        _ => wrap(StreamGuardLayer::new(), inner),
    })
}

fn in_flight(limiter: &Limiter) -> Vec<String> {
    let snapshot = limiter.snapshot();
    let held = snapshot.pools().iter().flat_map(|pool| vec![pool.route().to_owned(); pool.in_flight() as usize]);
    held.collect()
}

/// Runs one call in every order. Each attempt must hold exactly one permit, of the route that it goes to.
async fn in_every_order(script: fn(&str, usize) -> Reply, check: fn(&[&str], &Answer, &Scripted)) {
    for order in orders() {
        let limiter = Limiter::new(Limits::new().concurrency(1));
        let (watched, permits) = (limiter.clone(), Arc::new(Mutex::new(Vec::new())));
        let log = permits.clone();
        let provider = Scripted::new(move |seen, earlier| {
            log.lock().unwrap().push(in_flight(&watched).concat());
            script(seen.host(), earlier)
        });
        let answer = send(&stack(&order, &limiter, &provider), chat_stream()).await;
        check(&order, &answer, &provider);
        let expected: Vec<String> = provider.hosts().chars().map(String::from).collect();
        assert_eq!(*permits.lock().unwrap(), expected, "{order:?}");
        assert_eq!(answer.record().attempt_count as usize, provider.count(), "{order:?}");
        assert!(in_flight(&limiter).is_empty() && provider.open() == 0, "{order:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_recovers_from_a_throttle() {
    in_every_order(
        |_, earlier| if earlier == 0 { Reply::throttle(2) } else { Reply::stream("Hello.") },
        |order, answer, provider| {
            assert!(answer.status() == 200 && answer.text.contains("Hello."), "{order:?}");
            let on_a: Vec<_> = provider.seen().into_iter().filter(|seen| seen.host() == "a.test").collect();
            assert!(on_a.len() == 2 && on_a[1].at - on_a[0].at >= secs(2), "{order:?}");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_recovers_from_a_dead_first_route() {
    in_every_order(
        |host, _| {
            if host == "a.test" { Reply::broken(std::io::ErrorKind::ConnectionRefused) } else { Reply::stream("B") }
        },
        |order, answer, provider| {
            assert!(answer.status() == 200 && answer.error.is_none(), "{order:?}");
            assert_eq!(provider.seen().last().unwrap().json()["model"], "other", "{order:?}");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_hides_an_error_before_output() {
    in_every_order(
        |host, earlier| match (host, earlier) {
            ("a.test", 0) => Reply::events([data(ROLE), data(ERROR_EVENT)]),
            _ => Reply::stream("Hello."),
        },
        |order, answer, _| {
            assert_eq!(answer.text.matches("role").count(), 1, "{order:?}");
            assert!(answer.text.contains("Hello.") && !answer.text.contains("busy"), "{order:?}");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn none_replays_output() {
    in_every_order(
        |_, _| Reply::events([data(ROLE), data(delta("half")), Step::Cut]),
        |order, answer, provider| {
            assert_eq!((provider.count(), answer.text.matches("half").count()), (1, 1), "{order:?}");
            assert!(answer.error.as_ref().is_some_and(|error| error.delivered().text()), "{order:?}");
        },
    )
    .await;
}

/// A day's tokens for exactly three attempts let exactly three through.
#[tokio::test(start_paused = true)]
async fn none_charges_an_attempt_twice() {
    for order in orders() {
        let limiter = Limiter::builder().account(Limits::new().tpd(3_500).safety_factor(1.0)).build().unwrap();
        let provider = Scripted::new(|_, _| Reply::used(10, 990));
        let client = stack(&order, &limiter, &provider);
        let mut statuses = Vec::new();
        for _ in 0..4 {
            statuses.push(send(&client, chat_with(json!({"max_tokens": 1000}))).await.status());
        }
        assert_eq!((statuses, provider.count()), (vec![200, 200, 200, 429], 3), "{order:?}");
    }
}
