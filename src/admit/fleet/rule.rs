//! A limit as a store is told of it.

use serde::Serialize;

use crate::types::units::{Kind, Period, Secs};
use crate::types::{Bound, BudgetKind};

/// One limit, at its size for the whole fleet.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Rule {
    pub(crate) id: String,
    pub(crate) bound: Bound,
    pub(crate) unit: usize,
    pub(crate) limit: f64,
    pub(crate) capacity: f64,
    /// What the fleet has used as far as this process knows, for a store that has forgotten.
    pub(crate) used: f64,
    /// It spans a day or more, so what each process spent in an outage is added to it.
    pub(crate) is_long: bool,
    pub(crate) is_guess: bool,
    #[serde(flatten)]
    pub(crate) shape: RuleShape,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "shape", rename_all = "snake_case")]
pub(crate) enum RuleShape {
    Bucket {
        rate: f64,
        /// How long after it stops being full it begins to refill.
        lag: Secs,
    },
    Window {
        span: Secs,
    },
    Calendar {
        ends: Secs,
        /// The billing day, if one is stated.
        #[serde(skip_serializing_if = "Option::is_none")]
        day: Option<u8>,
    },
}

impl RuleShape {
    /// Names a limit within its scope's record, so it is part of the stored format.
    pub(crate) fn id(self, kind: Kind) -> String {
        let unit = ["requests", "tokens", "input", "output", "spend"][kind.unit as usize];
        let span = match (self, kind.period) {
            (Self::Window { .. }, _) => "window",
            (Self::Bucket { .. }, Period::Minute) => "minute",
            (Self::Bucket { .. }, _) => "rolling_day",
            (Self::Calendar { .. }, Period::Month) => "month",
            (Self::Calendar { .. }, _) => "day",
        };
        [unit, span].join("/")
    }
}

impl Rule {
    /// The size of a count that has no limit. JSON has no infinity.
    pub(crate) const UNCAPPED: f64 = 1e18;

    pub(crate) fn is_calendar(&self) -> bool {
        matches!(self.shape, RuleShape::Calendar { .. })
    }

    pub(crate) fn id_of(kind: BudgetKind) -> String {
        RuleShape::Calendar { ends: 0.0, day: None }.id(kind.counts())
    }

    /// What is still used when `elapsed` has passed.
    pub(crate) fn used_after(&self, elapsed: Secs, now: Secs) -> f64 {
        match self.shape {
            RuleShape::Bucket { rate, .. } => (self.used - rate * elapsed).max(0.0),
            RuleShape::Window { span } if elapsed < span => self.used,
            RuleShape::Calendar { ends, .. } if now < ends => self.used,
            _ => 0.0,
        }
    }
}
