//! What a refusal teaches: which limit it was, and how long the pool should pause.

use super::constants::{OUTAGE_AFTER, RUN_FADES};
use super::inferred::{Inferred, Stated, Subject};
use super::ramp::RecoveryRamp;
use super::{Charge, ProviderMeter, Sent};
use crate::types::units::{MINUTE, Secs};
use crate::types::{Failure, FailureClass};

impl ProviderMeter {
    /// It is `explained` if its headers showed too little room for the call.
    pub(super) fn refused(
        &mut self,
        now: Secs,
        sent: &Sent,
        mut failure: Failure,
        explained: bool,
        stated: Option<Stated>,
        is_retry: bool,
    ) -> Failure {
        let place = self.caution.refused(now, sent.at, is_retry);
        let (log, streak, subject) = (&self.record.log, self.caution.streak, Subject::of(&failure));
        if failure.class == FailureClass::Acceleration && place == 0 {
            self.ramp = Some(RecoveryRamp::new(now, log));
        }
        let answered_by = sent.at - self.caution.silence() / 2.0;
        let first_recent =
            log.steps_from(log.index_at(now - RUN_FADES), Charge::Requests).find(|step| step.calls > 0.0);
        let (was_serving, has_company) =
            (first_recent.is_some_and(|step| step.first < answered_by), first_recent.is_some());
        let foresees = |limit: &Inferred| limit.subject == subject && limit.is_believed() && limit.is_proven;
        let was_foreseen = sent.in_doubt && self.inferred.iter().any(foresees);
        let is_one_request = self.caution.requests_refused <= 1;
        // Other calls are being served, and the answer shows no limit, so it may be about this request.
        let may_be_its_own = is_one_request && was_serving && !explained && stated.is_none();
        // The same answer to the same request shows nothing new. Only another call can bear the refusal out.
        if is_retry && may_be_its_own && (!was_foreseen || streak > 2) && self.stop.is_repeated_by(&failure) {
            self.caution.dismiss();
            return Failure { is_own: true, ..failure };
        }
        let hint = failure.hint.map_or(0.0, |hint| hint.as_secs_f64());
        let is_contradicted = self.shown.iter().any(|shown| shown.contradicts_hint(sent, hint, log));
        let countdown = self.stop.believe(now, &failure, is_contradicted, self.caution.refused_for(now));
        failure.hint_is_upper_bound |= countdown.is_none() && failure.hint.is_some();
        if explained {
            // With two limits short, the refusal could be either's.
            let only_short = |by_leader| {
                let mut short = (0..self.shown.len()).filter(|at| self.shown[*at].was_short_for(sent, by_leader));
                short.next().filter(|_| short.next().is_none())
            };
            if let Some(at) = only_short(false).or_else(|| only_short(true)) {
                self.shown[at].blame(sent, countdown.map(|wait| now + wait), place == 0);
            }
        } else {
            self.caution.refused_unexplained(now, was_foreseen || sent.in_doubt && self.shown.is_empty());
            let inferred = self.inferred_for(now, subject);
            if subject == Subject::BareError && inferred.bouts() < 2 && (streak > OUTAGE_AFTER || !has_company) {
                inferred.lapse();
                return failure;
            }
            stated.into_iter().for_each(|stated| inferred.state(now, stated));
            inferred.is_proven |= !is_one_request;
            inferred.refused(now, sent, (place, streak), countdown.map(|wait| now + wait));
        }
        if subject == Subject::BareError {
            let context = self.record.at(now, &self.caution);
            let mut limits = self.inferred.iter_mut().filter(|limit| limit.subject == subject);
            if explained || limits.any(|limit| limit.explains(&context)) {
                failure.class = FailureClass::RateUnknown;
            } else if streak > OUTAGE_AFTER {
                return failure;
            }
        }
        // No limit by the minute asks for longer, so such a hint must be borne out before it stops other calls.
        let is_lone = may_be_its_own && streak == 1 && !was_foreseen;
        if let Some(wait) = countdown.filter(|wait| failure.class.is_throttle() && (*wait <= MINUTE || !is_lone)) {
            self.stop.pause(now, wait);
        }
        self.caution.back_off(now, self.stop.paused_until, self.inferred.iter().any(|limit| limit.block_lasts() > 0.0));
        failure
    }
}
