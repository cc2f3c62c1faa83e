//! What each header and cookie says about who sent a request.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};
use paceline_http::{is_credential_header, is_signature};

/// Credentials, beside those that clients are paced by.
const SECRETS: &str = "x-access-token access-token x-user-token x-session-token x-id-token \
    x-goog-iap-jwt-assertion cf-access-jwt-assertion x-amzn-oidc-data x-amzn-oidc-accesstoken \
    x-ms-token-aad-id-token x-forwarded-access-token x-auth-request-access-token";
const TENANTS: &str = "stripe-account stripe-context openai-organization openai-project x-tenant-id \
    x-tenant x-user-id x-account-id x-org-id x-organization-id x-client-id x-key-id \
    x-consumer-id x-forwarded-user x-forwarded-email x-auth-request-user remote-user \
    x-amzn-oidc-identity x-goog-authenticated-user-id x-ms-client-principal-id \
    x-auth-request-email x-consumer-username x-forwarded-client-cert x-shopify-shop-domain";

/// Headers about the message, the software or the route, and those that are hashed elsewhere.
const PASSING: &str = "host cookie idempotency-key user-agent origin referer priority connection \
    keep-alive te trailer transfer-encoding expect via forwarded pragma cache-control dnt upgrade \
    upgrade-insecure-requests x-requested-with x-real-ip true-client-ip x-client-ip cdn-loop \
    x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-scheme \
    x-forwarded-server x-original-forwarded-for cf-ray cf-connecting-ip cf-ipcountry cf-visitor \
    x-amz-cf-id x-azure-ref x-varnish x-timer x-request-start x-queue-start newrelic b3 baggage \
    x-goog-api-client x-amz-user-agent x-stripe-client-user-agent x-envoy-external-address \
    x-csrf-token x-csrftoken x-xsrf-token digest repr-digest x-amz-content-sha256 postman-token \
    content-type content-length content-encoding content-language content-md5 content-digest";
const PASSING_STARTS: &str = "accept sec- paceline- x-stainless- amz-sdk- x-b3- x-datadog- \
    cloudfront- x-vercel- fly-";
/// Words that mark any header as one about the attempt.
const PASSING_WORDS: &str = "trace traceid traceparent tracestate span spanid correlation retry \
    retries attempt attempts redelivery timeout deadline telemetry requestid";
const PASSING_LAST_WORDS: &str = "date time timestamp nonce";
const SIGNATURE_WORDS: &str = "signature sig hmac dpop";

/// How the cookies of load balancers, bot filters and analytics start, in lower case.
const PASSING_COOKIES: &str = "awsalb awselb gclb= gcilb= arraffinity applicationgateway bigipserver \
    serverid= ingresscookie= __cf _cf cf_clearance= ak_bmsc= bm_ _abck= datadome= incap_ses _ga= _ga_ \
    _gat= _gat_ _gac_ _gid= _gcl_ __utm _fbp= _fbc= _clck= _clsk= _pk_ _dd_s= ajs_ amp_ mp_ ph_ __hs \
    hubspotutk= optanon";
/// More of those, which are named like a session's.
const PASSING_SESSIONS: &str = "visid_incap _hj _uet intercom- __stripe_";
const SESSION_PARTS: [&str; 7] = ["sess", "sid", "auth", "token", "jwt", "login", "user"];

/// From the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Proves who the client is.
    Secret,
    /// Says who it is.
    Tenant,
    /// Proves it to the service, and is made anew for each attempt.
    Signature,
    /// Might say who it is.
    Unknown,
    /// Does not.
    Passing,
}

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

impl Role {
    pub fn of_header(header: &HeaderName, value: &HeaderValue) -> Self {
        let name = header.as_str();
        let has_word = |words| name.split(['-', '_']).any(|word| lists(words, word));
        let last_word = name.rsplit(['-', '_']).next().unwrap_or_default();
        if is_signature(header, value) {
            Self::Signature
        } else if is_credential_header(header) {
            Self::Secret
        } else if lists(PASSING, name) {
            Self::Passing
        } else if lists(SECRETS, name) {
            Self::Secret
        } else if lists(TENANTS, name) {
            Self::Tenant
        } else if has_word("token key user account tenant session auth") {
            Self::Unknown
        } else if PASSING_STARTS.split(' ').any(|start| name.starts_with(start))
            || has_word(PASSING_WORDS)
            || lists(PASSING_LAST_WORDS, last_word)
            || name.ends_with("request-id")
        {
            Self::Passing
        } else if has_word(SIGNATURE_WORDS) || last_word == "sign" {
            Self::Signature
        } else {
            Self::Unknown
        }
    }
}

/// Whose credential this is: a JWT's issuer, tenant and subject, which a renewal keeps, or else all
/// of it. It is not verified, so it may choose a scope but must prove nothing.
pub fn holder(credential: &[u8]) -> Cow<'_, [u8]> {
    let subject = || {
        let claims = credential.split(|byte| *byte == b'.').nth(1)?;
        let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
        let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
        let [issuer, tenant, organization] = ["iss", "tid", "org_id"].map(|name| &claims[name]);
        Some(format!("{issuer} {tenant} {organization} {}", claims.get("sub")?).into_bytes())
    };
    subject().map_or(credential.into(), Cow::Owned)
}

/// Sorted, since their order and their division into headers vary with the HTTP version.
pub fn cookies(headers: &HeaderMap) -> Vec<&[u8]> {
    let mut cookies: Vec<_> = (headers.get_all(COOKIE).into_iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii))
        .filter(|cookie| !cookie.is_empty())
        .collect();
    cookies.sort_unstable();
    cookies
}

fn cookie_name(cookie: &[u8]) -> String {
    let name = cookie.split(|byte| *byte == b'=').next().unwrap_or_default();
    String::from_utf8_lossy(name).to_ascii_lowercase()
}

/// Those that might say who the client is.
pub fn lasting_cookies<'a>(headers: &'a HeaderMap, ignored: &[HeaderName]) -> Vec<&'a [u8]> {
    let mut cookies = cookies(headers);
    cookies.retain(|cookie| {
        let name = cookie_name(cookie);
        let pair = format!("{name}=");
        let starts = |list: &str| list.split(' ').any(|start| pair.starts_with(start));
        let is_passing = starts(PASSING_SESSIONS)
            || (starts(PASSING_COOKIES) && !is_session(cookie))
            || name.contains("csrf")
            || name.contains("xsrf");
        !is_passing && !ignored.iter().any(|it| it.as_str() == name)
    });
    cookies
}

/// Whether it is named like a session's.
pub fn is_session(cookie: &[u8]) -> bool {
    let name = cookie_name(cookie);
    SESSION_PARTS.iter().any(|part| name.contains(part))
}
