//! The layers that pace the calls, from flags or from a gateway's file.

use std::path::Path;
use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Notify;
use tower::{Layer, ServiceExt};
use tower_llm_limits::{
    Body, CallLayer, CallOptions, ClassifiedRetryLayer, LedgerLayer, Limiter, LlmLayer, LlmService, Priority, Refusal,
    RefusalReason,
};

use super::answer::LineAnswer;
use super::endpoint::BatchEndpoint;
use super::jobs::Ledger;
use super::requests::Request;
use super::upstream::{self, ProviderService, Upstream};
use super::{BatchArgs, Fallible};
use crate::config::{self, ConfigFile};
use crate::outbound::Outbound;

/// Room can also come as calls leave the queue, or from several small ones that end together.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(10);

pub(super) struct Client {
    service: LlmService<Upstream>,
    layers: LlmLayer,
    http: Outbound,
    ledger: Option<Ledger>,
    endpoint: BatchEndpoint,
    priority: Priority,
    /// A call has ended, and its body takes no more memory.
    has_room: Notify,
}

#[derive(Deserialize)]
struct RetryKey {
    retry: Option<IgnoredAny>,
}

impl Client {
    pub(super) fn connect(args: &BatchArgs) -> Fallible<Self> {
        Self::new(args, None)
    }

    /// Sends to `stand_in` in place of the network. It leaves no trace in a ledger or in shared counts.
    pub(super) fn rehearsing(args: &BatchArgs, stand_in: ProviderService) -> Fallible<Self> {
        Self::new(args, Some(stand_in))
    }

    fn new(args: &BatchArgs, stand_in: Option<ProviderService>) -> Fallible<Self> {
        let http = Outbound::new()?;
        let endpoint = BatchEndpoint::new(args, http.client_for(None))?;
        let (layers, ledger) = match &args.config {
            Some(path) => config::with_text(path, |text| from_file(path, text, stand_in.is_some()))?,
            None => (from_flags(args)?, None),
        };
        let service = layers.layer(Upstream::new(stand_in.unwrap_or_else(|| upstream::over_http(http.clone()))));
        // Low-priority calls go on a route's flex tier. Beside jobs, calls are for what cannot wait.
        let priority = if args.jobs.provider_batches { Priority::Normal } else { Priority::Low };
        Ok(Self { service, layers, http, ledger, endpoint, priority, has_room: Notify::new() })
    }

    pub(super) fn upstream(&self) -> &Upstream {
        self.service.get_ref()
    }

    pub(super) fn limiter(&self) -> &Limiter {
        self.layers.limiter()
    }

    pub(super) fn layers(&self) -> &LlmLayer {
        &self.layers
    }

    pub(super) fn http(&self) -> &Outbound {
        &self.http
    }

    pub(super) fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref()
    }

    pub(super) async fn send(&self, request: &Request) -> LineAnswer {
        self.try_send(request).await.unwrap_or_else(|error| LineAnswer::unanswered(&*error))
    }

    pub(super) fn options(&self) -> CallOptions {
        // A gateway's bounds on waiting are meant for callers who have something else to do.
        CallOptions::new().workload("batch").priority(self.priority).max_wait(Duration::MAX).deadline(Duration::MAX)
    }

    pub(super) fn outgoing(&self, request: &Request) -> Fallible<http::Request<Body>> {
        let (options, id) = (self.options(), request.format.custom_id().map(|id| id.text()));
        let mut outgoing = self.endpoint.request(request)?;
        outgoing.extensions_mut().insert(id.into_iter().fold(options, |options, id| options.label("custom_id", id)));
        Ok(outgoing)
    }

    async fn try_send(&self, request: &Request) -> Fallible<LineAnswer> {
        let reply = loop {
            let reply = self.service.clone().oneshot(self.outgoing(request)?).await;
            let refusal = reply.as_ref().ok().and_then(|response| response.extensions().get::<Refusal>());
            if refusal.is_none_or(|refusal| refusal.reason() != RefusalReason::QueueFull) {
                break reply;
            }
            tokio::time::timeout(LONGEST_WAIT_FOR_ROOM, self.has_room.notified()).await.ok();
        };
        self.has_room.notify_one();
        // The URL is left out of errors because it may hold a key.
        let (head, body) = reply.map_err(reqwest::Error::without_url)?.into_parts();
        Ok(LineAnswer::of(&Response::from_parts(head, body.collect().await?.to_bytes())))
    }

    pub(super) async fn flush(&self) -> std::io::Result<()> {
        let saved = config::save_counts(self.limiter()).await;
        self.ledger.iter().try_for_each(|ledger| ledger.lines.flush()).and(saved)
    }
}

fn from_flags(args: &BatchArgs) -> Fallible<LlmLayer> {
    let calls = args.direct.provider.clone().into_iter().fold(CallLayer::new(), CallLayer::provider);
    Ok(LlmLayer::builder().calls(calls).limits(args.direct.limits()).retry(ClassifiedRetryLayer::batch()).build()?)
}

fn from_file(path: &Path, text: &str, rehearsing: bool) -> Fallible<(LlmLayer, Option<Ledger>)> {
    let leaves_a_trace = |key: &str| key == "ledger" || key == "state" || key.starts_with("redis");
    // A gateway may only observe, but a batch that did would send everything at once.
    let file = ConfigFile::parse_without(text, |key| key == "mode" || rehearsing && leaves_a_trace(key))?;
    let ledger = file.open_ledger()?;
    let layers = if rehearsing { file.layers } else { file.layers.state_by_default(config::state_beside(path)) };
    let mut builder = layers.into_builder()?.require_prices();
    if let Some(ledger) = &ledger {
        builder =
            builder.ledger(file.environment.iter().fold(LedgerLayer::new(ledger.clone()), LedgerLayer::environment));
    }
    if config::keys::<RetryKey>(text)?.retry.is_none() {
        builder = builder.retry(ClassifiedRetryLayer::batch());
    }
    let ledger = ledger.zip(file.ledger).map(|(lines, path)| Ledger { lines, path, environment: file.environment });
    Ok((builder.build()?, ledger))
}
