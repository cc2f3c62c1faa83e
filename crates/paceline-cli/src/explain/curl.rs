//! Finds the final reply in the output of `curl -i`.

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::USAGE;

/// Far more than any server's own limits.
const HEAD_LIMIT: usize = 256 * 1024;
const MOST_HEADERS: usize = 1024;
/// curl follows at most 50 redirects, each perhaps with a CONNECT and a 100 Continue.
const MOST_HEADS: usize = 200;

pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

impl Head {
    /// Whether curl prints this head alone and then another, as it does for 100 Continue, a
    /// proxy's CONNECT, a challenge and a redirect.
    fn can_lead(&self) -> bool {
        let has_body = match self.headers.get("content-length") {
            Some(length) => length != "0",
            None => self.headers.contains_key("content-type"),
        };
        !has_body || matches!(self.status.as_u16(), 300..=399 | 401 | 407)
    }
}

pub fn final_reply(input: &[u8]) -> Result<(Head, &[u8])> {
    let mut rest = input.trim_ascii_start();
    ensure!(!rest.is_empty(), "stdin is empty; {USAGE}");
    ensure!(rest.starts_with(b"HTTP/"), "stdin does not start with an HTTP status line; {USAGE}");
    for _ in 0..MOST_HEADS {
        let (head, body) = split_head(rest)?;
        // An interim head is never the answer, so what follows it must read as a reply.
        let is_interim =
            head.status.is_informational() && head.status != StatusCode::SWITCHING_PROTOCOLS;
        if is_interim {
            ensure!(
                body.starts_with(b"HTTP/"),
                "no HTTP status line follows the interim {}",
                head.status
            );
        } else if !(head.can_lead() && body.starts_with(b"HTTP/")) {
            return Ok((head, body));
        }
        rest = body;
    }
    bail!("stdin holds more than {MOST_HEADS} replies; give one")
}

fn split_head(input: &[u8]) -> Result<(Head, &[u8])> {
    // curl prints HTTP/2 and HTTP/3 in HTTP/1's layout, and a pasted head may lack its blank line.
    const VERSION: &[u8] = b"HTTP/1.1";
    let rest = &input[input.iter().position(u8::is_ascii_whitespace).unwrap_or(input.len())..];
    let ending: &[u8] = if rest.len() > HEAD_LIMIT { b"" } else { b"\n\n" };
    let text = [VERSION, &rest[..rest.len().min(HEAD_LIMIT)], ending].concat();

    let mut slots = vec![httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut parsed = httparse::Response::new(&mut slots);
    let outcome = httparse::ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response(&mut parsed, &text)
        .context("stdin is not a well-formed HTTP reply")?;
    let httparse::Status::Complete(length) = outcome else {
        bail!("the reply's headers are longer than {} KiB", HEAD_LIMIT / 1024);
    };

    let mut headers = HeaderMap::new();
    for header in parsed.headers.iter() {
        let lines: Vec<_> = header.value.split(|b| *b == b'\n').map(<[u8]>::trim_ascii).collect();
        let value = HeaderValue::from_bytes(&lines.join(&b' '))?;
        headers.append(HeaderName::from_bytes(header.name.as_bytes())?, value);
    }
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
    Ok((Head { status, headers }, rest.get(length - VERSION.len()..).unwrap_or_default()))
}
