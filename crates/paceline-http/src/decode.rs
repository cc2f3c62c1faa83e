//! Undoes `Content-Encoding`, with bounded output.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use ruzstd::decoding::StreamingDecoder;

use crate::fields;

/// The most bytes of a body that a caller should buffer for [`Provider::read`], and the most
/// that are decompressed. Error bodies are far smaller.
///
/// [`Provider::read`]: crate::Provider::read
pub const BODY_LIMIT: usize = 64 * 1024;

/// RFC 9659 caps the zstd window of HTTP content, and with it the decoder's memory.
const ZSTD_WINDOW_LIMIT: u64 = 8 * 1024 * 1024;
const BROTLI_BUFFER: usize = 4096;
/// Real replies have one coding, or two behind a careless proxy.
const MOST_CODINGS: usize = 2;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// As much of the content as can be decoded, up to `limit` bytes of each coding's output.
pub(crate) fn content<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Cow<'a, [u8]> {
    let codings: Vec<_> = fields::values(headers, "content-encoding").take(MOST_CODINGS).collect();
    let mut content = Cow::Borrowed(body);
    for coding in codings.into_iter().rev() {
        // Clients that decompress often leave the header in place; the bytes then stand as they are.
        if let Some(decoded) = decode(coding, &content, limit) {
            content = Cow::Owned(decoded);
        }
    }
    content
}

/// The content without a byte order mark or leading space.
pub(crate) fn trimmed(content: &[u8]) -> &[u8] {
    content.strip_prefix(BYTE_ORDER_MARK).unwrap_or(content).trim_ascii_start()
}

fn decode(coding: &str, bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
    let drain = |decoder: &mut dyn Read| {
        let mut output = Vec::new();
        // A body that was cut short ends in an error, and what came before it is still good.
        let _ = decoder.take(limit as u64).read_to_end(&mut output);
        (!output.is_empty()).then_some(output)
    };
    // Raw deflate and brotli have no magic number, and would make noise of plain text.
    let is_text = || {
        str::from_utf8(bytes).is_ok_and(|text| {
            text.bytes().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
        })
    };
    match coding.to_ascii_lowercase().as_str() {
        "gzip" | "x-gzip" => drain(&mut MultiGzDecoder::new(bytes)),
        "deflate" if !is_text() => {
            drain(&mut ZlibDecoder::new(bytes)).or_else(|| drain(&mut DeflateDecoder::new(bytes)))
        }
        "br" if !is_text() => {
            drain(&mut brotli_decompressor::Decompressor::new(bytes, BROTLI_BUFFER))
        }
        "zstd" => {
            drain(&mut StreamingDecoder::new_with_max_window_size(bytes, ZSTD_WINDOW_LIMIT).ok()?)
        }
        _ => None,
    }
}
