//! The HTTP rules of one call: what each attempt sends, what its result means, and whether the
//! request may be sent again. The line's driver does the waiting.

mod plan;

use std::future::poll_fn;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use http::{HeaderName, HeaderValue};
use paceline_core::{Class, Verdict};
use paceline_http::{Peek, Repetition, Reply, has_first_event};
use tokio::time::{Instant, timeout};

use super::client::{Answer, Client, IsEnough, Peeked, Target};
use super::meter::{Advance, Meter};
use super::{Blackouts, BoxError, Error, ErrorKind, Outcome, Provider};
use crate::Line;
use crate::driver::{Finished, Operation};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// How long a failed attempt waits for a body that decides what to do next. An error's body is
/// sent with its head, so this leaves room for a lost packet or two.
const FAILURE_PATIENCE: Duration = Duration::from_secs(2);

/// How long a 2xx is held back to see whether it hides an error. A model can take this long to
/// start, and a client that hears nothing for much longer may give up.
const SUCCESS_PATIENCE: Duration = Duration::from_secs(30);

/// Well inside the attempt's own limit, which would turn a real reply into a timeout.
fn failure_patience(line: &Line, longest: Duration) -> Duration {
    let settings = line.settings();
    well_inside([settings.attempt_timeout, settings.deadline], longest)
}

fn well_inside(limits: [Option<Duration>; 2], longest: Duration) -> Duration {
    limits.into_iter().flatten().map(|limit| limit / 4).fold(longest, Duration::min)
}

/// One call, by any client: [`plan`](Self::plan) it, have the driver run it, and
/// [`finish`](Self::finish) it. It stays in one place throughout, since it is large.
pub(super) struct Exchange<C: Client> {
    lane: u64,
    client: C,
    provider: Provider,
    repeatable: Option<bool>,
    /// What the body showed when its cost was estimated, which saves a second pass.
    body_shows: Option<Repetition>,
    /// Set if the line has a use for the reply's usage.
    unsettled: Option<Advance>,
    marks_unrepeatable: bool,
    pub(super) blackouts: Option<Blackouts>,
    /// For a failure's body, within the request's own time limits.
    patience: Duration,
    generated_key: Option<Box<HeaderValue>>,
    /// The latest attempt's result, unless nothing was sent or that attempt timed out.
    last: Option<Result<C::Response, (ErrorKind, BoxError)>>,
    /// The latest attempt was handed to the client and has no verdict, as after a timeout.
    is_unanswered: bool,
    /// Whether any attempt that has ended may have run.
    may_have_run: bool,
    /// The same, leaving out an attempt that the server plainly rejected.
    is_in_doubt: bool,
}

impl<C: Client> Operation for Exchange<C> {
    #[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
    fn attempt(&mut self, line: &Line, verdict: &mut Verdict) -> impl Future<Output = ()> {
        async move {
            self.last = None;
            self.is_in_doubt |= self.is_unanswered;
            self.may_have_run |= std::mem::take(&mut self.is_unanswered);
            if let Err(error) = poll_fn(|cx| self.client.poll_ready(cx)).await {
                // By tower's contract, a service that fails to get ready is of no further use.
                *verdict = Verdict::new(Class::Permanent).never_ran();
                self.last = Some(Err((ErrorKind::Connect, error)));
                return;
            }

            self.is_unanswered = true;
            match self.client.send().await {
                Ok(response) => self.last = Some(Ok(C::accept(response))),
                Err(error) => self.sort(error, verdict),
            }
            match self.extent_to_peek() {
                Peek::Nothing => self.read(line, None, verdict),
                // Peeking is boxed to keep its timer out of every healthy call's future.
                extent => Box::pin(self.peek_and_read(line, extent, verdict)).await,
            }
            self.is_unanswered = false;
            self.may_have_run |= verdict.may_have_run;
            self.is_in_doubt |= verdict.may_have_run && !self.is_rejected(verdict);

            if let Some(advance) = self.unsettled.filter(|_| verdict.class == Class::Success) {
                self.meter(line, advance);
            }
            if verdict.class.is_failure() {
                if let Some(error) = self.client.replay().take_failure() {
                    // The caller's body broke, so the failure says nothing about the server.
                    verdict.class = Class::Permanent;
                    self.last =
                        self.last.take().map(|last| last.or(Err((ErrorKind::RequestBody, error))));
                } else if verdict.may_have_run && self.unread_body_decides() {
                    let rest = self.client.replay_mut().record_rest();
                    let _ = Box::pin(timeout(failure_patience(line, self.patience), rest)).await;
                }
            }
        }
    }

    fn discard(&mut self) {
        self.last = None;
    }

    fn is_repeatable(&mut self) -> bool {
        // An attempt can time out before the client is ready for it.
        let never_left = !self.may_have_run && !self.is_unanswered;
        never_left || self.repetition() == Repetition::Safe
    }

    fn blackout(&mut self) -> Option<Range<Instant>> {
        let blackouts = self.blackouts.as_ref()?;
        blackouts.0(self.body_shows == Some(Repetition::Safe) || self.is_safe_unread())
    }

    fn can_resend(&mut self) -> bool {
        self.client.replay().hold_for_resend()
    }
}

impl<C: Client> Exchange<C> {
    #[inline(always)]
    pub(super) fn new(client: C) -> Self {
        Self {
            lane: 0,
            client,
            provider: Provider::Generic,
            repeatable: None,
            body_shows: None,
            unsettled: None,
            marks_unrepeatable: false,
            blackouts: None,
            patience: FAILURE_PATIENCE,
            generated_key: None,
            last: None,
            is_unanswered: false,
            may_have_run: false,
            is_in_doubt: false,
        }
    }

    pub(super) fn client_mut(&mut self) -> &mut C {
        &mut self.client
    }

    pub(super) fn response_mut(&mut self) -> Option<&mut C::Response> {
        self.last.as_mut()?.as_mut().ok()
    }

    #[cold]
    fn meter(&mut self, line: &Line, advance: Advance) {
        let Some(Ok(response)) = &self.last else { return };
        let Some(usage) = self.provider.usage(response.headers()) else { return };
        let meter = Box::new(Meter { line: line.clone(), advance, usage });
        self.last = self.last.take().map(|last| last.map(|response| response.meter(meter)));
    }

    #[inline]
    fn extent_to_peek(&self) -> Peek {
        let Some(Ok(response)) = &self.last else { return Peek::Nothing };
        self.provider.peek(self.client.path(), response.status(), response.headers())
    }

    async fn peek_and_read(&mut self, line: &Line, extent: Peek, verdict: &mut Verdict) {
        let Some(Ok(response)) = self.last.take() else { return };
        let patience = if response.status().is_success() {
            SUCCESS_PATIENCE
        } else {
            failure_patience(line, self.patience)
        };
        let is_enough: IsEnough = match extent {
            Peek::FirstEvent => has_first_event,
            Peek::Body | Peek::Nothing => |_, _| false,
        };
        let (response, peeked) = response.peek(patience, is_enough).await;
        self.last = Some(Ok(response));
        self.read(line, Some(&peeked), verdict);
    }

    /// Judges the latest attempt's response, if it had one.
    #[inline(always)]
    fn read(&mut self, line: &Line, peeked: Option<&Peeked>, verdict: &mut Verdict) {
        let Some(Ok(response)) = &self.last else { return };
        let status = response.status();
        // The key bears only on what a 409 means, and finding it rebuilds the headers.
        let keyed = status == http::StatusCode::CONFLICT
            && self.client.headers().contains_key(&IDEMPOTENCY_KEY);
        let body = peeked.map_or(&[][..], |peeked| &peeked.start);
        let reply = Reply { status, headers: response.headers(), body, keyed };
        let reading = self.provider.read(&reply, SystemTime::now);
        *verdict = reading.verdict;
        verdict.wait = verdict.wait.or(reading.least_wait);
        if verdict.class == Class::Success && peeked.is_some_and(|peeked| peeked.is_broken) {
            verdict.class = Class::Transient;
        }
        verdict.may_have_run = verdict.may_have_run || self.client.was_redirected(response);
        if let Some(inner) = response.extensions().get::<Outcome>() {
            // Another line further in owns the retries.
            verdict.may_have_run |= inner.may_have_run;
            self.is_in_doubt |= inner.is_unknown;
            verdict.is_final |= inner.gave_up.is_some();
        }
        // A reply that may be retried is kept through the wait, where a slot would block the retry.
        if matches!(verdict.class, Class::Success | Class::Permanent)
            && !peeked.map_or_else(|| response.has_arrived(), |peeked| peeked.has_arrived)
            && let Some(slot) = line.occupy(self.lane)
        {
            self.last = self.last.take().map(|last| last.map(|response| response.hold(slot)));
        }
    }

    #[cold]
    fn sort(&mut self, error: C::Error, verdict: &mut Verdict) {
        let (kind, sorted, error) = self.client.sort(error);
        self.last = Some(Err((kind, error)));
        *verdict = sorted;
    }

    /// A final 4xx is the server's own word on what became of this attempt.
    fn is_rejected(&self, verdict: &Verdict) -> bool {
        verdict.class == Class::Permanent
            && matches!(&self.last, Some(Ok(response)) if response.status().is_client_error())
    }

    fn repetition(&self) -> Repetition {
        match self.body_shows {
            None => self.client.inspect_body(|body| self.repetition_with(body)),
            Some(Repetition::Safe) if self.repeatable.is_none() => Repetition::Safe,
            Some(shown) => match self.repetition_with(None) {
                Repetition::Unknown => shown,
                known => known,
            },
        }
    }

    fn repetition_with(&self, body: Option<&[u8]>) -> Repetition {
        let Target { method, path, .. } = self.client.target();
        match self.repeatable {
            Some(true) => Repetition::Safe,
            Some(false) => Repetition::Harmful,
            None => self.provider.repetition(method, path, &self.client.headers(), body),
        }
    }

    /// Whether its method or the caller's own key makes it safe for the caller to repeat.
    fn is_safe_unread(&self) -> bool {
        self.generated_key.is_none() && self.repetition_with(None) == Repetition::Safe
    }

    /// A generated key covers our own retries only, since the caller's would get a new one.
    fn is_unrepeatable_for_caller(&self) -> bool {
        (self.may_have_run || self.is_unanswered)
            && (self.generated_key.is_some() || self.repetition() == Repetition::Harmful)
    }

    /// Whether the server answered before reading a body that the provider needs to see, as it
    /// does to tell stateless inference from a call that stores something.
    fn unread_body_decides(&self) -> bool {
        self.provider != Provider::Generic
            && self.client.replay().is_open()
            && self.repetition_with(None) == Repetition::Unknown
    }

    #[inline]
    pub(super) fn finish(&mut self, finished: &Finished) -> Result<C::Response, Error> {
        let is_unrepeatable = (self.marks_unrepeatable || finished.gave_up.is_some())
            && self.is_unrepeatable_for_caller();
        if matches!(self.last, Some(Ok(_))) {
            self.client.replay_mut().detach();
        }
        let is_plain = finished.attempts == 1
            && finished.waited.is_zero()
            && finished.gave_up.is_none()
            && self.generated_key.is_none()
            && !is_unrepeatable;
        if is_plain && let Some(Ok(_)) = self.last {
            let Some(Ok(response)) = self.last.take() else { unreachable!("it was just seen") };
            return Ok(response);
        }
        self.finish_with_outcome(finished, is_unrepeatable)
    }

    #[cold]
    fn finish_with_outcome(
        &mut self,
        finished: &Finished,
        is_unrepeatable: bool,
    ) -> Result<C::Response, Error> {
        let Finished { mut gave_up, attempts, waited, .. } = *finished;
        let may_have_run = self.may_have_run || self.is_unanswered;
        if let Some(gave_up) = &mut gave_up {
            gave_up.may_have_run = may_have_run;
        }
        let is_unknown = gave_up.is_some() && (self.is_in_doubt || self.is_unanswered);
        let generated_key = self.generated_key.take().map(|key| *key);
        let outcome = Outcome {
            attempts,
            waited,
            gave_up,
            may_have_run,
            is_unknown,
            is_unrepeatable,
            generated_key,
        };
        match self.last.take() {
            Some(Ok(mut response)) => {
                response.extensions_mut().insert(outcome);
                Ok(response)
            }
            Some(Err((kind, source))) => Err(Error::new(kind, outcome, Some(source))),
            None if attempts == 0 => Err(Error::new(ErrorKind::Refused, outcome, None)),
            None => Err(Error::new(ErrorKind::TimedOut, outcome, None)),
        }
    }
}
