//! Headers that describe one connection and must not cross to the next (RFC 9110, 7.6.1).

use http::header::{self, CONNECTION, CONTENT_LENGTH, HeaderName, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};

static HOP_BY_HOP: [HeaderName; 8] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    TRANSFER_ENCODING,
    header::UPGRADE,
];

/// Removes the headers of one connection, and those that its `Connection` names.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    // Most messages have none, or only `Connection: keep-alive`, and one scan costs less than a
    // lookup of each.
    let mut found = headers.iter().filter(|(name, _)| HOP_BY_HOP.contains(name));
    let Some((name, value)) = found.next() else { return };
    if name == CONNECTION && value == "keep-alive" && found.next().is_none() {
        headers.remove(CONNECTION);
        return;
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        // The length was overridden on this hop, and would misframe the body on the next.
        headers.remove(CONTENT_LENGTH);
    }
    // Trailers pass through, so a client's word that it takes them holds for the next hop too.
    let takes_trailers = lists_token(headers, header::TE, "trailers");
    let named: Vec<HeaderName> = tokens(headers, CONNECTION)
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
}

/// Whether a comma-separated header has this token, in any case.
pub fn lists_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token.as_bytes()))
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
