//! Runs that stop early: by themselves, on a signal, or killed.

use std::collections::BTreeSet;
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::*;

#[test]
#[ignore = "the entry point of the process that the other tests start"]
fn batch() {
    if let Ok(words) = std::env::var("BATCH_UNDER_TEST") {
        std::process::exit(i32::from(start(BatchArgs::parse_from(words.lines())) != ExitCode::SUCCESS));
    }
}

fn spawn(bench: &Bench, flags: &[&str]) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "batch::tests::stopping::batch", "--ignored", "--nocapture"]);
    command.env("BATCH_UNDER_TEST", bench.words(flags).join("\n")).env("NO_PROXY", "*");
    let log = fs::File::create(bench.path("log")).unwrap();
    command.stdout(Stdio::null()).stderr(log).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn a_run_that_is_killed_at_random_points_ends_with_each_id_once() {
    let mut random = fastrand::Rng::with_seed(17);
    let mut lines: Vec<String> = [numbered("fine", 500), numbered("flaky", 80), numbered("invalid", 20)]
        .iter()
        .flat_map(|text| text.split_inclusive('\n').map(str::to_owned))
        .collect();
    let bench = Bench::new("").await;
    let served = || -> BTreeSet<String> {
        let text = String::from_utf8(fs::read(bench.path("results")).unwrap_or_default()).unwrap();
        let results = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let served = results.filter(|result| result["response"]["status_code"] == 200);
        served.map(|result| result["custom_id"].as_str().unwrap().to_owned()).collect()
    };

    let mut killed_midway = 0;
    for round in 0..12 {
        random.shuffle(&mut lines);
        bench.write("requests", lines.concat());
        let (served_before, sent_before) = (served(), bench.prompts().len());
        let (mut child, calls) = (spawn(&bench, &["--window", "8"]), random.usize(1..40));
        if round % 4 == 3 {
            tokio::time::sleep(Duration::from_millis(random.u64(..60))).await;
        } else {
            eventually(|| {
                bench.seen.lock().unwrap().len() >= sent_before + calls || child.try_wait().unwrap().is_some()
            })
            .await;
        }
        child.kill().await.unwrap();
        killed_midway += usize::from((served_before.len() + 1..580).contains(&served().len()));
        assert!(served().is_superset(&served_before), "round {round} lost a result");
        assert!(bench.prompts()[sent_before..].iter().all(|prompt| !served_before.contains(prompt)), "round {round}");
        if random.bool() {
            // A kill seldom falls inside a write, so some are made to.
            let bytes = fs::read(bench.path("results")).unwrap_or_default();
            bench.write("results", &bytes[..bytes.len().saturating_sub(random.usize(..200))]);
        }
    }
    assert!(killed_midway > 0);

    // The second run is for the lines that fail once.
    for _ in 0..2 {
        bench.run(&[]).await.unwrap();
    }
    let status = |line: &String| {
        let id = serde_json::from_str::<Value>(line).unwrap()["custom_id"].as_str().unwrap().to_owned();
        format!("{id} {}", if id.starts_with("invalid") { 400 } else { 200 })
    };
    assert_eq!(bench.statuses(), Vec::from_iter(lines.iter().map(status).collect::<BTreeSet<_>>()));
}

#[cfg(unix)]
async fn interrupt(child: &Child) {
    let kill = format!("kill -INT {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_waits_for_the_calls_in_flight_and_sends_none_that_are_queued() {
    let bench = Bench::new(numbered("slow", 20)).await;
    let mut child = spawn(&bench, &["--concurrency", "3"]);
    eventually(|| bench.prompts().len() == 3).await;
    interrupt(&child).await;
    eventually(|| bench.read("log").contains("waiting for 3 calls in flight")).await;
    bench.release.add_permits(20);
    assert!(!child.wait().await.unwrap().success());
    assert_eq!((bench.prompts().len(), bench.results().len()), (3, 3));
    assert!(bench.read("log").contains("3 served, 0 served before, 0 failed, 0 bad, 17 left"), "{}", bench.read("log"));

    assert!(bench.run(&[]).await.unwrap().0.is_all_served());
    assert_eq!(bench.prompts().len(), 20);
}

#[cfg(unix)]
#[tokio::test]
async fn a_second_ctrl_c_abandons_them() {
    let bench = Bench::new(numbered("slow", 1)).await;
    let mut child = spawn(&bench, &[]);
    eventually(|| bench.prompts().len() == 1).await;
    interrupt(&child).await;
    eventually(|| bench.read("log").contains("Interrupt again")).await;
    interrupt(&child).await;
    assert_eq!(child.wait().await.unwrap().code(), Some(1));
    assert_eq!(bench.read("results"), "");
}

#[tokio::test]
async fn first_calls_that_all_fail_for_one_cause_stop_the_run_but_not_the_next() {
    let bench = Bench::new(numbered("invalid", 15) + &numbered("fine", 2)).await;
    let (tally, warnings) = bench.run(&["--window", "1"]).await.unwrap();
    assert_eq!((tally.failed, tally.unsent(), bench.prompts().len()), (10, 7, 10));
    let why = "the first 10 calls all failed with invalid_request (status 400, invalid_request_error)";
    assert!(warnings[10].contains(why), "{warnings:?}");

    let (tally, _) = bench.run(&["--window", "1"]).await.unwrap();
    assert_eq!((tally.failed, tally.served), (15, 2));
}

#[tokio::test]
async fn failures_after_a_success_or_of_several_kinds_do_not_stop_it() {
    for first in ["fine", "flaky"] {
        let bench = Bench::new(numbered(first, 1) + &numbered("invalid", 15)).await;
        assert_eq!(bench.run(&["--window", "1"]).await.unwrap().0.unsent(), 0);
    }
}

#[tokio::test]
async fn spent_credit_stops_the_run_and_the_next_one_finishes_it() {
    let bench = Bench::new(["1", "broke 2", "broke 3", "broke 4", "5"].map(bare).concat()).await;
    let (tally, warnings) = bench.run(&["--window", "1"]).await.unwrap();
    assert_eq!(tally, Tally { lines: 5, served: 1, failed: 3, ..Tally::default() });
    assert!(warnings[0].starts_with("line 2: billing") && warnings[3].contains("credit"), "{warnings:?}");
    assert_eq!(bench.run(&[]).await.unwrap().0.served, 4);
}

#[tokio::test]
async fn a_run_ends_when_only_lines_that_always_fail_are_left() {
    let bench = Bench::new(numbered("poison", 4)).await;
    let failed = |n| format!(r#"{{"custom_id":"poison {n}","response":{{"status_code":500}}}}"#) + "\n";
    bench.write("results", (1..=4).map(failed).collect::<String>());
    let (tally, _) = tokio::time::timeout(Duration::from_secs(60), bench.run(&[])).await.unwrap().unwrap();
    assert_eq!((tally.failed, bench.results().len()), (4, 4));
}

#[tokio::test]
async fn a_line_that_failed_before_does_not_keep_the_run_waiting_for_a_day() {
    let bench = Bench::new(numbered("huge", 1)).await;
    bench.write("results", r#"{"custom_id":"huge 1","response":{"status_code":429}}"#.to_owned() + "\n");
    let (tally, _) = tokio::time::timeout(Duration::from_secs(60), bench.run(&[])).await.unwrap().unwrap();
    assert_eq!((tally.failed, bench.prompts().len()), (1, 1));
}

#[tokio::test]
async fn a_line_that_costs_too_much_stops_no_run() {
    let bench = Bench::new(["1", "dear", "3", "4"].map(bare).concat()).await;
    assert_eq!(bench.run(&["--window", "1"]).await.unwrap().0.served, 3);
    let (tally, _) = bench.run(&[]).await.unwrap();
    assert_eq!(tally, Tally { lines: 4, served_before: 3, failed: 1, ..Tally::default() });
}

#[tokio::test]
async fn an_account_that_is_blocked_in_unknown_words_stops_the_run_and_no_line_is_lost() {
    for (blocked, window, sent) in [(4, "1", 4), (4, "512", 4), (60, "1", 50)] {
        let bench = Bench::new(numbered("fine", 12) + &numbered("blocked", blocked)).await;
        assert_eq!(bench.run(&["--window", window]).await.unwrap().0.failed, sent);
        assert_eq!(bench.results().len() as u64, 12 + sent);
        assert!(!bench.read("results").contains("permanent"));
    }
}

#[tokio::test]
async fn lines_that_are_rejected_among_answers_have_failed_for_good_however_many_they_are() {
    let pair = |n| openai(&format!("a{n}"), &format!("fine {n}")) + &openai(&format!("b{n}"), &format!("invalid {n}"));
    for window in ["1", "512"] {
        let bench = Bench::new((0..60).map(pair).collect::<String>()).await;
        assert_eq!(bench.run(&["--window", window]).await.unwrap().0.served, 60);
        assert_eq!(bench.run(&[]).await.unwrap().0.rejected_before, 60);
    }
}

#[tokio::test]
async fn a_forbidden_line_does_not_stop_the_run_unless_the_first_calls_all_are() {
    let bench = Bench::new(["1", "forbidden", "3", "4"].map(bare).concat()).await;
    let (tally, warnings) = bench.run(&["--window", "1"]).await.unwrap();
    assert_eq!(tally, Tally { lines: 4, served: 3, failed: 1, ..Tally::default() });
    assert!(warnings[0].starts_with("line 2: permission"), "{warnings:?}");

    let bench = Bench::new(numbered("forbidden", 15)).await;
    assert_eq!(bench.run(&["--window", "1"]).await.unwrap().0.unsent(), 5);
}
