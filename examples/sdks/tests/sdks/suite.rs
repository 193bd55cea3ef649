//! What must hold under every SDK.

use std::time::Duration;

use tokio::sync::mpsc;
use tower_llm_limits::sim::{Fault, Simulator};
use tower_llm_limits::{Entry, FinalStatus, LedgerLayer, Limits, LlmBuilder, LlmLayer, Record};

/// The length of the local provider's every answer, a word to a token.
const WORDS: usize = 30;

/// An error that the SDK read as the provider's answer.
#[derive(Debug)]
pub struct ApiError {
    pub status: u16,
    pub code: String,
}

pub trait Sdk {
    type StreamError: std::fmt::Debug;

    fn connect(base_url: &str, layers: LlmLayer) -> Self;

    async fn ask(&self, prompt: &str) -> Result<String, ApiError>;

    /// Appends the answer to `text` as it arrives.
    async fn stream(&self, text: &mut String) -> Result<(), Self::StreamError>;
}

/// Makes a test of each check below.
macro_rules! suite {
    ($sdk:ty) => {
        suite!($sdk: throttle_is_waited_out, attempts_do_not_multiply, billing_error_is_sent_once);
        suite!($sdk: refusal_is_an_api_error, stream_arrives_whole, stream_is_retried_before_output);
        suite!($sdk: cut_stream_fails_without_replay, error_event_fails_without_replay);
    };
    ($sdk:ty: $($check:ident),*) => {$(
        #[tokio::test]
        async fn $check() {
            crate::suite::$check::<$sdk>().await;
        }
    )*};
}

struct Setup<S> {
    sdk: S,
    provider: Simulator,
    records: mpsc::UnboundedReceiver<Record>,
}

impl<S: Sdk> Setup<S> {
    async fn new(layers: LlmBuilder, faults: &[Fault]) -> Self {
        let (provider, base_url) = sdks::local_provider(faults.iter().copied()).await.unwrap();
        let (sender, records) = mpsc::unbounded_channel();
        let ledger = LedgerLayer::new(move |entry: &Entry| {
            if let Entry::Call(record) = entry {
                sender.send(record.clone()).ok();
            }
        });
        Self { sdk: S::connect(&base_url, layers.ledger(ledger).build().unwrap()), provider, records }
    }

    /// Checks that the SDK made one call, how it ended, and what reached the provider.
    async fn assert_one_call(&mut self, status: FinalStatus, attempts: u64) -> Record {
        let record = tokio::time::timeout(Duration::from_secs(30), self.records.recv()).await.unwrap().unwrap();
        assert_eq!(record.final_status, status);
        assert!(self.records.is_empty());
        assert_eq!(self.provider.report().attempts(), attempts);
        record
    }
}

pub async fn throttle_is_waited_out<S: Sdk>() {
    let mut setup = Setup::<S>::new(LlmLayer::builder(), &[Fault::RateTokens]).await;
    assert_eq!(setup.sdk.ask("Hi").await.unwrap().split_whitespace().count(), WORDS);
    let record = setup.assert_one_call(FinalStatus::Success, 2).await;
    assert_eq!(record.actual_output_tokens, Some(WORDS as u64));
    assert_eq!(setup.provider.report().early_retry_count(), 0);
}

pub async fn attempts_do_not_multiply<S: Sdk>() {
    let mut setup = Setup::<S>::new(LlmLayer::builder(), &[Fault::ServerError; 20]).await;
    assert_eq!(setup.sdk.ask("Hi").await.unwrap_err().status, 500);
    setup.assert_one_call(FinalStatus::Failed, 4).await;
}

pub async fn billing_error_is_sent_once<S: Sdk>() {
    let mut setup = Setup::<S>::new(LlmLayer::builder(), &[Fault::Billing]).await;
    let error = setup.sdk.ask("Hi").await.unwrap_err();
    assert_eq!((error.status, error.code.as_str()), (429, "insufficient_quota"));
    setup.assert_one_call(FinalStatus::Failed, 1).await;
}

pub async fn refusal_is_an_api_error<S: Sdk>() {
    let mut setup = Setup::<S>::new(LlmLayer::builder().limits(Limits::new().tpm(100)), &[]).await;
    let error = setup.sdk.ask(&"word ".repeat(2000)).await.unwrap_err();
    assert_eq!((error.status, error.code.as_str()), (413, "exceeds_limit"));
    setup.assert_one_call(FinalStatus::Refused, 0).await;
}

pub async fn stream_arrives_whole<S: Sdk>() {
    stream_succeeds::<S>(&[]).await;
}

pub async fn stream_is_retried_before_output<S: Sdk>() {
    stream_succeeds::<S>(&[Fault::RateTokens, Fault::ErrorBeforeOutput]).await;
}

pub async fn cut_stream_fails_without_replay<S: Sdk>() {
    stream_breaks::<S>(Fault::Cut).await;
}

pub async fn error_event_fails_without_replay<S: Sdk>() {
    stream_breaks::<S>(Fault::ErrorAfterOutput).await;
}

async fn stream_succeeds<S: Sdk>(faults: &[Fault]) {
    let mut setup = Setup::<S>::new(LlmLayer::builder(), faults).await;
    let mut text = String::new();
    setup.sdk.stream(&mut text).await.unwrap();
    assert_eq!(text.split_whitespace().count(), WORDS);
    setup.assert_one_call(FinalStatus::Success, faults.len() as u64 + 1).await;
}

async fn stream_breaks<S: Sdk>(fault: Fault) {
    let mut setup = Setup::<S>::new(LlmLayer::builder(), &[fault]).await;
    let mut text = String::new();
    setup.sdk.stream(&mut text).await.unwrap_err();
    assert!((1..WORDS).contains(&text.split_whitespace().count()), "{text:?}");
    setup.assert_one_call(FinalStatus::Interrupted, 1).await;
}
