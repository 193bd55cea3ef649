//! How each vendor words a denial.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Response};
use serde_json::{Value, json};

use super::headers::{finish, go_duration, set};
use crate::sim::Fault::*;
use crate::sim::account::seconds;
use crate::sim::meter::{Denial, Figures, Origin};
use crate::sim::request::Api;
use crate::sim::settings::SimSettings;
use crate::sim::{SimBody, Vendor};

/// The error response, and the wait that it asks for.
pub(in crate::sim) fn response(
    settings: &SimSettings,
    denial: &Denial,
    api: Api,
    model: &str,
    headers: HeaderMap,
    now: SystemTime,
) -> (Response<SimBody>, Option<Duration>) {
    let millis = denial.wait.map(|wait| seconds(wait).as_micros().div_ceil(1000).max(1) as u64);
    let mut wording = Wording { denial, model, millis, headers, hint: None };
    let (status, body) = match settings.vendor {
        Vendor::OpenAi => wording.openai(),
        Vendor::Azure => wording.azure(),
        Vendor::Anthropic => wording.anthropic(),
        Vendor::Gemini => wording.gemini(api),
        Vendor::Bedrock => wording.bedrock(),
        Vendor::Silent => wording.silent(),
    };
    if denial.origin == Origin::UsageLimit && wording.hint.is_none() {
        wording.retry_after();
    }
    let custom = settings.usage_limit_body.clone().filter(|_| denial.origin == Origin::UsageLimit);
    let body = SimBody::whole(custom.unwrap_or_else(|| body.to_string().into()));
    (finish(status, "application/json", wording.headers, now, body), wording.hint)
}

struct Wording<'a> {
    denial: &'a Denial,
    model: &'a str,
    /// The true wait, rounded up.
    millis: Option<u64>,
    headers: HeaderMap,
    /// The wait as the caller is told it.
    hint: Option<Duration>,
}

impl Wording<'_> {
    fn retry_after(&mut self) {
        if let Some(whole) = self.millis.map(|millis| millis.div_ceil(1000)) {
            set(&mut self.headers, "retry-after", whole);
            self.hint = Some(Duration::from_secs(whole));
        }
    }

    /// What was wrong with the request, or `usual` for an injected fault.
    fn detail(&self, usual: &str) -> String {
        (if let Origin::Unreadable(why) = self.denial.origin { why } else { usual }).to_owned()
    }

    fn openai(&mut self) -> (u16, Value) {
        let (model, fault, figures) = (self.model, self.denial.fault, self.denial.figures);
        let limited = |kind, unit: &str| {
            let figures = figures.map_or_else(String::new, |Figures { limit, used, requested }| {
                format!(": Limit {limit}, Used {used}, Requested {requested}")
            });
            let wait =
                self.millis.map_or_else(String::new, |wait| format!(" Please try again in {}.", go_duration(wait)));
            let text =
                format!("Rate limit reached for {model} in organization org-sim on {kind} per {unit}{figures}.{wait}");
            (429, kind, Some("rate_limit_exceeded"), text)
        };
        let invalid = |status, code, text| (status, "invalid_request_error", code, self.detail(text));
        let (status, kind, code, message) = match fault {
            RateRequests => limited("requests", "min (RPM)"),
            RateTokens | RateOutputTokens => limited("tokens", "min (TPM)"),
            DailyRequests => limited("requests", "day (RPD)"),
            DailyTokens => limited("tokens", "day (TPD)"),
            TooLarge => {
                let sizes =
                    figures.map_or_else(String::new, |it| format!(": Limit {}, Requested {}", it.limit, it.requested));
                let text =
                    format!("Request too large for {model} in organization org-sim on tokens per min (TPM){sizes}.");
                (429, "tokens", Some("rate_limit_exceeded"), text)
            }
            RateUnknown => (429, "rate_limit_error", None, "Too many requests.".into()),
            Concurrency => (429, "rate_limit_error", None, "Too many concurrent requests.".into()),
            Acceleration => (429, "rate_limit_error", Some("slow_down"), "Slow down.".into()),
            Billing if self.denial.origin == Origin::SpendCap => {
                (429, "insufficient_quota", Some("organization_spend_limit_exceeded"), "Spend limit reached.".into())
            }
            Billing => (429, "insufficient_quota", Some("insufficient_quota"), QUOTA_EXCEEDED.into()),
            Auth => invalid(401, Some("invalid_api_key"), "Incorrect API key provided."),
            InvalidRequest => invalid(400, None, "Invalid request."),
            ContextLength => invalid(400, Some("context_length_exceeded"), "Your input exceeds the context window."),
            NotFound => invalid(404, Some("model_not_found"), "The model does not exist."),
            Overloaded => (503, "service_unavailable_error", Some("server_is_overloaded"), "Overloaded.".into()),
            FlexUnavailable => (429, "resource_unavailable", Some("flex_unavailable"), NO_FLEX_CAPACITY.into()),
            FlexUnsupported => invalid(400, None, NO_FLEX_TIER),
            Unavailable => (503, "server_error", None, "Service unavailable.".into()),
            _ => (500, "server_error", None, "The server had an error.".into()),
        };
        if fault != TooLarge {
            self.retry_after();
        }
        (status, json!({"error": {"message": message, "type": kind, "param": null, "code": code}}))
    }

    fn azure(&mut self) -> (u16, Value) {
        if matches!(self.denial.fault, DailyRequests | DailyTokens) {
            self.millis = Some(86_400_000);
        }
        let wait =
            self.millis.map_or_else(String::new, |ms| format!(" Please retry after {} seconds.", ms.div_ceil(1000)));
        let limited =
            |kind| (429, "429", format!("Requests have exceeded {kind} limit of your current S0 pricing tier.{wait}"));
        let (status, code, message) = match self.denial.fault {
            RateRequests | DailyRequests => limited("call rate"),
            RateTokens | RateOutputTokens | DailyTokens | TooLarge => limited("token rate"),
            RateUnknown | Concurrency | Acceleration => (429, "RateLimitReached", "Rate limit is exceeded.".into()),
            Billing => (429, "insufficient_quota", QUOTA_EXCEEDED.into()),
            Auth => (401, "401", "Access denied due to invalid subscription key.".into()),
            InvalidRequest => (400, "BadRequest", self.detail("Invalid request.")),
            ContextLength => (400, "context_length_exceeded", "The maximum context length was exceeded.".into()),
            NotFound => (404, "DeploymentNotFound", self.detail("The deployment does not exist.")),
            Overloaded => (429, "NoCapacity", "The system is currently experiencing high demand.".into()),
            FlexUnavailable => (429, "429", NO_FLEX_CAPACITY.into()),
            FlexUnsupported => (400, "invalid_request_error", NO_FLEX_TIER.into()),
            Unavailable => (503, "ServiceUnavailable", "The service is temporarily unable to process requests.".into()),
            _ => (500, "InternalServerError", "The server had an error.".into()),
        };
        self.retry_after();
        if let Some(millis) = self.millis {
            set(&mut self.headers, "retry-after-ms", millis);
            self.hint = Some(Duration::from_millis(millis));
        }
        (status, json!({"error": {"code": code, "message": message}}))
    }

    fn anthropic(&mut self) -> (u16, Value) {
        let limit = self.denial.figures.map_or_else(String::new, |figures| thousands(figures.limit) + " ");
        let throttle = |text| (429, "rate_limit_error", text);
        let limited =
            |unit| throttle(format!("This request would exceed your organization's rate limit of {limit}{unit}."));
        let mut code = None;
        let (status, kind, message) = match self.denial.fault {
            RateRequests => limited("requests per minute"),
            RateTokens | TooLarge => limited("input tokens per minute"),
            RateOutputTokens => limited("output tokens per minute"),
            DailyRequests => limited("requests per day"),
            DailyTokens => limited("tokens per day"),
            RateUnknown => throttle("Error".into()),
            Concurrency => throttle("Number of concurrent connections has exceeded your rate limit.".into()),
            Acceleration => {
                code = Some("ramp_limit_exceeded");
                throttle(format!("Usage grew too fast for your rate limit of {limit}input tokens per minute."))
            }
            Billing if self.denial.origin == Origin::SpendCap => {
                code = Some("enforced_spend_limit_reached");
                throttle("You have reached your API usage limits.".into())
            }
            Billing => (400, "invalid_request_error", "Your credit balance is too low.".into()),
            Auth => (401, "authentication_error", "invalid x-api-key".into()),
            InvalidRequest | FlexUnavailable | FlexUnsupported => {
                (400, "invalid_request_error", self.detail("Invalid request."))
            }
            ContextLength => (400, "invalid_request_error", "prompt is too long".into()),
            NotFound => (404, "not_found_error", self.detail("The model does not exist.")),
            Overloaded => (529, "overloaded_error", "Overloaded".into()),
            Unavailable => (503, "api_error", "Service unavailable".into()),
            _ => (500, "api_error", "Internal server error".into()),
        };
        self.retry_after();
        if matches!(status, 400 | 401) {
            set(&mut self.headers, "x-should-retry", false);
        }
        let mut error = json!({"type": kind, "message": message});
        if let Some(code) = code {
            error["details"] = json!({"error_code": code});
        }
        let id = self.headers.get("request-id").and_then(|id| id.to_str().ok());
        (status, json!({"type": "error", "error": error, "request_id": id}))
    }

    fn gemini(&mut self, api: Api) -> (u16, Value) {
        let plain = |code: u16, status, message: &str| json!({"code": code, "message": message, "status": status});
        let error = match self.denial.fault {
            RateRequests => self.gemini_quota("requests", "GenerateRequestsPerMinutePerProjectPerModel"),
            DailyRequests => self.gemini_quota("requests", "GenerateRequestsPerDayPerProjectPerModel"),
            RateTokens | TooLarge => {
                self.gemini_quota("input_token_count", "GenerateContentInputTokensPerModelPerMinute")
            }
            DailyTokens => self.gemini_quota("input_token_count", "GenerateContentInputTokensPerModelPerDay"),
            RateOutputTokens | RateUnknown | Concurrency | Acceleration => {
                plain(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota).")
            }
            Billing => plain(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
            Auth => {
                let mut error = plain(400, "INVALID_ARGUMENT", "API key not valid.");
                error["details"] = json!([{"@type": rpc("ErrorInfo"), "reason": "API_KEY_INVALID"}]);
                error
            }
            InvalidRequest => plain(400, "INVALID_ARGUMENT", &self.detail("Request contains an invalid argument.")),
            ContextLength => plain(400, "INVALID_ARGUMENT", "The input token count exceeds the maximum allowed."),
            NotFound => plain(404, "NOT_FOUND", &self.detail("The model is not found.")),
            FlexUnsupported => plain(400, "INVALID_ARGUMENT", NO_FLEX_TIER),
            Overloaded | Unavailable | FlexUnavailable => plain(503, "UNAVAILABLE", "The model is overloaded."),
            _ => plain(500, "INTERNAL", "An internal error has occurred."),
        };
        let status = error["code"].as_u64().unwrap_or_default() as u16;
        (status, if api == Api::Chat { json!([{"error": error}]) } else { json!({"error": error}) })
    }

    fn gemini_quota(&mut self, metric: &str, id: &str) -> Value {
        let metric = format!("generativelanguage.googleapis.com/generate_content_paid_tier_{metric}");
        let mut message = QUOTA_EXCEEDED.to_owned();
        let mut violation = json!({"quotaMetric": metric, "quotaId": id, "quotaDimensions": {"model": self.model}});
        if let Some(Figures { limit, .. }) = self.denial.figures {
            message += &format!("\n* Quota exceeded for metric: {metric}, limit: {limit}, model: {}", self.model);
            violation["quotaValue"] = json!(limit.to_string());
        }
        let mut details = vec![json!({"@type": rpc("QuotaFailure"), "violations": [violation]})];
        if let Some(millis) = self.millis {
            message += &format!("\nPlease retry in {}s.", millis as f64 / 1000.0);
            // Rounded down, as Gemini does.
            details.push(json!({"@type": rpc("RetryInfo"), "retryDelay": format!("{}s", millis / 1000)}));
            self.hint = Some(Duration::from_millis(millis));
        }
        json!({"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details})
    }

    fn bedrock(&mut self) -> (u16, Value) {
        let throttle = |what| (429, "Throttling", format!("Too many {what}, please wait before trying again."));
        let (status, name, message) = match self.denial.fault {
            RateRequests | RateUnknown | Concurrency | Acceleration => throttle("requests"),
            RateTokens | RateOutputTokens | TooLarge => throttle("tokens"),
            DailyRequests => throttle("requests per day"),
            DailyTokens => throttle("tokens per day"),
            Billing => (403, "AccessDenied", "Model access is denied due to INVALID_PAYMENT_INSTRUMENT.".into()),
            Auth => (403, "UnrecognizedClient", "The security token included in the request is invalid.".into()),
            InvalidRequest | FlexUnsupported => (400, "Validation", self.detail("Malformed input request.")),
            ContextLength => (400, "Validation", "Input is too long for requested model.".into()),
            NotFound => (404, "ResourceNotFound", self.detail("The model was not found.")),
            Overloaded | Unavailable | FlexUnavailable => {
                (503, "ServiceUnavailable", "Unable to process the request.".into())
            }
            _ => (500, "InternalServer", "The server had an error.".into()),
        };
        let kind = format!("{name}Exception:http://internal.amazon.com/coral/com.amazon.bedrock/");
        set(&mut self.headers, "x-amzn-errortype", kind);
        (status, json!({"message": message}))
    }

    fn silent(&self) -> (u16, Value) {
        let (status, message) = match self.denial.fault {
            RateRequests | RateTokens | RateOutputTokens | RateUnknown | Concurrency | Acceleration | DailyRequests
            | DailyTokens | TooLarge => (429, "Too many requests."),
            Billing => (402, "Payment required."),
            Auth => (401, "Unauthorized."),
            InvalidRequest | ContextLength | FlexUnsupported => (400, "Bad request."),
            NotFound => (404, "Not found."),
            Overloaded | Unavailable | FlexUnavailable => (503, "Service unavailable."),
            _ => (500, "Internal server error."),
        };
        (status, json!({"error": {"message": self.detail(message)}}))
    }
}

/// OpenAI's billing error, and the opening of Gemini's ordinary throttle.
const QUOTA_EXCEEDED: &str = "You exceeded your current quota, please check your plan and billing details.";
const NO_FLEX_CAPACITY: &str = "Resource unavailable. Try again later.";
const NO_FLEX_TIER: &str = "Flex is not available for this model.";

fn rpc(name: &str) -> String {
    format!("type.googleapis.com/google.rpc.{name}")
}

pub(in crate::sim) fn thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1000), number % 1000) }
}
