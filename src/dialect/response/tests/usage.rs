//! Usage and request ids in whole responses.

use super::{judge, judge_as};
use crate::dialect::Dialect;
use crate::provider::Provider;
use crate::types::ServedTier;

/// Input, cached, cache write, output and reasoning. Unknown is -1.
fn counts(dialect: Dialect, headers: &[(&str, &str)], body: &str) -> Option<[i64; 5]> {
    let usage = judge_as(Some(dialect), &Provider::generic(), 200, headers, body.as_bytes()).usage?;
    let all = [usage.input(), usage.cached(), usage.cache_write(), usage.output(), usage.reasoning()];
    Some(all.map(|count| count.map_or(-1, |count| count as i64)))
}

#[test]
fn counts_mean_the_same_in_every_dialect() {
    for (dialect, body, expected) in [
        (
            Dialect::Chat,
            r#"{"usage":{"prompt_tokens":100,"completion_tokens":30,"total_tokens":130,
                "prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10},
                "completion_tokens_details":{"reasoning_tokens":20}}}"#,
            [100, 60, 10, 30, 20],
        ),
        (
            Dialect::Responses,
            r#"{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60},
                "output_tokens":30,"output_tokens_details":{"reasoning_tokens":20}}}"#,
            [100, 60, -1, 30, 20],
        ),
        (
            Dialect::Messages,
            r#"{"usage":{"input_tokens":30,"cache_read_input_tokens":60,"cache_creation_input_tokens":10,
                "output_tokens":30}}"#,
            [100, 60, 10, 30, -1],
        ),
        (
            Dialect::Gemini,
            r#"{"usageMetadata":{"promptTokenCount":90,"toolUsePromptTokenCount":10,"cachedContentTokenCount":60,
                "candidatesTokenCount":10,"thoughtsTokenCount":20}}"#,
            [100, 60, -1, 30, 20],
        ),
        (
            Dialect::BedrockConverse,
            r#"{"usage":{"inputTokens":30,"cacheReadInputTokens":60,"cacheReadInputTokenCount":60,
                "cacheWriteInputTokens":10,"outputTokens":30}}"#,
            [100, 60, 10, 30, -1],
        ),
        (Dialect::Ollama, r#"{"done":true,"eval_count":30}"#, [-1, -1, -1, 30, -1]),
        (Dialect::Embeddings, r#"{"data":[{"embedding":[0.5]}],"usage":{"total_tokens":100}}"#, [100, -1, -1, 0, -1]),
        (Dialect::Chat, r#"{"usage":{"prompt_tokens":100.0,"prompt_cache_hit_tokens":"60"}}"#, [100, 60, -1, -1, -1]),
    ] {
        assert_eq!(counts(dialect, &[], body), Some(expected), "{body}");
    }
}

#[test]
fn reasoning_that_only_the_total_shows_is_output() {
    let output = |more: &str| {
        let body = format!(r#"{{"usage":{{"prompt_tokens":100,"completion_tokens":10,"total_tokens":130{more}}}}}"#);
        counts(Dialect::Chat, &[], &body).unwrap()[3]
    };
    assert_eq!(output(""), 30);
    assert_eq!(output(r#","completion_tokens_details":{"reasoning_tokens":20},"cost_in_usd_ticks":7"#), 30);
    assert_eq!(output(r#","prompt_audio_seconds":2"#), 10);
}

#[test]
fn bedrock_invoke_reports_in_headers() {
    let headers = [
        ("x-amzn-bedrock-input-token-count", "40"),
        ("x-amzn-bedrock-cache-read-input-token-count", "60"),
        ("x-amzn-bedrock-output-token-count", "30"),
    ];
    assert_eq!(counts(Dialect::BedrockInvoke, &headers, r#"{"generation":"Hi"}"#), Some([100, 60, -1, 30, -1]));
}

#[test]
fn unknown_is_never_zero() {
    for body in [
        r#"{"choices":[]}"#,
        r#"{"usage":null}"#,
        r#"{"usage":{"prompt_tokens":-1,"completion_tokens":1e40}}"#,
        r#"{"usage":{"prompt_tokens":12"#,
        r#"{"choices":[{"message":{"content":"\"usage\":{\"prompt_tokens\":5}","usage":{"prompt_tokens":5}}}]}"#,
    ] {
        assert_eq!(counts(Dialect::Chat, &[], body), None, "{body}");
    }
}

#[test]
fn the_request_id_comes_from_a_header_or_else_the_body() {
    let id = |headers: &[(&str, &str)], body: &str| {
        let in_headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        crate::dialect::provider_request_id(&in_headers).or(judge(&Provider::generic(), 200, headers, body).request_id)
    };
    assert_eq!(id(&[("x-request-id", "proxy"), ("request-id", "own")], "").as_deref(), Some("own"));
    assert_eq!(id(&[], r#"{"responseId":"abc"}"#).as_deref(), Some("abc"));
    assert_eq!(id(&[], "{\"responseId\":\"two\nlines\"}"), None);
    assert_eq!(id(&[("x-request-id", &"x".repeat(257))], ""), None);
}

#[test]
fn a_zero_under_another_dialects_name_hides_nothing() {
    for usage in [
        r#"{"prompt_tokens":100,"completion_tokens":30,"input_tokens":0,"output_tokens":0}"#,
        r#"{"input_tokens":100,"output_tokens":30,"prompt_tokens":0,"completion_tokens":0}"#,
    ] {
        assert_eq!(counts(Dialect::Chat, &[], &format!(r#"{{"usage":{usage}}}"#)), Some([100, -1, -1, 30, -1]));
    }
}

#[test]
fn compaction_is_added_to_the_counts_that_leave_it_out() {
    let body = r#"{"usage":{"input_tokens":100,"output_tokens":30,"iterations":[
        {"type":"compaction","input_tokens":9000,"cache_read_input_tokens":500,"output_tokens":400},
        {"type":"message","input_tokens":100,"output_tokens":30}]}}"#;
    assert_eq!(counts(Dialect::Messages, &[], body), Some([9600, 500, -1, 430, -1]));
}

#[test]
fn the_served_tier_and_long_cache_writes_are_read_in_every_dialect() {
    use ServedTier::*;
    let creation = r#""cache_creation":{"ephemeral_5m_input_tokens":3,"ephemeral_1h_input_tokens":7}"#;
    let details = r#""cacheDetails":[{"ttl":"5m","inputTokens":3},{"ttl":"1h","inputTokens":7}]"#;
    for (body, tier, long) in [
        (r#"{"usage":{"prompt_tokens":1},"service_tier":"flex"}"#.to_owned(), Some(Flex), None),
        (r#"{"usage":{"prompt_tokens":1},"service_tier":"auto"}"#.to_owned(), None, None),
        (r#"{"usageMetadata":{"promptTokenCount":1,"trafficType":"ON_DEMAND_PRIORITY"}}"#.into(), Some(Priority), None),
        (r#"{"usage":{"input_tokens":1,"speed":"fast","service_tier":"standard"}}"#.to_owned(), Some(Fast), None),
        (format!(r#"{{"usage":{{"input_tokens":1,"service_tier":"standard",{creation}}}}}"#), Some(Standard), Some(7)),
        (
            format!(r#"{{"usage":{{"inputTokens":1,{details}}},"serviceTier":{{"type":"reserved"}}}}"#),
            Some(Reserved),
            Some(7),
        ),
    ] {
        let detail = judge(&Provider::generic(), 200, &[], &body).usage.unwrap().detail;
        assert_eq!((detail.tier, detail.long_cache_write), (tier, long), "{body}");
    }
}
