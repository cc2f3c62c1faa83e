//! Token quotas. Calls ask not to wait, so that a 429 from the proxy shows what it has counted.

use http::{Request, Response};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::{Api, OK, Proxy, Step, header, problem, read_until, soon};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const JSON: &[(&str, &str)] = &[("content-type", "application/json")];
const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];

/// Its tokens come back too slowly to matter to a test.
async fn with_2000_tokens(api: &Api, provider: &str) -> Proxy {
    Proxy::start(&api.url(), &["--provider", provider, "--token-rate", "2000/100h"]).await
}

async fn post(proxy: &Proxy, path: &str, body: &str) -> Response<String> {
    proxy.send(Request::post(path).header("paceline-max-wait", "1s"), body).await
}

fn prompt(model: &str, tokens: usize) -> String {
    json!({ "messages": [{ "content": "abc ".repeat(tokens) }], "model": model }).to_string()
}

#[tokio::test]
async fn an_estimate_is_reserved_and_a_declared_cost_overrides_it() {
    let api = Api::start(&[OK]).await;
    let proxy = with_2000_tokens(&api, "openai").await;
    let body = r#"{"model":"m","max_tokens":1200}"#;
    assert_eq!(post(&proxy, CHAT, body).await.status(), 200);
    problem(&post(&proxy, CHAT, body).await, 429);
    let declared = Request::post(CHAT).header("paceline-cost", "700");
    assert_eq!(proxy.send(declared, body).await.status(), 200);
    assert_eq!(api.seen().len(), 2);
}

#[tokio::test]
async fn an_estimate_above_the_whole_quota_is_still_sent() {
    let api = Api::start(&[OK]).await;
    let proxy = with_2000_tokens(&api, "openai").await;
    assert_eq!(post(&proxy, CHAT, &prompt("m", 50_000)).await.status(), 200);
}

#[tokio::test]
async fn a_large_image_and_malformed_json_are_sent_as_they_are_and_cost_little() {
    let api = Api::start(&[OK]).await;
    let proxy = with_2000_tokens(&api, "openai").await;
    let url = format!("data:image/png;base64,{}", "A".repeat(1 << 20));
    let image = json!({ "messages": [{ "content": [{ "image_url": { "url": url } }] }] });
    let image = image.to_string();
    for body in [&image, r#"{"model": ]"#, "", &image] {
        assert_eq!(post(&proxy, CHAT, body).await.status(), 200);
        assert!(api.seen().last().unwrap().body() == body.as_bytes());
    }
}

#[tokio::test]
async fn reported_usage_is_refunded_only_where_the_provider_does() {
    let start = "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":10}}}\n\n";
    let gemini = "/v1beta/models/m:generateContent";
    for (provider, path, headers, reply, next_status) in [
        ("anthropic", MESSAGES, JSON, r#"{"usage":{"input_tokens":10}}"#, 200),
        ("anthropic", MESSAGES, EVENTS, start, 200),
        ("gemini", gemini, JSON, r#"{"usageMetadata":{"promptTokenCount":10}}"#, 200),
        ("openai", CHAT, JSON, r#"{"usage":{"total_tokens":10}}"#, 429),
    ] {
        let api = Api::start(&[Step::Reply(200, headers, reply)]).await;
        let proxy = with_2000_tokens(&api, provider).await;
        assert_eq!(post(&proxy, path, &prompt("m", 1500)).await.body(), reply);
        assert_eq!(post(&proxy, path, &prompt("m", 1500)).await.status(), next_status, "{reply}");
    }
}

#[tokio::test]
async fn usage_above_the_estimate_is_charged() {
    let api = Api::start(&[Step::Reply(200, JSON, r#"{"usage":{"total_tokens":1950}}"#)]).await;
    let proxy = with_2000_tokens(&api, "openai").await;
    assert_eq!(post(&proxy, CHAT, &prompt("m", 100)).await.status(), 200);
    problem(&post(&proxy, CHAT, &prompt("m", 100)).await, 429);
}

#[tokio::test]
async fn a_reported_token_quota_holds_only_what_does_not_fit_and_only_that_model() {
    let quota = &[
        ("x-ratelimit-limit-tokens", "10000"),
        ("x-ratelimit-remaining-tokens", "1000"),
        ("x-ratelimit-reset-tokens", "10h"),
    ];
    let api = Api::start(&[Step::Reply(200, quota, "ok")]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "openai"]).await;
    assert_eq!(post(&proxy, CHAT, &prompt("a", 10)).await.status(), 200);
    problem(&post(&proxy, CHAT, &prompt("a", 5000)).await, 429);
    assert_eq!(post(&proxy, CHAT, &prompt("a", 10)).await.status(), 200);
    assert_eq!(post(&proxy, CHAT, &prompt("b", 5000)).await.status(), 200);
}

#[tokio::test]
async fn a_model_under_a_long_wait_does_not_slow_the_next() {
    let api = Api::start(&[Step::Reply(429, &[("retry-after", "900")], ""), OK]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "anthropic"]).await;
    assert_eq!(post(&proxy, MESSAGES, &prompt("a", 1)).await.status(), 429);
    for _ in 0..20 {
        let reply = post(&proxy, MESSAGES, &prompt("b", 1)).await;
        assert_eq!((reply.status().as_u16(), header(&reply, "paceline-waited-ms")), (200, None));
    }
    problem(&post(&proxy, MESSAGES, &prompt("a", 1)).await, 429);
}

#[tokio::test]
async fn a_body_too_slow_to_wait_for_is_sent_on_and_arrives_whole() {
    let (listener, address) = crate::support::listen().await;
    let proxy = Proxy::start(&format!("http://{address}"), &["--provider", "openai"]).await;
    let head = format!("POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 13\r\n\r\n");
    let mut client = proxy.write(&format!("{head}{{\"model\"")).await;
    let (mut upstream, _) = soon(listener.accept()).await.unwrap();
    read_until(&mut upstream, "\r\n\r\n{\"model\"").await;
    client.write_all(b":\"m\"}").await.unwrap();
    assert_eq!(read_until(&mut upstream, "}").await, ":\"m\"}");
}

#[tokio::test]
async fn a_body_too_large_to_keep_arrives_whole() {
    let api = Api::start(&[OK]).await;
    let proxy = Proxy::start(&api.url(), &["--provider", "openai"]).await;
    let body = format!(r#"{{"input":"{}"}}"#, "abc ".repeat(9 << 20));
    assert_eq!(post(&proxy, "/v1/embeddings", &body).await.status(), 200);
    assert!(api.seen()[0].body() == body.as_bytes());
}
