//! An account's limits: whether a call fits them, and what it takes from them. Time is in seconds since the start.

mod cache;
mod gauge;
mod hidden;
mod ramp;

use fastrand::Rng;

pub(super) use cache::Cache;
pub(super) use gauge::SimGauge;
use hidden::Hidden;
use ramp::SimRamp;

use super::settings::SimSettings;
use super::{Fault, Vendor};

pub(super) const MINUTE: f64 = 60.0;
pub(super) const DAY: f64 = 86_400.0;

/// Why a call is turned away, with whatever a vendor might say about it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Denial {
    pub(super) fault: Fault,
    pub(super) wait: Option<f64>,
    pub(super) figures: Option<Figures>,
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    pub(super) limit: u64,
    pub(super) used: u64,
    pub(super) requested: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Ordinary,
    SpendCap,
    UsageLimit,
    Unreadable(&'static str),
}

impl Denial {
    pub(super) fn bare(fault: Fault) -> Self {
        Self { fault, wait: None, figures: None, origin: Origin::Ordinary }
    }

    fn after(fault: Fault, wait: f64) -> Self {
        Self { wait: Some(wait), ..Self::bare(fault) }
    }
}

#[derive(Debug)]
pub(super) struct Meters {
    vendor: Vendor,
    pub(super) requests: Option<SimGauge>,
    pub(super) tokens: Option<SimGauge>,
    pub(super) output: Option<SimGauge>,
    pub(super) daily_requests: Option<SimGauge>,
    burst: Option<SimGauge>,
    daily_tokens: Option<SimGauge>,
    reported: Option<[SimGauge; 2]>,
    ramp: Option<SimRamp>,
    hidden: Option<Hidden>,
    concurrency: Option<u64>,
    unspent: Option<u64>,
    pub(super) in_flight: u64,
    pub(super) hidden_requests: u64,
    pub(super) hidden_tokens: u64,
}

impl Meters {
    pub(super) fn new(settings: &SimSettings, rng: &mut Rng) -> Self {
        let (vendor, phase) = (settings.vendor, rng.f64() * MINUTE);
        let minute = |limit| match vendor {
            Vendor::Azure => SimGauge::fixed(limit, MINUTE, phase),
            Vendor::Gemini => SimGauge::sliding(limit),
            _ => SimGauge::bucket(limit, MINUTE, limit),
        };
        let day = |limit| match vendor {
            Vendor::OpenAi => SimGauge::bucket(limit, DAY, limit),
            _ => SimGauge::fixed(limit, DAY, 0.0),
        };
        let burst = settings.rpm.and_then(|rpm| match (settings.request_burst, vendor) {
            (Some(burst), _) => Some(SimGauge::bucket(rpm, MINUTE, burst)),
            (None, Vendor::Azure) if rpm >= 600 => Some(SimGauge::fixed(rpm / 60, 1.0, phase)),
            (None, Vendor::Azure) => Some(SimGauge::fixed(rpm.div_ceil(6), 10.0, phase)),
            (None, _) => None,
        });
        let hidden_rng = rng.fork();
        Self {
            vendor,
            requests: settings.rpm.map(minute),
            tokens: settings.tpm.map(minute),
            output: settings.otpm.map(minute),
            daily_requests: settings.daily_requests.map(day),
            burst,
            daily_tokens: settings.daily_tokens.map(day),
            reported: (settings.usage_limit)
                .map(|usage| [usage.prompt, usage.completion].map(|limit| SimGauge::fixed(limit, usage.window, 0.0))),
            ramp: settings.acceleration.map(|step| SimRamp::new(vendor, step)),
            hidden: settings.hidden.map(|share| Hidden::new(share, settings, hidden_rng)),
            concurrency: settings.concurrency,
            unspent: settings.spend_cap,
            in_flight: 0,
            hidden_requests: 0,
            hidden_tokens: 0,
        }
    }

    /// Brings every limit up to `now`, with what the hidden consumer did meanwhile.
    pub(super) fn advance(&mut self, now: f64) {
        while let Some((at, tokens)) = self.hidden.as_mut().and_then(|hidden| hidden.next_call(now)) {
            self.move_gauges(at);
            let mut wanted = [(&mut self.requests, 1), (&mut self.tokens, tokens)];
            if wanted.iter().all(|(gauge, cost)| gauge.as_ref().is_none_or(|gauge| gauge.wait(*cost).is_none())) {
                wanted.iter_mut().for_each(|(gauge, cost)| gauge.iter_mut().for_each(|gauge| gauge.take(*cost)));
                self.hidden_requests += 1;
                self.hidden_tokens = self.hidden_tokens.saturating_add(tokens);
            }
        }
        self.move_gauges(now);
        self.ramp.iter_mut().for_each(|ramp| ramp.advance(now));
    }

    fn move_gauges(&mut self, now: f64) {
        let Self { requests, burst, daily_requests, tokens, daily_tokens, output, reported, .. } = self;
        let gauges = [requests, burst, daily_requests, tokens, daily_tokens, output].into_iter().flatten();
        gauges.chain(reported.iter_mut().flatten()).for_each(|gauge| gauge.advance(now));
    }

    /// Charges the call if it fits every limit.
    pub(super) fn admit(&mut self, charge: u64, input: u64) -> Result<(), Denial> {
        let denial = self.check(charge, input);
        if denial.is_none() || self.vendor.counts_refused_requests() {
            let minute = [&mut self.requests, &mut self.burst].into_iter().flatten();
            minute.filter(|gauge| gauge.wait(1).is_none()).for_each(|gauge| gauge.take(1));
        }
        denial.map_or(Ok(()), Err)?;
        self.daily_requests.iter_mut().for_each(|gauge| gauge.take(1));
        self.ramp.iter_mut().for_each(|ramp| ramp.take(input));
        self.recharge(0, charge);
        self.in_flight += 1;
        Ok(())
    }

    fn check(&self, charge: u64, input: u64) -> Option<Denial> {
        if self.unspent == Some(0) {
            return Some(Denial { origin: Origin::SpendCap, ..Denial::bare(Fault::Billing) });
        }
        if self.tokens.as_ref().is_some_and(|gauge| charge > gauge.limit()) {
            return Some(self.describe(Fault::TooLarge, charge, MINUTE));
        }
        let limits = [
            (Fault::DailyRequests, &self.daily_requests, 1),
            (Fault::DailyTokens, &self.daily_tokens, charge),
            (Fault::RateRequests, &self.requests, 1),
            (Fault::RateRequests, &self.burst, 1),
            (Fault::RateTokens, &self.tokens, charge),
            (Fault::RateOutputTokens, &self.output, 1),
        ];
        let full = |(fault, gauge, cost): (Fault, &Option<SimGauge>, u64)| {
            Some(self.describe(fault, charge, gauge.as_ref()?.wait(cost)?))
        };
        let reported = || self.reported.iter().flatten().find_map(|gauge| gauge.wait(1));
        let crowded = self.concurrency.is_some_and(|most| self.in_flight >= most);
        (limits.into_iter().find_map(full))
            .or_else(|| Some(Denial { origin: Origin::UsageLimit, ..Denial::after(Fault::RateTokens, reported()?) }))
            .or_else(|| Some(self.describe(Fault::Acceleration, charge, self.ramp.as_ref()?.wait(input)?)))
            .or_else(|| crowded.then(|| Denial::bare(Fault::Concurrency)))
    }

    /// A denial that quotes the limit behind `fault`, if that limit is set.
    pub(super) fn describe(&self, fault: Fault, charge: u64, wait: f64) -> Denial {
        let (gauge, requested) = match fault {
            Fault::RateRequests => (&self.requests, 1),
            Fault::RateTokens | Fault::TooLarge | Fault::Acceleration => (&self.tokens, charge),
            Fault::RateOutputTokens => (&self.output, 1),
            Fault::DailyRequests => (&self.daily_requests, 1),
            Fault::DailyTokens => (&self.daily_tokens, charge),
            _ => (&None, 0),
        };
        let figures = gauge.as_ref().map(|gauge| Figures { limit: gauge.limit(), used: gauge.used(), requested });
        Denial { figures, ..Denial::after(fault, wait) }
    }

    /// Replaces an earlier charge to the token limits.
    pub(super) fn recharge(&mut self, old: u64, new: u64) {
        for gauge in [&mut self.tokens, &mut self.daily_tokens].into_iter().flatten() {
            if new >= old { gauge.take(new - old) } else { gauge.refund(old - new) }
        }
    }

    /// Counts the usage of a call that has ended.
    pub(super) fn close(&mut self, input: u64, output: u64) {
        self.in_flight -= 1;
        self.unspent = self.unspent.map(|left| left.saturating_sub(input).saturating_sub(output));
        self.reported.iter_mut().flatten().zip([input, output]).for_each(|(gauge, used)| gauge.take(used));
    }
}
