//! `--provider-batches` against the simulator.

mod caps;
mod endings;
mod kills;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::Request;
use tokio::sync::Notify;
use tower::ServiceExt;
use tower_llm_limits::sim::{Fault, Simulator, SimulatorBuilder, Vendor};

use super::*;

const MOMENT: Duration = Duration::from_millis(20);
/// Longer than a test, though validating and cancelling take a hundredth of it.
const SLOW: Duration = Duration::from_secs(60);

/// Every answer has 5 tokens, and costs 1 as a call and 0.5 in a batch.
struct Night {
    bench: Bench,
    provider: Simulator,
    front: Arc<Front>,
    config: String,
}

/// Stands before the simulator. A step is a request's arrival, or its answer's departure.
#[derive(Default)]
struct Front {
    requests: Mutex<Vec<String>>,
    steps: AtomicUsize,
    /// At this step, counted from 1, it goes silent and tells `has_hung`.
    hangs_at: AtomicUsize,
    has_hung: Notify,
    /// Replaces the answer to the next request that starts with this, once the simulator has acted on it.
    loses: Mutex<Option<&'static str>>,
}

impl Front {
    async fn step(&self) {
        if self.steps.fetch_add(1, Ordering::SeqCst) + 1 == self.hangs_at.load(Ordering::SeqCst) {
            self.has_hung.notify_one();
            std::future::pending().await
        }
    }

    async fn pass(self: Arc<Self>, provider: Simulator, request: Request) -> Response {
        let line = format!("{} {}", request.method(), request.uri());
        let is_lost = self.loses.lock().unwrap().take_if(|start| line.starts_with(*start)).is_some();
        self.requests.lock().unwrap().push(line);
        self.step().await;
        let response = provider.oneshot(request).await.into_response();
        self.step().await;
        if is_lost { StatusCode::BAD_GATEWAY.into_response() } else { response }
    }
}

fn quick(vendor: Vendor) -> SimulatorBuilder {
    let builder = Simulator::builder(vendor).network_delay(Duration::ZERO).latency(Duration::ZERO, 0.0);
    builder.tokens_per_second(1e9).output_tokens(5, 0.0).batch_time(MOMENT)
}

fn messages(count: usize) -> String {
    (1..=count).map(|n| anthropic(&format!("m{n}"), "Hello")).collect()
}

impl Night {
    async fn new(provider: SimulatorBuilder, requests: String) -> Self {
        let (provider, front) = (provider.build(), Arc::new(Front::default()));
        let (behind, before) = (provider.clone(), front.clone());
        let mut bench = Bench::new(requests).await;
        bench.origin = serve(Router::new().fallback(move |request| before.clone().pass(behind.clone(), request))).await;
        let night = Self { config: bench.path("config"), bench, provider, front };
        night.configure("", "openai", "");
        night
    }

    fn configure(&self, top: &str, provider: &str, query_and_keys: &str) {
        let (query, keys) = query_and_keys.split_once('\n').unwrap_or_default();
        let (ledger, origin) = (self.bench.path("ledger"), &self.bench.origin);
        let prices = "{ input = 0, output = 2e5, tiers.batch = { input = 0, output = 1e5 } }";
        let route = format!("name = 'a'\nprovider = '{provider}'\nbase_url = '{origin}{query}'\nprices.'*' = {prices}");
        self.bench.write(
            "config",
            format!("ledger = '{ledger}'\nstate = '{ledger}.state'\n{top}\n[[routes]]\n{route}\n{keys}"),
        );
    }

    fn flags<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--config", &self.config, "--provider-batches", "--poll", "5ms"], more].concat()
    }

    async fn run(&self, more: &[&str]) -> (Tally, String) {
        let (tally, warnings) = self.bench.run(&self.flags(more)).await.unwrap();
        (tally, warnings.join("\n"))
    }

    fn records(&self) -> Vec<Value> {
        self.bench.read("ledger").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each of `lines` has one result and one record, was paid for once, and has left nothing behind.
    #[track_caller]
    fn assert_done_once(&self, lines: usize) {
        let (results, records, report) = (self.bench.results(), self.records(), self.provider.report());
        let ids: BTreeSet<_> =
            results.iter().map(|result| format!("{}{}", result["custom_id"], result["line"])).collect();
        let paid = report.served() + report.served_in_batches();
        let served = records.iter().filter(|record| record["final_status"] == "success");
        assert_eq!([results.len(), ids.len(), paid as usize, served.clone().count()], [lines; 4]);
        let recorded: f64 = served.map(|record| record["cost"].as_f64().unwrap()).sum();
        assert_eq!(recorded, report.served() as f64 + report.served_in_batches() as f64 / 2.0);
        assert_eq!(report.uploads_kept(), 0);
        assert!(!Path::new(&self.bench.path("results.jobs")).exists());
    }
}

#[tokio::test]
async fn each_model_gets_a_job_at_half_price_and_every_format_its_own_results() {
    let other_model = openai("x", "Hi").replace("gpt-4.1", "other") + &openai("7", "Hi").replace("\"7\"", "7");
    let night = Night::new(quick(Vendor::OpenAi), numbered("any id", 3) + &other_model + &bare("Hi")).await;
    let (tally, _) = night.run(&["--url", "/v1/chat/completions"]).await;
    assert_eq!(tally, Tally { lines: 6, served: 6, cost: Some(3.0), ..Tally::default() });
    night.assert_done_once(6);
    assert_eq!((night.provider.report().batches(), night.provider.report().attempts()), (2, 0));

    let results = night.bench.results();
    assert!([json!("any id 2"), json!(7)].iter().all(|id| results.iter().any(|result| result["custom_id"] == *id)));
    assert!(results.iter().any(|result| result["line"] == 6 && result["response"]["object"] == "chat.completion"));
    assert!(night.records().iter().all(|record| record["service_tier"] == "batch" && record["route_final"] == "a"));
    assert!(night.records().iter().all(|record| record["saved"] == 0.5));
    assert_eq!(night.run(&["--url", "/v1/chat/completions"]).await.0.served_before, 6);
}

#[tokio::test]
async fn calls_go_on_a_routes_flex_tier_unless_they_finish_a_late_job() {
    for (flags, on_flex) in [(&[][..], 4), (&["--provider-batches", "--finish-within", "0s"], 0)] {
        let night = Night::new(quick(Vendor::OpenAi), numbered("a", 4)).await;
        night.configure("", "openai", "\nflex = {}");
        night.bench.run(&[&["--config", night.config.as_str()], flags].concat()).await.unwrap();
        assert_eq!((night.provider.report().served(), night.provider.report().served_on_flex()), (4, on_flex));
    }
}

#[tokio::test]
async fn azure_gets_its_own_paths_and_the_deployments_name() {
    let night = Night::new(quick(Vendor::Azure), numbered("a", 3)).await;
    night.configure("", "azure", "?api-version=2025-04-01\nmodels.'gpt-4.1' = 'nightly'");
    night.run(&[]).await;
    night.assert_done_once(3);
    assert_eq!(night.bench.results()[0]["response"]["body"]["model"], "nightly");
    let requests = night.front.requests.lock().unwrap();
    assert_eq!(requests[0], "POST /openai/files?api-version=2025-04-01");
    assert!(requests.contains(&"POST /openai/batches?api-version=2025-04-01".into()));
}

#[tokio::test]
async fn anthropic_gets_one_line_as_a_call_first_and_no_job_if_that_keeps_failing() {
    let night = Night::new(quick(Vendor::Anthropic), messages(30).replace("max_tokens", "mistake")).await;
    night.configure("", "anthropic", "");
    let (tally, warnings) = night.run(&[]).await;
    assert_eq!((tally.failed, tally.unsent(), night.provider.report().batches()), (10, 20, 0), "{warnings}");

    night.bench.write("requests", messages(30));
    night.run(&[]).await;
    night.assert_done_once(30);
    assert_eq!(night.provider.report().served(), 1);
    assert!(night.bench.results().iter().all(|result| result["result"]["message"]["role"] == "assistant"));
}

#[tokio::test]
async fn a_job_holds_no_more_than_50_000_embedding_inputs() {
    let body = json!({"model": "e", "input": vec!["a"; 2000]});
    let line = |n| json!({"custom_id": n, "url": "/v1/embeddings", "body": body}).to_string() + "\n";
    let night = Night::new(quick(Vendor::OpenAi).batch_time(SLOW), (0..26).map(line).collect()).await;
    let (bar, mut asked) = (ProgressBar::hidden(), false);
    let once_shown = async || {
        eventually(|| !asked && bar.message() == ", 2 jobs running and 0 waiting").await;
        asked = true;
    };
    let (_, warnings) = night.bench.run_until(&night.flags(&[]), &bar, once_shown).await.unwrap();
    assert_eq!(warnings[..2], ["job batch_sim1 has 25 lines for e", "job batch_sim2 has 1 lines for e"]);
}

#[tokio::test]
async fn a_dry_run_sets_the_tiers_side_by_side() {
    let night = Night::new(quick(Vendor::OpenAi), numbered("a", 6)).await;
    let args = BatchArgs::parse_from(night.bench.words(&night.flags(&["--dry-run", "--assume-output", "5"])));
    let rehearsal = std::thread::spawn(move || dry_run::run(&args, &ProgressBar::hidden(), &mut drop).unwrap());
    let table = rehearsal.join().unwrap().tiers.to_string();
    let rows: Vec<_> =
        table.lines().skip(1).map(|row| row[..30].split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows, ["standard 6.0000", "flex no price", "batch 3.0000"]);
}

#[tokio::test]
async fn a_provider_without_a_batch_api_is_named_before_anything_is_sent() {
    let night = Night::new(quick(Vendor::Gemini), numbered("a", 1)).await;
    night.configure("", "gemini", "");
    let error = night.bench.run(&night.flags(&[])).await.unwrap_err().to_string();
    assert!(error.starts_with("line 1 goes to gemini") && night.front.requests.lock().unwrap().is_empty(), "{error}");
}
