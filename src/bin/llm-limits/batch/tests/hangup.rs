//! A closed terminal. The command runs in a process of its own, which is this test program run again.

use std::process::Stdio;

use tokio::process::Command;

use super::*;

#[test]
#[ignore = "the entry point of the process that the other test starts"]
fn batch() {
    if let Ok(words) = std::env::var("BATCH_UNDER_TEST") {
        start(BatchArgs::parse_from(words.lines()));
    }
}

#[tokio::test]
async fn a_hangup_keeps_the_calls_in_flight_and_nohup_keeps_the_run() {
    for (handling, served) in [("--default-signal=HUP", 2), ("--ignore-signal=HUP", 4)] {
        let bench = Bench::new(numbered("slow", 4)).await;
        let mut child = Command::new("env")
            .arg(handling)
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "batch::tests::hangup::batch", "--ignored", "--nocapture"])
            .env("BATCH_UNDER_TEST", bench.words(&["--concurrency=2"]).join("\n"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        eventually(|| bench.prompts().len() == 2).await;
        let hangup = format!("kill -HUP {}", child.id().unwrap());
        let hang_up = async || assert!(Command::new("sh").args(["-c", &hangup]).status().await.unwrap().success());
        hang_up().await;
        // Its next word shows that it has heard. After that, nobody listens.
        let mut terminal = child.stderr.take().unwrap();
        if served == 2 {
            tokio::io::AsyncReadExt::read_u8(&mut terminal).await.unwrap();
        }
        drop(terminal);
        hang_up().await;
        bench.release.add_permits(4);
        assert!(child.wait().await.unwrap().success());
        assert_eq!((bench.results().len(), bench.prompts().len()), (served, served), "{handling}");
    }
}
