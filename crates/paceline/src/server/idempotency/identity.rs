//! Whose key a request carries, and what it asks for, as hashes that give away neither.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use paceline_http::{credential_key, is_credential_header};
use sha2::{Digest, Sha256};

use crate::server::client_key::Client;
use crate::server::{ClientKey, Problem};

pub(super) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The limit that Stripe set, and that clients keep to.
const MAX_KEY_LENGTH: usize = 255;

/// What the head of a request says about its sender. Each hash is salted with the key, which is
/// not stored, so a stolen store does not help to guess a password.
pub(super) struct Caller {
    id: [u8; 32],
    credentials: [u8; 32],
    salted: Hasher,
}

pub(super) struct Identity {
    /// Of the key and its scope.
    pub id: [u8; 32],
    /// Of the content, then of the credentials.
    pub fingerprint: [u8; 64],
}

impl Caller {
    pub fn of(head: &Parts, client_key: &ClientKey) -> Result<Self, Problem> {
        let key = read_key(&head.headers).map_err(Problem::bad_request)?;
        let salted = Hasher::default().part(key);
        let cookies = cookies(&head.headers);
        // A signed request counts by its key id, so that signing it anew does not run it anew.
        let signer = credential_key(head.uri.query(), &head.headers);
        let has_credentials = signer != 0 || !cookies.is_empty();
        let client = (client_key.header.is_some() || !has_credentials)
            .then(|| client_key.identify(&head.headers, &head.extensions));
        let scope = salted.clone();
        let scope = match client.flatten() {
            Some(Client::Named(values)) => scope.part("header").list(values),
            _ if has_credentials => {
                scope.part("credentials").part(signer.to_be_bytes()).list(&cookies)
            }
            Some(Client::Address(address)) => scope.part("address").part(address.to_string()),
            None => return Err(ClientKey::no_peer()),
        };
        // Anyone can write a tenant's name or a key id, so a replay takes the full credentials.
        let credentials = salted.clone().part("proof").list(secrets(&head.headers)).list(&cookies);
        Ok(Self { id: scope.finish(), credentials: credentials.finish(), salted })
    }

    pub fn asking(self, head: &Parts, body: &[u8]) -> Identity {
        let content = (self.salted.part("content").part(head.method.as_str()))
            .part(head.uri.path_and_query().map_or("", |target| target.as_str()))
            .list(head.headers.get_all(CONTENT_TYPE))
            .list(head.headers.get_all(CONTENT_ENCODING))
            .part(body);
        let mut fingerprint = [0; 64];
        fingerprint[..32].copy_from_slice(&content.finish());
        fingerprint[32..].copy_from_slice(&self.credentials);
        Identity { id: self.id, fingerprint }
    }
}

impl Identity {
    /// How this request differs from the one that left `fingerprint`. Credentials come first, so
    /// that a stranger learns nothing about the content.
    pub fn difference(&self, fingerprint: &[u8]) -> Option<&'static str> {
        if !fingerprint.ends_with(&self.fingerprint[32..]) {
            return Some("this Idempotency-Key was used with other credentials");
        }
        (fingerprint != self.fingerprint)
            .then_some("this Idempotency-Key was used for a request with other content")
    }
}

fn read_key(headers: &HeaderMap) -> Result<Vec<u8>, &'static str> {
    let mut keys = headers.get_all(&IDEMPOTENCY_KEY).into_iter().map(unquote);
    let key = keys.next().transpose()?.unwrap_or_default();
    if keys.any(|other| other.as_ref() != Ok(&key)) {
        return Err("the request has several different values of Idempotency-Key");
    }
    match key.len() {
        1..=MAX_KEY_LENGTH => Ok(key),
        _ => Err("an Idempotency-Key must have from 1 to 255 bytes"),
    }
}

fn unquote(value: &HeaderValue) -> Result<Vec<u8>, &'static str> {
    let value = value.as_bytes().trim_ascii();
    if !value.starts_with(b"\"") {
        return Ok(value.to_vec());
    }
    let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
    (item.and_then(|item| Some(item.bare_item.as_string()?.as_str().into())))
        .ok_or("a quoted Idempotency-Key must be one structured-field string")
}

/// Sorted, since their order and their division into headers vary with the HTTP version.
fn cookies(headers: &HeaderMap) -> Vec<&[u8]> {
    let mut cookies: Vec<_> = (headers.get_all(COOKIE).into_iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii))
        .filter(|cookie| !cookie.is_empty())
        .collect();
    cookies.sort_unstable();
    cookies
}

/// The name and full value of each credential header. Those in the query are part of the content.
fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let mut found: Vec<[&[u8]; 2]> = (headers.iter())
        .filter(|(name, _)| is_credential_header(name))
        .map(|(name, value)| [name.as_ref(), value.as_bytes()])
        .collect();
    found.sort_by_key(|[name, _]| *name);
    found.into_iter().flatten()
}

/// Each part follows its length, so that no two sequences of parts hash alike.
#[derive(Clone, Default)]
struct Hasher(Sha256);

impl Hasher {
    fn part(self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        Self(self.0.chain_update((part.len() as u64).to_be_bytes()).chain_update(part))
    }

    /// A list ends with a length that no part can have.
    fn list(self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self(parts.into_iter().fold(self, Self::part).0.chain_update(u64::MAX.to_be_bytes()))
    }

    fn finish(self) -> [u8; 32] {
        self.0.finalize().into()
    }
}
