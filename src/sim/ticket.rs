//! An admitted call's place in the account. Dropping it settles the call.

use std::sync::Arc;

use super::Fault;
use super::account::{Account, AccountState};
use super::request::SimCall;
use super::vendor::Input;

pub(super) struct OpenSimCall {
    pub(super) account: Arc<Account>,
    pub(super) id: u64,
    pub(super) call: SimCall,
    pub(super) input: Input,
    pub(super) output: u64,
    charge: u64,
    ended: bool,
}

enum CallEnding {
    Served,
    Failed(Fault),
    Abandoned,
}

impl OpenSimCall {
    pub(super) fn new(account: Arc<Account>, id: u64, call: SimCall, input: Input, charge: u64) -> Self {
        Self { account, id, call, input, output: 0, charge, ended: false }
    }

    /// Charges output as it is produced.
    pub(super) fn produce(&mut self, tokens: u64) {
        let account = Arc::clone(&self.account);
        let (mut state, _) = account.lock();
        self.output = self.output.saturating_add(tokens);
        state.output_charged = state.output_charged.saturating_add(tokens);
        state.meters.output.iter_mut().for_each(|gauge| gauge.take(tokens));
        self.recharge(&mut state, account.settings.vendor.running_charge(self.input, self.output));
    }

    pub(super) fn serve(&mut self) {
        self.end(CallEnding::Served);
    }

    pub(super) fn fail(&mut self, fault: Fault) {
        self.end(CallEnding::Failed(fault));
    }

    fn recharge(&mut self, state: &mut AccountState, charge: Option<u64>) {
        let Some(charge) = charge else { return };
        state.meters.recharge(self.charge, charge);
        state.report.tokens_charged = state.report.tokens_charged.saturating_sub(self.charge).saturating_add(charge);
        self.charge = charge;
    }

    fn end(&mut self, ending: CallEnding) {
        if std::mem::replace(&mut self.ended, true) {
            return;
        }
        let account = Arc::clone(&self.account);
        let (mut state, _) = account.lock();
        self.recharge(&mut state, account.settings.vendor.final_charge(&self.call.model, self.input, self.output));
        state.meters.close(self.input.total(), self.output);
        let report = &mut state.report;
        match ending {
            CallEnding::Served => {
                report.served += 1;
                report.served_on_flex += u64::from(self.call.flex);
                report.input_tokens = report.input_tokens.saturating_add(self.input.total());
                report.output_tokens = report.output_tokens.saturating_add(self.output);
                return;
            }
            CallEnding::Failed(fault) => report.note_failure(fault),
            CallEnding::Abandoned => report.abandoned += 1,
        }
        report.unserved_input_tokens = report.unserved_input_tokens.saturating_add(self.input.total());
        report.unserved_output_tokens = report.unserved_output_tokens.saturating_add(self.output);
        // The limits keep what a failed call took. It only stops counting as quota well used.
        report.tokens_charged = report.tokens_charged.saturating_sub(self.charge);
        state.output_charged = state.output_charged.saturating_sub(self.output);
    }
}

impl Drop for OpenSimCall {
    fn drop(&mut self) {
        self.end(CallEnding::Abandoned);
    }
}
