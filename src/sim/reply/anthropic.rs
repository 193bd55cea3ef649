//! Anthropic's Messages.

use serde_json::{Value, json};

use super::Reply;

pub(super) fn whole(reply: &Reply<'_>) -> Value {
    let content = json!([{"type": "text", "text": reply.text()}]);
    message(reply, content, Some(reply.stop("end_turn", "max_tokens")), reply.output())
}

pub(super) fn preamble(reply: &Reply<'_>) -> [Value; 3] {
    [
        json!({"type": "message_start", "message": message(reply, json!([]), None, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "ping"}),
    ]
}

pub(super) fn delta(text: &str) -> Value {
    json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
}

pub(super) fn ending(reply: &Reply<'_>) -> [Value; 3] {
    let delta = json!({"stop_reason": reply.stop("end_turn", "max_tokens"), "stop_sequence": null});
    [
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": delta, "usage": usage(reply, reply.output())}),
        json!({"type": "message_stop"}),
    ]
}

pub(super) fn error() -> Value {
    json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
}

fn message(reply: &Reply<'_>, content: Value, stop: Option<&str>, output: u64) -> Value {
    json!({
        "id": format!("msg_sim{}", reply.id),
        "type": "message",
        "role": "assistant",
        "model": reply.call.model,
        "content": content,
        "stop_reason": stop,
        "stop_sequence": null,
        "usage": usage(reply, output),
    })
}

fn usage(reply: &Reply<'_>, output: u64) -> Value {
    json!({
        "input_tokens": reply.input.fresh,
        "cache_creation_input_tokens": reply.input.written,
        "cache_read_input_tokens": reply.input.read,
        "output_tokens": output,
    })
}
