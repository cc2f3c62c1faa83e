//! How a call ended, and the bytes that say so in a store.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use paceline_http::strip_hop_by_hop;

use super::body::Whole;

const UNKNOWN: u8 = 0;
const REPLY: u8 = 1;
const NOT_KEPT: u8 = 2;

pub(super) enum Outcome {
    Unknown,
    Reply(Box<Response<Whole>>),
    /// The call was answered with this status, but its reply is not in the store.
    NotKept(StatusCode),
}

impl Outcome {
    /// What cannot be read is unknown, which still blocks a second run.
    pub fn decode(bytes: Bytes) -> Self {
        Self::try_decode(bytes).unwrap_or(Self::Unknown)
    }

    fn try_decode(mut bytes: Bytes) -> Option<Self> {
        let tag = bytes.try_get_u8().ok()?;
        let status = StatusCode::from_u16(bytes.try_get_u16().ok()?).ok()?;
        if tag != REPLY {
            return (tag == NOT_KEPT).then_some(Self::NotKept(status));
        }
        let headers = take_fields(&mut bytes)?;
        let trailers = Some(take_fields(&mut bytes)?).filter(|trailers| !trailers.is_empty());
        let mut response = Response::new(Whole { data: bytes, trailers: trailers.map(Box::new) });
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Some(Self::Reply(Box::new(response)))
    }
}

pub(super) fn unknown() -> Bytes {
    Bytes::from_static(&[UNKNOWN])
}

pub(super) fn not_kept(status: StatusCode) -> Bytes {
    let [high, low] = status.as_u16().to_be_bytes();
    Bytes::copy_from_slice(&[NOT_KEPT, high, low])
}

pub(super) fn reply(status: StatusCode, mut headers: HeaderMap, body: &Whole) -> Bytes {
    strip_hop_by_hop(&mut headers);
    let mut bytes = vec![REPLY];
    bytes.put_u16(status.as_u16());
    put_fields(&mut bytes, headers.iter());
    put_fields(&mut bytes, body.trailers.iter().flat_map(|trailers| trailers.iter()));
    bytes.put_slice(&body.data);
    bytes.into()
}

/// Each name and value after its length, and then an empty name.
fn put_fields<'a>(
    bytes: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    for part in fields.flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]) {
        bytes.put_u32(part.len() as u32);
        bytes.put_slice(part);
    }
    bytes.put_u32(0);
}

fn take_fields(bytes: &mut Bytes) -> Option<HeaderMap> {
    let mut take = || {
        let length = bytes.try_get_u32().ok()? as usize;
        (length <= bytes.len()).then(|| bytes.split_to(length))
    };
    let mut fields = HeaderMap::new();
    loop {
        let name = take()?;
        if name.is_empty() {
            return Some(fields);
        }
        let value = HeaderValue::from_maybe_shared(take()?).ok()?;
        fields.try_append(HeaderName::from_bytes(&name).ok()?, value).ok()?;
    }
}
