//! Decides what kind of failure a reply is.

use http::HeaderMap;
use paceline_core::{Class, Covers};

use crate::error_body::ErrorBody;
use crate::hidden::HiddenError;
use crate::{Provider, Reading, Reply, fields, vendors};

/// `Proxy-Status` errors that arise before a request is forwarded (RFC 9209).
const NOT_FORWARDED: [&str; 11] = [
    "dns_timeout",
    "dns_error",
    "destination_not_found",
    "destination_unavailable",
    "destination_ip_prohibited",
    "destination_ip_unroutable",
    "connection_refused",
    "connection_timeout",
    "connection_limit_reached",
    "tls_certificate_error",
    "http_request_denied",
];

/// How the body of a 409 says that the first request with its key has not finished,
/// lowercased and with `-` and `_` read as spaces.
const STILL_RUNNING: [&str; 11] = [
    "still running",
    "still processing",
    "being processed",
    "currently processing",
    "in progress",
    "in flight",
    "is outstanding",
    "outstanding request",
    "concurrent request",
    "key in use",
    "key is in use",
];

/// What an error code or message means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Billing,
    /// The request can never fit the quota.
    Impossible,
    DailyQuota,
    /// GitHub's limit on bursts, which has a least wait of its own.
    SecondaryLimit,
    Throttled,
    Overloaded,
    /// Another request holds the object.
    Contended,
    StillRunning,
    /// A failure that may pass, under a status that says otherwise.
    Passing,
    /// Adds nothing to an error status, but stands in for one inside a 2xx.
    LikeStatus(u16),
}

impl Meaning {
    /// The lowest rank decides when an error has several meanings.
    pub fn rank(self) -> u8 {
        match self {
            Self::Billing | Self::Impossible | Self::DailyQuota => 0,
            Self::SecondaryLimit => 1,
            Self::LikeStatus(_) => 3,
            _ => 2,
        }
    }

    fn reading(self) -> Reading {
        match self {
            Self::Billing => {
                refused(Class::Permanent, "the account's credit or spend limit is used up")
            }
            Self::Impossible => refused(Class::Permanent, "the request can never fit the quota"),
            Self::DailyQuota => refused(Class::Permanent, "the quota for the day is used up"),
            Self::SecondaryLimit => Reading {
                least_wait: Some(vendors::GITHUB_SECONDARY_WAIT),
                ..refused_everywhere("the message names a secondary rate limit")
            },
            Self::Throttled => refused(Class::RateLimited, "the error names a rate limit"),
            Self::Overloaded => {
                refused(Class::Overloaded, "the error code marks a refusal for load")
            }
            Self::Contended => {
                refused(Class::Transient, "another request holds a lock on the object")
            }
            Self::StillRunning => {
                Reading::new(Class::Transient, "the first request with this key is still running")
            }
            Self::Passing => {
                Reading::new(Class::Transient, "the error code marks a passing failure")
            }
            Self::LikeStatus(status) => by_status(status),
        }
    }
}

/// What the rest of a failed reply says, beside its status and headers.
pub(crate) struct Evidence<'a> {
    pub content: &'a [u8],
    pub body: &'a ErrorBody,
    pub names_wait: bool,
    /// It has a header or a member for a wait, and that is not zero.
    pub states_wait: bool,
    pub is_quota_spent: bool,
    /// The user says that this status is a refusal for rate.
    pub is_declared_refusal: bool,
}

pub(crate) fn failure(provider: Provider, reply: &Reply, evidence: &Evidence) -> Reading {
    let status = reply.status.as_u16();
    // Under a 500 or a 504, a throttling code may be that of a dependency met halfway.
    let can_be_refusal =
        matches!(status, 400..=499 | 503 | 509 | 529) || evidence.is_declared_refusal;
    let reading = match evidence.body.meaning(matches!(status, 403 | 429)) {
        // No header makes these worth another try.
        Some(stop @ (Meaning::Billing | Meaning::Impossible | Meaning::DailyQuota)) => {
            let mut reading = stop.reading();
            reading.verdict.may_have_run = !can_be_refusal;
            return reading;
        }
        Some(Meaning::LikeStatus(_)) | None => None,
        Some(meaning) => can_be_refusal.then(|| meaning.reading()),
    };
    let is_declared = evidence.is_declared_refusal
        && reading.is_none_or(|it| it.verdict.class == Class::Overloaded)
        // A paceline further on knows that an earlier attempt may have run.
        && fields::first(reply.headers, "paceline-outcome") != Some("unknown");
    let mut reading = is_declared
        .then(|| refused(Class::RateLimited, "refusal_status lists this status"))
        .or(reading)
        .or_else(|| by_intermediary(status, reply.headers))
        .unwrap_or_else(|| by_status_in_context(provider, reply, evidence));
    reading.verdict.may_have_run &= !says_not_run(reply.headers);
    match (advice(reply.headers).or(evidence.body.retryable), reading.verdict.class) {
        (Some(true), Class::Permanent) => {
            reading.reclassed(Class::Transient, "the server says that a retry can help")
        }
        (Some(false), class) if class != Class::Permanent => {
            reading.reclassed(Class::Permanent, "the server says not to retry")
        }
        _ => reading,
    }
}

pub(crate) fn hidden(error: &HiddenError) -> Reading {
    let meaning = error.body.meaning(true).unwrap_or(Meaning::LikeStatus(error.status));
    let mut reading = meaning.reading();
    if matches!(meaning, Meaning::LikeStatus(_)) {
        reading.why = "the body of a 2xx reply reports an error";
    }
    if meaning == Meaning::Throttled {
        reading.least_wait = error.body.refill_wait;
    }
    if error.after_output {
        reading.verdict.may_have_run = true;
        if reading.verdict.class != Class::Permanent && error.status != 429 {
            return reading.reclassed(Class::Transient, "the reply failed after its output began");
        }
    }
    reading
}

/// Whether the server gives its word that the request had no effect.
pub fn says_not_run(headers: &HeaderMap) -> bool {
    fields::first(headers, "paceline-outcome").is_some_and(|it| it.eq_ignore_ascii_case("not-run"))
}

fn advice(headers: &HeaderMap) -> Option<bool> {
    ["x-should-retry", "stripe-should-retry"]
        .into_iter()
        .find_map(|name| fields::first(headers, name)?.to_ascii_lowercase().parse().ok())
}

fn by_intermediary(status: u16, headers: &HeaderMap) -> Option<Reading> {
    if headers.contains_key("x-envoy-ratelimited") {
        return Some(refused(Class::RateLimited, "Envoy refused the request for rate"));
    }
    let is_shed = ["x-envoy-overloaded", "x-envoy-local-overloaded"]
        .into_iter()
        .any(|name| fields::first(headers, name).is_some_and(|value| value != "false"));
    if is_shed && status >= 500 {
        return Some(refused(Class::Overloaded, "Envoy dropped the request for load"));
    }
    // A paceline proxy that passes such a refusal on may have made an earlier attempt that ran.
    let is_only_attempt = fields::first(headers, "paceline-attempts").is_none_or(|n| n == "1");
    match (status, fields::first(headers, "paceline-reason").filter(|_| is_only_attempt)) {
        (503, Some("shed")) => {
            return Some(refused(Class::Overloaded, "paceline shed the request before it ran"));
        }
        (502, Some("unreachable")) => {
            return Some(refused(Class::Unreachable, "paceline could not reach the server"));
        }
        _ => {}
    }
    // The hop nearest the origin knows best how far the request got.
    let hops = fields::items(headers, "proxy-status");
    let error = hops.iter().find_map(|hop| fields::word(hop.params.get("error")?))?;
    NOT_FORWARDED.contains(&error).then(|| match error {
        "connection_limit_reached" => {
            refused(Class::Overloaded, "a proxy had no connection to spare")
        }
        "tls_certificate_error" => {
            refused(Class::Permanent, "a proxy refused the server's certificate")
        }
        _ => refused(by_status(status).verdict.class, "a proxy did not forward the request"),
    })
}

fn by_status_in_context(provider: Provider, reply: &Reply, evidence: &Evidence) -> Reading {
    match reply.status.as_u16() {
        403 if evidence.is_quota_spent => {
            refused(Class::RateLimited, "403 with no quota remaining")
        }
        403 if evidence.names_wait && provider == Provider::GitHub => {
            refused(Class::RateLimited, "403 with a wait is a secondary rate limit")
        }
        418 if evidence.states_wait => refused_everywhere("418 with a wait is a ban"),
        403 | 420 if evidence.states_wait => {
            refused(Class::RateLimited, "a refusal with a wait is temporary")
        }
        409 if reply.keyed && (evidence.names_wait || is_still_running(evidence.content)) => {
            Meaning::StillRunning.reading()
        }
        413 if evidence.names_wait => refused(Class::Transient, "413 with a wait is temporary"),
        // The others are about money, size, or work that had begun.
        400 | 401 | 403 | 405 | 406 | 409 | 412 | 418 | 420 | 422 | 423 | 430..=450
            if evidence.body.names_rate_limit =>
        {
            Meaning::Throttled.reading()
        }
        503 if evidence.body.is_queue_full() => {
            refused(Class::Overloaded, "the server's queue was full")
        }
        status => by_status(status),
    }
}

/// A keyed 409 that gives no reason has the meaning that the Idempotency-Key draft gives it.
fn is_still_running(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content).to_lowercase().replace(['-', '_'], " ");
    text.is_empty() || STILL_RUNNING.iter().any(|marker| text.contains(marker))
}

fn by_status(status: u16) -> Reading {
    match status {
        401 => refused(Class::Permanent, "401 asks for valid credentials"),
        402 => refused(Class::Permanent, "402 asks for payment"),
        // Some servers also send 408 when their own work times out, so it may have run.
        408 => Reading::new(Class::Transient, "408 says that the request timed out"),
        421 => refused(Class::Transient, "421 says that the request reached the wrong server"),
        425 => refused(Class::Transient, "425 refuses TLS early data"),
        429 => refused(Class::RateLimited, "429 is a refusal for rate"),
        400..=499 => Reading::new(Class::Permanent, "the same request would get the same 4xx"),
        501 | 505 | 506 | 508 | 510 | 511 => {
            Reading::new(Class::Permanent, "the server cannot serve this kind of request")
        }
        502 | 504 | 520..=524 => Reading::new(Class::Unreachable, "a gateway got no good answer"),
        503 => Reading::new(Class::Overloaded, "503 does not promise that nothing ran"),
        525 | 526 => refused(Class::Permanent, "the origin's TLS setup needs its operator"),
        529 => refused(Class::Overloaded, "529 is a refusal for load"),
        _ => Reading::new(Class::Transient, "the server failed in a way that may pass"),
    }
}

fn refused_everywhere(why: &'static str) -> Reading {
    let mut reading = refused(Class::RateLimited, why);
    reading.verdict.covers = Some(Covers::AllRoutes);
    reading
}

fn refused(class: Class, why: &'static str) -> Reading {
    let reading = Reading::new(class, why);
    Reading { verdict: reading.verdict.never_ran(), ..reading }
}
