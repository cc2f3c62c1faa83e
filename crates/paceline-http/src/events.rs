//! Splits a stream of server-sent events.

use http::HeaderMap;

use crate::{BODY_LIMIT, decode};

/// Whether `start`, in the `Content-Encoding` that `headers` name, holds a whole event. Comments
/// and `ping` events, which servers send to keep a connection open, do not count.
///
/// ```
/// # use paceline_http::has_first_event;
/// let headers = http::HeaderMap::new();
/// assert!(!has_first_event(&headers, b": waiting\n\ndata: {"));
/// assert!(has_first_event(&headers, b": waiting\n\ndata: {}\n\n"));
/// ```
pub fn has_first_event(headers: &HeaderMap, start: &[u8]) -> bool {
    let content = decode::content(headers, start, BODY_LIMIT);
    // No more would be decoded, however much more came.
    content.len() >= BODY_LIMIT || events(&content).next().is_some_and(|event| event.is_whole)
}

#[derive(Default)]
pub(crate) struct Event<'a> {
    pub name: &'a [u8],
    pub data: Vec<&'a [u8]>,
    /// False for a last event that no blank line has ended.
    pub is_whole: bool,
}

pub(crate) fn events(stream: &[u8]) -> impl Iterator<Item = Event<'_>> {
    let mut rest = decode::trimmed(stream);
    std::iter::from_fn(move || {
        let mut event = Event::default();
        while !rest.is_empty() {
            let end = memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
            let (line, ending) = rest.split_at(end);
            rest = ending.strip_prefix(b"\r\n").or(ending.get(1..)).unwrap_or_default();
            if let Some(data) = line.strip_prefix(b"data:") {
                event.data.push(data);
            } else if let Some(name) = line.strip_prefix(b"event:") {
                event.name = name.trim_ascii();
            } else if line.is_empty() && !event.data.is_empty() {
                return Some(Event { is_whole: true, ..event });
            } else if line.is_empty() {
                event.name = b"";
            }
        }
        (!event.data.is_empty()).then_some(event)
    })
    .filter(|event| event.name != b"ping")
}
