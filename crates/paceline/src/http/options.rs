//! What one request asks of the line.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::{HOST, HeaderName};
use paceline_core::CallOptions;
use paceline_http::Provider;
use sfv::{Dictionary, ListEntry, Parser};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::client::Target;

static PRIORITY: HeaderName = HeaderName::from_static("priority");

/// Settings for one request, given as an extension. What is left out follows the line.
///
/// ```
/// use paceline::http::RequestOptions;
///
/// let request = http::Request::post("https://api.example.com/search")
///     .extension(RequestOptions::default().repeatable(true))
///     .body(());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestOptions {
    /// From 0, served first, to 7. By default the `u` of the `Priority` header, or else 3.
    pub priority: Option<u8>,
    /// What the call takes from a quota that counts cost, such as tokens. By default the
    /// presets for language models estimate it from the body.
    pub cost: Option<u64>,
    /// The most time to spend queueing and sleeping.
    pub max_wait: Option<Duration>,
    /// How long the caller will listen, from the call's start. It limits waiting, and never cuts
    /// a running attempt short.
    pub max_elapsed: Option<Duration>,
    /// The longest that one attempt may take.
    pub attempt_timeout: Option<Duration>,
    /// The longest that the whole call may take. Cuts a running attempt short.
    pub deadline: Option<Duration>,
    /// Whether the request may be sent again after it may have run. This overrules its method,
    /// its key and the provider.
    pub repeatable: Option<bool>,
    /// Whether to add an `Idempotency-Key` where there is none. Say yes only if the server
    /// honours keys, since a key makes the request repeatable. By default the provider decides.
    pub generate_key: Option<bool>,
    /// Whether a success too says if it is unrepeatable, for a caller with retries of its own.
    /// Finding out may mean reading the request's body.
    #[doc(hidden)]
    pub mark_unrepeatable: bool,
}

/// A request's extension that tells when not to send it, since its caller might leave before the
/// answer. Given whether the caller can safely repeat the request, it returns the next such time.
#[derive(Clone)]
#[doc(hidden)]
pub struct Blackouts(pub Arc<dyn Fn(bool) -> Option<Range<Instant>> + Send + Sync>);

/// A setter for each field, named as on [`CallBuilder`](crate::CallBuilder).
macro_rules! setters {
    ($($name:ident: $type:ty),*) => {$(
        #[doc = concat!("Sets [`", stringify!($name), "`](#structfield.", stringify!($name), ").")]
        #[inline]
        #[must_use]
        pub fn $name(self, $name: impl Into<Option<$type>>) -> Self {
            Self { $name: $name.into(), ..self }
        }
    )*};
}

impl RequestOptions {
    setters!(
        priority: u8,
        cost: u64,
        max_wait: Duration,
        max_elapsed: Duration,
        attempt_timeout: Duration,
        deadline: Duration,
        repeatable: bool,
        generate_key: bool
    );

    #[inline]
    pub(super) fn for_line(
        &self,
        target: &Target,
        headers: &HeaderMap,
        provider: Provider,
    ) -> CallOptions {
        let mut options =
            CallOptions { key: lane_key(target, headers, provider), ..CallOptions::default() };
        if let Some(priority) =
            self.priority.or_else(|| has_priority(headers).then(|| urgency(headers))?)
        {
            options.priority = priority.min(CallOptions::LEAST_URGENT);
        }
        if let Some(cost) = self.cost {
            options.cost = cost;
            options.cost_is_declared = true;
        }
        options.max_wait = self.max_wait;
        options.attempt_timeout = self.attempt_timeout;
        options.deadline = self.deadline;
        options.max_elapsed = self.max_elapsed;
        options
    }
}

/// Among a request's few headers, comparing names costs less than hashing one.
#[inline]
pub(crate) fn has_priority(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name == PRIORITY)
}

/// RFC 9218 has a value that is malformed or out of range ignored.
pub(crate) fn urgency(headers: &HeaderMap) -> Option<u8> {
    headers.get_all(&PRIORITY).iter().rev().find_map(|field| {
        let field: Dictionary = Parser::new(field).parse().ok()?;
        let ListEntry::Item(item) = field.get("u")? else { return None };
        let urgency = u8::try_from(i64::from(item.bare_item.as_integer()?)).ok()?;
        (urgency <= CallOptions::LEAST_URGENT).then_some(urgency)
    })
}

/// One lane for each origin, credential and resource.
#[inline]
fn lane_key(target: &Target, headers: &HeaderMap, provider: Provider) -> u64 {
    let authority = match target.authority {
        Some(authority) => authority.as_bytes(),
        None => headers.get(HOST).map_or(&[][..], |host| host.as_bytes()),
    };
    let credential = paceline_http::credential_key(target.query, headers);
    let resource = provider.resource(target.path);
    xxh3_64_with_seed(authority, credential ^ (resource << 1 | u64::from(target.is_secure)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_has_the_same_key_in_every_build() {
        let (authority, query) = (Some("api.test"), Some("key=one"));
        let method = &http::Method::GET;
        let target = Target { method, is_secure: true, authority, path: "/a", query };
        assert_eq!(
            lane_key(&target, &HeaderMap::new(), Provider::default()),
            0xec6a_7d9f_bcc4_468b
        );
    }

    #[test]
    fn priority_header_is_read_and_junk_is_ignored() {
        let cases = [
            ("u=0", Some(0)),
            ("i, u=7", Some(7)),
            ("u=8", None),
            ("u=-1", None),
            ("u=1.5", None),
            ("u=(1)", None),
            ("high!", None),
            ("", None),
        ];
        for (field, expected) in cases {
            let headers = HeaderMap::from_iter([(PRIORITY.clone(), field.parse().unwrap())]);
            assert_eq!(urgency(&headers), expected, "{field}");
        }
    }
}
