//! One call, from its first attempt to its end. This is the product's only attempt loop.

mod elsewhere;
mod pass;
mod retrying;
mod waiting;

use std::task::Waker;
use std::time::Duration;

pub use self::pass::Pass;
use crate::gave_up::Refusal;
use crate::queue::{Place, Rank};
use crate::state::State;
use crate::ticket::Ticket;
use crate::time::Total;
use crate::{Clock, GaveUp, Line, Moment, Verdict};

/// What one call asks of its line. Durations that are unset come from the line's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOptions {
    /// Calls with different keys are paced apart, as for different credentials.
    pub key: u64,
    /// From 0, the most urgent, to 7.
    pub priority: u8,
    /// What the call takes from quotas that count cost, such as tokens.
    pub cost: u64,
    /// Only a declared cost, never an estimate, can be refused as too large.
    pub cost_is_declared: bool,
    /// The longest that the call may queue and sleep.
    pub max_wait: Option<Duration>,
    /// How long after its start the call may still wait. Never cuts an attempt short.
    pub max_elapsed: Option<Duration>,
    /// The longest that the whole call may take.
    pub deadline: Option<Duration>,
    /// The longest that one attempt may take.
    pub attempt_timeout: Option<Duration>,
}

impl CallOptions {
    /// The priority of a call that names none, as in RFC 9218.
    pub const DEFAULT_PRIORITY: u8 = 3;
    /// The last priority to be served. The first is 0.
    pub const LEAST_URGENT: u8 = crate::queue::PRIORITIES as u8 - 1;
}

impl Default for CallOptions {
    #[inline]
    fn default() -> Self {
        Self {
            key: 0,
            priority: Self::DEFAULT_PRIORITY,
            cost: 1,
            cost_is_declared: false,
            max_wait: None,
            max_elapsed: None,
            deadline: None,
            attempt_timeout: None,
        }
    }
}

/// What a driver must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Make one attempt, then [`report`](Call::report) on it.
    Send {
        /// After this long, drop the attempt and report
        /// [`Class::TimedOut`](crate::Class::TimedOut).
        timeout: Option<Duration>,
    },
    /// Poll again when woken, or at the earlier of the two moments.
    Wait {
        /// When a sleep ends or the line can move; [`Moment::NEVER`] if only another call can move it.
        resume_at: Moment,
        /// When the call runs out of patience.
        give_up_at: Moment,
    },
    /// The call is over.
    Stop(GaveUp),
}

/// What follows from an attempt's verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The call succeeded.
    Done,
    /// Poll for another turn.
    Retry {
        /// The least time until it comes.
        delay: Duration,
    },
    /// The call is over.
    Stop(GaveUp),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    New,
    /// Sent on the healthy path, with no ticket.
    Passed,
    Sent(Ticket),
    Sleeping {
        rank: Rank,
        until: Moment,
        needs_funds: bool,
    },
    Queued(Place),
    Over,
}

/// What a call remembers once it has left the healthy path.
#[derive(Debug, Default)]
struct History {
    rank: Option<Rank>,
    /// When the present sleep or stay in the queue began.
    since: Moment,
    waited: Total,
    /// The part of `waited` that counts against `max_wait`.
    charged: Total,
    /// The present sleep counts against `max_wait` only from this moment, or from `since`.
    free_until: Moment,
    may_have_run: bool,
    /// Boxed, since most calls that wait have had none.
    setbacks: Option<Box<retrying::Setbacks>>,
}

/// One call on a line. Dropping it at any point frees all that it holds.
///
/// `L` is a handle to the line that also tells the time.
#[derive(Debug)]
pub struct Call<L: AsRef<Line> + Clock> {
    line: L,
    progress: Progress,
}

/// A call apart from its handle, so that the slow paths are compiled once.
#[derive(Debug)]
struct Progress {
    options: CallOptions,
    /// Read only when an option counts from it.
    started: Moment,
    attempts: u32,
    /// Sends of the same work by earlier calls, which count against `max_attempts`.
    earlier_sends: u32,
    phase: Phase,
    history: History,
}

impl<L: AsRef<Line> + Clock> Call<L> {
    /// Begins a call. It holds nothing until it is polled.
    #[inline]
    pub fn new(line: L, mut options: CallOptions) -> Self {
        let settings = line.as_ref().settings();
        options.deadline = options.deadline.or(settings.deadline);
        options.max_elapsed = options.max_elapsed.or(settings.max_elapsed);
        options.attempt_timeout = options.attempt_timeout.or(settings.attempt_timeout);
        let is_timed = options.deadline.is_some() || options.max_elapsed.is_some();
        let started = if is_timed { line.now() } else { Moment::ZERO };
        let progress = Progress {
            options,
            started,
            attempts: 0,
            earlier_sends: 0,
            phase: Phase::New,
            history: History::default(),
        };
        Self { line, progress }
    }

    /// Counts against `max_attempts` the sends that earlier calls made of the same work.
    pub fn count_earlier_sends(&mut self, sends: u32) {
        self.progress.earlier_sends = sends;
    }

    /// Puts off the next turn for a wait that holds no other call. It ends a call that cannot
    /// afford the wait. A queued call leaves the queue meanwhile, and keeps its rank.
    ///
    /// # Errors
    /// The call cannot afford the wait.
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
        self.progress.history.waited.get()
    }

    /// Takes the first turn without the lock, if the line is healthy. If not, [`poll`](Self::poll).
    #[inline]
    pub fn try_send(&mut self) -> bool {
        let progress = &mut self.progress;
        let passes = matches!(progress.phase, Phase::New)
            && progress.options.deadline != Some(Duration::ZERO)
            && self.line.as_ref().try_pass(progress.options.key, &self.line);
        if passes {
            (progress.phase, progress.attempts) = (Phase::Passed, 1);
        }
        passes
    }

    /// The timeout of an attempt that [`try_send`](Self::try_send) allowed.
    #[inline]
    pub fn first_timeout(&self) -> Option<Duration> {
        self.progress.timeout(self.progress.started)
    }

    /// Asks for a turn. `waker` is woken when the answer may have changed.
    ///
    /// # Panics
    /// The last [`Step::Send`] has not been reported on, or the call is over.
    pub fn poll(&mut self, waker: &Waker) -> Step {
        if self.try_send() {
            return Step::Send { timeout: self.first_timeout() };
        }
        self.progress.poll(self.line.as_ref(), self.line.now(), waker)
    }

    /// Tells the line how the attempt went.
    ///
    /// # Panics
    /// No attempt is running.
    #[inline]
    pub fn report(&mut self, verdict: &Verdict) -> Next {
        let (line, progress) = (self.line.as_ref(), &mut self.progress);
        if verdict.is_plain_success(progress.options.cost)
            && matches!(progress.phase, Phase::Passed)
            && line.try_succeed()
        {
            progress.phase = Phase::Over;
            return Next::Done;
        }
        progress.report(line, self.line.now(), verdict)
    }
}

impl<L: AsRef<Line> + Clock> Drop for Call<L> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.progress.phase, Phase::New | Phase::Over) {
            self.progress.cancel(self.line.as_ref(), self.line.now());
        }
    }
}

impl Progress {
    /// The call's place in the order, which it keeps from its first need of one.
    fn rank(&mut self, state: &mut State) -> Rank {
        let (priority, is_first) = (self.options.priority, self.attempts == 0);
        *self.history.rank.get_or_insert_with(|| state.new_rank(priority, is_first))
    }

    #[inline]
    fn deadline(&self) -> Moment {
        self.options.deadline.map_or(Moment::NEVER, |deadline| self.started + deadline)
    }

    #[inline]
    fn timeout(&self, now: Moment) -> Option<Duration> {
        let attempt = self.options.attempt_timeout;
        if self.options.deadline.is_none() {
            return attempt;
        }
        Some((self.deadline() - now).min(attempt.unwrap_or(Duration::MAX)))
    }

    fn give_up(&mut self, state: &mut State, refusal: Refusal) -> GaveUp {
        self.phase = Phase::Over;
        state.totals.gave_up += 1;
        let Refusal { reason, retry_after } = refusal;
        let History { waited, may_have_run, .. } = self.history;
        GaveUp { reason, attempts: self.attempts, waited: waited.get(), retry_after, may_have_run }
    }

    fn cancel(&mut self, line: &Line, now: Moment) {
        let key = self.options.key;
        line.update(&now, |state| match self.phase {
            Phase::New | Phase::Over => {}
            Phase::Passed => state.abandon(key, &Ticket::default()),
            Phase::Sent(ticket) => state.abandon(key, &ticket),
            Phase::Sleeping { rank, until, .. } => state.end_sleep(rank, until),
            Phase::Queued(place) => {
                if let Some(Ok(ticket)) = state.queue.leave(place, &mut state.lanes, state.now) {
                    state.abandon(key, &ticket);
                }
            }
        });
    }
}
