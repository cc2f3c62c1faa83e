//! Drives one HTTP call, for any client. [`paceline_http::Exchange`] makes its decisions.

use std::borrow::Cow;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Extensions, HeaderValue};
use paceline_core::{CallOptions, Class, Clock, GaveUp, Moment, Verdict};
use paceline_http::{Advance, Peek, RefusalStatuses, has_first_event};
use tokio::time::{Instant, timeout, timeout_at};
use uuid::Uuid;

use super::meter::Meter;
use super::response::Held;
use super::sender::{Answer, IsEnough, Sender};
use super::{BoxError, Error, ErrorKind, Outcome, Provider, RequestOptions, Throttle};
use crate::attempts::{Attempts, Reported};
use crate::{Attempt, Line};

/// The name in the events of these calls.
const NAME: &str = "http";
/// How long a call waits for its own body before it queues on an estimate from the start. This is
/// ample for the largest request over a local network.
const UPLOAD_WAIT: Duration = Duration::from_secs(2);
/// How long a failed attempt waits for a body that decides what to do next. An error's body is
/// sent with its head, so this leaves room for a lost packet or two.
const FAILURE_WAIT: Duration = Duration::from_secs(2);
/// How long a 2xx is held back to see whether it hides an error. A model can take this long to
/// start, and a client that hears nothing for much longer may give up.
const SUCCESS_WAIT: Duration = Duration::from_secs(30);

/// A request's extension that tells when not to send it, since its caller might leave before the
/// answer. Given whether the caller can safely repeat the request, it returns the next such time.
#[derive(Clone)]
#[doc(hidden)]
pub struct Blackouts(pub Arc<dyn Fn(bool) -> Option<Range<Instant>> + Send + Sync>);

/// What a request's extensions ask for.
pub(super) struct Asked {
    options: RequestOptions,
    throttle: Option<Throttle>,
    blackouts: Option<Blackouts>,
}

impl Asked {
    /// They are for this line, and not for one further in.
    pub fn take(extensions: &mut Extensions) -> Self {
        let options = extensions.remove().unwrap_or_default();
        Self { options, throttle: extensions.remove(), blackouts: extensions.remove() }
    }

    /// They stay, since middleware further out may make the call again.
    #[cfg(feature = "reqwest")]
    pub fn copy(extensions: &Extensions) -> Self {
        let options = extensions.get().copied().unwrap_or_default();
        Self { options, throttle: extensions.get().cloned(), blackouts: None }
    }
}

struct Exchange<'a, S: Sender> {
    line: &'a Line,
    sender: &'a mut S,
    rules: paceline_http::Exchange,
    options: CallOptions,
    refusals: &'a RefusalStatuses,
    /// Set if the line has a use for the reply's usage.
    unsettled: Option<Advance>,
    /// The latest attempt's result, unless nothing was sent or that attempt timed out.
    last: Option<Result<S::Response, (ErrorKind, BoxError)>>,
}

/// Makes one call, to its end.
pub(super) async fn run<S: Sender>(
    line: &Line,
    provider: Option<Provider>,
    refusals: &RefusalStatuses,
    asked: Asked,
    sender: &mut S,
) -> Result<S::Response, Error> {
    let (rules, options) =
        paceline_http::Exchange::plan(sender.head(), provider, &asked.options, new_key);
    if let Some(key) = rules.generated_key() {
        sender.headers_mut().insert("idempotency-key", key.clone());
    }
    let mut exchange =
        Exchange { line, sender, rules, options, refusals, unsettled: None, last: None };
    let began = exchange.rules.counts_tokens(exchange.sender.head()).then(|| line.shared.now());
    if began.is_some() {
        // Boxed, so that other calls carry a smaller future.
        Box::pin(exchange.estimate()).await?;
    }
    let mut attempts = Attempts::new(Cow::Borrowed(line), NAME, exchange.options);
    began.into_iter().for_each(|began| attempts.call.began_at(began));
    asked.throttle.into_iter().for_each(|throttle| throttle.apply(&mut attempts, line));

    let gave_up = loop {
        let is_safe = asked.blackouts.is_some() && exchange.is_safe_for_caller();
        let blackout = || asked.blackouts.as_ref().and_then(|blackouts| blackouts.0(is_safe));
        let attempt = match acquire(&mut attempts, line, blackout).await {
            Ok(attempt) => attempt,
            Err(gave_up) => break Some(*gave_up),
        };
        let verdict = attempt.run(exchange.attempt()).await;
        match attempts.report(&exchange.conclude(verdict)) {
            Reported::Done => break None,
            Reported::Retry(_) => {}
            Reported::GaveUp(gave_up) => break Some(gave_up),
        }
    };
    exchange.finish(&mut attempts, gave_up)
}

/// Waits for leave to send outside the blackouts, during which other calls go first.
async fn acquire(
    attempts: &mut Attempts<'_>,
    line: &Line,
    blackout: impl Fn() -> Option<Range<Instant>>,
) -> Result<Attempt, Box<GaveUp>> {
    let mut attempt = None;
    loop {
        let (next, now) = match blackout() {
            Some(next) => (next, Instant::now()),
            None if let Some(attempt) = attempt => return Ok(attempt),
            None => {
                attempt = Some(attempts.acquire().await?);
                continue;
            }
        };
        let look_again = match attempt {
            _ if next.start <= now => {
                attempts
                    .sleep_until(line.shared.now() + next.end.saturating_duration_since(now))?;
                next.end
            }
            Some(attempt) => return Ok(attempt),
            None => next.start,
        };
        attempt = timeout_at(look_again, attempts.acquire()).await.ok().transpose()?;
    }
}

/// Drawn from the system's randomness, since a key that collides gets another call's answer.
fn new_key() -> HeaderValue {
    HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer()))
        .expect("a UUID is ASCII")
}

impl<S: Sender> Exchange<'_, S> {
    fn is_safe_for_caller(&self) -> bool {
        self.rules.is_safe_for_caller(self.sender.head())
    }

    /// Well inside the call's own limits, which would turn a real reply into a timeout.
    fn within_limits(&self, longest: Duration) -> Duration {
        let (own, line) = (&self.options, self.line.settings());
        let limits = [own.attempt_timeout.or(line.attempt_timeout), own.deadline.or(line.deadline)];
        limits.into_iter().flatten().map(|limit| limit / 4).fold(longest, Duration::min)
    }

    /// Reads the body, to give the call its model's key and its cost in tokens.
    async fn estimate(&mut self) -> Result<(), Error> {
        let most = self.options.max_elapsed.map_or(UPLOAD_WAIT, |limit| UPLOAD_WAIT.min(limit / 4));
        let _ = timeout(self.within_limits(most), self.sender.replay_mut().read_ahead()).await;
        if let Some(error) = self.sender.replay().take_failure() {
            return Err(Error::new(ErrorKind::RequestBody, Outcome::default(), Some(error)));
        }
        let Self { sender, rules, options, line, .. } = self;
        let path = sender.head().path;
        let estimate =
            sender.inspect_start(|start, length| rules.estimate(path, (start, length), options));
        if let Some(estimate) = estimate.filter(|_| !options.cost_is_declared) {
            let advance = line.shared.cache_misses.advance(&estimate);
            options.cost = advance.tokens;
            let is_metered = line.settings().cost_rate.is_some() || advance.cacheable > 0;
            self.unsettled = is_metered.then_some(advance);
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Verdict {
        self.last = None;
        if let Err(error) = poll_fn(|cx| self.sender.poll_ready(cx)).await {
            // By tower's contract, a service that fails to get ready is of no further use.
            self.last = Some(Err((ErrorKind::Connect, error)));
            return Verdict::new(Class::Permanent).never_ran();
        }
        self.rules.on_send();
        let sent_at = self.line.shared.resets.stamp(&*self.line.shared);
        let response = match self.sender.send().await {
            Ok(response) => Ok(S::accept(response)),
            Err(error) => Err(self.sender.sort(error)),
        };
        let mut verdict = match response {
            Ok(response) => self.read(response, sent_at).await,
            Err((kind, verdict, error)) => {
                self.last = Some(Err((kind, error)));
                self.rules.on_error(&verdict);
                verdict
            }
        };
        if !verdict.class.is_failure() {
            return verdict;
        }
        if let Some(error) = self.sender.replay().take_failure() {
            // The caller's body broke, so the failure says nothing about the server.
            verdict.class = Class::Permanent;
            self.last = self.last.take().map(|last| last.or(Err((ErrorKind::RequestBody, error))));
        } else if verdict.may_have_run
            && self.sender.replay().is_open()
            && self.rules.needs_body(self.sender.head())
        {
            let _ =
                timeout(self.within_limits(FAILURE_WAIT), self.sender.replay_mut().record_rest())
                    .await;
        }
        verdict
    }

    /// Reads as much of a response as decides its verdict, and keeps it.
    async fn read(&mut self, mut response: S::Response, sent_at: Option<Moment>) -> Verdict {
        let (provider, status) = (self.rules.provider(), response.status());
        let is_enough: Option<IsEnough> =
            match provider.peek(self.sender.head().path, status, response.headers()) {
                Peek::Nothing => None,
                Peek::FirstEvent => Some(has_first_event),
                Peek::Body => Some(|_, _| false),
            };
        let mut peeked = None;
        if let Some(is_enough) = is_enough {
            let wait =
                if status.is_success() { SUCCESS_WAIT } else { self.within_limits(FAILURE_WAIT) };
            let (whole, start) = Box::pin(response.peek(wait, is_enough)).await;
            (response, peeked) = (whole, Some(start));
        }
        let read = paceline_http::Response {
            status,
            headers: response.headers(),
            body: peeked.as_ref().map_or(&[], |peeked| &peeked.start),
            is_broken: peeked.as_ref().is_some_and(|peeked| peeked.is_broken),
            has_arrived: peeked.as_ref().is_some_and(|peeked| peeked.has_arrived),
            refusals: self.refusals,
            was_redirected: self.sender.was_redirected(&response),
            inner: response.extensions().get(),
        };
        let mut verdict = self.rules.on_response(self.sender.head(), read, SystemTime::now);
        let shared = &*self.line.shared;
        shared.resets.narrow(self.options.key, response.headers(), &mut verdict, sent_at, shared);
        // A reply that may be retried is kept through the wait, where a slot would block the retry.
        if matches!(verdict.class, Class::Success | Class::Permanent)
            && !peeked.map_or_else(|| response.has_arrived(), |peeked| peeked.has_arrived)
            && let Some(slot) = self.line.occupy(&self.options)
        {
            response = response.hold(Held::Slot(slot));
        }
        if let Some(advance) = self.unsettled.filter(|_| verdict.class == Class::Success)
            && let Some(usage) = provider.usage(response.headers())
        {
            let meter = Meter { line: self.line.clone(), advance, usage };
            response = response.hold(Held::Meter(Box::new(meter)));
        }
        self.last = Some(Ok(response));
        verdict
    }

    /// Completes an attempt's verdict, which is `None` if it timed out.
    fn conclude(&mut self, verdict: Option<Verdict>) -> Verdict {
        let mut verdict = verdict.unwrap_or_else(|| {
            self.last = None;
            Class::TimedOut.into()
        });
        if !matches!(verdict.class, Class::Success | Class::Permanent) {
            verdict.is_final |= !self.sender.replay().hold_for_resend()
                || !self.rules.may_repeat(self.sender, &verdict);
        }
        verdict
    }

    fn finish(
        mut self,
        attempts: &mut Attempts<'_>,
        gave_up: Option<GaveUp>,
    ) -> Result<S::Response, Error> {
        let effort = (attempts.call.attempts(), attempts.call.waited());
        let outcome = self.rules.outcome(self.sender, effort, gave_up);
        let (kind, source) = match self.last {
            Some(Ok(mut response)) => {
                self.sender.replay_mut().detach();
                if let Some(outcome) = outcome {
                    response.extensions_mut().insert(outcome);
                }
                return Ok(match attempts.call.take_slot() {
                    Some(slot) => response.hold(Held::ThrottleSlot(slot)),
                    None => response,
                });
            }
            Some(Err((kind, source))) => (kind, Some(source)),
            None if effort.0 == 0 => (ErrorKind::Refused, None),
            None => (ErrorKind::TimedOut, None),
        };
        Err(Error::new(kind, outcome.unwrap_or_default(), source))
    }
}
