//! The gateway in a process of its own. That is this test program run again, so it is never a stale build.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::{CALLER_KEY, CHAT, PROVIDER_KEY};
use crate::gateway::{self, GatewayArgs};

pub(super) const PATIENCE: Duration = Duration::from_secs(25);
const CHECKED: &str = "checked.toml";

#[test]
#[ignore = "the entry point of the process that the other tests start"]
fn gateway() {
    if let Some(config) = std::env::var_os("GATEWAY_UNDER_TEST") {
        let check = config == CHECKED;
        std::process::exit(i32::from(
            gateway::start(GatewayArgs { config: config.into(), check }) != ExitCode::SUCCESS,
        ));
    }
}

fn command(folder: &Path, file: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "gateway::tests::process::gateway", "--ignored", "--nocapture"])
        .envs([("GATEWAY_UNDER_TEST", file), ("RUST_LOG", "trace"), ("NO_PROXY", "*")])
        .envs([("OPENAI_API_KEY", PROVIDER_KEY), ("GATEWAY_KEY", CALLER_KEY), ("BLANK", " "), ("QUOTED", "'hunter2'")])
        .envs([("SEARCH_KEY", "search-hunter2"), ("INTERN_KEY", "intern-hunter2")])
        .env("OPERATOR_KEY", "operator-hunter2")
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

pub(super) async fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match look() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(10)).await,
            }
        }
    };
    timeout(PATIENCE, looking).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(super) struct Gateway {
    child: Child,
    folder: TempDir,
    pub(super) address: String,
}

impl Gateway {
    /// The error is what the gateway said before it failed. It logs at the most talkative level.
    pub(super) async fn start(config: impl AsRef<[u8]>) -> Result<Self, String> {
        Self::start_with(config, &[]).await
    }

    pub(super) async fn start_with(config: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Self, String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("gateway.toml"), config).unwrap();
        fs::write(folder.path().join("key"), PROVIDER_KEY).unwrap();
        Self::start_in(folder, variables).await
    }

    /// Starts again on the same files, once it has exited.
    #[cfg(unix)]
    pub(super) async fn restart(self) -> Result<Self, String> {
        Self::start_in(self.folder, &[]).await
    }

    async fn start_in(folder: TempDir, variables: &[(&str, &str)]) -> Result<Self, String> {
        let child = command(folder.path(), "gateway.toml")
            .envs(variables.iter().copied())
            .stdout(File::create(folder.path().join("out")).unwrap())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn();
        let mut gateway = Self { child: child.unwrap(), folder, address: String::new() };
        gateway.address = eventually("the gateway to start", || {
            if let Some(status) = gateway.child.try_wait().unwrap() {
                assert_eq!(status.code(), Some(1), "{}", gateway.read("log"));
                return Some(Err(gateway.read("log")));
            }
            Some(Ok(gateway.read("out").split_once("listening on ")?.1.split_once('\n')?.0.to_owned()))
        })
        .await?;
        Ok(gateway)
    }

    /// Runs `--check` in this gateway's folder.
    pub(super) async fn check(&self, config: &str) -> Result<(), String> {
        fs::write(self.path(CHECKED), config).unwrap();
        let output = timeout(PATIENCE, command(self.folder.path(), CHECKED).output()).await.unwrap().unwrap();
        output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
    }

    /// Returns once `file` has the words that are `expected`.
    #[cfg(unix)]
    pub(super) async fn reload(&self, config: &str, file: &str, expected: &str) {
        fs::write(self.path("gateway.toml"), config).unwrap();
        self.signal("HUP").await;
        eventually(expected, || self.read(file).find(expected)).await;
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(super) fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(file)).unwrap()).into_owned()
    }

    /// Waits until the ledger has at least `count` lines.
    pub(super) async fn ledger(&self, count: usize) -> Vec<Value> {
        let text = || Some(self.read("ledger.jsonl")).filter(|text| text.matches('\n').count() >= count);
        eventually("the ledger", text).await.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Sends a request exactly as written, which an HTTP client would not.
    pub(super) async fn open(&self, line: &str, headers: &[&str], body: &str) -> TcpStream {
        let host = if headers.iter().any(|header| header.starts_with("host:")) { "" } else { "host: localhost\r\n" };
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let fixed = format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
        let mut socket = TcpStream::connect(&self.address).await.unwrap();
        let request = format!("{line} HTTP/1.1\r\n{host}{headers}{fixed}\r\n\r\n{body}");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    pub(super) async fn send(&self, line: &str, headers: &[&str], body: &str) -> Answer {
        Answer::read(self.open(line, headers, body).await).await
    }

    pub(super) async fn chat(&self, headers: &[&str]) -> Answer {
        self.send("POST /v1/chat/completions", headers, CHAT).await
    }

    #[cfg(unix)]
    pub(super) async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    #[cfg(unix)]
    pub(super) async fn exits_cleanly(&mut self) -> bool {
        timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap().success()
    }
}

/// A response as it came over the wire.
#[derive(Debug)]
pub(super) struct Answer(pub(super) String);

impl Answer {
    pub(super) async fn read(mut socket: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A broken connection is one of the answers that the tests look for.
        timeout(PATIENCE, socket.read_to_end(&mut bytes)).await.unwrap().ok();
        Self(String::from_utf8(bytes).unwrap())
    }

    pub(super) fn status(&self) -> u16 {
        self.0.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.0.lines().take_while(|line| !line.is_empty()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(self.0.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// Whether a chunked body reached its end.
    pub(super) fn is_whole(&self) -> bool {
        self.0.ends_with("\r\n0\r\n\r\n")
    }
}
