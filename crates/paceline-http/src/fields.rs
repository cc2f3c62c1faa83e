//! Header values as text and as structured fields.

use http::HeaderMap;
use sfv::{FieldType, Item, List, ListEntry, Parser};

/// Each line of a header that is text, trimmed.
pub(crate) fn lines<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok()).map(str::trim)
}

pub(crate) fn first<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    lines(headers, name).next()
}

/// Each comma-separated value of a header, over all its lines.
pub(crate) fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    lines(headers, name).flat_map(|line| line.split(',')).map(str::trim)
}

/// A structured field, or `None` when it is absent or malformed.
pub(crate) fn structured<T: FieldType>(headers: &HeaderMap, name: &'static str) -> Option<T> {
    let lines: Vec<_> = lines(headers, name).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() { None } else { Parser::new(&lines.join(", ")).parse().ok() }
}

/// The items of a structured list.
pub(crate) fn items(headers: &HeaderMap, name: &'static str) -> Vec<Item> {
    let list: List = structured(headers, name).unwrap_or_default();
    let item = |entry| if let ListEntry::Item(item) = entry { Some(item) } else { None };
    list.into_iter().filter_map(item).collect()
}

/// The text of a string or a token.
pub(crate) fn word(item: &sfv::BareItem) -> Option<&str> {
    item.as_string().map(|s| s.as_str()).or_else(|| item.as_token().map(|t| t.as_str()))
}

/// Whether `Content-Type` names this type, in any case and with any parameters.
pub fn has_media_type(headers: &HeaderMap, wanted: &str) -> bool {
    let media_type = first(headers, "content-type").and_then(|value| value.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(wanted))
}
