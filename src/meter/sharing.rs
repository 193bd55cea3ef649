//! What one process tells the others of the limits that it has found.

use serde::{Deserialize, Serialize};

use super::charge::Charge;
use super::constants::TERM;
use super::gauge::{Form, Shape};
use super::inferred::{Stated, Subject};
use super::shown::Shown;
use super::{Known, ProviderMeter};
use crate::types::Meter;
use crate::types::snapshot::LimitSource;
use crate::types::units::{MINUTE, Secs};

/// A limit that was inferred from refusals. It is stored, so its names are part of the stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    form: Form,
    window: Secs,
    /// When a window began, from the moment of the latest refusal, so that clocks need not agree.
    phase: Secs,
    charge: Charge,
    rate: f64,
    limit: f64,
}

impl Known {
    /// `None` unless refusals of this process have shown it. Slots are left out: a process sees only its own.
    pub(crate) fn finding(&self) -> Option<Finding> {
        let (Shape { form, window, phase }, charge, rate) = (self.gauge.shape, self.gauge.charge, self.gauge.rate);
        let finding = Finding { form, window, phase: phase - self.heard_at, charge, rate, limit: self.limit };
        (self.source == LimitSource::Guessed && self.is_confirmed && form != Form::Slots).then_some(finding)
    }
}

impl ProviderMeter {
    /// Takes on a limit a minute that the provider stated to another process at `at`, unless it has told this one since.
    pub(crate) fn adopt_stated(&mut self, at: Secs, meter: Meter, limit: f64, source: LimitSource) {
        let is_newer = |heard_at: Secs| at > heard_at + TERM.0;
        match self.shown.iter_mut().find(|shown| shown.meter == meter) {
            Some(shown) => {
                if shown.limit != limit && is_newer(shown.heard_at) && shown.believes(at, limit) {
                    let window = shown.named_window;
                    if !shown.is_near(limit) {
                        *shown = Shown::new(at, meter, limit, &self.record.counting);
                    }
                    shown.restate(at, at, limit, window);
                }
            }
            None if source == LimitSource::Headers => {
                self.shown.push(Shown::new(at, meter, limit, &self.record.counting))
            }
            None => {
                let stated = Stated { meter, limit, window: MINUTE };
                if self.inferred.iter().all(|known| known.subject != stated.subject() || is_newer(known.heard_at)) {
                    self.assume_stated(at, stated);
                }
            }
        }
    }

    /// Starts from what another process inferred at `at`, unless this one has had refusals of its own.
    pub(crate) fn adopt_finding(&mut self, at: Secs, Finding { form, window, phase, charge, rate, limit }: Finding) {
        let is_sound = [window, phase, rate, limit].iter().all(|number| number.is_finite())
            && limit > 0.0
            && if form == Form::Bucket { rate > 0.0 } else { (1.0..=MINUTE).contains(&window) };
        if is_sound && self.inferred.iter().all(|known| !known.has_refusals() && at > known.heard_at + TERM.0) {
            let shape = Shape { form, window, phase: at + phase };
            self.inferred_for(at, Subject::Unknown).assume(at, shape, charge, rate, limit, MINUTE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::{Answer, Given, Size};
    use crate::provider::{ChargeRule, Counting};
    use crate::types::Reading;

    /// How many readings that leave out the output cap it takes until calls are priced without it.
    fn readings_until_repriced(is_shared: bool) -> Option<u32> {
        let mut counting = Counting::UNKNOWN;
        counting.rule = ChargeRule::LargerOfPromptAndCap;
        let mut meter = ProviderMeter::new(1000.0, counting);
        meter.configure(1000.0, Given { rpm: None, has_limit: false, is_shared, share: 1.0, safety_factor: 1.0 });
        let size = Size { prompt: 1000.0, by_bytes: 1000.0, input: 1000.0, cap: Some(4000.0), ..Size::default() };
        let (limit, remaining) = (Some(600_000), Some(599_000));
        let readings = &[Reading { meter: Meter::Tokens, limit, remaining, reset: None, window: None }];
        (1..50).find(|nth| {
            let now = 1000.0 + 2.0 * f64::from(*nth);
            let mut sent = meter.send(now, size);
            let answer = Answer { readings, failure: None, left_late: false, is_retry: false };
            meter.answered(now + 0.5, &mut sent, answer);
            meter.end(now + 0.5, sent, &size, true);
            meter.known(now + 1.0);
            meter.charge_to_price_by(None).is_some_and(|charge| charge.apply(&size).0 == 1000.0)
        })
    }

    #[test]
    fn a_stored_finding_opens_under_an_earlier_name_of_its_charge() {
        let stored =
            r#"{"form":"sliding","window":60,"phase":0,"charge":"prompt_plus_default_cap","rate":0,"limit":9}"#;
        assert_eq!(serde_json::from_str::<Finding>(stored).unwrap().charge, Charge::PromptPlusCap);
    }

    #[test]
    fn a_fleet_changes_its_prices_on_more_evidence_than_one_process() {
        let (alone, in_fleet) = (readings_until_repriced(false).unwrap(), readings_until_repriced(true).unwrap());
        assert!(alone == 1 && (3..=6).contains(&in_fleet), "{alone} alone, {in_fleet} in a fleet");
    }
}
