use super::*;
use crate::terms::Capability;

fn needs(facts: &RequestFacts) -> Vec<Capability> {
    Capability::ALL.into_iter().filter(|&capability| facts.needs.contains(capability)).collect()
}

#[test]
fn tools_that_the_caller_runs_leave_a_request_repeatable() {
    for (path, body) in [
        (CHAT, json!({"tools": [{"type": "function", "function": {"name": "mcp"}}]})),
        (CHAT, json!({"functions": [{"name": "f", "description": "d"}]})),
        (RESPONSES, json!({"tools": [{"type": "shell", "environment": {"type": "local"}}], "background": false})),
        (MESSAGES, json!({"tools": [{"name": "f", "input_schema": {}}, {"type": "bash_20250124"}], "mcp_servers": []})),
        (GEMINI, json!({"tools": [{"functionDeclarations": [{"name": "f"}], "codeExecution": null}]})),
        (
            CONVERSE,
            json!({"toolConfig": {"tools": [{"toolSpec": {"name": "f"}}, {"cachePoint": {"type": "default"}}]}}),
        ),
    ] {
        let facts = read(path, body.clone());
        assert!(facts.repeatable && !facts.pinned && !facts.hidden_input, "{body}");
        assert_eq!(needs(&facts), [Capability::Tools], "{body}");
    }
}

#[test]
fn work_done_at_the_provider_is_not_repeatable() {
    for (path, body) in [
        (RESPONSES, json!({"tools": [{"type": "mcp", "server_label": "mail"}]})),
        (RESPONSES, json!({"tools": [{"type": "a_tool_of_the_future"}]})),
        (RESPONSES, json!({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]})),
        (RESPONSES, json!({"background": true})),
        (CHAT, json!({"web_search_options": {}})),
        (MESSAGES, json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})),
        (MESSAGES, json!({"mcp_servers": [{"name": "mail"}]})),
        (GEMINI, json!({"tools": [{"functionDeclarations": [{"name": "f"}], "codeExecution": {}}]})),
        (GEMINI, json!({"tools": {"code_execution": {}}})),
        (CONVERSE, json!({"toolConfig": {"tools": [{"systemTool": {"name": "nova_code_interpreter"}}]}})),
    ] {
        let facts = read(path, body.clone());
        assert!(!facts.repeatable && !facts.pinned, "{body}");
    }
    assert!(!read(RESPONSES, json!({"conversation": "conv_1"})).repeatable);
}

#[test]
fn state_at_the_provider_pins_a_request() {
    let file = json!({"fileData": {"mimeType": "video/mp4", "fileUri": "gs://bucket/film"}});
    for (path, body, hidden_input) in [
        (RESPONSES, json!({"previous_response_id": "resp_1"}), true),
        (RESPONSES, json!({"conversation": {"id": "conv_1"}}), true),
        (RESPONSES, json!({"prompt": {"id": "pmpt_1"}}), true),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), true),
        (RESPONSES, json!({"input": [{"type": "reasoning", "encrypted_content": "abc"}]}), true),
        (RESPONSES, json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}), true),
        (CHAT, saying(json!([{"type": "file", "file": {"file_id": "file_1"}}])), true),
        (MESSAGES, json!({"container": "container_1"}), false),
        (MESSAGES, saying(json!([{"type": "thinking", "thinking": "Hm.", "signature": "abc"}])), false),
        (GEMINI, json!({"cachedContent": "cachedContents/1"}), true),
        (GEMINI, json!({"contents": [{"parts": [file]}]}), true),
        (GEMINI, json!({"contents": [{"parts": [{"text": "Hm.", "thoughtSignature": "abc"}]}]}), false),
        ("/model/amazon.titan-embed-text-v2/invoke", json!({"inputText": "Hello."}), false),
    ] {
        let facts = read(path, body.clone());
        assert_eq!((facts.pinned, facts.hidden_input), (true, hidden_input), "{body}");
    }
}

#[test]
fn words_in_the_callers_own_data_mean_nothing() {
    let lookalike = json!({"type": "image", "file_id": "1", "signature": "s", "cache_control": {"type": "ephemeral"}});
    let mut body =
        saying(json!([{"type": "tool_use", "name": "f", "input": lookalike}, {"type": "text", "text": "file_id"}]));
    body["tools"] = json!([{"name": "f", "input_schema": {"properties": {"vector_store_ids": lookalike}}}]);
    body["metadata"] = json!({"model": "other", "background": true});
    body["previous_response_id"] = Value::Null;
    let facts = read(MESSAGES, body);
    assert!(facts.repeatable && !facts.pinned && facts.cache_prefixes.is_empty());
    assert_eq!((facts.model.as_deref(), needs(&facts)), (Some("m"), vec![Capability::Tools]));
}

#[test]
fn only_a_schema_needs_structured_output() {
    let format = json!({"type": "json_schema", "schema": {"type": "object"}});
    for (path, body, needed) in [
        (CHAT, json!({"response_format": format}), true),
        (RESPONSES, json!({"text": {"format": format}}), true),
        (MESSAGES, json!({"output_config": {"format": format}}), true),
        (GEMINI, json!({"generationConfig": {"responseSchema": {"type": "OBJECT"}}}), true),
        (CONVERSE, json!({"outputConfig": {"textFormat": format}}), true),
        (OLLAMA, json!({"format": {"type": "object"}}), true),
        (CHAT, json!({"response_format": {"type": "json_object"}, "tools": []}), false),
        (MESSAGES, json!({"output_config": {"effort": "low"}}), false),
        (OLLAMA, json!({"format": "json"}), false),
    ] {
        let expected = Vec::from_iter(needed.then_some(Capability::JsonSchema));
        assert_eq!(needs(&read(path, body.clone())), expected, "{body}");
    }
}
