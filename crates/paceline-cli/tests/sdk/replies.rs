//! What the OpenAI and Anthropic APIs send.

use serde_json::{Value, json};

use crate::mock::Reply;

pub fn openai_chat() -> Reply {
    let message = json!({ "role": "assistant", "content": "pong" });
    Reply::Json(200, json!({ "choices": [{ "index": 0, "message": message }] }))
}

pub fn openai_error(status: u16, kind: &str) -> Reply {
    Reply::Json(status, json!({ "error": { "message": "No.", "type": kind, "code": kind } }))
}

pub fn openai_stream(first: &str, last: &str) -> Reply {
    let chunk = |text: &str| {
        format!(
            "data: {}\n\n",
            json!({ "choices": [{ "index": 0, "delta": { "content": text } }] })
        )
    };
    Reply::Stream { start: chunk(first), end: chunk(last) + "data: [DONE]\n\n" }
}

fn anthropic_message(content: Value) -> Value {
    json!({
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "test",
        "content": content,
        "usage": { "input_tokens": 1, "output_tokens": 1 },
    })
}

pub fn anthropic_chat() -> Reply {
    Reply::Json(200, anthropic_message(json!([{ "type": "text", "text": "pong" }])))
}

pub fn anthropic_error(status: u16, kind: &str) -> Reply {
    Reply::Json(status, json!({ "type": "error", "error": { "type": kind, "message": "No." } }))
}

pub fn anthropic_stream(first: &str, last: &str) -> Reply {
    let event = |kind: &str, mut data: Value| {
        data["type"] = kind.into();
        format!("event: {kind}\ndata: {data}\n\n")
    };
    let delta = |text: &str| {
        let delta = json!({ "type": "text_delta", "text": text });
        event("content_block_delta", json!({ "index": 0, "delta": delta }))
    };
    let block = json!({ "type": "text", "text": "" });
    let start = [
        event("message_start", json!({ "message": anthropic_message(json!([])) })),
        event("content_block_start", json!({ "index": 0, "content_block": block })),
        delta(first),
    ];
    let end = [
        delta(last),
        event("content_block_stop", json!({ "index": 0 })),
        event("message_stop", json!({})),
    ];
    Reply::Stream { start: start.concat(), end: end.concat() }
}
