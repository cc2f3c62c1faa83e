//! What the layer says on its own behalf.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Response, StatusCode};

use super::body::Whole;
use super::store::{Failure, StoreError};
use crate::server::{NotRun, Problem, SHOULD_RETRY};

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
/// The least that `Retry-After` can say. SDKs retry only twice, so less would spend their tries.
const WAIT: Option<Duration> = Some(Duration::from_secs(1));

pub(super) type Answer = Response<Whole>;

pub(super) fn replay(mut reply: Answer) -> Answer {
    // A quota as it stood then would mislead a client that paces itself now.
    // And a stored failure does not pass, however long its client waits.
    let has_failed = reply.status().as_u16() >= 400;
    let is_stale = |name: &&HeaderName| {
        tells_quota(name) || (has_failed && name.as_str().contains("retry-after"))
    };
    let stale = Vec::from_iter(reply.headers().keys().filter(is_stale).cloned());
    stale.iter().for_each(|name| drop(reply.headers_mut().remove(name)));
    reply.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
    mark_final(reply.status(), reply.headers_mut());
    reply
}

fn tells_quota(name: &HeaderName) -> bool {
    paceline_http::is_quota_header(name.as_str())
}

/// A retry of a stored failure would only get the same failure.
pub(super) fn mark_final(status: StatusCode, headers: &mut http::HeaderMap) {
    if status.as_u16() >= 400 {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

pub(super) fn in_progress() -> Answer {
    let detail = "the first request with this Idempotency-Key is still running";
    whole(Problem::new(StatusCode::CONFLICT, "idempotency_key_in_use", detail).retry_after(WAIT))
}

pub(super) fn mismatch(detail: &'static str) -> Answer {
    let status = StatusCode::UNPROCESSABLE_ENTITY;
    whole(Problem::new(status, "idempotency_key_reused", detail).permanent())
}

/// This and [`not_kept`] are 5xx, because clients take a 4xx to mean that nothing happened.
pub(super) fn unknown() -> Answer {
    let detail = "outcome unknown: the request with this Idempotency-Key may have taken effect, \
                  and will not be run again";
    whole(Problem::new(StatusCode::BAD_GATEWAY, "outcome_unknown", detail).permanent())
}

pub(super) fn not_kept(status: StatusCode) -> Answer {
    let detail = "the request with this Idempotency-Key has run and will not be run again, but \
                  there was no room to store its reply";
    let problem = Problem::new(StatusCode::BAD_GATEWAY, "reply_not_stored", detail);
    whole(problem.with("original_status", status.as_u16()).permanent())
}

pub(super) fn store_failed(error: &StoreError) -> Answer {
    match error.kind {
        Failure::Full => unavailable("key_store_full", "the store of idempotency keys is full"),
        _ => unavailable("key_store_unavailable", "the store of idempotency keys is down"),
    }
}

pub(super) fn busy() -> Answer {
    unavailable("queue_full", "too many requests with an Idempotency-Key are under way")
}

pub(super) fn too_large(limit: usize) -> Answer {
    let detail = format!("a request with an Idempotency-Key may have at most {limit} bytes");
    not_run(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", detail).permanent())
}

pub(super) fn upload_broken() -> Answer {
    not_run(Problem::new(StatusCode::BAD_REQUEST, "bad_request", "the request's body broke off"))
}

pub(super) fn upload_timed_out() -> Answer {
    let detail = "the request's body did not arrive in time";
    not_run(Problem::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", detail))
}

fn unavailable(reason: &'static str, detail: &'static str) -> Answer {
    not_run(Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason, detail).retry_after(WAIT))
}

pub(super) fn not_run(problem: Problem) -> Answer {
    let mut answer = whole(problem);
    answer.extensions_mut().insert(NotRun);
    answer
}

fn whole(problem: Problem) -> Answer {
    let response = problem.into_response();
    response.map(|body| Whole { data: body.into_inner().unwrap_or_default(), trailers: None })
}
