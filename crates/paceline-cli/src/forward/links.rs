//! The URLs in a response's `Location` and `Link`.

use http::header::{Entry, LINK, LOCATION};
use http::{HeaderMap, HeaderValue};

/// Replaces each for which `rewrite` has another.
pub fn rewrite_links(headers: &mut HeaderMap, rewrite: impl Fn(&str) -> Option<String>) {
    if !headers.keys().any(|name| name == LOCATION || name == LINK) {
        return;
    }
    for name in [LOCATION, LINK] {
        let Entry::Occupied(mut values) = headers.entry(&name) else { continue };
        for value in values.iter_mut() {
            let new = str::from_utf8(value.as_bytes()).ok().and_then(|text| match name {
                LINK => Some(rewrite_targets(text, &rewrite)),
                _ => rewrite(text),
            });
            if let Some(new) = new.and_then(|new| HeaderValue::try_from(new).ok()) {
                *value = new;
            }
        }
    }
}

/// Each `<target>` of a `Link`.
fn rewrite_targets(mut links: &str, rewrite: impl Fn(&str) -> Option<String>) -> String {
    let mut done = String::new();
    while let Some((before, (link, after))) =
        links.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?)))
    {
        let is_quoted = (done.matches('"').count() + before.matches('"').count()) % 2 == 1;
        let new = rewrite(link).filter(|_| !is_quoted);
        done += &format!("{before}<{}>", new.as_deref().unwrap_or(link));
        links = after;
    }
    done + links
}
