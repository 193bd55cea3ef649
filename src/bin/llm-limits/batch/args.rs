//! The command's flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use http::{HeaderName, HeaderValue};
use tower_llm_limits::{Limits, Provider};

const EXAMPLES: &str = r#"Each line of REQUESTS is in one of these formats, and its result is in the matching one:
  OpenAI's Batch     {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {...}}
  Anthropic's batch  {"custom_id": "a", "params": {...}}
  A bare body        {"model": "gpt-4.1", "messages": [...]}

Examples:
  llm-limits batch in.jsonl out.jsonl --url https://api.openai.com --key-env OPENAI_API_KEY
  llm-limits batch in.jsonl out.jsonl --config gateway.toml --dry-run
  llm-limits batch in.jsonl out.jsonl --config gateway.toml --provider-batches --finish-within 8h

Ctrl-C waits for the calls in flight, and leaves jobs running. Run the same command again to resume.
The exit status is 0 when every line has been served, 1 when some have not, and 2 when the run could not go on."#;

/// Sends a JSON Lines file of requests as fast as the quota allows, and resumes where it stopped
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
pub(crate) struct BatchArgs {
    /// One request on each line
    pub(super) requests: PathBuf,
    /// Where results are appended
    pub(super) results: PathBuf,
    /// A gateway's TOML file, for its routes, keys, limits, prices and ledger
    #[arg(long, value_name = "FILE", conflicts_with = "Direct")]
    pub(super) config: Option<PathBuf>,
    /// The API's base URL, or the whole URL for bare bodies. With --config, only the path for bare bodies
    #[arg(long, required_unless_present = "config")]
    pub(super) url: Option<String>,
    /// Another header, as NAME:VALUE
    #[arg(long, value_parser = header)]
    pub(super) header: Vec<(HeaderName, HeaderValue)>,
    /// Most requests held at once, waiting or in flight
    #[arg(long, default_value = "512")]
    pub(super) window: NonZeroUsize,
    /// Also send the lines that the provider rejected for good in an earlier run
    #[arg(long)]
    pub(super) retry_failed: bool,

    /// Estimate tokens, cost and time, and neither send nor write anything
    #[arg(long, help_heading = "Estimating")]
    pub(super) dry_run: bool,
    /// Output tokens of a call, up to its cap [default: the cap, or 1000 without one]
    #[arg(long, help_heading = "Estimating", requires = "dry_run", value_name = "TOKENS")]
    pub(super) assume_output: Option<u64>,
    /// The duration of a call
    #[arg(long, help_heading = "Estimating", requires = "dry_run", value_name = "TIME")]
    #[arg(default_value = "2s", value_parser = duration)]
    pub(super) assume_latency: Duration,

    #[command(flatten, next_help_heading = "At half price")]
    pub(super) jobs: JobFlags,

    #[command(flatten, next_help_heading = "Without --config")]
    pub(super) direct: Direct,
}

#[derive(clap::Args)]
pub(super) struct JobFlags {
    /// Send the lines as jobs of the provider's batch API (OpenAI, Azure, Anthropic), which can take a day
    #[arg(long)]
    pub(super) provider_batches: bool,
    /// Cancel jobs in time to send what is left as ordinary calls, counting from this run's start
    #[arg(long, requires = "provider_batches", value_name = "TIME", value_parser = duration)]
    pub(super) finish_within: Option<Duration>,
    /// How often to ask about a job
    #[arg(long, requires = "provider_batches", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub(super) poll: Duration,
    /// Cancel the jobs that are running, keep what they have done, and send nothing more
    #[arg(long, requires = "provider_batches")]
    pub(super) cancel_jobs: bool,
    /// When a run could not tell whether it had created a job at Anthropic: that job's id, or none
    #[arg(long, requires = "provider_batches", value_name = "ID")]
    pub(super) adopt_job: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Direct {
    /// Whose counting applies, such as openai or azure [default: from the URL's host]
    #[arg(long)]
    pub(super) provider: Option<Provider>,
    /// The environment variable that holds the API key
    #[arg(long)]
    pub(super) key_env: Option<String>,
    /// The header that carries the key [default: authorization, as a bearer token; x-api-key for Anthropic's lines]
    #[arg(long)]
    pub(super) key_header: Option<HeaderName>,
    /// Limit on requests a minute [default: learned]
    #[arg(long)]
    rpm: Option<u64>,
    /// Limit on tokens a minute [default: learned]
    #[arg(long)]
    tpm: Option<u64>,
    /// Limit on calls in flight
    #[arg(long)]
    concurrency: Option<u64>,
    /// Share of each per-minute limit to use. Lower it to leave room for other work
    #[arg(long, default_value_t = 1.0)]
    safety_factor: f64,
}

impl Direct {
    pub(super) fn limits(&self) -> Limits {
        let limits = Limits::new().safety_factor(self.safety_factor);
        let limits = self.rpm.into_iter().fold(limits, Limits::rpm);
        let limits = self.tpm.into_iter().fold(limits, Limits::tpm);
        self.concurrency.into_iter().fold(limits, Limits::concurrency)
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parts = text.split_once(':').map(|(name, value)| (name.trim().parse().ok(), value.trim().parse().ok()));
    parts.and_then(|(name, value)| name.zip(value)).ok_or("expected NAME:VALUE")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok();
    signed.and_then(|signed| signed.try_into().ok()).ok_or("expected a duration with its unit, as in 3s or 800ms")
}
