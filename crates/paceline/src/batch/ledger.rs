//! What has become of each item, and which go in the next request.

use std::time::Duration;

use paceline_core::{Class, Reason, Verdict};

use super::{Cause, ItemError, OnFailure, Plan};

pub(super) struct Ledger<T, E> {
    pub plan: Plan,
    /// Each item's result if the batch ended now.
    results: Vec<Result<T, ItemError<E>>>,
    /// The items of the present request, by position.
    pub chunk: Vec<usize>,
    /// Parts of split requests, with the next on top.
    parts: Vec<Vec<usize>>,
    /// The first item that has not been in a chunk.
    fresh: usize,
    has_failed: bool,
    max_attempts: Option<u32>,
}

impl<T, E> Ledger<T, E> {
    pub fn new(items: usize, plan: Plan, max_attempts: Option<u32>) -> Self {
        let unsent = || ItemError {
            cause: Cause::NotSent,
            reason: None,
            attempts: 0,
            may_have_run: false,
            retry_after: None,
        };
        let results = (0..items).map(|_| Err(unsent())).collect();
        Self {
            plan,
            results,
            chunk: Vec::new(),
            parts: Vec::new(),
            fresh: 0,
            has_failed: false,
            max_attempts,
        }
    }

    /// Fills the chunk if it is empty. False once the batch is over.
    pub fn advance(&mut self) -> bool {
        if self.has_failed && self.plan.on_failure == OnFailure::FailBatch {
            return false;
        }
        if self.chunk.is_empty() {
            self.chunk = self.parts.pop().unwrap_or_else(|| self.fresh_chunk());
        }
        !self.chunk.is_empty()
    }

    fn fresh_chunk(&mut self) -> Vec<usize> {
        let (start, left) = (self.fresh, self.results.len() - self.fresh);
        let mut count = self.plan.max_items.unwrap_or(left);
        if let Some((limit, weights)) = &self.plan.weights {
            let fitting = weights[start..].iter().take(count).scan(*limit, |room, &weight| {
                *room = room.checked_sub(weight)?;
                Some(())
            });
            count = fitting.count();
        }
        self.fresh += count.max(1).min(left);
        (start..self.fresh).collect()
    }

    /// Keeps the chunk's first `size` items, and queues the rest in parts of that size.
    pub fn split(&mut self, size: usize) {
        let rest = self.chunk.split_off(size.min(self.chunk.len()));
        self.parts.extend(rest.chunks(size).rev().map(<[usize]>::to_vec));
    }

    /// How often the chunk's items have been sent. They have always gone together.
    pub fn sends(&self) -> u32 {
        let first = self.chunk.first().and_then(|&item| self.results[item].as_ref().err());
        first.map_or(0, |error| error.attempts)
    }

    /// Whether the item ended for want of attempts.
    pub fn is_spent(&self, item: usize) -> bool {
        self.results[item].as_ref().is_err_and(|error| error.reason == Some(Reason::Attempts))
    }

    pub fn succeed(&mut self, item: usize, value: T) {
        self.results[item] = Ok(value);
    }

    /// Records a failed send, and tells whether the item may be sent again.
    pub fn fail(&mut self, item: usize, cause: Cause<E>, verdict: &Verdict) -> bool {
        let Err(error) = &mut self.results[item] else { return false };
        error.cause = cause;
        error.attempts = error.attempts.saturating_add(1);
        error.may_have_run |= verdict.may_have_run;
        error.retry_after = verdict.wait;
        if verdict.class == Class::Permanent {
            error.reason = Some(Reason::Permanent);
        } else if verdict.is_final || (verdict.may_have_run && !self.plan.is_repeatable) {
            error.reason = Some(Reason::NotRepeatable);
        } else if self.max_attempts.is_some_and(|most| error.attempts >= most) {
            error.reason = Some(Reason::Attempts);
        }
        self.has_failed |= error.reason.is_some();
        error.reason.is_none()
    }

    /// Ends every item of the chunk.
    pub fn abandon(&mut self, reason: Option<Reason>, retry_after: Option<Duration>) {
        for item in self.chunk.drain(..) {
            if let Err(error) = &mut self.results[item] {
                (error.reason, error.retry_after) = (reason, error.retry_after.max(retry_after));
                self.has_failed = true;
            }
        }
    }

    pub fn finish(self) -> Vec<Result<T, ItemError<E>>> {
        self.results
    }
}
