//! Estimates from requests, and usage from replies.

use std::io::Write;

use flate2::write::GzEncoder;
use http::HeaderMap;
use paceline_http::Provider::{self, Anthropic, Gemini, OpenAi};
use paceline_http::{Estimate, Repetition};
use proptest::prelude::*;
use serde_json::{Value, json};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const GENERATE: &str = "/v1beta/models/flash:generateContent";

fn estimate(provider: Provider, path: &str, body: &Value) -> Estimate {
    let body = body.to_string();
    provider.estimate(path, body.as_bytes(), Some(body.len() as u64)).unwrap()
}

#[test]
fn each_provider_is_estimated_as_it_charges() {
    let text = "Say \"hi\"\\ to them ".repeat(200);
    let messages = json!([{ "role": "user", "content": text }]);
    let tools = json!([{ "type": "function", "function": { "description": text } }]);
    let cases = [
        (OpenAi, CHAT, json!({ "messages": messages, "max_tokens": 10 }), 1050),
        (OpenAi, CHAT, json!({ "messages": messages, "max_tokens": 4000 }), 4000),
        (OpenAi, CHAT, json!({ "max_completion_tokens": 300.0, "n": 3 }), 900),
        (OpenAi, CHAT, json!({ "messages": messages, "tools": tools }), 2100),
        (OpenAi, "/v1/responses", json!({ "input": text, "max_output_tokens": null }), 1050),
        (OpenAi, "/v1/responses", json!({ "input": "hi", "max_output_tokens": 700 }), 700),
        (OpenAi, "/v1/embeddings", json!({ "input": [text, text] }), 2100),
        (OpenAi, "/v1/embeddings", json!({ "input": [vec![12345; 600]] }), 600),
        (Anthropic, MESSAGES, json!({ "messages": messages, "max_tokens": 64000 }), 1050),
        (Anthropic, "/v1/messages/count_tokens", json!({ "messages": messages }), 1),
        (Gemini, GENERATE, json!({ "contents": [{ "parts": [{ "text": text }] }] }), 1050),
    ];
    for (index, (provider, path, body, least)) in cases.into_iter().enumerate() {
        let tokens = estimate(provider, path, &body).tokens;
        assert!((least..=least + least / 100).contains(&tokens), "case {index}: {tokens}");
    }
}

#[test]
fn an_attachment_is_a_small_fixed_amount_but_pasted_text_is_not() {
    let encoded = "iVBORw0K+/".repeat(100_000);
    let url = format!("data:image/png;base64,{encoded}");
    let tokens = |provider, path, part: Value| {
        estimate(provider, path, &json!({ "messages": [{ "content": [part] }] })).tokens
    };
    for (provider, path, part) in [
        (OpenAi, CHAT, json!({ "image_url": { "url": url } })),
        (OpenAi, CHAT, json!({ "input_audio": { "data": encoded } })),
        (OpenAi, "/v1/responses", json!({ "image_url": url })),
        (OpenAi, "/v1/responses", json!({ "file_data": url })),
        (Anthropic, MESSAGES, json!({ "source": { "data": encoded } })),
        (Gemini, GENERATE, json!({ "inlineData": { "data": encoded } })),
    ] {
        assert!((250..1700).contains(&tokens(provider, path, part)), "{provider} {path}");
    }
    let document = json!({ "source": { "data": "some text ".repeat(100_000) } });
    assert!(tokens(Anthropic, MESSAGES, document) >= 250_000);
    assert!(tokens(OpenAi, CHAT, json!({ "text": encoded })) >= 250_000);
}

#[test]
fn the_model_comes_from_the_path_or_else_the_body() {
    let model = |provider, path, name| estimate(provider, path, &json!({ "model": name })).model;
    assert_ne!(model(OpenAi, CHAT, "a"), model(OpenAi, CHAT, "b"));
    assert_eq!(model(OpenAi, CHAT, "a"), model(OpenAi, "/v1/responses", "a"));
    let [one, two] = ["one", "two"].map(|name| format!("/openai/deployments/{name}/embeddings"));
    assert_ne!(model(OpenAi, &one, "a"), model(OpenAi, &two, "a"));
    assert_eq!(model(OpenAi, &one, "a"), model(OpenAi, &one, "b"));
    let flash = model(Gemini, GENERATE, "");
    assert_eq!(flash, model(Gemini, "/v1/models/flash:streamGenerateContent", ""));
    assert_ne!(flash, model(Gemini, "/v1/models/pro:generateContent", ""));
    assert_ne!(flash, model(Gemini, "/v1/models/flash:countTokens", ""));
}

#[test]
fn a_start_is_scaled_by_the_length_and_vouches_for_nothing() {
    let body = json!({ "input": "some text ".repeat(4000) }).to_string();
    let (start, length) = (&body.as_bytes()[..4000], Some(body.len() as u64));
    let estimate = OpenAi.estimate("/v1/embeddings", start, length).unwrap();
    assert!((9900..10_100).contains(&estimate.tokens), "{estimate:?}");
    assert_eq!(estimate.repetition, Repetition::Unknown);
}

#[test]
fn usage_is_found_however_the_reply_is_split_and_refunded_only_where_the_provider_does() {
    let anthropic = r#"data: {"usage":{"input_tokens":12,"cache_creation_input_tokens":300,
        "cache_read_input_tokens":9000}} data: {"text":"\"input_tokens\": 77777 "}"#;
    let gemini = r#"data: {"promptTokenCount": 41 } data: {"promptTokenCount": 42 }"#;
    for (provider, reply, charge) in [
        (Anthropic, anthropic, 312),
        (Anthropic, "{}", 1000),
        (Gemini, gemini, 42),
        (OpenAi, r#"{"usage":{"total_tokens":1234}}"#, 1234),
        (OpenAi, r#"{"usage":{"total_tokens":12}}"#, 1000),
    ] {
        for size in 1..=reply.len() {
            let mut usage = provider.usage(&HeaderMap::new()).unwrap();
            reply.as_bytes().chunks(size).for_each(|chunk| usage.read(chunk));
            assert_eq!(usage.charge(1000).tokens, charge, "{reply} in chunks of {size}");
        }
    }
}

#[test]
fn a_compressed_stream_shows_its_first_event_and_its_usage_before_it_ends() {
    let headers = crate::headers(&["content-encoding: gzip"]);
    let mut stream = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut send = |text: &str| {
        stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).unwrap();
        stream.get_ref().clone()
    };
    let start = send(r#"data: {"input_tokens":12,"cache_read_input_tokens":9000}"#);
    assert!(!paceline_http::has_first_event(&headers, &start));
    let start = send("\n\n");
    assert!(paceline_http::has_first_event(&headers, &start));
    let mut usage = Anthropic.usage(&headers).unwrap();
    start.chunks(7).for_each(|chunk| usage.read(chunk));
    let charge = usage.charge(1000);
    assert_eq!((charge.tokens, charge.cached), (12, Some(9000)));
}

#[test]
fn the_input_up_to_the_last_breakpoint_is_cacheable_in_the_providers_order() {
    let (text, mark) = ("word".repeat(1000), json!({ "type": "ephemeral" }));
    let (plain, marked) = (json!({ "text": text }), json!({ "cache_control": mark, "text": text }));
    let tools = json!([{ "name": "f", "description": text }]);
    for (body, thousands) in [
        (json!({ "messages": [{ "content": [plain] }], "system": [plain] }), 0),
        (json!({ "messages": [{ "content": [plain] }], "system": [marked, plain] }), 1),
        (json!({ "messages": [{ "content": [plain] }], "system": [marked], "tools": tools }), 2),
        (json!({ "messages": [{ "content": [marked, plain] }], "system": text }), 2),
        (json!({ "cache_control": mark, "messages": [{ "content": [plain, plain, plain] }] }), 3),
    ] {
        assert_eq!(estimate(Anthropic, MESSAGES, &body).cacheable / 1000, thousands);
        assert_eq!(estimate(OpenAi, CHAT, &body).cacheable, 0);
    }
}

proptest! {
    #[test]
    fn any_bytes_have_an_estimate(
        body in r#"\{(["\\{}\[\]:, ]|"tools"|"n":|"max_tokens":|1e99|-1|é){0,40}"#,
        length in any::<Option<u64>>(),
    ) {
        prop_assert!(OpenAi.estimate(CHAT, body.as_bytes(), length).unwrap().tokens >= 1);
    }
}
