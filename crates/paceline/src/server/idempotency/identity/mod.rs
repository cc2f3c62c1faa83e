//! Whose key a request carries, and what it asks for, as hashes that give away neither.
//!
//! Two questions are kept apart, and each errs its own way. The id says which requests may be
//! repeats of one another, and leaves out whatever might change, so that none runs twice. The
//! fingerprint says which are surely the same client's, and leaves out only what is known not to
//! matter, so that no one reads another's reply.

mod content;
mod fields;
mod format_1;
mod key;

use bytes::Bytes;
use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};
use paceline_http::{credential_key, is_credential_header, is_signature};
use sha2::{Digest, Sha256};

use self::fields::Role;
#[allow(unused_imports, reason = "the fuzz targets build this module alone")]
pub(super) use self::fields::cookies;
use self::format_1::Format1;
pub(super) use self::key::IDEMPOTENCY_KEY;
use crate::server::client_key::Client;
use crate::server::{ClientKey, Problem};

/// The bytes of each of a fingerprint's four hashes.
const PART: usize = 16;

/// What a repeat is told when each of them differs. The content comes last, so that a stranger
/// learns nothing about it.
const DIFFERENCES: [&str; 4] = [
    "this Idempotency-Key was used with other credentials, or from another address; cannot tell \
     whether by the same client, so this request was neither run nor shown the reply",
    "this Idempotency-Key was used with other cookies; cannot tell whether by the same client, so \
     this request was neither run nor shown the reply",
    "this Idempotency-Key was used with other headers; cannot tell whether by the same client, so \
     this request was neither run nor shown the reply",
    "this Idempotency-Key was used for a request with other content",
];

/// What the head of a request says about its sender. Each hash is salted with the key, which is
/// not stored, so a stolen store does not help to guess a password.
pub(super) struct Caller {
    id: [u8; 32],
    /// Of the credentials, the cookies and the other headers.
    proof: [[u8; 32]; 3],
    may_sign_anew: bool,
    salted: Hasher,
    format_1: Format1,
}

pub(super) struct Identity {
    /// Of the key and its scope.
    pub id: [u8; 32],
    pub fingerprint: [u8; 4 * PART],
    /// The path and query, which a redirect may have named.
    pub target: String,
    pub format_1: Format1,
}

impl Caller {
    pub fn of(
        head: &Parts,
        client_key: &ClientKey,
        ignored: &[HeaderName],
    ) -> Result<Self, Problem> {
        let key = key::read(&head.headers).map_err(Problem::bad_request)?;
        let (is_random, salted) = (key::is_random(&key), Hasher::default().part(&key));
        let format_1 = Format1::of(salted.clone(), head, client_key)?;
        let salted = salted.part("format 2");
        let client = client_key.identify(&head.headers, &head.extensions);

        let mut headers = Vec::from_iter(head.headers.iter().map(|(name, value)| {
            let is_named = client_key.header.as_ref() == Some(name);
            let role = match Role::of_header(name, value) {
                role if is_named && !is_credential_header(name) => role.min(Role::Tenant),
                Role::Unknown if ignored.contains(name) => Role::Passing,
                role => role,
            };
            (role, name, value.as_bytes())
        }));
        headers.sort_by_key(|(_, name, _)| name.as_str());
        let with_role = |roles: &'static [Role]| {
            let found = headers.iter().filter(|(role, ..)| roles.contains(role));
            found.flat_map(|(_, name, value)| [name.as_ref(), *value])
        };
        let has = |roles| with_role(roles).next().is_some();
        let cookies = fields::lasting_cookies(&head.headers, ignored);
        let signer = credential_key(head.uri.query(), &head.headers);
        let is_identified = signer != 0 || has(&[Role::Secret, Role::Tenant]);
        let address = match &client {
            Some(Client::Address(address)) => address.to_string(),
            _ if is_identified || !cookies.is_empty() => String::new(),
            _ => return Err(ClientKey::no_peer()),
        };
        let sessions = Vec::from_iter(cookies.iter().filter(|cookie| fields::is_session(cookie)));
        let address = if is_identified || !sessions.is_empty() { String::new() } else { address };

        // We cannot check a signature, and anyone can write a key id beside one. So a new one
        // counts as the old only if the request knows something else that a stranger would not.
        let has_token = with_role(&[Role::Secret]).any(|name| name == b"authorization");
        let may_sign_anew = has_token || (is_random && is_identified);
        let signatures: &[Role] = if may_sign_anew { &[] } else { &[Role::Signature] };
        let credentials = (salted.clone().part("credentials").part(signer.to_be_bytes()))
            .list(with_role(&[Role::Secret, Role::Tenant]))
            .list(with_role(signatures))
            .part(&address);
        let others = salted.clone().part("headers").list(with_role(&[Role::Unknown]));
        let proof = [credentials, salted.clone().list(&cookies), others.list(site(&head.headers))];

        let scope = salted.clone();
        let scope = match client {
            // The user's word on whose key it is, unless it is a credential, which may be renewed.
            Some(Client::Named(values))
                if !(is_random && client_key.header.as_ref().is_some_and(is_credential_header)) =>
            {
                scope.part("header").list(values.iter().map(|it| fields::holder(it.as_bytes())))
            }
            // Nobody else has chosen the same, so whoever sends it again is repeating.
            _ if is_random => scope.part("anyone"),
            _ if is_identified => {
                let unsigned = headers.iter().filter(|(role, ..)| *role <= Role::Tenant);
                let holders = unsigned.map(|(.., value)| fields::holder(value));
                let signed = head.headers.iter().filter(|(name, value)| is_signature(name, value));
                let signed = HeaderMap::from_iter(signed.map(|(n, v)| (n.clone(), v.clone())));
                let signer = credential_key(head.uri.query(), &signed);
                scope.part("credentials").part(signer.to_be_bytes()).list(holders)
            }
            _ => scope
                .part("session")
                .list(sessions.iter().map(|it| fields::holder(it)))
                .part(address),
        };
        Ok(Self {
            id: scope.finish(),
            proof: proof.map(Hasher::finish),
            may_sign_anew,
            salted,
            format_1,
        })
    }

    pub fn asking(self, head: &Parts, body: &Bytes) -> Identity {
        let content = content::hash(self.salted, head, body, self.may_sign_anew);
        let mut fingerprint = [0; 4 * PART];
        for (part, hash) in fingerprint.chunks_mut(PART).zip(self.proof.iter().chain([&content])) {
            part.copy_from_slice(&hash[..PART]);
        }
        let target = content::target(head).to_owned();
        Identity { id: self.id, fingerprint, target, format_1: self.format_1.asking(body) }
    }
}

impl Identity {
    /// How this request differs from the one that left `fingerprint`.
    pub fn difference(&self, fingerprint: &[u8]) -> Option<&'static str> {
        let (mut theirs, ours) = (fingerprint.chunks(PART), self.fingerprint.chunks(PART));
        let differing = ours.zip(DIFFERENCES).find(|(ours, _)| theirs.next() != Some(ours));
        differing.map(|(_, difference)| difference)
    }

    pub fn is_same_caller(&self, fingerprint: &[u8]) -> bool {
        fingerprint.starts_with(&self.fingerprint[..3 * PART])
    }

    /// The id of the request that a redirect of the one at `id` leads to.
    pub fn after_redirect(id: [u8; 32]) -> [u8; 32] {
        Hasher::default().part("redirect").part(id).finish()
    }
}

/// The name by which the client knows us, which may be a tenant's. Addresses and ports differ
/// from one gateway to the next.
fn site(headers: &HeaderMap) -> Option<String> {
    let host = headers.get("x-forwarded-host").or(headers.get(HOST))?;
    let name = Authority::try_from(host.as_bytes()).ok()?.host().to_ascii_lowercase();
    let is_address = name.starts_with('[') || name.parse::<std::net::IpAddr>().is_ok();
    (!is_address && name != "localhost").then_some(name)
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
