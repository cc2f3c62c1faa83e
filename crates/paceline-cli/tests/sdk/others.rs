//! The Node `openai` package, and curl.

use serde_json::{Value, json};

use crate::mock::{Reply, Seen};
use crate::replies::{openai_chat, openai_error, openai_stream};
use crate::run_program;

async fn node(kind: &str, script: impl FnMut(&[Seen]) -> Reply + Send + 'static) -> (Value, usize) {
    let calls = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/calls.js");
    let (output, seen) = run_program(&["node", calls, kind], script).await;
    (serde_json::from_str(&output).unwrap(), seen.len())
}

/// Pipes curl's output through `reader`, a shell command.
async fn curl(reader: &str, reply: fn() -> Reply) -> (String, usize) {
    let call = r#"curl -qsSN -H 'expect: 100-continue' --json '{"model":"test"}' "$OPENAI_BASE_URL/chat/completions""#;
    let (output, seen) =
        run_program(&["sh", "-c", &format!("{call} | {reader}")], after_a_refusal(reply)).await;
    (output, seen.len())
}

fn after_a_refusal(reply: fn() -> Reply) -> impl FnMut(&[Seen]) -> Reply + Send + 'static {
    move |seen| if seen.is_empty() { openai_error(429, "rate_limit_exceeded") } else { reply() }
}

#[tokio::test]
#[ignore = "needs `npm install`"]
async fn node_calls_and_streams_outlast_a_refusal() {
    assert_eq!(node("chat", after_a_refusal(openai_chat)).await, (json!({ "pong": 1 }), 2));
    let stream = after_a_refusal(|| openai_stream("po", "ng"));
    assert_eq!(node("stream", stream).await, (json!({ "po|ng": 1 }), 2));
}

#[tokio::test]
#[ignore = "needs `npm install`"]
async fn node_leaves_retrying_to_paceline_and_gets_the_apis_own_error() {
    let spent = node("chat", |_| openai_error(429, "insufficient_quota")).await;
    assert_eq!(spent, (json!({ "RateLimitError: insufficient_quota": 1 }), 1));
    let failing = node("chat", |_| openai_error(500, "api_error")).await;
    assert_eq!(failing, (json!({ "InternalServerError: api_error": 1 }), 5));
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_calls_and_streams_outlast_a_refusal() {
    let (output, sends) = curl("cat", openai_chat).await;
    assert!(output.contains("pong") && sends == 2, "{output}");

    let reader = r#"{ read -r first; echo "$first"; curl -qsS "$RELEASE_URL"; cat; }"#;
    let (output, sends) = curl(reader, || openai_stream("po", "ng")).await;
    assert!(output.contains(r#""po""#) && output.ends_with("[DONE]\n\n") && sends == 2, "{output}");
}
