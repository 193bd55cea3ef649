//! Fits candidates to the readings of one limit.

use std::collections::VecDeque;

use super::Shown;
use super::track::{HeaderEvidence, HeaderTrack, Sighting};
use crate::meter::MeterContext;
use crate::meter::charge::Charge;
use crate::meter::constants::*;
use crate::meter::gauge::{Form, Gauge, Shape};
use crate::meter::search::{Scored, Search, least_gap};
use crate::provider::Refill;
use crate::types::Meter;
use crate::types::units::{MINUTE, NEAR, Secs};

impl Shown {
    fn leading_kind(&self) -> Option<(Form, Secs, Charge)> {
        self.current.first().map(|best| best.gauge.kind())
    }

    fn evidence<'a>(
        sightings: &'a VecDeque<Sighting>,
        (limit, window): (f64, Option<Secs>),
        leader: Option<(Form, Secs, Charge)>,
        context: &MeterContext<'a>,
    ) -> HeaderEvidence<'a> {
        HeaderEvidence {
            log: context.log,
            sightings,
            limit,
            window: window.unwrap_or(MINUTE),
            now: context.now,
            miss_weight: if context.given.is_shared { MISS_IN_FLEET } else { 1.0 },
            leader,
        }
    }

    /// The windows that are worth a try, and how unlikely each is.
    fn windows(&self) -> Vec<(Secs, f64)> {
        let other = if self.named_window.is_some() { UNNAMED_WINDOW } else { DOCUMENTED };
        // The longest countdown is nearly a whole window. A bucket's is that part of it which is used.
        let countdown = self.sightings.iter().filter_map(|seen| seen.reset.map(|reset| (seen, reset)));
        let lengths = countdown.map(|(seen, (earliest, _))| earliest + 1.0 - seen.at).fold(0.0, f64::max);
        let may_end = |window: Secs| self.named_window.is_none() && lengths > 0.0 && window > lengths;
        let likely = WINDOWS.iter().filter(|(window, unusual)| *unusual == 0.0 || may_end(*window));
        let mut windows: Vec<_> = likely.map(|(window, _)| (*window, other)).collect();
        let mut round =
            [1.0, 2.0, 5.0, 10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 86_400.0]
                .into_iter();
        let counted = round
            .find(|window| lengths > 0.0 && window + 2.0 >= lengths && *window >= lengths - 2.0f64.min(0.5 * window));
        let first = self.named_window.or(counted.filter(|window| *window > MINUTE)).unwrap_or(MINUTE);
        for (window, handicap) in counted.map(|window| (window, other / 2.0)).into_iter().chain([(first, 0.0)]) {
            windows.retain(|known| known.0 != window);
            windows.push((window, handicap));
        }
        // A limit for a long period may not have shown itself in the log yet.
        windows.retain(|known| first <= MINUTE || known.0 >= first);
        windows
    }

    /// The most that a bucket has been seen to hold, if that is well below its limit.
    fn shallow_depth(&self, rate: f64) -> Option<f64> {
        let holds = |seen: &Sighting| {
            let own = if self.meter == Meter::Requests { 1.0 } else { seen.size.prompt };
            let refill = seen.reset.map_or(0.0, |(earliest, _)| (earliest + 1.0 - seen.at) * rate);
            self.limit - seen.used.0 + refill.max(own)
        };
        // One level with no reset cannot tell a shallow bucket from one that others have drained.
        let can_tell = self.sightings.len() > 1 || self.sightings.iter().any(|seen| seen.reset.is_some());
        self.sightings.iter().map(holds).reduce(f64::max).filter(|depth| can_tell && *depth < SHALLOW * self.limit)
    }

    /// `before` is the kind that led at the last look.
    fn search(&mut self, context: &MeterContext<'_>, before: Option<(Form, Secs, Charge)>) {
        let MeterContext { log, counting, now, .. } = *context;
        let gone = self.sightings.partition_point(|seen| seen.entry < log.start());
        self.sightings.drain(..gone);
        let documented = Charge::documented(counting, self.meter, context.output_weight);
        let charges = log.distinct([documented].into_iter().chain(Charge::of(self.meter).iter().copied()));
        let handicap = |charge| if charge == documented { 0.0 } else { DOCUMENTED };
        let mut search = Search {
            charges: charges.into_iter().map(|charge| (charge, handicap(charge))).collect(),
            ..Search::default()
        };
        let reset = self.sightings.back().and_then(|seen| seen.reset);
        for (window, of_window) in self.windows() {
            let is_bucket =
                counting.refill == Refill::Continuous && (window <= MINUTE || counting.day_resets_in.is_none());
            let handicap = |form| {
                of_window
                    + if (form == Form::Bucket) == is_bucket { 0.0 } else { DOCUMENTED + context.documents_lead() }
            };
            search.shapes.push((Shape::new(Form::Bucket, window), handicap(Form::Bucket)));
            search.add_windows(window, log.origin, handicap);
            if let Some((_, phase)) = reset.filter(|_| window > MINUTE) {
                search.shapes.push((Shape { form: Form::Fixed, window, phase }, handicap(Form::Fixed)));
            }
        }
        let (evidence, end) =
            (Self::evidence(&self.sightings, (self.limit, self.named_window), before, context), log.end());
        let found = search.run(|shape, charge, handicap, field| {
            let gauge = Gauge::new(shape, charge, self.limit / shape.window, log);
            let shallow = (shape.form == Form::Bucket).then(|| self.shallow_depth(gauge.rate)).flatten();
            for (capacity, handicap) in
                [(self.limit, handicap)].into_iter().chain(shallow.map(|depth| (depth, handicap + DOCUMENTED + TIED)))
            {
                let mut past = HeaderTrack::new(gauge, capacity, handicap);
                past.replay(&evidence, self.settled(context), field.bound());
                let mut latest = past;
                latest.replay(&evidence, end, field.bound());
                field.enter((past, latest));
            }
        });
        let followed = self.leading_kind();
        (self.tracks, self.current) = found.into_iter().unzip();
        let gap = if self.leading_kind() == followed { 2.0 * self.search_gap } else { self.search_gap / 2.0 };
        (self.searched_at, self.search_gap) = (now, gap.clamp(SEARCH_GAP.0, SEARCH_GAP.1));
        self.searched_score = self.current.first().map_or(0.0, Scored::score);
    }

    /// Where the log stops changing in ways that matter: no refusal and no newer reading can come before it.
    fn settled(&self, context: &MeterContext<'_>) -> u64 {
        let latest = self.sightings.back().map_or(u64::MAX, |seen| seen.entry);
        context.log.index_at(context.accepted_until - NEAR).min(latest)
    }

    /// Brings the candidates up to the end of the log, and searches again if the best has been missing.
    pub(super) fn refresh(&mut self, context: &MeterContext<'_>) {
        let moment = Some((context.now, context.log.version));
        if std::mem::replace(&mut self.looked_at, moment) == moment {
            return;
        }
        let (leader, settled) = (self.leading_kind(), self.settled(context));
        let evidence = Self::evidence(&self.sightings, (self.limit, self.named_window), leader, context);
        let since = context.now - self.searched_at;
        if since < SEARCH_GAP.1 && self.tracks.first().is_some_and(|track| track.gauge.next >= context.log.start()) {
            self.current.clear();
            for track in &mut self.tracks {
                track.replay(&evidence, settled, f64::INFINITY);
                let mut latest = *track;
                latest.replay(&evidence, context.log.end(), f64::INFINITY);
                self.current.push(latest);
            }
            self.current.sort_by(|a, b| a.score().total_cmp(&b.score()));
            if since < self.search_gap.max(least_gap(context.log))
                || self.current[0].score() < self.searched_score + DOCUMENTED
            {
                return;
            }
        }
        self.search(context, leader);
    }
}
