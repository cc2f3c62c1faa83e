//! Turns each reply into results for its items and one verdict for the line. It does no I/O, and
//! leaves all waiting to the line.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::{Class, Clock, GaveUp, Moment, Reason, Verdict};

use super::ledger::Ledger;
use super::{Batch, Cause, Failure, ItemError, OnFailure};
use crate::CallBuilder;
use crate::attempts::{Attempts, Reported};

/// A request that waited this long, and partly succeeded, slows the line no further: it is far
/// from a hot loop, and well within any usual `max_wait`.
const SLOW_ENOUGH: Duration = Duration::from_secs(1);

pub(super) struct Run<'a, I, T, E> {
    call: CallBuilder<'a>,
    items: Vec<I>,
    ledger: Ledger<T, E>,
    /// The call that carries the present chunk. It lasts until some item succeeds.
    attempts: Option<Attempts<'a>>,
    deadline: Option<Moment>,
    /// When the items of the present chunk first asked to be sent.
    chunk_began: Moment,
    /// Whether the line has heard of throttling in the present chunk.
    has_slowed_line: bool,
    /// The end of the longest wait that holds the chunk's items, but not the line.
    resend_at: Moment,
}

impl<'a, I: Clone, T, E> Run<'a, I, T, E> {
    pub fn new(batch: Batch<'a, I>) -> Self {
        let Batch { call, items, plan } = batch;
        let deadline = call.options.deadline.or(call.line.settings().deadline);
        let deadline = deadline.map(|deadline| call.line.shared.now() + deadline);
        let ledger = Ledger::new(
            items.len(),
            plan,
            call.options.max_attempts.or(call.line.settings().max_attempts),
        );
        Self {
            call,
            items,
            ledger,
            attempts: None,
            deadline,
            chunk_began: Moment::ZERO,
            has_slowed_line: false,
            resend_at: Moment::ZERO,
        }
    }

    /// The call that the next request is an attempt of, unless the batch is over.
    pub fn next_request(&mut self) -> Option<&mut Attempts<'a>> {
        loop {
            if self.ledger.chunk.is_empty() {
                (self.attempts, self.has_slowed_line) = (None, false);
            }
            if !self.ledger.advance() {
                return None;
            }
            self.attempts = self.attempts.take().or_else(|| self.begin_call());
            let Some(attempts) = &mut self.attempts else {
                self.ledger.abandon(Some(Reason::MaxElapsed), None);
                continue;
            };
            let is_early =
                self.resend_at > Moment::ZERO && self.call.line.shared.now() < self.resend_at;
            match is_early.then(|| attempts.sleep_until(self.resend_at)) {
                Some(Err(gave_up)) => self.give_up(&gave_up),
                _ => return self.attempts.as_mut(),
            }
        }
    }

    /// A call with what is left of the chunk's limits, unless `max_elapsed` has passed.
    fn begin_call(&mut self) -> Option<Attempts<'a>> {
        let (line, mut options) = (self.call.line, self.call.options);
        let sends = self.ledger.sends();
        if sends == 0 {
            self.resend_at = Moment::ZERO;
        }
        options.deadline = self.deadline.map(|deadline| deadline - line.shared.now());
        if let Some(within) = options.max_elapsed.or(line.settings().max_elapsed) {
            let now = line.shared.now();
            if sends == 0 {
                self.chunk_began = now;
            }
            options.max_elapsed = Some(within.checked_sub(now - self.chunk_began)?);
        }
        let mut attempts = self.call.attempts(options);
        attempts.call.count_earlier_sends(sends);
        Some(attempts)
    }

    pub fn items(&self) -> Vec<I> {
        self.ledger.chunk.iter().map(|&item| self.items[item].clone()).collect()
    }

    pub fn give_up(&mut self, gave_up: &GaveUp) {
        self.ledger.abandon(Some(gave_up.reason), gave_up.retry_after);
    }

    /// Takes a request's reply, which is `None` if it timed out.
    pub fn settle<R>(&mut self, reply: Option<Result<R, Failure<E>>>)
    where
        R: IntoIterator<Item = Result<T, Failure<E>>>,
    {
        let sent = self.ledger.chunk.len();
        match reply {
            None => self.fail_request(|| Cause::TimedOut, Class::TimedOut.into()),
            Some(Err(Failure { error, verdict, is_too_large })) => {
                let error = Arc::new(error);
                let cause = || Cause::Request(Arc::clone(&error));
                if is_too_large && sent > 1 {
                    self.halve(cause);
                } else {
                    self.fail_request(cause, *verdict);
                }
            }
            Some(Ok(results)) => {
                let results: Vec<_> = results.into_iter().take(sent + 1).collect();
                if results.len() == sent {
                    self.settle_items(results);
                } else {
                    let cause = || Cause::Miscounted { sent, results: results.len() };
                    self.fail_request(cause, Class::Permanent.into());
                }
            }
        }
    }

    pub fn finish(self) -> Vec<Result<T, ItemError<E>>> {
        self.ledger.finish()
    }

    fn halve(&mut self, cause: impl Fn() -> Cause<E>) {
        self.fail_chunk(cause, &Verdict::new(Class::Transient).never_ran());
        self.ledger.split(self.ledger.chunk.len().div_ceil(2).max(1));
        // A dropped call counts neither for the server nor against it.
        self.attempts = None;
    }

    fn fail_request(&mut self, cause: impl Fn() -> Cause<E>, verdict: Verdict) {
        let sent = self.ledger.chunk.clone();
        self.fail_chunk(cause, &verdict);
        self.report_setback(verdict, &sent);
    }

    fn fail_chunk(&mut self, cause: impl Fn() -> Cause<E>, verdict: &Verdict) {
        let mut chunk = mem::take(&mut self.ledger.chunk);
        chunk.retain(|&item| self.ledger.fail(item, cause(), verdict));
        self.ledger.chunk = chunk;
    }

    fn settle_items(&mut self, results: Vec<Result<T, Failure<E>>>) {
        let (mut has_progressed, mut setback, mut line_wait) = (false, None, None);
        let sent = mem::take(&mut self.ledger.chunk);
        for (&item, result) in sent.iter().zip(results) {
            match result {
                Ok(value) => {
                    self.ledger.succeed(item, value);
                    has_progressed = true;
                }
                Err(Failure { error, verdict, .. }) => {
                    if self.ledger.fail(item, Cause::Item(error), &verdict) {
                        self.ledger.chunk.push(item);
                        self.hold_items(&verdict);
                    }
                    line_wait = line_wait.max(verdict.wait.filter(|_| holds_line(&verdict)));
                    setback = Some(setback.map_or(*verdict, |other| graver(other, *verdict)));
                }
            }
        }
        if self.ledger.plan.on_failure == OnFailure::FailBatch {
            self.ledger.abandon(None, None);
        }
        if let Some(verdict) = &mut setback
            && (has_progressed || verdict.class == Class::RateLimited)
        {
            // The line would take any wait in such a verdict as its own.
            verdict.wait = line_wait;
        }
        match setback {
            Some(verdict) if !has_progressed => self.report_setback(verdict, &sent),
            _ => self.report_progress(setback),
        }
        if self.ledger.plan.on_failure == OnFailure::ResendSingly {
            self.ledger.split(1);
        }
    }

    fn hold_items(&mut self, verdict: &Verdict) {
        if let Some(wait) = verdict.wait.filter(|_| verdict.class != Class::RateLimited) {
            self.resend_at = self.resend_at.max(self.call.line.shared.now() + wait);
        }
    }

    /// No item succeeded, so the request is an ordinary failed attempt.
    fn report_setback(&mut self, mut verdict: Verdict, sent: &[usize]) {
        // The line counts the sends too, and must be left to give that reason to the hooks.
        let is_spent = sent.iter().any(|&item| self.ledger.is_spent(item));
        verdict.is_final = self.ledger.chunk.is_empty() && !is_spent;
        if let Some(Reported::GaveUp(gave_up)) = self.report(&verdict) {
            self.give_up(&gave_up);
        }
    }

    /// Some item succeeded, so the rest start a new call.
    fn report_progress(&mut self, setback: Option<Verdict>) {
        let mut verdict = setback.unwrap_or(Class::Success.into());
        verdict.is_final = false;
        // Told of every partial refusal, the line would slow to a halt while work is getting done.
        let is_slow = self.attempts.as_ref().is_some_and(|it| it.call.waited() >= SLOW_ENOUGH);
        let should_slow = verdict.class == Class::RateLimited && !is_slow && !self.has_slowed_line;
        self.has_slowed_line |= should_slow;
        if !should_slow {
            verdict.class = Class::Success;
        }
        self.report(&verdict);
        self.attempts = None;
    }

    fn report(&mut self, verdict: &Verdict) -> Option<Reported> {
        self.attempts.as_mut().map(|attempts| attempts.report(verdict))
    }
}

/// Whether a wait is everyone's: that of a refusal for rate, or of a spent quota.
fn holds_line(verdict: &Verdict) -> bool {
    verdict.class == Class::RateLimited
        || [verdict.requests, verdict.cost].iter().flatten().any(|quota| quota.remaining == 0)
}

/// The verdict that matters more to the line, with the longer wait.
fn graver(one: Verdict, other: Verdict) -> Verdict {
    let gravity = |verdict: &Verdict| match verdict.class {
        Class::Success | Class::Permanent => 0,
        Class::Transient | Class::Unreachable => 1,
        Class::Overloaded | Class::TimedOut => 2,
        Class::RateLimited => 3,
    };
    let mut graver = if gravity(&other) > gravity(&one) { other } else { one };
    graver.wait = one.wait.max(other.wait);
    graver
}
