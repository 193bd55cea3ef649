//! A limit as it is understood now, for snapshots, budgets and other processes.

use super::Charge;
use super::gauge::{Form, Gauge};
use crate::types::Bound;
use crate::types::snapshot::{LimitSnapshot, LimitSource, MeterSnapshot};
use crate::types::units::{Block, DAY, Kind, MINUTE, Period, Secs, Unit, duration};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Known {
    pub(crate) unit: Unit,
    pub(crate) source: LimitSource,
    /// What one window allows. For a bucket with no window, and for slots, it is what fits at once.
    pub(crate) limit: f64,
    /// What may be used at once, and what is left of that.
    pub(crate) capacity: f64,
    pub(crate) room: f64,
    /// The room that is left for error, and what other consumers take each second.
    pub(crate) margin: f64,
    pub(crate) drain: f64,
    /// When the call with the latest reading was sent, and when the provider last bore the limit out.
    pub(crate) read_at: Option<Secs>,
    pub(crate) heard_at: Secs,
    /// The provider has borne it out more than once.
    pub(crate) is_confirmed: bool,
    /// It holds no call back until a refusal bears it out again.
    pub(crate) has_lapsed: bool,
    pub(super) gauge: Gauge,
    confidence: f64,
}

/// What a limit of this size is called when it holds a call back.
pub(super) fn block(unit: Unit, window: Secs, charge: Charge, limit: f64, rate: f64) -> Block {
    let bound = if charge == Charge::Slots { Bound::Concurrency } else { kind(unit, window).bound() };
    Block { wait: 0.0, bound, scope: crate::types::Scope::Pool, limit: Some(limit), rate }
}

fn kind(unit: Unit, window: Secs) -> Kind {
    Kind::new(unit, if window > 2.0 * MINUTE { Period::Day } else { Period::Minute })
}

impl Known {
    pub(super) fn new(unit: Unit, gauge: &Gauge, limit: f64, source: LimitSource, confidence: f64) -> Self {
        Self {
            unit,
            source,
            limit,
            capacity: limit,
            room: limit,
            margin: 0.0,
            drain: 0.0,
            read_at: None,
            heard_at: gauge.at,
            is_confirmed: false,
            has_lapsed: false,
            gauge: *gauge,
            confidence,
        }
    }

    pub(crate) fn window(&self) -> Secs {
        self.gauge.shape.window
    }

    pub(crate) fn is_bucket(&self) -> bool {
        self.gauge.shape.form == Form::Bucket
    }

    pub(crate) fn kind(&self) -> Kind {
        kind(self.unit, self.window())
    }

    /// What it allows each second in the long run. `None` for slots.
    pub(crate) fn rate(&self) -> Option<f64> {
        match self.gauge.shape.form {
            Form::Slots => None,
            Form::Bucket => Some(self.gauge.rate),
            _ => Some(self.limit / self.window()),
        }
    }

    pub(crate) fn snapshot(&self) -> LimitSnapshot {
        let period = if self.kind().period == Period::Day { DAY } else { MINUTE };
        let Gauge { shape, charge, .. } = self.gauge;
        let window = (shape.window > 0.0).then(|| duration(shape.window));
        LimitSnapshot {
            bound: block(self.unit, shape.window, charge, self.limit, 0.0).bound,
            limit: self.rate().filter(|_| shape.window != period).map_or(self.limit, |rate| rate * period),
            source: self.source,
            available: self.room,
            meter: Some(MeterSnapshot {
                shape: shape.form.name(),
                window,
                charge: charge.name(),
                confidence: self.confidence,
            }),
        }
    }
}
