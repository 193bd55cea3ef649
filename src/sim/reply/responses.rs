//! OpenAI's Responses.

use serde_json::{Value, json};

use super::{Reply, named_events};

const PREAMBLE_EVENTS: u64 = 4;

pub(super) fn whole(reply: &Reply<'_>) -> Value {
    let mut response = response(reply, reply.stop("completed", "incomplete"));
    response["output"] = json!([finished_item(reply)]);
    response["incomplete_details"] = reply.stop(Value::Null, json!({"reason": "max_output_tokens"}));
    response["usage"] = json!({
        "input_tokens": reply.input.total(),
        "input_tokens_details": {"cached_tokens": reply.input.read, "cache_write_tokens": reply.input.written},
        "output_tokens": reply.output(),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input.total() + reply.output(),
    });
    response
}

pub(super) fn preamble(reply: &Reply<'_>) -> Vec<u8> {
    let events = [
        json!({"type": "response.created", "response": response(reply, "in_progress")}),
        json!({"type": "response.in_progress", "response": response(reply, "in_progress")}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(reply, "in_progress", &[])}),
        in_part(reply, json!({"type": "response.content_part.added", "part": part("")})),
    ];
    numbered(0, events)
}

pub(super) fn delta(reply: &Reply<'_>, text: &str, sent: u64) -> Vec<u8> {
    let event = json!({"type": "response.output_text.delta", "delta": text, "logprobs": []});
    numbered(PREAMBLE_EVENTS + sent, [in_part(reply, event)])
}

pub(super) fn ending(reply: &Reply<'_>, sent: u64) -> Vec<u8> {
    let events = [
        in_part(reply, json!({"type": "response.output_text.done", "text": reply.text(), "logprobs": []})),
        in_part(reply, json!({"type": "response.content_part.done", "part": part(&reply.text())})),
        json!({"type": "response.output_item.done", "output_index": 0, "item": finished_item(reply)}),
        json!({"type": reply.stop("response.completed", "response.incomplete"), "response": whole(reply)}),
    ];
    numbered(PREAMBLE_EVENTS + sent, events)
}

pub(super) fn error(reply: &Reply<'_>, sent: u64) -> Vec<u8> {
    let mut failed = response(reply, "failed");
    failed["error"] = json!({"code": "server_error", "message": "The server had an error."});
    numbered(PREAMBLE_EVENTS + sent, [json!({"type": "response.failed", "response": failed})])
}

fn response(reply: &Reply<'_>, status: &str) -> Value {
    json!({
        "id": format!("resp_sim{}", reply.id),
        "object": "response",
        "created_at": reply.created,
        "status": status,
        "error": null,
        "incomplete_details": null,
        "instructions": null,
        "max_output_tokens": reply.call.cap,
        "model": reply.call.model,
        "output": [],
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
        "metadata": {},
        "usage": null,
    })
}

fn finished_item(reply: &Reply<'_>) -> Value {
    item(reply, reply.stop("completed", "incomplete"), &[part(&reply.text())])
}

fn item(reply: &Reply<'_>, status: &str, content: &[Value]) -> Value {
    json!({"id": item_id(reply), "type": "message", "role": "assistant", "status": status, "content": content})
}

fn item_id(reply: &Reply<'_>) -> Value {
    json!(format!("msg_sim{}", reply.id))
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn in_part(reply: &Reply<'_>, mut event: Value) -> Value {
    event["item_id"] = item_id(reply);
    event["output_index"] = json!(0);
    event["content_index"] = json!(0);
    event
}

fn numbered(first: u64, events: impl IntoIterator<Item = Value>) -> Vec<u8> {
    named_events(events.into_iter().zip(first..).map(|(mut event, number)| {
        event["sequence_number"] = json!(number);
        event
    }))
}
