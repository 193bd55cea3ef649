//! What a simulator is built from.

use std::time::Duration;

use bytes::Bytes;

use super::chance::LogNormal;
use super::{Fault, Simulator, Vendor};

/// Sets up a [`Simulator`]. No limit applies until it is set, and a limit of zero lets nothing through.
///
/// A share or spread outside its range is moved to the nearest value inside it.
#[derive(Clone, Debug)]
#[must_use]
pub struct SimulatorBuilder(SimSettings);

#[derive(Clone, Debug)]
pub(super) struct SimSettings {
    pub(super) vendor: Vendor,
    pub(super) seed: u64,
    pub(super) rpm: Option<u64>,
    pub(super) request_burst: Option<u64>,
    pub(super) tpm: Option<u64>,
    pub(super) otpm: Option<u64>,
    pub(super) daily_requests: Option<u64>,
    pub(super) daily_tokens: Option<u64>,
    pub(super) concurrency: Option<u64>,
    pub(super) spend_cap: Option<u64>,
    pub(super) acceleration: Option<u64>,
    pub(super) hidden: Option<HiddenShare>,
    pub(super) usage_limit: Option<UsageLimit>,
    pub(super) usage_limit_body: Option<Bytes>,
    pub(super) network: f64,
    pub(super) latency: LogNormal,
    pub(super) tokens_per_second: f64,
    pub(super) output: LogNormal,
    pub(super) bytes_per_token: f64,
    pub(super) fault_rates: Vec<(Fault, f64)>,
    pub(super) fault_hint: f64,
    pub(super) stall: f64,
    pub(super) batch_time: f64,
    pub(super) batch_expiry: f64,
    pub(super) batch_queue: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HiddenShare {
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) period: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct UsageLimit {
    pub(super) prompt: u64,
    pub(super) completion: u64,
    pub(super) window: f64,
}

fn within(value: f64, low: f64, high: f64) -> f64 {
    if value.is_nan() { low } else { value.clamp(low, high) }
}

impl SimulatorBuilder {
    pub(super) fn new(vendor: Vendor) -> Self {
        Self(SimSettings {
            vendor,
            seed: 0,
            rpm: None,
            request_burst: None,
            tpm: None,
            otpm: None,
            daily_requests: None,
            daily_tokens: None,
            concurrency: None,
            spend_cap: None,
            acceleration: None,
            hidden: None,
            usage_limit: None,
            usage_limit_body: None,
            network: 0.02,
            latency: LogNormal { median: 0.4, sigma: 0.25 },
            tokens_per_second: 80.0,
            output: LogNormal { median: 40.0, sigma: 0.5 },
            bytes_per_token: 4.0,
            fault_rates: Vec::new(),
            fault_hint: 1.0,
            stall: 3600.0,
            batch_time: 10.0,
            batch_expiry: 86_400.0,
            batch_queue: None,
        })
    }

    /// Seeds every random choice. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// Limits requests a minute.
    pub fn rpm(mut self, requests: u64) -> Self {
        self.0.rpm = Some(requests);
        self
    }

    /// Lets only this many of the minute's requests come at once. No header shows this limit.
    pub fn request_burst(mut self, requests: u64) -> Self {
        self.0.request_burst = Some(requests);
        self
    }

    /// Limits tokens a minute, counted the vendor's way. For Anthropic and Gemini these are input tokens.
    pub fn tpm(mut self, tokens: u64) -> Self {
        self.0.tpm = Some(tokens);
        self
    }

    /// Limits output tokens a minute, charged as they are produced.
    pub fn otpm(mut self, tokens: u64) -> Self {
        self.0.otpm = Some(tokens);
        self
    }

    /// Limits requests a day. The first day begins when the simulator is built.
    pub fn daily_requests(mut self, requests: u64) -> Self {
        self.0.daily_requests = Some(requests);
        self
    }

    /// Limits tokens a day, counted as for [`tpm`](Self::tpm).
    pub fn daily_tokens(mut self, tokens: u64) -> Self {
        self.0.daily_tokens = Some(tokens);
        self
    }

    /// Limits calls under way at once.
    pub fn concurrency(mut self, calls: u64) -> Self {
        self.0.concurrency = Some(calls);
        self
    }

    /// Answers with the vendor's spend-cap error once this many input and output tokens have been used.
    pub fn spend_cap(mut self, tokens: u64) -> Self {
        self.0.spend_cap = Some(tokens);
        self
    }

    /// Limits how fast input tokens a minute may grow, starting from `step`.
    ///
    /// OpenAI allows half as much again as its busiest minute 15 to 30 minutes ago. The others allow the busiest of
    /// the last ten minutes plus `step`.
    pub fn acceleration(mut self, step: u64) -> Self {
        self.0.acceleration = Some(step);
        self
    }

    /// Adds a second consumer that asks for a share of [`tpm`](Self::tpm), or of [`rpm`](Self::rpm) without one.
    ///
    /// The share is drawn between `low` and `high` (0 to 1), and again after each `period`.
    pub fn hidden_consumer(mut self, low: f64, high: f64, period: Duration) -> Self {
        let (low, high) = (within(low, 0.0, 1.0), within(high, 0.0, 1.0));
        self.0.hidden = Some(HiddenShare { low, high, period: period.as_secs_f64().max(1.0) });
        self
    }

    /// Limits the prompt and completion tokens that responses report in each `window`.
    ///
    /// Once either is used up, calls get a 429 until the window ends.
    pub fn usage_limit(mut self, prompt: u64, completion: u64, window: Duration) -> Self {
        self.0.usage_limit = Some(UsageLimit { prompt, completion, window: window.as_secs_f64().max(0.001) });
        self
    }

    /// Replaces the body of the 429 that [`usage_limit`](Self::usage_limit) gives.
    pub fn usage_limit_body(mut self, json: impl Into<Bytes>) -> Self {
        self.0.usage_limit_body = Some(json.into());
        self
    }

    /// Delays each request by up to this long on its way in, so that calls arrive out of order. The default is 20 ms.
    pub fn network_delay(mut self, longest: Duration) -> Self {
        self.0.network = longest.as_secs_f64();
        self
    }

    /// Sets the log-normal time before output starts. The default is 400 ms with a `sigma` (0 to 3) of 0.25.
    pub fn latency(mut self, median: Duration, sigma: f64) -> Self {
        self.0.latency = LogNormal { median: median.as_secs_f64(), sigma: within(sigma, 0.0, 3.0) };
        self
    }

    /// Sets how fast output is produced (0.001 to 10⁹). The default is 80.
    pub fn tokens_per_second(mut self, rate: f64) -> Self {
        self.0.tokens_per_second = within(rate, 0.001, 1e9);
        self
    }

    /// Sets the log-normal length of output, which the request's cap cuts short. The default is 40 with a `sigma`
    /// (0 to 3) of 0.5.
    pub fn output_tokens(mut self, median: u64, sigma: f64) -> Self {
        self.0.output = LogNormal { median: median as f64, sigma: within(sigma, 0.0, 3.0) };
        self
    }

    /// Sets how many bytes of prompt make one real token (1 to 16). The default is 4, which is also what vendors
    /// assume when they estimate.
    pub fn bytes_per_token(mut self, bytes: f64) -> Self {
        self.0.bytes_per_token = within(bytes, 1.0, 16.0);
        self
    }

    /// Gives `fault` to a `share` (0 to 1) of calls. Shares add up, and those past a total of 1 are never drawn.
    pub fn fault_rate(mut self, fault: Fault, share: f64) -> Self {
        self.0.fault_rates.push((fault, within(share, 0.0, 1.0)));
        self
    }

    /// Fails a `share` (0 to 1) of calls with an even mix of the vendor's throttling and overload errors.
    pub fn throttling(self, share: f64) -> Self {
        use Fault::*;
        let mix: &[Fault] = match self.0.vendor {
            Vendor::OpenAi => &[RateRequests, RateTokens, Acceleration, Overloaded],
            Vendor::Anthropic => &[RateRequests, RateTokens, RateOutputTokens, Acceleration, Overloaded],
            Vendor::Azure | Vendor::Gemini | Vendor::Bedrock => &[RateRequests, RateTokens, Overloaded],
            Vendor::Silent => &[RateUnknown],
        };
        let each = within(share, 0.0, 1.0) / mix.len() as f64;
        mix.iter().fold(self, |builder, &fault| builder.fault_rate(fault, each))
    }

    /// Sets the wait that injected throttles, 503s and 529s ask for. The default is 1 s, and zero asks for none.
    pub fn fault_hint(mut self, wait: Duration) -> Self {
        self.0.fault_hint = wait.as_secs_f64();
        self
    }

    /// Sets how long a stall lasts before the connection breaks. The default is an hour.
    pub fn stall(mut self, length: Duration) -> Self {
        self.0.stall = length.as_secs_f64();
        self
    }

    /// Sets how long a batch job takes. Its lines are done evenly over that time. The default is 10 s.
    pub fn batch_time(mut self, length: Duration) -> Self {
        self.0.batch_time = length.as_secs_f64();
        self
    }

    /// Sets when a batch job expires with the lines that it has done. The default is 24 hours. Azure's never do.
    pub fn batch_expiry(mut self, after: Duration) -> Self {
        self.0.batch_expiry = after.as_secs_f64();
        self
    }

    /// Limits the input tokens in unfinished batch jobs, or for Anthropic's batches their requests.
    pub fn batch_queue(mut self, size: u64) -> Self {
        self.0.batch_queue = Some(size);
        self
    }

    /// Starts the simulator's clock, with every limit unused.
    #[must_use]
    pub fn build(self) -> Simulator {
        Simulator::start(self.0)
    }
}
