//! The id and fingerprint of the store's first format, by which its records are still found.
//!
//! Nothing here may change, or stored keys would run again.

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use paceline_http::{credential_key, is_credential_header};

use super::{Hasher, content, fields};
use crate::server::client_key::Client;
use crate::server::{ClientKey, Problem};

pub struct Format1 {
    pub id: [u8; 32],
    credentials: Hasher,
    /// Finished only if there is a record to compare it with.
    content: Hasher,
    body: Bytes,
}

impl Format1 {
    pub(super) fn of(
        salted: Hasher,
        head: &Parts,
        client_key: &ClientKey,
    ) -> Result<Self, Problem> {
        let cookies = fields::cookies(&head.headers);
        let signer = credential_key(head.uri.query(), &head.headers);
        let scope = salted.clone();
        let scope = match client_key.identify(&head.headers, &head.extensions) {
            Some(Client::Named(values)) => scope.part("header").list(values),
            _ if signer != 0 || !cookies.is_empty() => {
                scope.part("credentials").part(signer.to_be_bytes()).list(&cookies)
            }
            Some(Client::Address(address)) => scope.part("address").part(address.to_string()),
            None => return Err(ClientKey::no_peer()),
        };
        let credentials = salted.clone().part("proof").list(secrets(&head.headers)).list(&cookies);
        let content = (salted.part("content").part(head.method.as_str()))
            .part(content::target(head))
            .list(head.headers.get_all(CONTENT_TYPE))
            .list(head.headers.get_all(CONTENT_ENCODING));
        Ok(Self { id: scope.finish(), credentials, content, body: Bytes::new() })
    }

    pub(super) fn asking(self, body: &Bytes) -> Self {
        Self { body: body.clone(), ..self }
    }

    /// How this request differs from the one that left `fingerprint`.
    pub fn difference(&self, fingerprint: &[u8]) -> Option<&'static str> {
        let [other_credentials, .., other_content] = super::DIFFERENCES;
        let Some(content) = fingerprint.strip_suffix(&self.credentials.clone().finish()) else {
            return Some(other_credentials);
        };
        (content != self.content.clone().part(&self.body).finish()).then_some(other_content)
    }
}

/// The name and full value of each credential header.
fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let mut found: Vec<[&[u8]; 2]> = (headers.iter())
        .filter(|(name, _)| is_credential_header(name))
        .map(|(name, value)| [name.as_ref(), value.as_bytes()])
        .collect();
    found.sort_by_key(|[name, _]| *name);
    found.into_iter().flatten()
}
