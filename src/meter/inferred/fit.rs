//! Fits candidates to a set of refusals.

use std::collections::VecDeque;

use super::track::{RefusalEvidence, RefusalTrack, Rejection};
use super::{Stated, Subject};
use crate::meter::MeterContext;
use crate::meter::charge::Charge;
use crate::meter::constants::*;
use crate::meter::gauge::{Form, Gauge, Shape};
use crate::meter::log::Log;
use crate::meter::search::{Field, Scored, Search};
use crate::provider::Refill;
use crate::types::Meter;
use crate::types::units::{MINUTE, NEAR, Secs, Unit};

/// The candidates for one limit, and the refusals that are put down to it.
#[derive(Debug, Default)]
pub(super) struct Fit {
    refusals: VecDeque<Rejection>,
    /// The candidates as of when refusals can no longer come, and as of the last look at them, the best first.
    tracks: Vec<RefusalTrack>,
    pub(super) current: Vec<RefusalTrack>,
    counted_at: Secs,
}

/// What is to be explained.
#[derive(Clone, Copy, Debug)]
pub(super) struct Question<'a> {
    pub(super) context: &'a MeterContext<'a>,
    pub(super) subject: Subject,
    pub(super) stated: Option<Stated>,
}

impl Question<'_> {
    fn candidates(self) -> Search {
        let MeterContext { log, counting, output_weight, .. } = *self.context;
        let meter =
            self.stated.map(|stated| stated.meter).filter(|meter| *meter != Meter::Requests).unwrap_or(Meter::Tokens);
        let documented = Charge::documented(counting, meter, output_weight);
        let tokens = [documented].into_iter().chain(Charge::of(meter).iter().copied());
        let requests = Charge::of(Meter::Requests).iter().copied();
        let charges = match self.subject {
            Subject::Requests => log.distinct(requests),
            Subject::Tokens => log.distinct(tokens),
            Subject::Slots => vec![Charge::Slots],
            Subject::Unknown | Subject::BareError => {
                // Such a charge could explain any refusal, and no accepted call could count against it.
                let tokens = tokens.filter(|charge| !log.refunds_within_a_race(*charge));
                log.distinct(requests.chain(tokens)).into_iter().chain([Charge::Slots]).collect()
            }
        };
        let lead = self.context.documents_lead();
        let handicap =
            |charge: Charge| if charge == documented || charge.unit() == Unit::Requests { 0.0 } else { lead };
        let mut search = Search {
            charges: charges.into_iter().map(|charge| (charge, handicap(charge))).collect(),
            ..Search::default()
        };
        let first = if counting.refill == Refill::Continuous { Form::Bucket } else { Form::Sliding };
        let of_form = |form| if form == first { 0.0 } else { lead };
        for (window, unusual) in self.stated.map_or(WINDOWS.to_vec(), |stated| vec![(stated.window, 0.0)]) {
            search.add_windows(window, log.origin, |form| unusual + of_form(form));
        }
        search.shapes.push((
            Shape::new(Form::Bucket, self.stated.map_or(MINUTE, |stated| stated.window)),
            of_form(Form::Bucket),
        ));
        if self.stated.is_none() {
            search.shapes.extend([Form::Bucket, Form::Slots].map(|form| (Shape::new(form, 0.0), lead)));
        }
        search
    }

    /// Unless the limit `may_fall`, it is the most that was ever accepted, and a refusal below that is some other's.
    pub(super) fn fit(self, refusals: VecDeque<Rejection>, may_fall: bool) -> Fit {
        let MeterContext { log, now, accepted_until, rpm, .. } = *self.context;
        let evidence = RefusalEvidence { log, refusals: &refusals, accepted_until, may_fall };
        let settled = log.index_at(accepted_until - NEAR);
        let found =
            self.candidates().run(|shape, charge, handicap, field: &mut Field<(RefusalTrack, RefusalTrack)>| {
                let replay = |rate: f64, handicap: f64, bound: f64| {
                    let mut past = RefusalTrack::new(Gauge::new(shape, charge, rate, log), 0.0, handicap);
                    past.replay(&evidence, settled, bound);
                    let mut latest = past;
                    if past.gauge.next >= settled {
                        latest.replay(&evidence, log.end(), bound);
                    }
                    (past, latest)
                };
                let bound = field.bound();
                let tracks = match (shape.form, self.stated) {
                    (Form::Bucket, Some(stated)) => vec![replay(stated.limit / stated.window, handicap, bound)],
                    (Form::Bucket, None) if shape.window > 0.0 => {
                        find_rate(log, now, shape, charge, |rate| replay(rate, handicap, f64::INFINITY))
                    }
                    (Form::Bucket, None) => {
                        let mut tracks = find_rate(log, now, shape, charge, |rate| replay(rate, handicap, bound));
                        // A stated limit that is refused in a burst has a shallow bucket.
                        let stated_rate = rpm.filter(|_| charge == Charge::Requests).map(|rpm| rpm / MINUTE);
                        tracks.extend(stated_rate.map(|rate| replay(rate, -DOCUMENTED, bound)));
                        tracks
                    }
                    _ => vec![replay(0.0, handicap, bound)],
                };
                tracks.into_iter().for_each(|track| field.enter(track));
            });
        let (tracks, current) = found.into_iter().unzip();
        Fit { refusals, tracks, current, counted_at: now }
    }

    /// Two limits, of which the second takes the refusals that the first does not explain. Returns their joint score.
    pub(super) fn fit_two(self, refusals: &VecDeque<Rejection>) -> ([Fit; 2], f64) {
        let mut first = self.fit(refusals.clone(), false);
        let missed = first.current.first().map_or(0, |best| best.missed);
        let chosen = |wanted: u64| {
            refusals
                .iter()
                .enumerate()
                .filter(|(at, _)| missed >> at & 1 == wanted)
                .map(|(_, refusal)| *refusal)
                .collect()
        };
        let second = self.fit(chosen(1), true);
        first = self.fit(chosen(0), false);
        let is_empty = first.refusals.is_empty() || second.refusals.is_empty();
        let score = if is_empty { f64::INFINITY } else { first.score() + second.score() + NO_LIMIT.1 };
        ([first, second], score)
    }
}

impl Fit {
    /// A limit that is taken on trust.
    pub(super) fn assumed(gauge: Gauge, limit: f64) -> Self {
        Self { tracks: vec![RefusalTrack::new(gauge, limit, 0.0)], ..Self::default() }
    }

    /// How long the best candidate says that a refusal shuts every call out.
    pub(super) fn block_lasts(&self) -> Secs {
        self.current.first().filter(|best| best.blocks >= BLOCKS_TO_PROVE).map_or(0.0, |best| best.block_lasts)
    }

    pub(super) fn score(&self) -> f64 {
        self.current.first().map_or(f64::INFINITY, Scored::score)
    }

    pub(super) fn tied(&self) -> impl Iterator<Item = &RefusalTrack> {
        self.current.iter().take_while(|track| track.score() < self.score() + TIED)
    }

    /// Whether the latest of its refusals is the one at `at`, and a candidate accounts for it.
    pub(super) fn explains(&self, at: Secs) -> bool {
        self.refusals.back().is_some_and(|latest| latest.at >= at)
            && self.tied().any(|track| track.latest_miss < FAR_BELOW)
    }

    /// Brings the candidates up to the end of the log.
    pub(super) fn refresh(&mut self, MeterContext { log, now, accepted_until, .. }: MeterContext<'_>) {
        let evidence = RefusalEvidence { log, refusals: &self.refusals, accepted_until, may_fall: true };
        let (settled, is_stale) = (log.index_at(accepted_until - NEAR), now > self.counted_at + RECOUNT_AFTER);
        self.current.clear();
        for track in &mut self.tracks {
            if is_stale || track.gauge.next < log.start() {
                track.recount(log);
                self.counted_at = now;
            }
            track.replay(&evidence, settled, f64::INFINITY);
            let mut latest = *track;
            latest.replay(&evidence, log.end(), f64::INFINITY);
            self.current.push(latest);
        }
        self.current.sort_by(|a, b| a.score().total_cmp(&b.score()));
    }
}

/// Bisects for a bucket's rate: the one at which it holds its window's worth, or else the highest that fits.
fn find_rate(
    log: &Log,
    now: Secs,
    shape: Shape,
    charge: Charge,
    mut replay: impl FnMut(f64) -> (RefusalTrack, RefusalTrack),
) -> Vec<(RefusalTrack, RefusalTrack)> {
    let recent = log.steps_from(log.index_at(now - MINUTE), charge);
    let sent = recent.map(|step| step.arrived + step.ended.max(0.0)).sum::<f64>().max(1.0);
    let (mut low, mut high, mut tried) =
        (sent / (5.0 * MINUTE), sent / (now - log.starts_at()).clamp(NEAR, 5.0) * 2.0, Vec::new());
    while high > low * (1.0 + INFERRED_MARGIN / 2.0) {
        let rate = (low * high).sqrt();
        let (past, latest) = replay(rate);
        let too_fast =
            if shape.window > 0.0 { latest.accepted < rate * shape.window } else { latest.falls > latest.rises / 2.0 };
        *(if too_fast { &mut high } else { &mut low }) = rate;
        if shape.window > 0.0 {
            tried.clear();
        }
        tried.push((past, latest));
    }
    // The fastest first, so that it is the one that is followed among equals.
    tried.sort_by(|a, b| b.1.gauge.rate.total_cmp(&a.1.gauge.rate));
    let best = tried.iter().map(Scored::score).fold(f64::INFINITY, f64::min);
    tried.retain(|track| track.score() < best + TIED);
    tried.truncate(2);
    // Where each refusal costs a block, coming down from the fastest would take too many. The middle halves the doubt.
    if shape.window == 0.0
        && let Some((_, fastest)) = tried.first().filter(|(_, track)| track.blocks >= BLOCKS_TO_PROVE)
    {
        let slower = (1..SLOWER_RATES.1).map(|nth| replay(fastest.gauge.rate * SLOWER_RATES.0.powi(nth)));
        let mut tied: Vec<_> = slower.take_while(|track| track.score() < best + TIED).collect();
        if !tied.is_empty() {
            return vec![tied.swap_remove((tied.len() - 1) / 2)];
        }
    }
    tried
}
