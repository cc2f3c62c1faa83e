//! What a request asks for, less what its client makes anew for each attempt.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use memchr::memmem;

use super::Hasher;

/// The parameters of a signed query that say when and how it was signed, in lower case.
const SIGNING: &str = "signature timestamp nonce expires oauth_signature oauth_timestamp oauth_nonce \
    x-amz-signature x-amz-date x-amz-credential x-goog-signature x-goog-date x-goog-credential";

pub fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("", |target| target.as_str())
}

pub(super) fn hash(salted: Hasher, head: &Parts, body: &[u8], may_sign_anew: bool) -> [u8; 32] {
    let query = head.uri.query().unwrap_or_default();
    let name = |pair: &str| pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
    let is_signed = may_sign_anew && query.split('&').any(|pair| name(pair).ends_with("signature"));
    let is_signing = |pair: &&str| is_signed && SIGNING.split(' ').any(|it| it == name(pair));
    let hasher = (salted.part("content").part(head.method.as_str()).part(head.uri.path()))
        .list(query.split('&').filter(|pair| !is_signing(pair)))
        .list(head.headers.get_all(CONTENT_ENCODING));

    let media_type = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let Some((media_type, boundary)) = media_type.and_then(|it| Some((it, boundary(it)?))) else {
        return hasher.list(head.headers.get_all(CONTENT_TYPE)).part(body).finish();
    };
    let (delimiter, mut start) = (format!("--{boundary}"), 0);
    let ends = memmem::find_iter(body, &delimiter).chain([body.len()]);
    let parts = ends.map(|end| &body[std::mem::replace(&mut start, end + delimiter.len())..end]);
    hasher
        .part("multipart")
        .part(media_type.split(';').next().unwrap_or_default())
        .list(parts)
        .finish()
}

fn boundary(media_type: &str) -> Option<&str> {
    media_type.get(.."multipart/".len()).filter(|it| it.eq_ignore_ascii_case("multipart/"))?;
    let mut parameters = media_type.split(';').filter_map(|it| it.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    Some(value.trim().trim_matches('"')).filter(|value| !value.is_empty())
}
