//! The planner's inputs, and the way from them to a plan.

use std::time::Duration;

use super::ceilings::{Ceilings, PlannedQuota, tidy};
use super::observed::{Agreed, RecordedCalls};
use super::size::{CallSize, LastingTokens};
use super::{Gain, Plan};
use crate::provider::{ChargeRule, Counting, Provider};
use crate::types::{ConfigError, Record};

const DEFAULT_SAFETY: f64 = 0.9;
const CAP_HEADROOM: f64 = 1.25;
const CACHED_SHARE: f64 = 0.8;

/// A quota and the calls to fit into it.
///
/// Give at least one limit. With a token limit, describe a request too: by [`tokens`](Self::tokens) alone; by its
/// [`input`](Self::input), [`output`](Self::output) and [`max_tokens`](Self::max_tokens); or from a ledger, through
/// [`observe`](Self::observe).
///
/// ```
/// use tower_llm_limits::{Provider, plan::Planner};
///
/// let request = Planner::new().provider(Provider::azure()).input(1_000.0).output(400.0).max_tokens(4_000.0);
/// let plan = request.tpm(300_000.0).safety(1.0).plan()?;
/// assert_eq!(plan.safe_requests_per_minute, 60.0);
///
/// // Azure charges the whole cap, so a lower one more than triples the rate.
/// let gain = plan.lower_max_tokens.unwrap();
/// assert_eq!((gain.tokens, gain.safe_requests_per_minute), (500.0, 200.0));
/// # Ok::<(), tower_llm_limits::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Planner {
    quota: PlannedQuota,
    safety: Option<f64>,
    tokens: Option<f64>,
    input: Option<f64>,
    cached: Option<f64>,
    output: Option<f64>,
    max_tokens: Option<f64>,
    calls: Option<u64>,
    latency: Option<Duration>,
    provider: Option<Provider>,
    model: Option<String>,
    observed: RecordedCalls,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$($field).+ = Some($name.into());
            self
        }
    )*};
}

impl Planner {
    /// A planner that knows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The limit on requests a minute.
        rpm(f64) => quota.rpm;
        /// The limit on tokens a minute.
        tpm(f64) => quota.tpm;
        /// The limit on input tokens a minute.
        itpm(f64) => quota.itpm;
        /// The limit on output tokens a minute.
        otpm(f64) => quota.otpm;
        /// The limit on requests a day.
        rpd(f64) => quota.rpd;
        /// The limit on tokens a day.
        tpd(f64) => quota.tpd;
        /// The share of each per-minute limit to use, above 0 and at most 1. The default is 0.9.
        safety(f64) => safety;
        /// What one request is charged, if that is already known.
        tokens(f64) => tokens;
        /// A request's input tokens, cached ones included.
        input(f64) => input;
        /// The part of the input that is read from the cache.
        cached(f64) => cached;
        /// A request's output tokens, reasoning included.
        output(f64) => output;
        /// A request's output cap.
        max_tokens(f64) => max_tokens;
        /// How many calls to time.
        calls(u64) => calls;
        /// A call's mean duration, which sets the concurrency.
        latency(Duration) => latency;
        /// Whose counting applies. Without one, a request is charged its input plus its output.
        provider(Provider) => provider;
        /// The model, for providers that weigh some models' output more heavily.
        model(impl Into<String>) => model;
    }

    /// Takes sizes, latency, provider and model from a ledger's record. Values that are set directly win.
    ///
    /// Only successful calls with reported usage count. A sample of 10,000 is kept, however many there are.
    pub fn observe(&mut self, record: &Record) {
        self.observed.add(record);
    }

    /// Works out the plan.
    ///
    /// # Errors
    ///
    /// If an input is missing, zero, negative or at odds with another, or a request is larger than a whole limit.
    /// The error's key is the name of the method that sets it.
    pub fn plan(&self) -> Result<Plan, ConfigError> {
        self.check_numbers()?;
        let meter = self.meter()?;
        let sizes = self.sizes(meter.counting.rule)?;
        let charge = self.charge(&meter, &sizes);
        self.quota.admit(&charge.unwrap_or_default())?;
        let Some(ceilings) = self.ceilings(charge) else {
            return Err(ConfigError::new("rpm", "is missing, and no other limit (tpm, itpm, otpm, rpd, tpd) applies"));
        };

        let (rate, binding) = ceilings.minute;
        let latency = self.mean_latency().map(|latency| latency.as_secs_f64());
        let day_resets = meter.counting.day_resets_in.is_some();
        let sending_minutes = self.calls.map(|calls| ceilings.minutes_for(calls as f64, day_resets));
        Ok(Plan {
            request_ceiling: ceilings.requests,
            token_ceiling: ceilings.tokens,
            safe_requests_per_minute: rate,
            binding,
            concurrency: latency.map(|seconds| (tidy(rate * seconds / 60.0).ceil() as u64).max(1)),
            tokens_per_request: charge.map(|charge| tidy(charge.total)),
            requests_per_day: ceilings.day.0,
            daily_binding: ceilings.day.1,
            duration_seconds: sending_minutes.map(|minutes| tidy(minutes * 60.0 + latency.unwrap_or(0.0))),
            lower_max_tokens: self.with_lower_cap(&meter, &sizes),
            caching: self.with_caching(&meter, &sizes),
        })
    }

    fn check_numbers(&self) -> Result<(), ConfigError> {
        let others = [
            ("safety", self.safety),
            ("tokens", self.tokens),
            ("input", self.input),
            ("max_tokens", self.max_tokens),
            ("calls", self.calls.map(|calls| calls as f64)),
            ("latency", self.latency.map(|latency| latency.as_secs_f64())),
        ];
        // An embedding has no output, and most prompts have nothing cached.
        let unless_zero = [("output", self.output), ("cached", self.cached)].map(|(k, v)| (k, v.filter(|&v| v != 0.0)));
        for (key, value) in self.quota.named().into_iter().chain(others).chain(unless_zero) {
            if let Some(value) = value.filter(|value| !(value.is_finite() && *value > 0.0)) {
                return Err(ConfigError::new(key, format!("must be a number above zero, not {value}")));
            }
        }
        let exceeds = |value: Option<f64>, most: Option<f64>| value.zip(most).is_some_and(|(value, most)| value > most);
        first_problem([
            (exceeds(self.safety, Some(1.0)), "safety", "must be at most 1, as in 0.8 for 80%"),
            (exceeds(self.cached, self.input), "cached", "is a part of `input`, so it cannot be larger"),
            (exceeds(self.output, self.max_tokens), "output", "cannot be larger than `max_tokens`"),
        ])
    }

    fn meter(&self) -> Result<PlannedMeter<'_>, ConfigError> {
        let mixed = "differs between the ledger's calls, so choose one";
        let provider = match (&self.provider, &self.observed.provider) {
            (Some(provider), _) => Some(provider.clone()),
            (None, Agreed::One(name)) => Some(name.parse().map_err(|_| {
                ConfigError::new("provider", format!("is missing, and the ledger's {name:?} is not built in"))
            })?),
            (None, Agreed::Several) => return Err(ConfigError::new("provider", mixed)),
            (None, Agreed::Unknown) => None,
        };
        let model = match (&self.model, &self.observed.model) {
            (Some(model), _) => model,
            (None, Agreed::One(model)) => &**model,
            (None, Agreed::Several) => return Err(ConfigError::new("model", mixed)),
            (None, Agreed::Unknown) => "",
        };
        Ok(PlannedMeter {
            counting: provider.map_or(Counting::UNKNOWN, |provider| provider.counting_for(Some(model))),
            model,
        })
    }

    /// The requests to plan for. There are none if `tokens` stands for them, or no limit counts tokens.
    fn sizes(&self, rule: ChargeRule) -> Result<Vec<CallSize>, ConfigError> {
        let Self { quota, observed, .. } = self;
        let in_parts = self.input.or(self.cached).or(self.output).or(self.max_tokens).is_some();
        if self.tokens.is_some() {
            let split = quota.itpm.or(quota.otpm).is_some();
            first_problem([
                (in_parts, "tokens", "cannot be combined with `input`, `cached`, `output` or `max_tokens`"),
                (split, "input", "and `output` are needed in place of `tokens` for `itpm` and `otpm`"),
            ])?;
            return Ok(Vec::new());
        }
        let stated = |seen: &CallSize| {
            let (output, cap) = (self.output.unwrap_or(seen.output), self.max_tokens.unwrap_or(seen.cap));
            let output = if cap > 0.0 { output.min(cap) } else { output };
            CallSize {
                input: self.input.unwrap_or(seen.input),
                cached: self.cached.unwrap_or(seen.cached),
                output,
                cap,
            }
        };
        if !observed.sizes.is_empty() {
            return Ok(observed.sizes.iter().map(stated).collect());
        }
        let (needed, no_input) = (quota.counts_tokens(), self.input.is_none());
        let output_counts = quota.otpm.is_some()
            || match rule {
                ChargeRule::LargerOfPromptAndCap | ChargeRule::InputOnly => false,
                ChargeRule::PromptPlusCap => self.max_tokens.is_none(),
                ChargeRule::PromptPlusCapThenUsage | ChargeRule::Usage => quota.tpm.or(quota.tpd).is_some(),
            };
        first_problem([
            (observed.offered && no_input, "input", "is missing, and the ledger has no successful call with usage"),
            (in_parts && no_input, "input", "is missing"),
            (needed && no_input, "tokens", "is missing: a token limit needs it, or else `input` and `output`"),
            (needed && output_counts && self.output.is_none(), "output", "is missing, and it counts against the limit"),
        ])?;
        Ok(self.input.iter().map(|_| stated(&CallSize::default())).collect())
    }

    fn charge(&self, meter: &PlannedMeter<'_>, sizes: &[CallSize]) -> Option<LastingTokens> {
        let charges: Vec<_> = sizes.iter().map(|size| size.charge(&meter.counting, meter.model)).collect();
        LastingTokens::mean(&charges).or(self.tokens.map(|total| LastingTokens {
            total,
            on_arrival: total,
            ..LastingTokens::default()
        }))
    }

    fn mean_latency(&self) -> Option<Duration> {
        self.latency.or(self.observed.latency())
    }

    fn ceilings(&self, charge: Option<LastingTokens>) -> Option<Ceilings> {
        let latency_minutes = self.mean_latency().unwrap_or_default().as_secs_f64() / 60.0;
        self.quota.ceilings(self.safety.unwrap_or(DEFAULT_SAFETY), &charge.unwrap_or_default(), latency_minutes)
    }

    fn with_lower_cap(&self, meter: &PlannedMeter<'_>, sizes: &[CallSize]) -> Option<Gain> {
        let cap = (self.output.unwrap_or(self.observed.longest_output) * CAP_HEADROOM).ceil();
        let lowered: Vec<_> = sizes.iter().map(|size| CallSize { cap: size.cap.min(cap), ..*size }).collect();
        (cap > 0.0 && lowered != sizes).then(|| self.gain(meter, &lowered, cap))?
    }

    fn with_caching(&self, meter: &PlannedMeter<'_>, sizes: &[CallSize]) -> Option<Gain> {
        let cache = |size: &CallSize| CallSize { cached: size.cached.max(tidy(size.input * CACHED_SHARE)), ..*size };
        let cached: Vec<_> = sizes.iter().map(cache).collect();
        let mean = cached.iter().map(|size| size.cached).sum::<f64>() / cached.len() as f64;
        (cached != sizes).then(|| self.gain(meter, &cached, mean.round()))?
    }

    fn gain(&self, meter: &PlannedMeter<'_>, sizes: &[CallSize], tokens: f64) -> Option<Gain> {
        let Ceilings { minute, day, .. } = self.ceilings(self.charge(meter, sizes))?;
        Some(Gain { tokens, safe_requests_per_minute: minute.0, binding: minute.1, requests_per_day: day.0 })
    }
}

struct PlannedMeter<'a> {
    counting: Counting,
    model: &'a str,
}

fn first_problem<const N: usize>(checks: [(bool, &str, &str); N]) -> Result<(), ConfigError> {
    checks.into_iter().find(|check| check.0).map_or(Ok(()), |(_, key, problem)| Err(ConfigError::new(key, problem)))
}
