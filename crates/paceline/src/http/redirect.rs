//! Notices when reqwest turns a request into a GET, which a reply from the same URL does not show.
//!
//! reqwest keeps a request's body and headers to the end of an attempt, in case of a 307. To follow
//! a 301, 302 or 303 it drops the body and the headers that describe it. So a payload that is gone
//! while the attempt still runs has been answered, and may have taken effect.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http_body::Body as _;
use reqwest::{Body, Request};

/// Tells whether anyone still holds a request's payload.
pub(super) struct PayloadWatch(Weak<()>);

/// Bytes whose last holder ends the watch.
struct Watched<T> {
    bytes: T,
    _alive: Arc<()>,
}

impl AsRef<[u8]> for Watched<Body> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_bytes().unwrap_or_default()
    }
}

impl AsRef<[u8]> for Watched<HeaderValue> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_bytes()
    }
}

impl PayloadWatch {
    pub(super) fn new(request: &mut Request) -> Self {
        let _alive = Arc::new(());
        let watch = Self(Arc::downgrade(&_alive));
        let is_kept = |body: &mut Body| body.as_bytes().is_some_and(|bytes| !bytes.is_empty());
        if let Some(bytes) = request.body_mut().take_if(is_kept) {
            *request.body_mut() = Some(Bytes::from_owner(Watched { bytes, _alive }).into());
            return watch;
        }
        // reqwest keeps no other kind of body, so the header that frames it stands in.
        let (name, value) = match request.body().map_or(Some(0), |body| body.size_hint().exact()) {
            Some(length) => (CONTENT_LENGTH, length.into()),
            None => (TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        let headers = request.headers_mut();
        let (name, bytes) = [CONTENT_LENGTH, TRANSFER_ENCODING]
            .into_iter()
            .find_map(|given| headers.get(&given).cloned().map(|value| (given, value)))
            .unwrap_or((name, value));
        let value = HeaderValue::from_maybe_shared(Bytes::from_owner(Watched { bytes, _alive }));
        headers.insert(name, value.expect("it was a header value before"));
        watch
    }

    pub(super) fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}
