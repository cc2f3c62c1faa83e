//! For a driver whose calls also queue at another line, which keeps a ceiling on some of them.

use std::time::Duration;

use super::{Call, CallOptions, Phase};
use crate::gave_up::Refusal;
use crate::{Clock, GaveUp, Line, Moment, Profile};

impl<L: AsRef<Line> + Clock> Call<L> {
    /// The options for a wait at another line: this call's priority, and the time it has left.
    pub fn options_elsewhere(&self) -> CallOptions {
        let (progress, now) = (&self.progress, self.line.now());
        let CallOptions { priority, max_wait, max_elapsed, deadline, .. } = progress.options;
        let patience = max_wait.unwrap_or_else(|| self.line.as_ref().settings().patience(deadline));
        let left = |limit: Duration| limit.saturating_sub(now - progress.started);
        CallOptions {
            priority,
            max_wait: Some(patience.saturating_sub(progress.history.charged.get())),
            max_elapsed: max_elapsed.map(left),
            deadline: deadline.map(left),
            ..CallOptions::default()
        }
    }

    /// Counts a wait at another line as this call's own.
    pub fn count_wait(&mut self, waited: Duration) {
        // A sleep goes on meanwhile, and is counted when it ends.
        if matches!(self.progress.phase, Phase::New) && !waited.is_zero() {
            self.line.as_ref().locked(&self.line, |state| {
                state.totals.waited = state.totals.waited.saturating_add(waited);
            });
            self.progress.history.waited.add(waited);
            if self.line.as_ref().settings().profile == Profile::Standard {
                self.progress.history.charged.add(waited);
            }
        }
    }

    /// Gives up a turn in which nothing was sent. The call may be polled for another.
    pub fn hand_back(&mut self) {
        let (line, progress, now) = (self.line.as_ref(), &mut self.progress, self.line.now());
        progress.cancel(line, now);
        progress.attempts -= 1;
        line.locked(&now, |state| {
            state.handed_back += 1;
            state.totals.retries -= u64::from(progress.attempts > 0);
            state.totals.sleeping += 1;
            let rank = progress.rank(state);
            progress.phase = Phase::Sleeping { rank, until: now, needs_funds: false };
        });
        (progress.history.since, progress.history.free_until) = (now, Moment::ZERO);
    }

    /// Ends the call for the reason that another line gave.
    pub fn refuse(&mut self, refusal: &GaveUp) -> GaveUp {
        let (line, progress, now) = (self.line.as_ref(), &mut self.progress, self.line.now());
        progress.cancel(line, now);
        line.locked(&now, |state| {
            match progress.phase {
                Phase::New => state.totals.calls += 1,
                _ => progress.history.waited.add(now - progress.history.since),
            }
            let GaveUp { reason, retry_after, .. } = *refusal;
            progress.give_up(state, Refusal { reason, retry_after })
        })
    }
}
