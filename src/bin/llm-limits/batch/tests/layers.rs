//! Limits, a gateway's configuration, the progress bar and the dry run.

use tower_llm_limits::sim::{Simulator, Vendor};

use super::*;
use crate::batch::dry_run::Estimate;

impl Bench {
    /// Writes a gateway's file with one priced route, and returns its path.
    fn configure(&self, top: &str, route: &str) -> String {
        let (ledger, origin) = (self.path("ledger"), &self.origin);
        let text = format!(
            "listen = '127.0.0.1:0'\nledger = '{ledger}'\nmax_wait = '1ms'\ndeadline = '1ms'\n{top}\n\
             [[routes]]\nname = 'primary'\nprovider = 'openai'\nbase_url = '{origin}'\n\
             api_key_env = 'CARGO_PKG_NAME'\nprice = {{ input = 1000.0, output = 2000.0 }}\n{route}\n"
        );
        self.write("gateway.toml", text);
        self.path("gateway.toml")
    }

    async fn estimate(&self, flags: &[&str]) -> Estimate {
        let args = BatchArgs::parse_from(self.words(&[flags, &["--dry-run"]].concat()));
        let rehearse = move || dry_run::run(&args, &ProgressBar::hidden(), &mut drop).unwrap();
        tokio::task::spawn_blocking(rehearse).await.unwrap()
    }
}

#[tokio::test]
async fn more_than_a_minutes_quota_is_served_without_a_429() {
    let provider = Simulator::builder(Vendor::OpenAi).latency(Duration::from_millis(5), 0.0).tokens_per_second(1e6);
    let provider = provider.tpm(120_000).build();
    let origin = serve(Router::new().fallback_service(provider.clone())).await;
    let bench = Bench::new(numbered("Question", 124)).await;
    // This runs in real time, so there is a margin for a busy machine.
    let (tally, warnings) =
        bench.run(&["--provider", "openai", "--url", &origin, "--safety-factor", "0.98"]).await.unwrap();
    assert_eq!((tally, warnings), (Tally { lines: 124, served: 124, ..Tally::default() }, vec![]));
    assert_eq!(provider.report().throttled(), 0);
}

#[tokio::test]
async fn a_gateways_file_gives_the_route_the_key_the_price_and_the_ledger() {
    let bench = Bench::new(numbered("fine", 2) + &bare("fine")).await;
    let config = bench.configure("environment = 'test'\nmode = 'observe'", "limits.concurrency = 1");
    let error = bench.run(&["--config", &config]).await.unwrap_err().to_string();
    assert!(error.contains("line 3 is a bare body, so name its endpoint"), "{error}");

    let (tally, _) = bench.run(&["--config", &config, "--url", "/v1/chat/completions"]).await.unwrap();
    assert!(tally.to_string().ends_with("3 served, 0 served before, 0 failed, 0 bad; cost 0.0600"), "{tally}");
    assert_eq!(bench.seen.lock().unwrap()[0].0.headers["authorization"], "Bearer tower-llm-limits");
    let ledger = bench.read("ledger");
    let record: Value = serde_json::from_str(ledger.lines().find(|line| line.contains("fine 2")).unwrap()).unwrap();
    let names = [&record["labels"]["custom_id"], &record["workload"], &record["environment"], &record["route_final"]];
    assert_eq!(names, ["fine 2", "batch", "test", "primary"]);
    assert!(record["would_wait_ms"].is_null(), "a batch enforces, whatever the file's mode");
}

#[tokio::test]
async fn a_mistake_in_the_file_or_a_flag_that_it_would_override_is_named() {
    let bench = Bench::new(numbered("fine", 1)).await;
    let config = bench.configure("", "limits.rpm = 0");
    let error = bench.run(&["--config", &config]).await.unwrap_err().to_string();
    assert!(error.contains("gateway.toml: line 12: `routes[0].limits.rpm`"), "{error}");
    assert!(BatchArgs::try_parse_from(bench.words(&["--config", &config, "--rpm", "5"])).is_err());
}

#[tokio::test]
async fn the_bar_shows_what_binds_and_the_cost_so_far() {
    let bench = Bench::new(numbered("fine", 5)).await;
    let config = bench.configure("", "limits = { rpm = 1 }");
    let (bar, mut asked) = (ProgressBar::hidden(), false);
    let once_shown = async || {
        eventually(|| !asked && bar.message() == ", bound by requests, cost 0.0200 so far").await;
        asked = true;
    };
    let (tally, _) = bench.run_until(&["--config", &config], &bar, once_shown).await.unwrap();
    assert_eq!((tally.served, bar.position(), bar.length()), (1, 1, Some(5)));
}

#[tokio::test]
async fn a_dry_run_gives_tokens_cost_and_time_and_leaves_no_trace() {
    let prompt = "word ".repeat(100);
    let lines = (0..150).flat_map(|n| [openai(&format!("o{n}"), &prompt), anthropic(&format!("a{n}"), &prompt)]);
    let bench = Bench::new(lines.collect::<String>()).await;
    let config = bench.configure("", "limits = { rpm = 30, safety_factor = 0.5 }");
    let estimate = bench.estimate(&["--config", &config, "--assume-output", "50"]).await;

    assert_eq!((estimate.tally.served, estimate.output_tokens, estimate.unpriced), (300, 15_000, 0));
    assert!((27_000..42_000).contains(&estimate.input_tokens), "{estimate}");
    let cost = estimate.input_tokens as f64 / 1000.0 + 30.0;
    assert!((estimate.tally.cost.unwrap() - cost).abs() < 1e-6, "{estimate}");
    assert!((18 * 60..21 * 60).contains(&estimate.time.as_secs()), "{estimate}");
    assert!(estimate.to_string().ends_with("bound by requests"), "{estimate}");
    assert!(bench.prompts().is_empty());
    assert_eq!(fs::read_dir(bench.folder.path()).unwrap().count(), 2);
}

#[tokio::test]
async fn a_dry_run_counts_only_what_is_left_and_the_days_that_a_cap_adds() {
    let bench = Bench::new(numbered("fine", 2)).await;
    bench.run(&[]).await.unwrap();
    bench.write("requests", numbered("fine", 9));
    let estimate = bench.estimate(&["--config", &bench.configure("account.rpd = 2", "")]).await;
    assert_eq!((estimate.tally.served_before, estimate.tally.served, estimate.output_tokens), (2, 7, 7000));
    assert!((2..=4).contains(&(estimate.time.as_secs() / 86_400)), "{estimate}");

    let unlimited = bench.estimate(&[]).await.to_string();
    assert!(unlimited.contains("unknown without a price") && unlimited.contains("not stated"), "{unlimited}");
}

#[tokio::test]
async fn lines_that_do_not_fit_in_memory_together_wait_their_turn() {
    let bench = Bench::new((0..12).map(|n| bare(&format!("{n} {}", "x".repeat(20_000)))).collect::<String>()).await;
    let config = bench.configure("max_held_bytes = 250000", "limits.concurrency = 1");
    let (tally, _) = bench.run(&["--config", &config, "--url", "/v1/chat/completions"]).await.unwrap();
    assert!(tally.is_all_served() && bench.prompts().len() == 12, "{tally}");
}

#[tokio::test]
async fn a_key_that_the_provider_repeats_stays_out_of_the_results() {
    let repeat = async |head: Parts| {
        let message = format!("{:?} {:?} {}", head.headers["authorization"], head.headers["x-other"], head.uri);
        (StatusCode::UNAUTHORIZED, axum::Json(json!({"error": {"message": message}})))
    };
    let url = format!("{}?key=in-the-query", serve(Router::new().fallback(repeat)).await);
    let bench = Bench::new(numbered("a", 1)).await;
    let (_, said) =
        bench.run(&["--url", &url, "--key-env", "CARGO_PKG_NAME", "--header", "x-other: in-a-header"]).await.unwrap();
    let written = bench.read("results") + &said.concat();
    assert!(written.contains("key=***"), "{written}");
    assert!(
        [env!("CARGO_PKG_NAME"), "in-the-query", "in-a-header"].iter().all(|key| !written.contains(key)),
        "{written}"
    );
}

#[tokio::test]
async fn spend_is_kept_beside_the_file_unless_it_says_otherwise() {
    for (top, is_kept) in [("", true), ("state = false", false)] {
        let bench = Bench::new(numbered("fine", 1)).await;
        bench.run(&["--config", &bench.configure(top, "")]).await.unwrap();
        let state = std::fs::read_to_string(bench.path("gateway.toml.state")).unwrap_or_default();
        assert_eq!(state.contains("spend_per_month"), is_kept);
    }
}
