//! What there is to know about one provider.

use std::time::Duration;

use super::{Counting, EmbeddingSize};
use crate::types::{Dialect, FailureClass};

/// The facts about a provider that differ from one to the next.
pub(super) struct Profile {
    pub(super) name: &'static str,
    /// The value of `gen_ai.provider.name`, where it differs from `name`.
    pub(super) otel_name: Option<&'static str>,
    /// A pattern matches that host and its subdomains. One `*` stands for any text.
    pub(super) hosts: &'static [&'static str],
    pub(super) key_style: KeyStyle,
    /// What it serves under one base URL, the best first. Empty if that is unknown.
    pub(super) dialects: &'static [Dialect],
    /// What it serves Claude in, where that differs from its other models.
    pub(super) claude_dialects: &'static [Dialect],
    /// The field that caps a Chat answer. Some servers know only the older `max_tokens`, and ignore the newer.
    pub(super) chat_cap_field: &'static str,
    pub(super) counting: Counting,
    /// How Claude is metered, where that differs from the provider's other models.
    pub(super) claude: Option<Counting>,
    /// Service tiers that draw on the standard tier's quota.
    pub(super) shared_tiers: &'static [&'static str],
    /// The most that one embedding request may hold.
    pub(super) embedding_limits: EmbeddingSize,
    pub(super) request_window: HeaderWindow,
    pub(super) token_window: HeaderWindow,
    /// A reset with no unit is in milliseconds when it is too large to be seconds.
    pub(super) reset_may_be_millis: bool,
    /// Wording, in lower case, that gives a 429 another meaning here than elsewhere.
    pub(super) throttle_phrases: &'static [(&'static str, FailureClass)],
    /// The class of a 429 that names no limit.
    pub(super) bare_throttle: FailureClass,
    /// A throttle that asks for this long a wait is a spent daily allowance.
    pub(super) daily_from_hint: Option<Duration>,
}

/// Where the API key goes.
#[derive(Clone, Copy)]
pub(super) enum KeyStyle {
    Bearer,
    Header(&'static str),
    /// Google's API keys go in `x-goog-api-key`, and anything else is an OAuth token.
    GoogleKeyOrBearer,
    /// Where the maker of the request's dialect puts it. `otherwise` serves paths with no dialect.
    ByDialect {
        otherwise: &'static str,
    },
}

/// The span covered by a limit header whose name gives none.
#[derive(Clone, Copy)]
pub(super) enum HeaderWindow {
    Always(Duration),
    /// This, unless the reset shows another.
    Usually(Duration),
    Unknown,
}

impl Profile {
    /// An OpenAI-compatible host that documents nothing.
    pub(super) const PLAIN: Self = Self {
        name: "generic",
        otel_name: None,
        hosts: &[],
        key_style: KeyStyle::Bearer,
        dialects: &[],
        claude_dialects: &[],
        chat_cap_field: "max_completion_tokens",
        counting: Counting::UNKNOWN,
        claude: None,
        shared_tiers: &[],
        embedding_limits: EmbeddingSize::OPENAI,
        request_window: HeaderWindow::Unknown,
        token_window: HeaderWindow::Unknown,
        reset_may_be_millis: false,
        throttle_phrases: &[],
        bare_throttle: FailureClass::RateUnknown,
        daily_from_hint: None,
    };

    /// `host` is in lower case, with no port.
    pub(super) fn serves(&self, host: &str) -> bool {
        // No pattern ends in a star, so the last letter rules most of them out.
        self.hosts.iter().filter(|pattern| pattern.bytes().last() == host.bytes().last()).any(|pattern| {
            crate::types::matches(pattern, host) || host.strip_suffix(pattern).is_some_and(|rest| rest.ends_with('.'))
        })
    }
}
