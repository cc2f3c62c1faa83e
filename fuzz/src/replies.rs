//! What a server sends: headers, error bodies, compressed bodies, event streams and usage.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue, StatusCode};
use paceline_core::{Class, Verdict};
use paceline_http::{Provider, Reply, has_first_event};
use serde_json::Value;

use crate::sources::harness::{BULK, Sim, always, options, secs};
use crate::{Message, Target, texts};

pub const TARGETS: &[Target] = &[
    Target { name: "reply", check: reply, seeds: cases },
    Target { name: "verdict", check: verdict, seeds: cases },
    Target { name: "compressed", check: compressed, seeds: compressed_seeds },
    Target { name: "stream", check: stream, seeds: || texts(STREAMS) },
];

pub const PROVIDERS: [Provider; 6] = {
    use Provider::*;
    [Generic, OpenAi, Anthropic, Gemini, GitHub, Stripe]
};

const STREAMS: [&str; 3] = [
    ": hi\r\n\r\nevent: error\r\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\r\n\r\n",
    "data: {\"usage\":{\"input_tokens\": 12,\"cache_creation_input_tokens\":3,\"output_tokens\":4}}\n\n",
    r#"{"usage":{"prompt_tokens":5,"total_tokens" : 17},"usageMetadata":{"promptTokenCount":9}}"#,
];

/// The replies of the ordinary tests.
pub fn cases() -> Vec<Vec<u8>> {
    let files = [
        include_str!("../../crates/paceline-http/tests/replies/cases.jsonl"),
        include_str!("../../crates/paceline-http/tests/replies/further.jsonl"),
    ];
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    texts(files.into_iter().flat_map(str::lines).map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let fields = case["headers"].as_array().into_iter().flatten();
        let fields = fields.map(|field| format!("{}: {}\n", text(&field[0]), text(&field[1])));
        format!("{}\n{}\n{}", case["status"], String::from_iter(fields), text(&case["body"]))
    }))
}

fn read(provider: Provider, message: &Message) -> Verdict {
    let status = message.first_line.parse().unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    let reply = Reply { status, headers: &message.headers, body: message.body, keyed: true };
    provider.peek("/graphql", status, &message.headers);
    let reading = provider.read(&reply, || SystemTime::UNIX_EPOCH + secs(1_798_891_200));
    assert_eq!(reading.verdict.wait.is_some(), reading.wait_source.is_some());
    assert!(status.as_u16() < 400 || reading.verdict.class != Class::Success);
    reading.verdict
}

fn reply(input: &[u8]) {
    let message = Message::new(input);
    PROVIDERS.into_iter().for_each(|provider| _ = read(provider, &message));
}

/// Whatever a reply says, a line that hears it again and again neither spins nor leaks.
fn verdict(input: &[u8]) {
    const CALLS: usize = 3;
    const MOST_SENDS: usize = 1_000;
    let verdict = read(PROVIDERS[input.len() % PROVIDERS.len()], &Message::new(input));
    let mut sim = Sim::new(&[BULK], always(verdict));
    sim.serve(move |_| (Duration::ZERO, verdict));
    (0..CALLS).for_each(|_| _ = sim.start_with(options(|call| call.cost = 100)));
    sim.run_while(|sim| sim.now() < secs(10) && sim.sends.len() < MOST_SENDS);
    assert!(sim.sends.len() < MOST_SENDS, "a hot loop on {verdict:?}");
    sim.shared.line.close(&sim.moment());
    sim.finish();
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compressed_seeds() -> Vec<Vec<u8>> {
    let body = br#"{"error":{"code":"insufficient_quota"}}"#;
    let length = body.len() as u8;
    // Each format's way to store bytes as they are.
    let deflate = [&[1, length, 0, !length, 0xff], &body[..]].concat();
    let zstd = [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, length, length << 3 | 1, 1, 0], &body[..]].concat();
    let brotli = [&[0x0b, (length - 1) >> 1, 0x80], &body[..], &[3]].concat();
    vec![body.to_vec(), gzip(body), gzip(&gzip(&[b' '; 100_000])), deflate, zstd, brotli]
}

/// Any bytes can claim any coding, and compression changes no verdict.
fn compressed(input: &[u8]) {
    let read_as = |coding, body| {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static(coding))]);
        read(Provider::OpenAi, &Message { first_line: "429", headers, body })
    };
    for coding in ["gzip, gzip", "deflate", "br", "zstd"] {
        read_as(coding, input);
    }
    if !input.is_empty() {
        assert_eq!(read_as("gzip", &gzip(input)), read_as("identity", input));
    }
}

/// An event that has arrived stays arrived, and usage does not depend on where chunks end.
fn stream(input: &[u8]) {
    let size = 1 + input.len() % 97;
    let has_event = |start| has_first_event(&HeaderMap::new(), start);
    assert!(!has_event(&input[..size.min(input.len())]) || has_event(input));
    for provider in PROVIDERS {
        let charge = |size| {
            let mut usage = provider.usage(&HeaderMap::new())?;
            input.chunks(size).for_each(|chunk| usage.read(chunk));
            Some(usage.charge(1))
        };
        // A member is looked for across chunks only if it has no more than some padding.
        if !input.windows(8).any(|run| run.iter().all(u8::is_ascii_whitespace)) {
            assert_eq!(charge(size), charge(usize::MAX));
        }
    }
}
