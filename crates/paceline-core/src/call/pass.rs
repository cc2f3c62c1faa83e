//! A first attempt on a healthy line, which needs no [`Call`] unless it goes wrong.
//!
//! Filling in a call and moving it about costs several times the two atomic adds that it makes.

use std::mem;
use std::time::Duration;

use super::{Call, CallOptions, Phase};
use crate::{Class, Clock, Line, Verdict};

/// Leave to make a call's first attempt. Dropping it cancels the call.
#[derive(Debug)]
pub struct Pass<L: AsRef<Line> + Clock + Copy> {
    line: L,
    key: u64,
}

impl<L: AsRef<Line> + Clock + Copy> Pass<L> {
    /// Begins a call, if the line is healthy and no limit counts from the call's start.
    /// If not, make a [`Call`].
    #[inline(always)]
    pub fn take(line: L, options: &CallOptions) -> Option<Self> {
        let is_timed = options.deadline.is_some()
            || options.max_elapsed.is_some()
            || line.as_ref().settings().deadline.is_some()
            || line.as_ref().settings().max_elapsed.is_some();
        if is_timed || !line.as_ref().try_pass(options.key, &line) {
            return None;
        }
        Some(Self { line, key: options.key })
    }

    /// How long the attempt may take.
    #[inline(always)]
    pub fn timeout(&self, options: &CallOptions) -> Option<Duration> {
        options.attempt_timeout.or(self.line.as_ref().settings().attempt_timeout)
    }

    /// Ends the call, if the verdict is a success that teaches the line nothing.
    ///
    /// # Errors
    /// The verdict must be reported in full, [by a call](Self::into_call).
    #[inline(always)]
    pub fn succeed(self, verdict: &Verdict, options: &CallOptions) -> Result<(), Self> {
        if verdict.is_plain_success(options.cost) && self.line.as_ref().try_succeed() {
            mem::forget(self);
            return Ok(());
        }
        Err(self)
    }

    /// The call that was begun with these options, with its first attempt running.
    pub fn into_call(self, options: CallOptions) -> Call<L> {
        let line = self.line;
        mem::forget(self);
        passed(line, options)
    }
}

fn passed<L: AsRef<Line> + Clock>(line: L, options: CallOptions) -> Call<L> {
    let mut call = Call::new(line, options);
    (call.progress.phase, call.progress.attempts) = (Phase::Passed, 1);
    call
}

#[cold]
fn cancel<L: AsRef<Line> + Clock>(line: L, key: u64) {
    drop(passed(line, CallOptions { key, ..CallOptions::default() }));
}

impl<L: AsRef<Line> + Clock + Copy> Drop for Pass<L> {
    #[inline]
    fn drop(&mut self) {
        cancel(self.line, self.key);
    }
}

impl Verdict {
    /// Whether a healthy line has nothing to learn from it, for a call of this cost.
    #[inline(always)]
    pub(super) fn is_plain_success(&self, cost: u64) -> bool {
        self.class == Class::Success
            && self.wait.is_none()
            && self.requests.is_none_or(|quota| quota.is_roomy(1))
            && self.cost.is_none_or(|quota| quota.is_roomy(cost))
    }
}
