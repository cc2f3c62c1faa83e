//! Tells a server's routes and tenants apart, without being told their names or keeping any.

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, Method};
use paceline_core::SIBLING_BITS;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::is_credential_header;

/// No route's name is longer. A slug or a token is.
const LONGEST_NAME: usize = 32;
/// A longer session cookie holds the session itself, and may change with every reply.
const LONGEST_SESSION_ID: usize = 128;
const SESSION_PARTS: [&str; 9] =
    ["sess", "sid", "auth", "token", "login", "user", "tenant", "account", "key"];
const KEY_WORDS: &str = "api access auth subscription app private license secret tenant account";
/// Words in the names of keys and tokens that say nothing of who is calling.
const IMPERSONAL: &str = "idempotency idempotent request websocket csrf xsrf client page pagination \
    continuation next sync cache partition object surrogate encryption security session lock";

/// A hash of the method and the path with its ids left out, the same in every process. It is never 0.
///
/// ```
/// # use http::Method;
/// let route = |path| paceline_http::route(&Method::GET, path);
/// assert_eq!(route("/v1/users/17/posts"), route("/v1/users/cus_9aF3/posts/"));
/// assert_ne!(route("/v1/users/17/posts"), route("/v2/users/17/posts"));
/// assert_ne!(route("/v1/users/17"), route("/v1/users/login"));
/// ```
pub fn route(method: &Method, path: &str) -> u32 {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let names = segments.map(|segment| if is_id(segment) { "" } else { segment });
    let start = xxh3_64(method.as_str().as_bytes());
    let step = |(_, hash), name: &str| (hash, xxh3_64_with_seed(name.as_bytes(), hash));
    let (parent, whole) = names.fold((start, start), step);
    narrowed((parent as u32) << SIBLING_BITS, whole)
}

/// The sibling route of those calls that also have `detail` in common.
pub(crate) fn narrowed(route: u32, detail: u64) -> u32 {
    (route ^ (detail % (1 << SIBLING_BITS)) as u32).max(1)
}

fn is_id(segment: &str) -> bool {
    let is_version = matches!(segment.as_bytes(), [b'v', b'0'..=b'9', rest @ ..]
        if rest.len() <= 8 && rest.iter().filter(|byte| byte.is_ascii_digit()).count() <= 1);
    let is_odd = |byte: u8| byte.is_ascii_digit() || matches!(byte, b'@' | b'%');
    !is_version && (segment.len() > LONGEST_NAME || segment.bytes().any(is_odd))
}

/// What tells a request's tenant from another's, besides the credentials that we know by name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tenant {
    /// A hash of what surely does.
    pub sure: u64,
    /// A hash of what may. Replies must show whether such requests share a limit.
    pub possible: u64,
}

impl Tenant {
    pub fn of(headers: &HeaderMap, has_credential: bool) -> Self {
        let mut tenant = Self::default();
        let add = |sum: &mut u64, text: &[u8]| *sum = sum.wrapping_add(xxh3_64(text));
        for (name, value) in headers {
            if name == COOKIE && !has_credential {
                for cookie in value.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii) {
                    let is_sure = is_session_id(cookie);
                    add(if is_sure { &mut tenant.sure } else { &mut tenant.possible }, cookie);
                }
            } else if may_name_a_tenant(name) {
                // Any other may be one request's own token, and keys never share what they learn.
                let is_sure = !has_credential && has_word(name, KEY_WORDS);
                add(
                    if is_sure { &mut tenant.sure } else { &mut tenant.possible },
                    value.as_bytes(),
                );
            }
        }
        tenant
    }
}

fn may_name_a_tenant(header: &HeaderName) -> bool {
    let name = header.as_str().trim_end_matches("-id");
    ["key", "token", "secret", "tenant", "account"].iter().any(|end| name.ends_with(end))
        && !is_credential_header(header)
        && !has_word(header, IMPERSONAL)
}

fn has_word(header: &HeaderName, words: &str) -> bool {
    words.split_ascii_whitespace().any(|word| header.as_str().contains(word))
}

fn is_session_id(cookie: &[u8]) -> bool {
    let name = cookie.split(|&byte| byte == b'=').next().unwrap_or_default();
    let has =
        |part: &str| name.windows(part.len()).any(|it| it.eq_ignore_ascii_case(part.as_bytes()));
    cookie.len() - name.len() <= LONGEST_SESSION_ID
        && SESSION_PARTS.into_iter().any(has)
        && !["csrf", "xsrf"].into_iter().any(has)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(name: &'static str, value: &str) -> Tenant {
        let header = (HeaderName::from_static(name), value.parse().unwrap());
        Tenant::of(&HeaderMap::from_iter([header]), false)
    }

    #[test]
    fn unlisted_keys_and_session_cookies_tell_tenants_apart() {
        for name in ["x-rapidapi-key", "xi-api-key", "x-tenant-id"] {
            assert_ne!(tenant(name, "a").sure, tenant(name, "b").sure, "{name}");
        }
        for name in ["sessionid", "PHPSESSID", "connect.sid", "tenant"] {
            let with = |rest| tenant("cookie", &format!("{name}={rest}")).sure;
            assert_ne!(with("a"), with("b"), "{name}");
            assert_eq!(with("a; AWSALB=1"), with("a; AWSALB=2; csrftoken=3"), "{name}");
        }
    }

    #[test]
    fn what_changes_with_each_request_makes_no_new_key() {
        for name in ["idempotency-key", "sec-websocket-key", "x-csrf-token", "x-amz-security-token"]
        {
            assert_eq!(tenant(name, "a"), Tenant::default(), "{name}");
        }
        assert_eq!(tenant("x-recaptcha-token", "a").sure, 0);
        let sealed = tenant("cookie", &format!("_app_session={}", "x".repeat(300)));
        assert!(sealed.sure == 0 && sealed.possible != 0);
    }
}
