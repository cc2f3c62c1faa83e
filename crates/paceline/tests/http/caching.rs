//! Anthropic's quotas, of which cached input takes nothing.

use std::time::Duration;

use http::Request;
use paceline::http::Provider;
use serde_json::json;
use tokio::time::Instant;

use crate::script::*;

/// 50,000 tokens for the cache, and a few more.
fn cached_prompt() -> Request<TestBody> {
    let system =
        json!([{ "text": "word".repeat(50_000), "cache_control": { "type": "ephemeral" } }]);
    let body = json!({ "model": "m", "system": system, "messages": [{ "content": "hi" }] });
    post("http://127.0.0.1/v1/messages", full(body.to_string()))
}

fn usage(written: u64, read: u64) -> TestBody {
    let usage = json!({
        "input_tokens": 5, "cache_creation_input_tokens": written, "cache_read_input_tokens": read,
    });
    full(json!({ "usage": usage }).to_string())
}

async fn seconds_for(script: &Script, calls: usize) -> Duration {
    let start = Instant::now();
    for _ in 0..calls {
        read(script.send(cached_prompt()).await.unwrap().into_body()).await;
    }
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn neither_cached_input_nor_the_outputs_quota_holds_a_call_back() {
    let script = Script::answering(preset("api.anthropic.com"), |_| {
        let headers = [
            ("anthropic-ratelimit-input-tokens-limit", "100000"),
            ("anthropic-ratelimit-input-tokens-remaining", "49000"),
            ("anthropic-ratelimit-input-tokens-reset", "30s"),
            ("anthropic-ratelimit-output-tokens-limit", "8000"),
            ("anthropic-ratelimit-output-tokens-remaining", "0"),
            ("anthropic-ratelimit-output-tokens-reset", "59s"),
            ("anthropic-ratelimit-tokens-limit", "8000"),
            ("anthropic-ratelimit-tokens-remaining", "0"),
            ("anthropic-ratelimit-tokens-reset", "59s"),
        ];
        reply(200, &headers, usage(0, 50_000))
    });
    assert_eq!(seconds_for(&script, 100).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_ceiling_reserves_a_cacheable_prompt_in_full_until_replies_show_hits() {
    for (written, read, is_held) in [(50_000, 0, true), (0, 50_000, false)] {
        let layer = layer_with(&[("cost_rate", "100000/min"), ("max_wait", "1h")]);
        let layer = layer.provider(Provider::Anthropic);
        let script = Script::answering(layer, move |_| reply(200, &[], usage(written, read)));
        let three_at_once = async || {
            let (start, send) = (Instant::now(), || script.send(cached_prompt()));
            let _unread = tokio::join!(send(), send(), send());
            start.elapsed()
        };
        assert!(three_at_once().await >= secs(30));
        seconds_for(&script, 30).await;
        assert_eq!(three_at_once().await >= secs(30), is_held);
    }
}
