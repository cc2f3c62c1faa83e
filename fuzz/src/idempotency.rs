//! Idempotency keys and stored replies. It is mounted beside them, where they are visible.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode};

use super::body::Whole;
use super::identity::Caller;
use super::outcome::{self, Outcome};
use crate::Message;
use crate::server::ClientKey;

/// A request is the same as itself, and differs from one with another body.
pub fn identity(head: &Parts, key: &ClientKey, body: &[u8]) {
    let of =
        |body: &[u8]| Some(Caller::of(head, key, &[]).ok()?.asking(head, &body.to_vec().into()));
    let Some(first) = of(body) else { return };
    assert_eq!(first.difference(&of(body).unwrap().fingerprint), None);
    assert!(first.difference(&of(&[body, b"x"].concat()).unwrap().fingerprint).is_some());
}

/// Any bytes can be read, and what is stored comes back whole.
pub fn stored(input: &[u8]) {
    Outcome::decode(Bytes::copy_from_slice(input));
    let Message { mut headers, body, .. } = Message::new(input);
    let bytes = encoded(&headers, body);
    let Outcome::Reply(read) = Outcome::decode(bytes) else { panic!("the reply was lost") };
    assert_eq!(read.body().trailers.as_deref().cloned().unwrap_or_default(), headers);
    paceline_http::strip_hop_by_hop(&mut headers);
    assert_eq!((read.headers(), &read.body().data[..]), (&headers, body));
}

pub fn encoded(fields: &HeaderMap, body: &[u8]) -> Bytes {
    let whole = Whole { data: Bytes::copy_from_slice(body), trailers: Some(fields.clone().into()) };
    outcome::reply(StatusCode::CREATED, fields.clone(), &whole)
}
