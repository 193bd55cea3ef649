//! One `tracing` span for each call, named after the OpenTelemetry GenAI conventions (v1.41).

use tracing::Span;
use tracing::field::Empty;

use crate::provider::Provider;
use crate::terms::{Failure, FinalStatus, Record};
use crate::wire::Dialect;

pub(super) fn open() -> Span {
    tracing::info_span!(
        target: "tower_llm_limits",
        "gen_ai.call",
        otel.name = Empty,
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = Empty,
        gen_ai.provider.name = Empty,
        gen_ai.request.model = Empty,
        gen_ai.request.max_tokens = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        http.request.resend_count = Empty,
        error.type = Empty,
        llm_limits.request_id = Empty,
        llm_limits.route = Empty,
        llm_limits.queue_delay_ms = Empty,
    )
}

pub(super) fn close(
    span: &Span,
    record: &Record,
    dialect: Option<Dialect>,
    provider: Option<&Provider>,
    failure: Option<Failure>,
) {
    if span.is_disabled() {
        return;
    }
    let operation = dialect.map(|dialect| dialect.operation());
    let name: Vec<&str> = operation.into_iter().chain(record.model.as_deref()).collect();
    span.record("otel.name", (!name.is_empty()).then(|| name.join(" ")))
        .record("gen_ai.operation.name", operation)
        .record("gen_ai.provider.name", provider.map(Provider::otel_name))
        .record("gen_ai.request.model", record.model.as_deref())
        .record("gen_ai.request.max_tokens", record.max_output_tokens)
        .record("gen_ai.usage.input_tokens", record.actual_input_tokens)
        .record("gen_ai.usage.output_tokens", record.actual_output_tokens)
        .record("gen_ai.usage.cache_read.input_tokens", record.cached_input_tokens)
        .record("http.request.resend_count", record.attempt_count.checked_sub(1).filter(|&count| count > 0))
        .record("llm_limits.request_id", &*record.request_id)
        .record("llm_limits.route", record.route_final.as_deref())
        .record("llm_limits.queue_delay_ms", record.queue_delay_ms);
    let error = match record.final_status {
        FinalStatus::Success => return,
        FinalStatus::Cancelled => Some("cancelled"),
        _ => failure.map(|failure| failure.class.as_str()).or(record.refusal.map(|reason| reason.as_str())),
    };
    span.record("error.type", error).record("otel.status_code", "error");
}
