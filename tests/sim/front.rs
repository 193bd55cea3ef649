use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use tower::{Layer, ServiceExt, limit::ConcurrencyLimit, service_fn};
use tower_llm_limits::sim::{Fault, Simulator, Vendor};

use crate::{Answer, Call, MINUTE, chat, quick, streamed};

const WHOLE: &str = r#"{"text":"\"prompt_tokens\": 9999,","usage":{"prompt_tokens": 321,"completion_tokens":654}}"#;
const OPENING: &str = "data: {\"content\":\"\"}\r\n\r\ndata: {\"content\":\"Hi\"}\r\n\r\n";
const CLOSING: &str = "data: {\"content\":\"there\",\"usage\":{\"completion_tokens\":77}}\r\n\r\ndata: [DONE]\r\n\r\n";

/// Calls a server that sends `body` in chunks of `size`.
async fn through(simulator: &Simulator, call: Call, body: &str, size: usize) -> Answer {
    let kind = if body.starts_with("data:") { "text/event-stream" } else { "application/json" };
    let chunks: Vec<_> = body.as_bytes().chunks(size).map(Bytes::copy_from_slice).collect();
    let server = service_fn(move |_: Call| {
        let frames = stream::iter(chunks.clone().into_iter().map(Frame::data).map(Ok::<_, Infallible>));
        std::future::ready(Response::builder().header("content-type", kind).body(StreamBody::new(frames)))
    });
    let service = simulator.layer(ConcurrencyLimit::new(server, 1));
    Answer::read(tokio::spawn(service.oneshot(call)).await.unwrap().unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn the_servers_reply_passes_unchanged_and_its_usage_counts() {
    for size in [1, 7, 1000] {
        let simulator = quick(Vendor::OpenAi).rpm(5).usage_limit(300, 5000, MINUTE).build();
        let answer = through(&simulator, chat(10, 10), WHOLE, size).await;
        assert_eq!((answer.text().as_str(), answer.header("x-ratelimit-remaining-requests")), (WHOLE, "4"));
        assert_eq!((simulator.report().input_tokens(), simulator.report().output_tokens()), (321, 654));
        assert_eq!(through(&simulator, chat(10, 10), WHOLE, size).await.status, 429);
    }
}

#[tokio::test(start_paused = true)]
async fn faults_strike_a_real_stream_after_its_first_output() {
    let (events, call) = ([OPENING, CLOSING].concat(), || streamed("/v1/chat/completions"));
    for size in [1, 7, 1000] {
        let simulator = quick(Vendor::OpenAi).build();
        simulator.script([Fault::Cut, Fault::ErrorAfterOutput]);
        let cut = through(&simulator, call(), &events, size).await;
        assert_eq!((cut.text().as_str(), cut.broken), (OPENING, true));
        let failed = through(&simulator, call(), &events, size).await.text();
        assert!(failed.strip_prefix(OPENING).unwrap().starts_with("data: {\"error\""), "{failed}");
        assert_eq!(through(&simulator, call(), &events, size).await.text(), events);
        assert_eq!(simulator.report().output_tokens(), 77);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_path_reaches_the_server_and_costs_a_request() {
    let simulator = quick(Vendor::OpenAi).rpm(1).build();
    let models = || Request::get("/v1/models").body(Bytes::new().into()).unwrap();
    assert_eq!(through(&simulator, models(), "[]", 9).await.text(), "[]");
    assert_eq!(through(&simulator, models(), "[]", 9).await.status, 429);
}

#[tokio::test(start_paused = true)]
async fn a_servers_cache_reads_are_input_but_free_on_anthropic() {
    let anthropic = quick(Vendor::Anthropic).build();
    let usage = r#"{"usage":{"cache_read_input_tokens":300,"cache_creation_input_tokens":20,"input_tokens":1}}"#;
    through(&anthropic, chat(10, 10), usage, 7).await;
    assert_eq!((anthropic.report().input_tokens(), anthropic.report().tokens_charged()), (321, 21));
}
