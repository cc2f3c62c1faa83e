//! Tells callers apart by their credentials, without keeping any.

use http::{HeaderMap, HeaderName, HeaderValue};
use xxhash_rust::xxh3::xxh3_64;

/// A hash of a request's credentials, the same in every process; 0 when it has none.
///
/// Of a signed request only the key id counts, since the signature changes with every call.
///
/// ```
/// # use http::HeaderMap;
/// # use paceline_http::credential_key;
/// let key = |query| credential_key(Some(query), &HeaderMap::new());
/// assert_eq!(key("key=one"), key("alt=sse&key=one"));
/// assert_ne!(key("key=one"), key("key=two"));
/// assert_eq!(key("alt=sse"), 0);
/// ```
#[inline]
pub fn credential_key(query: Option<&str>, headers: &HeaderMap) -> u64 {
    let mut key = Key(0);
    for (name, value) in headers {
        let text = || value.to_str().unwrap_or_default();
        match Carrier::of(name) {
            Some(Carrier::Authorization) => match value.as_bytes().strip_prefix(b"Bearer ") {
                Some(token) => key.add(token.trim_ascii()),
                None => match value.to_str() {
                    Ok(text) => key.add_authorization(text),
                    Err(_) => key.add(value),
                },
            },
            Some(Carrier::Signature) => key.add_parameters(text(), &["keyid"]),
            Some(Carrier::ApiKey) => key.add(value),
            None => {}
        }
    }
    let Some(query) = query else { return key.0 };
    for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        match name {
            "X-Amz-Credential" | "X-Goog-Credential" => key.add(before_scope(value)),
            "key" | "api_key" | "api-key" | "apikey" | "apiKey" | "access_token"
            | "AWSAccessKeyId" | "oauth_consumer_key" | "oauth_token" => key.add(value),
            _ => {}
        }
    }
    key.0
}

/// Whether [`credential_key`] reads the header of this name.
pub fn is_credential_header(name: &HeaderName) -> bool {
    Carrier::of(name).is_some()
}

/// Whether this header holds a signature, which its client makes anew for each attempt.
pub fn is_signature(name: &HeaderName, value: &HeaderValue) -> bool {
    const SCHEMES: [&str; 7] =
        ["OAuth", "Signature", "Hawk", "Digest", "AWS", "SharedKey", "SharedKeyLite"];
    match Carrier::of(name) {
        Some(Carrier::Signature) => true,
        // Only one that names its key can be told from another client's.
        Some(Carrier::Authorization) => {
            value.to_str().ok().and_then(|text| text.split_once(' ')).is_some_and(
                |(scheme, rest)| {
                    let is_known = SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known));
                    scheme != "Bearer"
                        && (rest.contains("Credential=") || (is_known && rest.contains([':', ','])))
                },
            )
        }
        Some(Carrier::ApiKey) | None => false,
    }
}

/// The kinds of header that carry a credential.
enum Carrier {
    Authorization,
    Signature,
    ApiKey,
}

impl Carrier {
    #[inline]
    fn of(name: &HeaderName) -> Option<Self> {
        match name.as_str() {
            "authorization" => Some(Self::Authorization),
            "signature" | "signature-input" => Some(Self::Signature),
            "x-api-key"
            | "api-key"
            | "apikey"
            | "x-api-token"
            | "x-auth-token"
            | "x-goog-api-key"
            | "x-shopify-access-token"
            | "ocp-apim-subscription-key"
            | "private-token" => Some(Self::ApiKey),
            _ => None,
        }
    }
}

/// A sum of hashes, so that the order of headers and parameters does not matter.
struct Key(u64);

impl Key {
    fn add(&mut self, credential: impl AsRef<[u8]>) {
        let credential = credential.as_ref();
        if !credential.is_empty() {
            self.0 = self.0.wrapping_add(xxh3_64(credential));
        }
    }

    fn add_authorization(&mut self, value: &str) {
        let (scheme, rest) = value.split_once(' ').unwrap_or(("", value));
        let is = |names: &[&str]| names.iter().any(|name| scheme.eq_ignore_ascii_case(name));
        if is(&["Bearer", "Basic", "token"]) {
            return self.add(rest.trim());
        }
        let before = self.0;
        if let Some((_, credential)) = rest.split_once("Credential=") {
            self.add(before_scope(credential));
        } else if is(&["OAuth"]) {
            self.add_parameters(rest, &["oauth_consumer_key", "oauth_token"]);
        } else if is(&["Signature", "Hawk", "Digest"]) {
            self.add_parameters(rest, &["keyid", "id", "username"]);
        } else if is(&["AWS", "SharedKey", "SharedKeyLite"]) {
            self.add(rest.split_once(':').map_or(rest, |(id, _)| id));
        }
        if self.0 == before {
            self.add(rest.trim());
        }
    }

    fn add_parameters(&mut self, text: &str, names: &[&str]) {
        for (name, value) in text.split([',', ';']).filter_map(|pair| pair.split_once('=')) {
            if names.iter().any(|wanted| name.trim().eq_ignore_ascii_case(wanted)) {
                self.add(value.trim().trim_matches('"'));
            }
        }
    }
}

/// The key id in `id/date/region/service`, whose slashes a query may escape.
fn before_scope(credential: &str) -> &str {
    let id = credential.split(['/', ',', '&']).next().unwrap_or(credential);
    id.split_once("%2F").or(id.split_once("%2f")).map_or(id, |(id, _)| id)
}
