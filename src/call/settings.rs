use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use crate::admit::cost::Catalog;
use crate::call::Delivery;
use crate::call::Stage;
use crate::call::request::body_budget::BodyBudget;
use crate::call::request::headers;
use crate::call::stage_layer;
use crate::call::{Configured, Context, Mergeable, Policy};
use crate::dialect::{Dialect, Endpoint, resolve_path};
use crate::provider::Provider;
use crate::types::{Event, Listener, Mode};

type ErrorHook = dyn Fn(&dyn Any) -> Option<Delivery> + Send + Sync;

#[derive(Clone)]
pub(crate) struct CallSettings {
    pub(super) mode: Mode,
    pub(super) max_wait: Option<Duration>,
    pub(super) deadline: Option<Duration>,
    pub(super) max_body: usize,
    pub(super) max_held_bytes: Option<usize>,
    pub(super) body_budget: Arc<BodyBudget>,
    pub(super) catalog: Option<Catalog>,
    pub(super) provider: Option<Provider>,
    pub(super) listener: Option<Listener>,
    pub(super) error_hook: Option<Arc<ErrorHook>>,
    pub(super) errors_as_responses: bool,
    pub(super) relays: bool,
    paths: Vec<(String, Dialect)>,
    trust_headers: bool,
}

impl Default for CallSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Enforce,
            max_wait: None,
            deadline: None,
            max_body: 64 << 20,
            max_held_bytes: None,
            body_budget: BodyBudget::of_process(),
            catalog: None,
            provider: None,
            listener: None,
            error_hook: None,
            errors_as_responses: false,
            relays: false,
            paths: Vec::new(),
            trust_headers: false,
        }
    }
}

impl CallSettings {
    pub(super) fn endpoint_of(&self, head: &Parts) -> Endpoint {
        match self.mapped_dialect(head) {
            None => Endpoint::of(&head.method, &resolve_path(head.uri.path())),
            mapped => mapped.into(),
        }
    }

    pub(super) fn mapped_dialect(&self, head: &Parts) -> Option<Dialect> {
        let is_its = |ending: &str| resolve_path(head.uri.path()).trim_end_matches('/').ends_with(ending);
        self.paths.iter().find(|(ending, _)| head.method == http::Method::POST && is_its(ending)).map(|path| path.1)
    }
}

/// Settings that concern a whole call rather than one layer.
///
/// Pass it to [`LlmBuilder::calls`](crate::LlmBuilder::calls), or put it outside the layers that you stack by hand.
/// Without it, the defaults apply. Of two, the inner one replaces the outer one's settings.
///
/// ```
/// use std::time::Duration;
/// use tower_llm_limits::{CallLayer, Dialect, Limits, RateLimitLayer};
///
/// let layers = tower::ServiceBuilder::new()
///     .layer(CallLayer::new().max_wait(Duration::from_secs(5)).map_path("/ask", Dialect::Chat))
///     .layer(RateLimitLayer::new(Limits::new().rpm(60)));
/// ```
#[derive(Clone, Default)]
pub struct CallLayer(Configured<CallSettings>);

impl CallLayer {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(self, change: impl Fn(&mut CallSettings) + Send + Sync + 'static) -> Self {
        Self(self.0.with(change))
    }

    /// With [`Mode::Observe`], the layers inside this one watch calls and change nothing. The default is to enforce.
    ///
    /// The bounds on memory and a deadline still apply.
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        self.with(move |settings| settings.mode = mode)
    }

    pub(crate) fn mode_in_force(&self) -> Mode {
        self.0.mode
    }

    /// Bounds queueing plus backoff over each call. An attempt under way does not use it up.
    ///
    /// By default a call waits up to 65 s for a limit, about 10 s for an outage, 30 s at a route that has a backup, and
    /// not long in a queue that never empties. A time that you state here replaces all of these.
    #[must_use]
    pub fn max_wait(self, wait: Duration) -> Self {
        self.with(move |settings| settings.max_wait = Some(wait))
    }

    /// Bounds each call from its start, the response body included. By default there is no deadline.
    #[must_use]
    pub fn deadline(self, after: Duration) -> Self {
        self.with(move |settings| settings.deadline = Some(after))
    }

    /// Refuses a JSON body of more bytes than this. The default is 64 MiB.
    ///
    /// Any other body that is larger, or of unknown length, is sent untouched and only once.
    #[must_use]
    pub fn max_body(self, bytes: usize) -> Self {
        self.with(move |settings| settings.max_body = bytes)
    }

    /// Bounds the memory that the bodies of all calls through this layer and its clones take together.
    ///
    /// A body counts from its first byte until its call ends, with any copy of it and what parsing it needs. Past the
    /// bound, the tenant that holds most has its largest unsent calls refused. By default, all layers in the process
    /// share a quarter more than the limiter's `max_queue_bytes`, or than four times `max_body`: 1.25 GiB.
    #[must_use]
    pub fn max_held_bytes(self, bytes: usize) -> Self {
        self.with(move |settings| (settings.max_held_bytes, settings.body_budget) = (Some(bytes), Arc::default()))
    }

    /// Takes the prices, context windows and maximum outputs that no route states from a catalog.
    ///
    /// Under a spend cap, a model that is then left without a price is refused.
    #[must_use]
    pub fn catalog(self, catalog: Catalog) -> Self {
        self.with(move |settings| settings.catalog = Some(catalog.clone()))
    }

    /// Takes from `running` what only code can set and this lacks, and its count of the bytes that calls hold.
    pub(crate) fn succeeding(self, running: &Self) -> Self {
        let running = running.0.shared();
        self.with(move |settings| {
            settings.listener = settings.listener.take().or(running.listener.clone());
            settings.error_hook = settings.error_hook.take().or(running.error_hook.clone());
            settings.trust_headers |= running.trust_headers;
            settings.errors_as_responses |= running.errors_as_responses;
            settings.relays |= running.relays;
            if settings.max_held_bytes.is_some() == running.max_held_bytes.is_some() {
                settings.body_budget = running.body_budget.clone();
            }
        })
    }

    pub(crate) fn has_catalog(&self) -> bool {
        self.0.catalog.is_some()
    }

    /// Takes options from the `x-tenant`, `x-workload`, `x-priority` and `x-max-wait-ms` headers, and removes them.
    ///
    /// Use it only if your callers may choose their own tenant and priority.
    #[must_use]
    pub fn trust_headers(self) -> Self {
        self.with(move |settings| settings.trust_headers = true)
    }

    /// Reads requests whose path has this ending as that dialect.
    #[must_use]
    pub fn map_path(self, ending: &str, dialect: Dialect) -> Self {
        let ending = ending.trim_end_matches('/').to_owned();
        self.with(move |settings| settings.paths.push((ending.clone(), dialect)))
    }

    /// Names the provider behind requests that have no route, in place of the one that their host suggests.
    #[must_use]
    pub fn provider(self, provider: Provider) -> Self {
        self.with(move |settings| settings.provider = Some(provider.clone()))
    }

    /// Hears why any call waits, retries or moves, and of errors that need a person.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let listener = Listener::new(listener);
        self.with(move |settings| settings.listener = Some(listener.clone()))
    }

    /// Says whether a request may have left when the inner service fails with an `E`.
    ///
    /// The errors of reqwest, reqwest-middleware and hyper-util are recognised under those features.
    #[must_use]
    pub fn classify_error<E: 'static>(self, classify: impl Fn(&E) -> Delivery + Send + Sync + 'static) -> Self {
        let hook: Arc<ErrorHook> = Arc::new(move |error| error.downcast_ref().map(&classify));
        self.with(move |settings| settings.error_hook = Some(hook.clone()))
    }

    /// Answers with a 502 in the request's dialect in place of the inner service's error, as a proxy should.
    #[must_use]
    pub fn errors_as_responses(self) -> Self {
        self.with(move |settings| settings.errors_as_responses = true)
    }

    /// Makes responses fit for a proxy to pass on. It includes [`errors_as_responses`](Self::errors_as_responses).
    ///
    /// A silent event stream gets a comment every 15 s. One that fails ends with its dialect's error event, and with a
    /// [`BodyError`](crate::BodyError) only where clients would otherwise take it for complete. An answer counts
    /// against [`max_held_bytes`](Self::max_held_bytes) until its bytes are dropped, and one that does not fit is
    /// passed on unread, as it arrives.
    #[must_use]
    pub fn relay(self) -> Self {
        self.errors_as_responses().with(|settings| settings.relays = true)
    }
}

impl Mergeable for CallLayer {
    fn and(&self, later: &Self) -> Self {
        Self(self.0.and(&later.0))
    }
}

impl fmt::Debug for CallLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallLayer")
            .field("mode", &self.0.mode)
            .field("max_wait", &self.0.max_wait)
            .field("deadline", &self.0.deadline)
            .field("max_body", &self.0.max_body)
            .field("trust_headers", &self.0.trust_headers)
            .finish_non_exhaustive()
    }
}

impl Stage for CallLayer {
    fn add_to(&self, policy: &mut Policy) {
        policy.settings = self.0.shared();
    }

    fn enter(&self, context: &mut Context, head: &mut Parts) {
        if self.0.trust_headers {
            headers::take_options(&mut head.headers, Arc::make_mut(&mut context.options));
        }
    }
}

stage_layer!(CallLayer);
