//! The vocabulary that every other module shares.

mod bound;
mod budget_level;
mod capability;
mod config_error;
mod dialect;
mod event;
mod failure;
mod headers;
mod input;
mod observation;
mod options;
mod pattern;
mod price;
mod priority;
mod reading;
mod record;
mod refusal;
pub(crate) mod snapshot;
mod tariff;
mod tier;
pub(crate) mod units;
mod usage;

pub use bound::{Bound, Scope};
pub use budget_level::{BudgetKind, BudgetLevel};
pub use capability::Capability;
pub use config_error::ConfigError;
pub use dialect::Dialect;
pub use event::Event;
pub(crate) use event::Listener;
pub use failure::{Failure, FailureClass};
pub(crate) use headers::pick_headers;
pub(crate) use input::{Correction, InputEstimate};
pub use observation::{FoundLimit, LimitSource, Mode};
pub use options::CallOptions;
pub(crate) use options::bounded_name;
pub(crate) use pattern::matches;
pub use price::Price;
pub use priority::Priority;
pub(crate) use reading::{Meter, Reading};
pub use record::{AttemptRecord, FinalStatus, Record, SkippedRoute};
pub use refusal::{Refusal, RefusalReason};
pub use tariff::Tariff;
pub(crate) use tariff::{PriceList, StoredTariff};
pub(crate) use tier::ServedTier;
pub use usage::{Delivered, Usage};
pub(crate) use usage::{MediaTokens, ModelKey, UsageDetail};

/// Locks a mutex whose data stays sound even if a holder panicked.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Logs from a thread that must go on. A subscriber may panic when it cannot write, as on a full disk.
pub(crate) fn log_safely(log: impl FnOnce()) {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(log)).ok();
}

/// Whether the process or the system has as many files and sockets open as it may.
pub(crate) fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    // ENFILE and EMFILE on every Unix, and their like on Windows.
    let codes = if cfg!(windows) { [4, 10_024] } else { [23, 24] };
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}
