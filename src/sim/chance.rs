//! The distributions that sizes and delays are drawn from.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub(super) struct LogNormal {
    pub(super) median: f64,
    pub(super) sigma: f64,
}

impl LogNormal {
    pub(super) fn sample(self, rng: &mut Rng) -> f64 {
        let normal = (2.0 * exponential(rng)).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
        self.median * (self.sigma * normal).exp()
    }

    pub(super) fn mean(self) -> f64 {
        self.median * (self.sigma * self.sigma / 2.0).exp()
    }
}

/// A draw with mean 1.
pub(super) fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}
