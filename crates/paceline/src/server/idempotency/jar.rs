//! A client with a cookie jar repeats a request with the cookies that its first reply set.

use bytes::Bytes;
use http::HeaderMap;
use http::header::{COOKIE, SET_COOKIE};
use http::request::Parts;

use super::IdempotencyLayer;
use super::identity::{Caller, Identity, cookies};

/// A keyed request as it came.
pub(super) struct Sent {
    pub head: Parts,
    pub body: Bytes,
}

impl Sent {
    /// What its repeat will be, if `reply` sets cookies.
    pub fn after(&self, reply: &HeaderMap, layer: &IdempotencyLayer) -> Option<Identity> {
        let (set, mut jar) = (set_by(reply)?, cookies(&self.head.headers));
        jar.retain(|old| !set.iter().any(|new| name(new) == name(old)));
        jar.extend(set.into_iter().filter(|new| !new.ends_with(b"=")));
        self.with_cookies(jar, layer)
    }

    /// What it would be without the cookies that `reply` set.
    pub fn before(&self, reply: &HeaderMap, layer: &IdempotencyLayer) -> Option<Identity> {
        let (set, mut jar) = (set_by(reply)?, cookies(&self.head.headers));
        jar.retain(|cookie| !set.contains(cookie));
        self.with_cookies(jar, layer)
    }

    fn with_cookies(&self, jar: Vec<&[u8]>, layer: &IdempotencyLayer) -> Option<Identity> {
        let mut head = self.head.clone();
        head.headers.insert(COOKIE, jar.join(&b';').try_into().ok()?);
        let caller = Caller::of(&head, &layer.client_key, &layer.ignored).ok()?;
        Some(caller.asking(&head, &self.body))
    }
}

fn set_by(reply: &HeaderMap) -> Option<Vec<&[u8]>> {
    let values = reply.get_all(SET_COOKIE).into_iter();
    let pairs = values.filter_map(|value| value.as_bytes().split(|byte| *byte == b';').next());
    Some(Vec::from_iter(pairs.map(<[u8]>::trim_ascii))).filter(|set| !set.is_empty())
}

fn name(cookie: &[u8]) -> Option<&[u8]> {
    cookie.split(|byte| *byte == b'=').next()
}
