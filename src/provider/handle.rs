//! The public face of a provider: a built-in profile and the user's changes to it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};

use super::counting::OutputWeight;
use super::error_view::same_code;
use super::profile::{KeyStyle, Profile};
use super::{ChargeRule, Counting, ErrorView, Refill, known};
use crate::types::{Dialect, FailureClass};

type Classifier = Arc<dyn Fn(&ErrorView<'_>) -> Option<FailureClass> + Send + Sync>;

/// Whose meter a request goes through: how it counts, what its headers mean and how it words its errors.
///
/// Start from the nearest built-in provider to define your own. Clones are cheap.
///
/// ```
/// use tower_llm_limits::{ChargeRule, FailureClass, Provider};
///
/// // Here `insufficient_quota` clears within a minute, so it is no billing error.
/// let provider = Provider::generic()
///     .named("dashscope")
///     .charge_rule(ChargeRule::Usage)
///     .classify(|error| error.has_code("insufficient_quota").then_some(FailureClass::RateTokens));
/// assert_eq!(provider.name(), "dashscope");
/// assert_eq!("Llama.cpp".parse::<Provider>()?.name(), "llamacpp");
/// # Ok::<(), tower_llm_limits::UnknownProvider>(())
/// ```
#[derive(Clone)]
pub struct Provider {
    pub(super) profile: &'static Profile,
    changes: Option<Arc<Changes>>,
}

#[derive(Clone, Default)]
struct Changes {
    name: Option<String>,
    rule: Option<ChargeRule>,
    refill: Option<Refill>,
    output_weight: Option<u64>,
    key_header: Option<HeaderName>,
    classifiers: Vec<Classifier>,
}

impl Provider {
    pub(super) fn from_profile(profile: &'static Profile) -> Self {
        Self { profile, changes: None }
    }

    /// The provider at `host`, which may carry a port. An unknown host is generic.
    pub(crate) fn of_host(host: &str) -> Self {
        let host = host.split_once(':').map_or(host, |(name, _)| name).trim_end_matches('.').to_ascii_lowercase();
        let mut profiles = known::BY_HOST_ONLY.iter().chain(known::ALL).copied();
        profiles.find(|profile| profile.serves(&host)).map_or_else(Self::generic, Self::from_profile)
    }

    /// Takes on the meter of `at_host` if that is the same provider, since one provider's hosts can count differently.
    pub(crate) fn served_as(self, at_host: &Self) -> Self {
        if at_host.profile.name == self.profile.name { Self { profile: at_host.profile, ..self } } else { self }
    }

    /// Sets the name shown in spans, metrics and the ledger.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        self.change(|changes| changes.name = Some(name.into()))
    }

    /// Sets what the token limit charges for a request, on every model.
    #[must_use]
    pub fn charge_rule(self, rule: ChargeRule) -> Self {
        self.change(|changes| changes.rule = Some(rule))
    }

    /// Sets how the per-minute limits give room back.
    #[must_use]
    pub fn refill(self, refill: Refill) -> Self {
        self.change(|changes| changes.refill = Some(refill))
    }

    /// Sets what one output token costs against the token limit, on every model. The least is 1.
    ///
    /// On Bedrock the weight follows from the model's id, which the ARN of an application inference profile hides.
    #[must_use]
    pub fn output_weight(self, tokens: u64) -> Self {
        self.change(|changes| changes.output_weight = Some(tokens.max(1)))
    }

    /// Sets the header that carries a route's API key. In `authorization`, the key follows `Bearer`.
    #[must_use]
    pub fn key_header(self, name: HeaderName) -> Self {
        self.change(|changes| changes.key_header = Some(name))
    }

    /// Adds a rule that sees each error first. When it returns `None`, earlier rules and then the built-in ones decide.
    #[must_use]
    pub fn classify(self, rule: impl Fn(&ErrorView<'_>) -> Option<FailureClass> + Send + Sync + 'static) -> Self {
        self.change(|changes| changes.classifiers.push(Arc::new(rule)))
    }

    fn change(mut self, edit: impl FnOnce(&mut Changes)) -> Self {
        edit(Arc::make_mut(self.changes.get_or_insert_default()));
        self
    }

    /// The name used in configuration files, such as `openai`, or the one given to [`named`](Self::named).
    pub fn name(&self) -> &str {
        self.given_name().unwrap_or(self.profile.name)
    }

    /// The name of the built-in provider that this one was made from.
    pub(crate) fn built_in_name(&self) -> &'static str {
        self.profile.name
    }

    /// The value of OpenTelemetry's `gen_ai.provider.name`.
    pub(crate) fn otel_name(&self) -> &str {
        self.given_name().or(self.profile.otel_name).unwrap_or(self.profile.name)
    }

    fn given_name(&self) -> Option<&str> {
        self.changes.as_ref()?.name.as_deref()
    }

    #[cfg(test)]
    pub(crate) fn counting(&self) -> &Counting {
        &self.profile.counting
    }

    pub(crate) fn counting_for(&self, model: Option<&str>) -> Counting {
        self.as_stated(self.profile.claude.filter(|_| is_claude(model)).unwrap_or(self.profile.counting))
    }

    /// The dialects in which it serves `model`, the best first. `None` if they are unknown.
    pub(crate) fn dialects(&self, model: Option<&str>) -> Option<&'static [Dialect]> {
        let Profile { dialects, claude_dialects, .. } = *self.profile;
        let own = if !claude_dialects.is_empty() && is_claude(model) { claude_dialects } else { dialects };
        (!own.is_empty()).then_some(own)
    }

    pub(crate) fn chat_cap_field(&self) -> &'static str {
        self.profile.chat_cap_field
    }

    pub(super) fn as_stated(&self, counting: Counting) -> Counting {
        let Some(changes) = &self.changes else { return counting };
        let (rule, refill) = (changes.rule.unwrap_or(counting.rule), changes.refill.unwrap_or(counting.refill));
        let output_weight = changes.output_weight.map_or(counting.output_weight, OutputWeight::Fixed);
        Counting { rule, refill, output_weight, ..counting }
    }

    /// Whether calls in this service tier draw on the model's usual quota.
    pub(crate) fn shares_tier(&self, tier: &str) -> bool {
        self.profile.shared_tiers.iter().any(|shared| tier.eq_ignore_ascii_case(shared))
    }

    /// How Claude is counted, where it has a meter of its own.
    pub(crate) fn claude_counting(&self) -> Option<Counting> {
        self.profile.claude.map(|claude| self.as_stated(claude))
    }

    /// The header that presents `key`. `None` if the key cannot go in a header.
    pub(crate) fn credential(&self, dialect: Option<Dialect>, key: &str) -> Option<(HeaderName, HeaderValue)> {
        let stated = self.changes.as_ref().and_then(|changes| changes.key_header.clone());
        let name = stated.unwrap_or_else(|| match (self.profile.key_style, dialect) {
            (KeyStyle::Header(_) | KeyStyle::ByDialect { .. }, Some(Dialect::Messages)) => {
                HeaderName::from_static("x-api-key")
            }
            (KeyStyle::GoogleKeyOrBearer, _) if is_google_key(key) => HeaderName::from_static("x-goog-api-key"),
            (KeyStyle::Header(name), _) => HeaderName::from_static(name),
            (KeyStyle::ByDialect { .. }, Some(Dialect::Gemini)) => HeaderName::from_static("x-goog-api-key"),
            (KeyStyle::ByDialect { otherwise }, None) => HeaderName::from_static(otherwise),
            _ => AUTHORIZATION,
        });
        let scheme = if name == AUTHORIZATION { "Bearer " } else { "" };
        let mut value = HeaderValue::try_from(format!("{scheme}{}", key.trim())).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    }

    pub(super) fn users_class(&self, error: &ErrorView<'_>) -> Option<FailureClass> {
        self.changes.as_ref()?.classifiers.iter().rev().find_map(|rule| rule(error))
    }
}

fn is_claude(model: Option<&str>) -> bool {
    model.is_some_and(|model| model.as_bytes().windows(6).any(|word| word.eq_ignore_ascii_case(b"claude")))
}

/// A standard key, or one that is bound to a service account, as express mode issues.
fn is_google_key(key: &str) -> bool {
    ["AIza", "AQ."].iter().any(|prefix| key.trim_start().starts_with(prefix))
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Provider").field(&self.name()).finish()
    }
}

impl FromStr for Provider {
    type Err = UnknownProvider;

    /// Finds a built-in provider by name. Case, spaces and punctuation do not matter.
    fn from_str(name: &str) -> Result<Self, UnknownProvider> {
        let found = known::ALL.iter().copied().find(|profile| same_code(profile.name, name));
        found.map(Self::from_profile).ok_or_else(|| UnknownProvider { name: name.chars().take(40).collect() })
    }
}

/// No built-in [`Provider`] has this name. The message lists the names there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownProvider {
    name: String,
}

impl fmt::Display for UnknownProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = known::ALL.iter().map(|profile| profile.name).collect();
        write!(f, "unknown provider {:?}; expected one of {}", self.name, names.join(", "))
    }
}

impl std::error::Error for UnknownProvider {}
