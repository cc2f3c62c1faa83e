//! From a reply to a verdict.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use paceline_core::{Class, Covers, Reset, Verdict};

use crate::classify::{self, Evidence};
use crate::error_body::ErrorBody;
use crate::quota::{self, Quotas, Unit};
use crate::time::{self, Clock};
use crate::{BODY_LIMIT, Provider, RefusalStatuses, covers, decode, grpc, hidden, wait};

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

    /// Fills in the least wait, and cuts every span to one that a line's clock can count.
    #[inline]
    pub(crate) fn to_act_on(self) -> Verdict {
        let mut verdict = self.verdict;
        verdict.wait = verdict.wait.or(self.least_wait).map(|wait| wait.min(time::LONGEST_KEPT));
        for quota in [&mut verdict.requests, &mut verdict.cost].into_iter().flatten() {
            if let Some(Reset::WindowEnds(span) | Reset::FullAgain(span)) = &mut quota.reset {
                *span = time::LONGEST_KEPT.min(*span);
            }
        }
        verdict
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
        self.read_with(reply, &RefusalStatuses::default(), now)
    }

    /// As [`read`](Self::read), for a server that is known to refuse with these statuses.
    #[inline]
    #[doc(hidden)]
    pub fn read_with(
        self,
        reply: &Reply,
        refusals: &RefusalStatuses,
        now: impl Fn() -> SystemTime,
    ) -> Reading {
        let has_quota = reply.headers.keys().any(|name| quota::is_quota_header(name.as_str()));
        if reply.status == StatusCode::OK
            && let Some(reading) = grpc::in_headers(reply.headers)
        {
            return reading;
        }
        if reply.status.as_u16() < 400 && reply.body.is_empty() && !has_quota {
            return Reading::SUCCESS;
        }
        self.read_closely(reply, refusals, has_quota, &Clock { headers: reply.headers, now: &now })
    }

    /// The verdict to act on, which has the provider's least wait where the reply names none.
    #[inline]
    pub fn judge(self, reply: &Reply, now: impl Fn() -> SystemTime) -> Verdict {
        self.read(reply, now).to_act_on()
    }

    fn read_closely(
        self,
        reply: &Reply,
        refusals: &RefusalStatuses,
        has_quota: bool,
        clock: &Clock,
    ) -> Reading {
        let headers = reply.headers;
        let mut quotas = Quotas::default();
        if has_quota {
            quotas.read(headers, clock);
        }
        let mut is_global = false;
        let mut consult = |body: &ErrorBody| {
            if quotas.requests.is_none() && !body.echoed.is_empty() {
                quotas.read(&body.echoed, clock);
            }
            body.cost.into_iter().for_each(|cost| quotas.add(Unit::Cost, cost));
            is_global = body.is_global;
            (wait::in_headers(headers, clock))
                .or_else(|| wait::in_headers(&body.echoed, clock))
                .or_else(|| body.stated_wait(clock))
        };

        let may_hide = reply.status.is_success() && !reply.body.is_empty();
        let (mut reading, direct) = if reply.status.as_u16() >= 400 {
            let start = &reply.body[..reply.body.len().min(BODY_LIMIT)];
            let content = decode::content(headers, start, BODY_LIMIT);
            let content = decode::trimmed(&content);
            let body = &ErrorBody::parse(headers, content);
            let stated = consult(body);
            let direct = stated.or_else(|| body.prose_wait());
            let evidence = Evidence {
                content,
                body,
                names_wait: direct.is_some(),
                states_wait: stated.is_some_and(|(wait, _)| !wait.is_zero()),
                is_quota_spent: quotas.is_spent,
                is_declared_refusal: refusals.contains(reply.status),
            };
            (classify::failure(self, reply, &evidence), direct)
        } else if let Some(error) = may_hide.then(|| hidden::find(self, reply)).flatten() {
            (classify::hidden(&error), consult(&error.body).or_else(|| error.body.prose_wait()))
        } else if may_hide && hidden::is_blank(self, reply) {
            (Reading::new(Class::Transient, "the reply ended with only blank lines"), None)
        } else {
            // Beside a success, Retry-After is usually a polling interval, which holds no one else.
            (Reading::SUCCESS, quotas.is_spent.then(|| wait::in_headers(headers, clock)).flatten())
        };

        let reset = quotas.spent_for.zip(Some("the reset of a spent quota"));
        let wait = match (reading.verdict.class, reading.verdict.may_have_run) {
            // No wait lifts a billing stop, whereas a 404 can use up the last of a window.
            (Class::Permanent, false) if reply.status != StatusCode::UNAUTHORIZED => None,
            (Class::Permanent, _) => reset,
            _ => direct.or(reset),
        };
        if let Some((wait, source)) = wait {
            reading.verdict.wait = Some(time::round_up_to_millis(wait));
            reading.wait_source = Some(source);
            reading.least_wait = None;
        }
        reading.verdict.requests = quotas.requests;
        reading.verdict.cost = quotas.cost;
        let is_global = is_global && reading.verdict.class == Class::RateLimited;
        reading.verdict.covers = (reading.verdict.covers)
            .or(is_global.then_some(Covers::AllRoutes))
            .or_else(|| has_quota.then(|| covers::in_headers(headers)).flatten());
        reading
    }
}
