//! One call, from its first attempt to its end. Every driver runs this state machine.

mod progress;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use self::progress::{Phase, Progress};
use super::throttle::Throttled;
use super::{CallOptions, Line, Throttle, ThrottleSlot};
use crate::types::{Class, Clock, GaveUp, Moment, Verdict};

/// What a driver must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make one attempt, then [`report`](Call::report) on it.
    Send {
        /// After this long, drop the attempt and report [`Class::TimedOut`].
        timeout: Option<Duration>,
    },
    /// Poll again when woken, or at the earliest of these moments.
    Wait {
        /// When a sleep ends or the line can move; [`Moment::NEVER`] if only another call can move it.
        resume_at: Moment,
        /// When the call has waited as long as it may.
        give_up_at: Moment,
        /// When to see whether another call has failed to move the line. A driver that never leaves
        /// a call unpolled can ignore it.
        check_at: Moment,
    },
    /// The call is over.
    Stop(GaveUp),
}

/// What follows from an attempt's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The call succeeded.
    Done,
    /// Poll for another attempt.
    Retry {
        /// The least time until it comes.
        delay: Duration,
    },
    /// The call is over.
    Stop(GaveUp),
}

/// One call on a line. Dropping it at any point frees all that it holds.
///
/// `L` is a handle to the line that also tells the time.
#[derive(Debug)]
pub struct Call<L: AsRef<Line> + Clock> {
    line: L,
    progress: Progress,
}

impl<L: AsRef<Line> + Clock> Call<L> {
    /// A call that begins when it is first polled, and holds nothing until then.
    #[inline(always)]
    pub fn new(line: L, options: CallOptions) -> Self {
        Self { line, progress: Progress::new(options) }
    }

    /// Counts the call's limits on time from an earlier moment.
    pub fn began_at(&mut self, moment: Moment) {
        self.progress.started = moment;
    }

    /// Counts against `max_attempts` the sends that earlier calls made of the same work.
    pub fn count_earlier_sends(&mut self, sends: u32) {
        if sends > 0 {
            self.progress.history().earlier_sends = sends;
        }
    }

    /// Puts the call under a throttle, whose clock is `ahead` nanoseconds ahead of the line's.
    pub fn throttle(&mut self, throttle: Arc<Throttle>, ahead: i64) {
        self.progress.history().throttle = Some(Arc::new(Throttled { throttle, ahead }));
    }

    /// The call's slot at its throttle, for a response that outlasts the call.
    pub fn take_slot(&mut self) -> Option<ThrottleSlot> {
        self.progress.history.as_mut()?.slot.take()
    }

    /// Puts off the next attempt for a wait that holds no other call. A queued call leaves the
    /// queue meanwhile, and keeps its rank. One that was just told to send must not have sent.
    ///
    /// # Errors
    /// The call cannot afford the wait, and is over.
    pub fn sleep_until(&mut self, until: Moment) -> Result<(), GaveUp> {
        self.progress.sleep_until(self.line.as_ref(), self.line.now(), until)
    }

    /// The handle that the call was made with.
    #[inline]
    pub fn line(&self) -> &L {
        &self.line
    }

    /// How many times the call has been told to send.
    #[inline]
    pub fn attempts(&self) -> u32 {
        self.progress.attempts
    }

    /// How long the call has queued and slept.
    #[inline]
    pub fn waited(&self) -> Duration {
        self.progress.waited()
    }

    /// Asks to send. `waker` is woken when the answer may have changed.
    ///
    /// # Panics
    /// The last [`Step::Send`] has not been reported on, or the call is over.
    #[inline(always)]
    pub fn poll(&mut self, waker: &Waker) -> Step {
        let (line, progress) = (self.line.as_ref(), &mut self.progress);
        let settings = line.settings();
        if matches!(progress.phase, Phase::New)
            && progress.history.is_none()
            && !progress.options.is_timed(settings)
            && line.gate().start(progress.options.target().id())
        {
            (progress.phase, progress.attempts) = (Phase::Running(None), 1);
            let timeout = progress.options.attempt_timeout.or(settings.attempt_timeout);
            return Step::Send { timeout };
        }
        progress.poll(line, self.line.now(), waker)
    }

    /// Tells the line how the attempt went.
    ///
    /// # Panics
    /// No attempt is running.
    #[inline(always)]
    pub fn report(&mut self, verdict: &Verdict) -> Next {
        let (line, progress) = (self.line.as_ref(), &mut self.progress);
        if matches!(progress.phase, Phase::Running(None))
            && teaches_nothing(verdict, progress.options.cost)
            && line.gate().succeed()
        {
            progress.phase = Phase::Over;
            return Next::Done;
        }
        progress.report(line, self.line.now(), *verdict)
    }
}

impl<L: AsRef<Line> + Clock> Drop for Call<L> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.progress.phase, Phase::New | Phase::Over) {
            self.progress.cancel(self.line.as_ref(), self.line.now());
        }
    }
}

/// Whether a healthy line has nothing to learn from it, for a call of this cost.
#[inline(always)]
fn teaches_nothing(verdict: &Verdict, cost: u64) -> bool {
    verdict.class == Class::Success
        && verdict.wait.is_none()
        && verdict.requests.is_none_or(|quota| quota.is_roomy(1))
        && verdict.cost.is_none_or(|quota| quota.is_roomy(cost))
}
