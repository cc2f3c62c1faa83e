use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use http::StatusCode;
use paceline_core::Class;
use paceline_http::{BODY_LIMIT, Peek, Provider, has_first_event};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::{headers, read};

const BILLING: &[u8] = br#"{"error":{"type":"insufficient_quota","message":"No credit is left."}}"#;

fn encodings(content: &[u8]) -> [(&'static str, Vec<u8>); 5] {
    let all = |encoder: &mut dyn Read| {
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).unwrap();
        bytes
    };
    [
        ("content-encoding: GZIP", all(&mut GzEncoder::new(content, Compression::fast()))),
        ("content-encoding: deflate", all(&mut ZlibEncoder::new(content, Compression::fast()))),
        ("content-encoding: deflate", all(&mut DeflateEncoder::new(content, Compression::fast()))),
        ("content-encoding: br", all(&mut brotli::CompressorReader::new(content, 4096, 4, 22))),
        ("content-encoding: zstd", compress_to_vec(content, CompressionLevel::Fastest)),
    ]
}

fn class(header: &str, body: &[u8]) -> Class {
    read(Provider::Generic, 429, &[header], body).verdict.class
}

#[test]
fn error_bodies_are_read_whether_or_not_they_are_still_compressed() {
    for (header, body) in encodings(BILLING) {
        assert_eq!(class(header, &body), Class::Permanent, "{header}");
        assert_eq!(class(header, BILLING), Class::Permanent, "{header}");
    }
}

#[test]
fn a_compressed_body_that_was_cut_is_read_as_far_as_it_goes() {
    let [(header, body), ..] = encodings(BILLING);
    assert_eq!(class(header, &body[..body.len() - 12]), Class::Permanent);
}

#[test]
fn decompression_stops_at_the_limit() {
    for (header, body) in encodings(&[&vec![b' '; BODY_LIMIT], BILLING].concat()) {
        assert_eq!(class(header, &body), Class::RateLimited, "{header}");
    }
}

#[test]
fn a_success_is_peeked_only_where_errors_hide() {
    let (json, stream) = ("content-type: application/json", "content-type: text/event-stream");
    for (provider, path, status, lines, peek) in [
        (Provider::Generic, "/a", 400, &[][..], Peek::Body),
        (Provider::Generic, "/graphql", 200, &[json], Peek::Nothing),
        (Provider::Generic, "/a", 200, &[stream], Peek::Nothing),
        (Provider::GitHub, "/api/graphql", 200, &[json], Peek::Body),
        (Provider::GitHub, "/user", 200, &[json], Peek::Nothing),
        (Provider::OpenAi, "/v1/chat/completions", 200, &[json], Peek::Body),
        (Provider::OpenAi, "/v1/embeddings", 200, &[json, "content-length: 99999"], Peek::Nothing),
        (Provider::OpenAi, "/v1/files/f/content", 200, &[json], Peek::Nothing),
        (Provider::Anthropic, "/v1/messages", 200, &[json], Peek::Nothing),
        (Provider::Anthropic, "/v1/messages", 200, &[stream], Peek::FirstEvent),
        (Provider::Gemini, "/a", 200, &[stream, "content-encoding: gzip"], Peek::FirstEvent),
        (Provider::Gemini, "/a", 200, &[stream, "content-encoding: zstd"], Peek::Nothing),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(provider.peek(path, status, &headers(lines)), peek, "{provider} {path}");
    }
}

#[test]
fn an_event_ends_at_a_blank_line_in_any_line_ending() {
    for whole in ["data: 1\n\n", "event: a\r\ndata: 1\r\n\r\n", "\u{feff}data:1\r\r"] {
        assert!(has_first_event(&headers(&[]), whole.as_bytes()), "{whole:?}");
    }
    for partial in ["", "data: 1\n", "data: 1\r\n", ": comment\n\n"] {
        assert!(!has_first_event(&headers(&[]), partial.as_bytes()), "{partial:?}");
    }
}
