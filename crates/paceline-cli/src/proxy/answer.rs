//! Tells the client how its call ended, and whether to try it again.

use std::time::Duration;

use bytes::Bytes;
use http::header::HeaderName;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use paceline::http::{Error, ErrorKind, Outcome, Provider};
use paceline::{Line, Reason, StallCause};

use super::events::millis;
use crate::serve::{Limit, Problem, REASON, SHOULD_RETRY};

const ATTEMPTS: HeaderName = HeaderName::from_static("paceline-attempts");
const WAITED_MS: HeaderName = HeaderName::from_static("paceline-waited-ms");
const OUTCOME: HeaderName = HeaderName::from_static("paceline-outcome");
const GENERATED_KEY: HeaderName = HeaderName::from_static("paceline-idempotency-key");

/// For a refusal whose end the line cannot foresee.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
/// The SDKs ignore, or give up on, a longer hint. One that returns early is only held again.
const LONGEST_SDK_HINT: Duration = Duration::from_secs(60);

/// Adds our headers to the final response, whether the upstream's or our own.
pub fn annotate<B>(response: &mut Response<B>, outcome: &Outcome) {
    let headers = response.headers_mut();
    headers.insert(ATTEMPTS, outcome.attempts.into());
    headers.insert(WAITED_MS, millis(outcome.waited).into());
    let reason = match &outcome.gave_up {
        // A gateway's own word, such as `outcome_unknown`, says why the failure is permanent.
        Some(gave_up) if gave_up.reason == Reason::Permanent && headers.contains_key(REASON) => {
            None
        }
        Some(gave_up) => Some(gave_up.reason.as_str()),
        None if outcome.attempts > 1 => Some("retried"),
        None => (!outcome.waited.is_zero()).then_some("waited"),
    };
    if let Some(reason) = reason {
        headers.insert(REASON, HeaderValue::from_static(reason));
    }
    if let Some(key) = &outcome.generated_key {
        headers.insert(GENERATED_KEY, key.clone());
    }
    if outcome.is_unknown {
        headers.insert(OUTCOME, HeaderValue::from_static("unknown"));
    }
    if is_final(outcome, response.status()) {
        response.headers_mut().insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}

/// Whether to stop the client's own retries.
fn is_final(outcome: &Outcome, status: StatusCode) -> bool {
    // Even on a success, since the SDKs send a request again if its response is cut.
    if outcome.is_unrepeatable {
        return true;
    }
    let Some(gave_up) = &outcome.gave_up else { return false };
    match gave_up.reason {
        // The client may know better: it can renew a token, or expect a conflict to pass.
        Reason::Permanent if matches!(status.as_u16(), 401 | 409) => false,
        Reason::Permanent | Reason::TooLarge | Reason::Attempts | Reason::Budget => true,
        // It is for the client to decide, and it still has any body that we lacked.
        Reason::NotRepeatable => false,
        // Only the client's own clock or signature ended the call, and coming back renews that.
        Reason::MaxElapsed => false,
        // If we never retried, the client's retries multiply nothing and may save the call.
        _ => outcome.attempts > 1,
    }
}

/// Repeats what we tell the client in the words that other SDKs listen to.
pub fn translate<B>(response: &mut Response<B>, provider: Provider, is_from_aws_sdk: bool) {
    let is_held = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let headers = response.headers_mut();
    if provider == Provider::Stripe && headers.get(SHOULD_RETRY).is_some_and(|it| it == "false") {
        headers.insert("stripe-should-retry", HeaderValue::from_static("false"));
    }
    if is_from_aws_sdk && is_held {
        headers
            .entry("x-amzn-errortype")
            .or_insert(HeaderValue::from_static("ThrottlingException"));
    }
}

/// Our own answer to a call that has no response from the upstream.
pub fn failure(error: &Error, line: &Line) -> Response<Full<Bytes>> {
    let outcome = error.outcome();
    if let Some(response) = shutting_down(outcome) {
        return response;
    }
    if error.kind() == ErrorKind::OutOfDescriptors {
        return come_back(Limit::Descriptors.as_str(), error.kind().to_string(), outcome);
    }
    let reason = outcome.gave_up.as_ref().map(|gave_up| gave_up.reason);
    let hint = outcome.gave_up.as_ref().and_then(|gave_up| gave_up.retry_after);
    let status = match error.kind() {
        ErrorKind::Refused => refusal_status(reason, line),
        ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::RequestBody => StatusCode::BAD_REQUEST,
        _ => StatusCode::BAD_GATEWAY,
    };
    let held = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let mut retry_after = hint.or(held.then_some(DEFAULT_RETRY_AFTER));
    if reason == Some(Reason::MaxElapsed) {
        retry_after = retry_after.map(|wait| wait.min(LONGEST_SDK_HINT));
    }
    let mut problem =
        Problem::new(status, reason.map_or("failed", |reason| reason.as_str()), detail(error))
            .retry_after(retry_after)
            .with("attempts", outcome.attempts)
            .with("may_have_run", outcome.may_have_run);
    if let Some(key) = outcome.generated_key.as_ref().and_then(|key| key.to_str().ok()) {
        problem = problem.with("idempotency_key", key);
    }
    let mut response = problem.into_response();
    annotate(&mut response, outcome);
    response
}

/// Our answer to a call that was queued or asleep at shutdown, whatever its last attempt got.
pub fn shutting_down(outcome: &Outcome) -> Option<Response<Full<Bytes>>> {
    let reason = outcome.gave_up?.reason;
    (reason == Reason::Closed)
        .then(|| come_back(reason.as_str(), "the proxy is shutting down".into(), outcome))
}

/// For a call that ended through no fault of its own or of the upstream's.
fn come_back(reason: &'static str, detail: String, outcome: &Outcome) -> Response<Full<Bytes>> {
    let hint = outcome.gave_up.and_then(|gave_up| gave_up.retry_after);
    let mut response = Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason, detail)
        .retry_after(hint.or(Some(DEFAULT_RETRY_AFTER)))
        .with("attempts", outcome.attempts)
        .with("may_have_run", outcome.may_have_run)
        .into_response();
    annotate(&mut response, outcome);
    response.headers_mut().insert(REASON, HeaderValue::from_static(reason));
    if !outcome.is_unrepeatable {
        response.headers_mut().remove(SHOULD_RETRY);
    }
    response
}

fn refusal_status(reason: Option<Reason>, line: &Line) -> StatusCode {
    let in_outage = || {
        line.snapshot().stall.is_some_and(|stall| {
            matches!(
                stall.cause,
                StallCause::BreakerOpen | StallCause::Budget | StallCause::Failing
            )
        })
    };
    match reason {
        Some(Reason::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        Some(Reason::MaxElapsed) => StatusCode::TOO_MANY_REQUESTS,
        Some(Reason::MaxWait | Reason::Deadline) if !in_outage() => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// Adds why connecting failed. Those causes arise before the request is used, so cannot quote it.
fn detail(error: &Error) -> String {
    let cause = anyhow::Chain::new(error).skip(1).last();
    match (error.kind(), cause) {
        (ErrorKind::Connect, Some(cause)) => format!("{error} ({cause})"),
        (ErrorKind::Certificate, Some(cause)) => {
            format!("{error} ({cause}); to trust a private authority, set SSL_CERT_FILE")
        }
        _ => error.to_string(),
    }
}
