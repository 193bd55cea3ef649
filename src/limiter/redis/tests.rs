//! The same operations through a budget in Rust and through the script, on a clock that the test sets.

#[allow(dead_code, reason = "the fleet's tests use more of it")]
#[path = "../../../tests/fleet/server.rs"]
mod server;

use fastrand::Rng;

use self::server::Server;
use super::connection::{SOURCE, read_reply};
use crate::admit::fleet::exchange::{CallChange, ScopeReport, Slots, StoreReply, StoreReport, StoreVerdict, amounts};
use crate::admit::limits::{Budget, EnforcedLimits, Limits};
use crate::provider::Provider;
use crate::types::Scope;
use crate::types::units::{Cost, Secs, Stamp};

/// Twenty minutes before a month ends in UTC.
const START: Secs = 1_798_761_600.0 - 1200.0;

struct Pair<'a> {
    server: &'a Server,
    key: String,
    plan: EnforcedLimits,
    local: Budget,
    /// Describes the limits and is never charged, so that the script learns nothing from the local counts.
    blank: Budget,
}

impl<'a> Pair<'a> {
    fn new(server: &'a Server, key: String, plan: EnforcedLimits) -> Self {
        let mut pair = Self { server, key, plan, local: Budget::new(Scope::Pool), blank: Budget::new(Scope::Pool) };
        pair.retune(START);
        pair
    }

    fn retune(&mut self, now: Secs) {
        for budget in [&mut self.local, &mut self.blank] {
            budget.retune(now, &self.plan, |_| Vec::new());
        }
    }

    fn exchange(&mut self, now: Secs, changes: &[(Secs, Cost)], costs: &[Cost]) -> StoreReply {
        let held = self.local.in_flight;
        let scope = ScopeReport {
            rules: self.blank.rules(now, &self.plan),
            changes: changes.iter().map(|(at, change)| (now - at, amounts(*change))).collect(),
            slots: self.plan.concurrency.map(|limit| Slots { limit, held, in_line: false }),
            ..ScopeReport::default()
        };
        let asks = costs.iter().map(|cost| CallChange { scopes: vec![1], cost: amounts(*cost), patience: 0.0 });
        let report = StoreReport::new(false, vec![scope], asks.collect());
        let script = SOURCE.replace("redis.call('TIME')", "{ ARGV[5], 0 }");
        let [news, asks] = report.encode().unwrap().map(|json| String::from_utf8(json).unwrap());
        let words = ["EVAL", &script, "2", "{t}:members", &self.key, "process", "1e6", &news, &asks, &now.to_string()];
        read_reply(self.server.run::<String>(&words)[0].as_bytes(), &report).unwrap()
    }
}

fn random_plan(rng: &mut Rng) -> EnforcedLimits {
    let setters: [fn(Limits) -> Limits; 8] = [
        |limits| limits.rpm(8),
        |limits| limits.tpm(6000),
        |limits| limits.otpm(2500),
        |limits| limits.rpd(25),
        |limits| limits.tpd(30_000),
        |limits| limits.spend_per_month(20.0),
        |limits| limits.concurrency(5),
        |limits| limits.safety_factor(1.0),
    ];
    let limits = setters.iter().filter(|_| rng.bool()).fold(Limits::new().itpm(5000), |limits, set| set(limits));
    let providers = [Provider::openai(), Provider::azure(), Provider::gemini(), Provider::anthropic()];
    EnforcedLimits::stated(&limits, providers.get(rng.usize(..5)).map(|provider| provider.counting_for(None)), 1.0)
}

/// Returns how many calls went and how many had to wait.
fn compare(server: &Server, seed: u64) -> [usize; 2] {
    let mut rng = Rng::with_seed(seed);
    let mut pair = Pair::new(server, format!("{{t}}:{seed}"), random_plan(&mut rng));
    let (mut now, mut turn, mut open, mut counts) = (START, 0, Vec::<(Stamp, Cost)>::new(), [0; 2]);
    for step in 0..40 {
        let case = format!("seed {seed}, step {step}");
        // The script keeps a window's sends by the half second.
        let gap = (1.0 + 240.0 * rng.f64().powi(7)).floor() / 2.0;
        now += gap + if rng.u8(..20) == 0 { 1200.0 } else { 0.0 };
        let mut changes = Vec::new();
        while !open.is_empty() && rng.bool() {
            let (stamp, cost) = open.swap_remove(rng.usize(..open.len()));
            let overuse = if rng.u8(..40) == 0 { 20.0 } else { 1.2 };
            let change = (cost - Cost::REQUEST) * (overuse * rng.f64() - 1.0);
            pair.local.adjust(now, stamp, change);
            pair.local.release(Cost::default());
            changes.push((stamp.at, change));
        }
        let size = |rng: &mut Rng| (3000.0 * rng.f64().powi(3)).ceil();
        let random_cost = |_| {
            let (input, output) = (size(&mut rng), size(&mut rng));
            Cost::of_call(input + output, input, output, output / 1000.0)
        };
        let costs: Vec<_> = (0..1 + step % 3).map(random_cost).collect();
        let reply = pair.exchange(now, &changes, &costs);
        // The calls of one batch are one charge to the script.
        turn += 2;
        for (cost, verdict) in costs.into_iter().zip(reply.verdicts) {
            // A wait shorter than a round trip is none to the script.
            match (pair.local.block(now, cost).filter(|block| block.wait > 0.002), verdict) {
                (None, StoreVerdict::Go) => {
                    open.push((Stamp { at: now, turn }, cost));
                    pair.local.take(Stamp { at: now, turn }, cost, Cost::default());
                    counts[0] += 1;
                }
                (Some(block), StoreVerdict::Denied(theirs)) => {
                    // Short of both a slot and a rate, each may name either.
                    let is_near = |wait: Secs| !block.wait.is_finite() || (wait - block.wait).abs() < 1e-3;
                    assert!(theirs.wait.map_or(!block.wait.is_finite(), is_near), "{case}: {block:?}, {theirs:?}");
                    counts[1] += 1;
                    break;
                }
                (ours, theirs) => panic!("{case}: {ours:?} against {theirs:?}"),
            }
        }
    }
    counts
}

#[test]
fn the_script_gives_every_verdict_that_a_local_budget_does() {
    let Some(server) = Server::start() else { return };
    let [went, waited] = (0..60).map(|seed| compare(&server, seed)).fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    assert!(went > 1000 && waited > 500, "{went} went and {waited} waited");
}

#[test]
fn a_record_from_the_first_release_keeps_its_level_and_its_refunds() {
    let Some(server) = Server::start() else { return };
    let record = format!(
        "{{ born = 1, total = {{ 1, 5000, 0, 0, 0 }}, stop_ends = 0, mirrors = {{}}, learned = {{}}, leases = {{}},
            line = {{}}, outages = {{}}, unproduced = {{}}, limits = {{ ['tokens/minute'] =
            {{ level = 1000, at = {START}, full_at = {START} - 5, total = 5000, expires = {START} + 170 }} }} }}"
    );
    server.run::<()>(&["EVAL", &format!("redis.call('SET', KEYS[1], cmsgpack.pack({record}))"), "1", "{t}:old"]);
    let mut pair = Pair::new(&server, "{t}:old".into(), EnforcedLimits::stated(&Limits::new().tpm(6000), None, 1.0));
    let refund = Cost::REQUEST - Cost::of_call(700.0, 0.0, 0.0, 0.0);
    let reply = pair.exchange(START + 1.0, &[(START - 9.0, refund), (START, refund)], &[]);
    assert_eq!(reply.scopes[0].used, [5000.0 - 100.0 - 700.0]);
}
