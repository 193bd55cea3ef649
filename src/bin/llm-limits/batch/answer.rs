//! What a call came to, and its line in the results, in the format that matches the request's.

use std::fmt;

use http::{Response, StatusCode};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tower_llm_limits::{CallReport, FailureClass, Record, Refusal, ResponseExt};

use super::requests::{CustomId, LineFormat, Request};

#[derive(Default)]
pub(super) struct LineAnswer {
    /// The status and the body, if there was a response.
    response: Option<(StatusCode, Box<RawValue>)>,
    pub(super) failure: Option<Cause>,
    pub(super) record: Record,
    /// Nothing shows that the failure is this line's own, so the next run sends it again.
    pub(super) is_excused: bool,
}

/// Why a call failed. It leaves out the provider's message, which may quote a prompt or a key.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Cause {
    name: String,
    detail: String,
    class: Option<FailureClass>,
    spares_others: bool,
}

impl Cause {
    #[cfg(test)]
    pub(super) fn rejection() -> Self {
        Self { class: Some(FailureClass::InvalidRequest), ..Self::default() }
    }

    /// Whether the provider would reject the same request again, if the fault is the request's.
    pub(super) fn is_a_rejection(&self) -> bool {
        use FailureClass::{ContentPolicy, ContextLength, InvalidRequest, NotFound, RequestTooLarge};
        matches!(self.class, Some(InvalidRequest | NotFound | ContentPolicy | ContextLength | RequestTooLarge))
    }

    /// A permission does not count, since it may be lacking for one model or prompt alone.
    pub(super) fn names_the_account(&self) -> bool {
        matches!(self.class, Some(FailureClass::Auth | FailureClass::Billing)) && !self.spares_others
    }

    /// Providers report a blocked account under any of these.
    pub(super) fn may_be_the_accounts(&self) -> bool {
        use FailureClass::{Billing, InvalidRequest, NotFound, Permission, Unrecognized};
        matches!(self.class, Some(Billing | InvalidRequest | NotFound | Permission | Unrecognized))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.detail)
    }
}

impl LineAnswer {
    pub(super) fn unanswered(error: &(dyn std::error::Error + 'static)) -> Self {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let detail = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Self { failure: Some(Cause { name: "transport".into(), detail, ..Cause::default() }), ..Self::default() }
    }

    pub(super) fn of(response: &Response<bytes::Bytes>) -> Self {
        let (status, report) = (response.status(), response.call_report());
        let record = report.map(CallReport::record).unwrap_or_default();
        let text = String::from_utf8_lossy(response.body());
        let json = on_one_line(&text);
        // A provider can report a failure inside a 200.
        let reported = report.and_then(CallReport::failure);
        let class = reported.map(|failure| failure.class());
        let spares_others = reported.is_some_and(|failure| failure.spares_other_requests());
        let failure = match (response.extensions().get::<Refusal>(), class) {
            (Some(refusal), _) => Some((refusal.reason().as_str(), refusal.to_string())),
            (None, Some(class)) => Some((class.as_str(), status_and_code(status, &text))),
            (None, None) if !status.is_success() => Some(("failed", status_and_code(status, &text))),
            (None, None) => json.is_none().then(|| ("not_json", status_and_code(status, &text))),
        };
        let failure = failure.map(|(name, detail)| Cause { name: name.into(), detail, class, spares_others });
        let body = json.or_else(|| to_raw_value(&text).ok()).unwrap_or_default();
        Self { response: Some((status, body)), failure, record, is_excused: false }
    }

    pub(super) fn result_line(&self, request: &Request) -> serde_json::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(&ResultLine {
            shape: self.shape(request)?,
            request_hash: format!("{:016x}", request.hash),
            permanent: !self.is_excused && self.failure.as_ref().is_some_and(Cause::is_a_rejection),
        })?;
        line.push(b'\n');
        Ok(line)
    }

    fn shape<'a>(&'a self, request: &'a Request) -> serde_json::Result<ResultShape<'a>> {
        let status = self.response.as_ref().map(|(status, _)| *status);
        let body = self.response.as_ref().map(|(_, body)| &**body);
        let failure = self.failure.as_ref();
        Ok(match &request.format {
            LineFormat::Bare => ResultShape::Bare {
                line: request.line,
                ok: failure.is_none(),
                status: status.map(|status| status.as_u16()),
                response: body,
                error: failure.map(|cause| if body.is_some() { &*cause.name } else { &*cause.detail }),
            },
            LineFormat::OpenAi { custom_id, .. } => ResultShape::OpenAi {
                id: format!("batch_req_{:032x}", fastrand::u128(..)),
                custom_id,
                response: status.zip(body).map(|(status, body)| OpenAiResponse {
                    status_code: status.as_u16(),
                    request_id: self.record.provider_request_id.as_deref().unwrap_or_default(),
                    body,
                }),
                // OpenAI fills this only for a failure that no HTTP status shows.
                error: failure
                    .filter(|_| status.is_none_or(|status| status.is_success()))
                    .map(|cause| json!({"code": cause.name, "message": cause.detail})),
            },
            LineFormat::Anthropic { custom_id } => {
                let result = match (failure, body) {
                    (None, message) => AnthropicResult::Succeeded { message },
                    (_, Some(body)) if has_error_object(body) => AnthropicResult::Errored { error: body.to_owned() },
                    (Some(cause), _) => {
                        let error =
                            json!({"type": "error", "error": {"type": "api_error", "message": cause.to_string()}});
                        AnthropicResult::Errored { error: to_raw_value(&error)? }
                    }
                };
                ResultShape::Anthropic { custom_id, result }
            }
        })
    }
}

#[derive(Serialize)]
struct ResultLine<'a> {
    #[serde(flatten)]
    shape: ResultShape<'a>,
    request_hash: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    permanent: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ResultShape<'a> {
    Bare { line: u64, ok: bool, status: Option<u16>, response: Option<&'a RawValue>, error: Option<&'a str> },
    OpenAi { id: String, custom_id: &'a CustomId, response: Option<OpenAiResponse<'a>>, error: Option<Value> },
    Anthropic { custom_id: &'a CustomId, result: AnthropicResult<'a> },
}

#[derive(Serialize)]
struct OpenAiResponse<'a> {
    status_code: u16,
    request_id: &'a str,
    body: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum AnthropicResult<'a> {
    Succeeded { message: Option<&'a RawValue> },
    Errored { error: Box<RawValue> },
}

/// In valid JSON a line break is never inside a string, so it can go, with its indentation. Every other byte stays.
fn on_one_line(text: &str) -> Option<Box<RawValue>> {
    let valid: &RawValue = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    RawValue::from_string(valid.get().split(['\r', '\n']).map(str::trim_ascii_start).collect()).ok()
}

fn has_error_object(body: &RawValue) -> bool {
    serde_json::from_str::<Value>(body.get()).is_ok_and(|body| body["error"].is_object())
}

/// Adds the names by which the provider describes the error, such as `model_not_found`.
fn status_and_code(status: StatusCode, body: &str) -> String {
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    let name = |key: &str| {
        let is_a_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.[]".contains(&byte));
        body["error"][key].as_str().filter(|name| (1..=64).contains(&name.len())).filter(is_a_name)
    };
    let names = ["code", "type", "status"].into_iter().find_map(name).into_iter().chain(name("param"));
    names.fold(format!("status {}", status.as_u16()), |text, name| format!("{text}, {name}"))
}
