//! Each vendor's response headers.

use std::fmt::Display;
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::sim::account::seconds;
use crate::sim::meter::{Meters, SimGauge};
use crate::sim::vendor::Input;
use crate::sim::{SimBody, Vendor};

pub(super) fn set(headers: &mut HeaderMap, name: &str, value: impl Display) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.to_string())) {
        headers.insert(name, value);
    }
}

/// The limits as they stand when a call arrives. They are stale by the time that the caller reads them.
pub(in crate::sim) fn on_arrival(vendor: Vendor, meters: &Meters, id: u64, now: SystemTime) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let id_header = match vendor {
        Vendor::OpenAi | Vendor::Azure => {
            // Some OpenAI accounts see their daily bucket under the same names.
            let daily = meters.daily_requests.as_ref().filter(|_| vendor == Vendor::OpenAi);
            for (kind, gauge) in [("requests", daily.or(meters.requests.as_ref())), ("tokens", meters.tokens.as_ref())]
            {
                gauge.into_iter().for_each(|gauge| openai(&mut headers, vendor, kind, gauge));
            }
            "x-request-id"
        }
        Vendor::Anthropic => {
            let (input, output) = (meters.tokens.as_ref(), meters.output.as_ref());
            anthropic(&mut headers, "requests", &[meters.requests.as_ref()], now);
            anthropic(&mut headers, "input-tokens", &[input], now);
            anthropic(&mut headers, "output-tokens", &[output], now);
            anthropic(&mut headers, "tokens", &[input, output], now);
            "request-id"
        }
        Vendor::Bedrock => "x-amzn-requestid",
        Vendor::Gemini | Vendor::Silent => return headers,
    };
    set(&mut headers, id_header, format_args!("req_sim{id}"));
    headers
}

fn openai(headers: &mut HeaderMap, vendor: Vendor, kind: &str, gauge: &SimGauge) {
    set(headers, &format!("x-ratelimit-limit-{kind}"), gauge.limit());
    set(headers, &format!("x-ratelimit-remaining-{kind}"), gauge.remaining());
    let reset = format!("x-ratelimit-reset-{kind}");
    if vendor == Vendor::Azure {
        // Azure's reset follows what is used, and does not give away when its minute ends.
        set(headers, &reset, gauge.refill_time() as u64);
        set(headers, &format!("x-ratelimit-renewalperiod-{kind}"), 60);
    } else {
        set(headers, &reset, go_duration((gauge.refill_time() * 1000.0).round() as u64));
    }
}

/// States the sum of `gauges`, if they are all set.
fn anthropic(headers: &mut HeaderMap, kind: &str, gauges: &[Option<&SimGauge>], now: SystemTime) {
    let Some(gauges) = gauges.iter().copied().collect::<Option<Vec<_>>>() else { return };
    let sum = |read: fn(&SimGauge) -> u64| gauges.iter().copied().map(read).fold(0, u64::saturating_add);
    let unit = if kind == "requests" { 1 } else { 1000 };
    let full = now + seconds(gauges.iter().map(|gauge| gauge.refill_time()).fold(0.0, f64::max));
    let full = full.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let name = |field: &str| format!("anthropic-ratelimit-{kind}-{field}");
    set(headers, &name("limit"), sum(SimGauge::limit));
    set(headers, &name("remaining"), sum(SimGauge::remaining).saturating_add(unit / 2) / unit * unit);
    set(headers, &name("reset"), jiff::Timestamp::from_second(full).unwrap_or_default());
}

pub(in crate::sim) fn invoke_usage(headers: &mut HeaderMap, input: Input, output: u64) {
    let counts = [
        ("input", input.fresh),
        ("output", output),
        ("cache-read-input", input.read),
        ("cache-write-input", input.written),
    ];
    for (kind, count) in counts {
        set(headers, &format!("x-amzn-bedrock-{kind}-token-count"), count);
    }
}

pub(in crate::sim) fn finish(
    status: u16,
    content_type: &str,
    mut headers: HeaderMap,
    now: SystemTime,
    body: SimBody,
) -> Response<SimBody> {
    set(&mut headers, "content-type", content_type);
    set(&mut headers, "date", httpdate::fmt_http_date(now));
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    *response.headers_mut() = headers;
    response
}

/// As Go prints a duration: `0s`, `12ms`, `19.496s`, `6m0s`, `1h2m3s`.
pub(super) fn go_duration(millis: u64) -> String {
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, (millis % 60_000) as f64 / 1000.0);
    match millis {
        1..1000 => format!("{millis}ms"),
        0 | 1000..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}
