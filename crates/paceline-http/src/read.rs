//! From a reply to a verdict.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use paceline_core::{Class, Verdict};

use crate::classify::{self, Evidence};
use crate::error_body::ErrorBody;
use crate::quota::{self, Quotas, Unit};
use crate::time::{self, Clock};
use crate::{BODY_LIMIT, Provider, decode, grpc, hidden, wait};

/// A reply, as far as it has been received.
#[derive(Clone, Copy)]
pub struct Reply<'a> {
    /// The status code.
    pub status: StatusCode,
    /// The reply's headers.
    pub headers: &'a HeaderMap,
    /// The raw start of the body, as it came: perhaps compressed, cut or empty.
    pub body: &'a [u8],
    /// Whether the request carried an `Idempotency-Key`, so that a 409 can mean "still running".
    pub keyed: bool,
}

/// A verdict and its grounds. The texts are fixed, so they are safe to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// What the reply says.
    pub verdict: Verdict,
    /// Why it has this class.
    pub why: &'static str,
    /// Where the verdict's wait came from.
    pub wait_source: Option<&'static str>,
    /// A wait that the provider documents, set only when the reply itself names none.
    pub least_wait: Option<Duration>,
}

impl Reading {
    const SUCCESS: Self = Self::new(Class::Success, "the status is not an error");

    pub(crate) const fn new(class: Class, why: &'static str) -> Self {
        Self { verdict: Verdict::new(class), why, wait_source: None, least_wait: None }
    }

    /// Changes the class, but not whether the request may have run.
    pub(crate) fn reclassed(mut self, class: Class, why: &'static str) -> Self {
        self.verdict.class = class;
        Self { why, least_wait: None, ..self }
    }
}

impl Provider {
    /// Reads a reply. `now` is called only to place an instant that the reply names.
    #[inline]
    pub fn read(self, reply: &Reply, now: impl Fn() -> SystemTime) -> Reading {
        let has_quota = reply.headers.keys().any(|name| quota::is_quota_header(name.as_str()));
        if reply.status == StatusCode::OK
            && let Some(reading) = grpc::in_headers(reply.headers)
        {
            return reading;
        }
        if reply.status.as_u16() < 400 && reply.body.is_empty() && !has_quota {
            return Reading::SUCCESS;
        }
        self.read_closely(reply, has_quota, &Clock { headers: reply.headers, now: &now })
    }

    /// The verdict to act on, which has the provider's least wait where the reply names none.
    #[inline]
    pub fn judge(self, reply: &Reply, now: impl Fn() -> SystemTime) -> Verdict {
        let Reading { mut verdict, least_wait, .. } = self.read(reply, now);
        verdict.wait = verdict.wait.or(least_wait);
        verdict
    }

    fn read_closely(self, reply: &Reply, has_quota: bool, clock: &Clock) -> Reading {
        let headers = reply.headers;
        let mut quotas = Quotas::default();
        if has_quota {
            quotas.read(headers, clock);
        }
        let mut consult = |body: &ErrorBody| {
            if quotas.requests.is_none() && !body.echoed.is_empty() {
                quotas.read(&body.echoed, clock);
            }
            body.cost.into_iter().for_each(|cost| quotas.add(Unit::Cost, cost));
            (wait::in_headers(headers, clock))
                .or_else(|| wait::in_headers(&body.echoed, clock))
                .or_else(|| body.wait())
        };

        let may_hide = reply.status.is_success() && !reply.body.is_empty();
        let (mut reading, direct) = if reply.status.as_u16() >= 400 {
            let start = &reply.body[..reply.body.len().min(BODY_LIMIT)];
            let content = decode::content(headers, start, BODY_LIMIT);
            let content = decode::trimmed(&content);
            let body = &ErrorBody::parse(headers, content);
            let direct = consult(body);
            let (names_wait, is_quota_spent) = (direct.is_some(), quotas.is_spent);
            let evidence = Evidence { content, body, names_wait, is_quota_spent };
            (classify::failure(self, reply, &evidence), direct)
        } else if let Some(error) = may_hide.then(|| hidden::find(self, reply)).flatten() {
            (classify::hidden(&error), consult(&error.body))
        } else {
            // Beside a success, Retry-After is usually a polling interval, which holds no one else.
            (Reading::SUCCESS, quotas.is_spent.then(|| wait::in_headers(headers, clock)).flatten())
        };

        let reset = quotas.spent_for.zip(Some("the reset of a spent quota"));
        let wait = match (reading.verdict.class, reading.verdict.may_have_run) {
            // No wait lifts a billing stop, whereas a 404 can use up the last of a window.
            (Class::Permanent, false) => None,
            (Class::Permanent, true) => reset,
            _ => direct.or(reset),
        };
        if let Some((wait, source)) = wait {
            reading.verdict.wait = Some(time::round_up_to_millis(wait));
            reading.wait_source = Some(source);
            reading.least_wait = None;
        }
        reading.verdict.requests = quotas.requests;
        reading.verdict.cost = quotas.cost;
        reading
    }
}
