//! A call's way through the scheduler: sending, sleeping, queueing and giving up.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Next, Step};
use crate::client::breaker::RIDE_OUT;
use crate::client::options::TimeLimits;
use crate::client::scheduler::Scheduler;
use crate::client::scope::Report;
use crate::client::throttle::Throttled;
use crate::client::waiting::{Answer, Demand, Grant};
use crate::client::{CallOptions, Line, ThrottleSlot};
use crate::limit::{Rank, Sent};
use crate::retry::{Evidence, Retries};
use crate::types::{
    Class, DEFAULT_FAILURES, GaveUp, Moment, Profile, Reason, Refusal, Settings, Verdict, span,
};

/// Calls told the same wait return spread over this share of it, on top.
const WAIT_SPREAD: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    New,
    /// The scheduler has no record of an attempt that passed the gate.
    Running(Option<Sent>),
    Sleeping(Moment),
    Queued,
    Over,
}

#[derive(Debug)]
pub(super) struct Progress {
    pub options: CallOptions,
    pub phase: Phase,
    pub attempts: u32,
    /// Never, until it begins. That stays so if it passes the gate, where it has no limit on time.
    pub started: Moment,
    /// Its place in the order. A call that passes the gate gets one only when it needs one.
    rank: Rank,
    /// Boxed, since most calls need none.
    pub history: Option<Box<History>>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// Sends of the same work by earlier calls.
    pub earlier_sends: u32,
    pub throttle: Option<Arc<Throttled>>,
    pub slot: Option<ThrottleSlot>,
    /// When the present sleep or stay in the queue began.
    since: Moment,
    /// Like `charged`, in nanoseconds, which keeps a waiting call small.
    waited: u64,
    /// The part of `waited` that counts against `max_wait`.
    charged: u64,
    /// The present sleep counts against `max_wait` only from this moment.
    free_until: Moment,
    may_have_run: bool,
    /// The next attempt follows a failure, so the retry budget must pay for it.
    needs_funds: bool,
    retries: Option<Box<Retries>>,
}

impl Progress {
    #[inline(always)]
    pub fn new(options: CallOptions) -> Self {
        Self {
            options,
            phase: Phase::New,
            attempts: 0,
            started: Moment::NEVER,
            rank: Rank::FIRST,
            history: None,
        }
    }

    pub fn history(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }

    #[inline]
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.history.as_ref().map_or(0, |history| history.waited))
    }

    pub fn poll(&mut self, line: &Line, now: Moment, waker: &Waker) -> Step {
        line.locked(&now, |scheduler| match self.advance(line.settings(), scheduler, waker) {
            Ok(step) => step,
            Err(refusal) => Step::Stop(self.give_up(scheduler, refusal)),
        })
    }

    pub fn report(&mut self, line: &Line, now: Moment, verdict: Verdict) -> Next {
        let Phase::Running(sent) = self.phase else { panic!("no attempt is running") };
        let (settings, sent) = (line.settings(), sent.unwrap_or(Sent::UNRECORDED));
        if verdict.class != Class::Success {
            self.history().may_have_run |= verdict.may_have_run;
            self.retries().prepare(settings, verdict.class);
        }
        line.update(&now, |scheduler| match self.decide(settings, scheduler, &sent, &verdict) {
            Ok(next) => next,
            Err(refusal) => Next::Stop(self.give_up(scheduler, refusal)),
        })
    }

    pub fn sleep_until(&mut self, line: &Line, now: Moment, until: Moment) -> Result<(), GaveUp> {
        line.update(&now, |scheduler| {
            let now = scheduler.now();
            match self.phase {
                Phase::New => self.begin(scheduler),
                Phase::Sleeping(planned) if planned >= until => return Ok(()),
                Phase::Sleeping(until) => self.end_sleep(scheduler, until),
                Phase::Queued => {
                    let charged_from = self.charged_from(line.settings(), scheduler);
                    scheduler.leave(self.rank);
                    self.end_wait(now, charged_from);
                }
                Phase::Running(sent) => {
                    self.attempts -= 1;
                    scheduler.unsend(self.options.target(), sent, self.attempts > 0);
                }
                Phase::Over => panic!("the call is over"),
            }
            let (give_up_at, reason) = self.give_up_at(line.settings(), now);
            if until > give_up_at {
                let refusal = Refusal { reason, retry_after: Some(until - now) };
                return Err(self.give_up(scheduler, refusal));
            }
            self.sleep(scheduler, until, now);
            Ok(())
        })
    }

    #[cold]
    pub fn cancel(&mut self, line: &Line, now: Moment) {
        line.update(&now, |scheduler| match self.phase {
            Phase::New | Phase::Over => {}
            Phase::Running(sent) => {
                scheduler.abandon(self.options.target(), &sent.unwrap_or(Sent::UNRECORDED));
            }
            Phase::Sleeping(until) => scheduler.end_sleep(self.rank, until),
            Phase::Queued => scheduler.leave(self.rank),
        });
    }

    fn advance(
        &mut self,
        settings: &Settings,
        scheduler: &mut Scheduler,
        waker: &Waker,
    ) -> Result<Step, Refusal> {
        match self.phase {
            Phase::New => self.begin(scheduler),
            Phase::Sleeping(until) if scheduler.keep_sleeping(self.rank, until, waker) => {
                let never = Moment::NEVER;
                return Ok(Step::Wait { resume_at: until, give_up_at: never, check_at: never });
            }
            Phase::Sleeping(until) => self.end_sleep(scheduler, until),
            Phase::Queued => return self.stay(settings, scheduler, waker),
            Phase::Running(_) | Phase::Over => panic!("the call is not due an attempt"),
        }
        self.join(settings, scheduler, waker)
    }

    fn begin(&mut self, scheduler: &mut Scheduler) {
        self.started = self.started.min(scheduler.now());
        self.rank = scheduler.new_rank(self.options.priority, true);
        scheduler.count_call();
    }

    /// Sends at once, or else queues.
    fn join(
        &mut self,
        settings: &Settings,
        scheduler: &mut Scheduler,
        waker: &Waker,
    ) -> Result<Step, Refusal> {
        let (now, limits) = (scheduler.now(), self.limits(settings));
        scheduler.check_open(self.options.target())?;
        if now >= limits.deadline {
            return Err(Reason::Deadline.into());
        }
        if self.attempts > 0 && now > limits.send_by {
            return Err(Reason::MaxElapsed.into());
        }
        // The budget is there to stop a crowd. One call alone, which has paid for as many retries
        // as a call gets by default, may go on to the end that the user set.
        if self.attempts >= DEFAULT_FAILURES && self.has_own_stop(settings) && scheduler.is_idle() {
            self.history().needs_funds = false;
        }
        let mut demand = self.demand();
        scheduler.admit(&mut demand, self.options.cost_is_declared, settings)?;
        self.options.route = demand.route;
        if let Some(grant) = scheduler.try_send_now(&demand) {
            return Ok(self.send(settings, scheduler, grant));
        }
        self.history().since = now;
        self.phase = Phase::Queued;
        scheduler.enqueue(self.rank, demand, waker, settings);
        self.stay(settings, scheduler, waker)
    }

    /// Collects the queue's answer, or decides whether to go on waiting for one.
    fn stay(
        &mut self,
        settings: &Settings,
        scheduler: &mut Scheduler,
        waker: &Waker,
    ) -> Result<Step, Refusal> {
        let (now, limits) = (scheduler.now(), self.limits(settings));
        let answer = scheduler.poll(self.rank);
        let charged_from = self.charged_from(settings, scheduler);
        let Some(answer) = answer else {
            let (mut give_up_at, mut reason) = self.give_up_at(settings, charged_from);
            let (earliest, mut likely) = scheduler.forecast(self.rank);
            if self.history().needs_funds
                && settings.profile == Profile::Standard
                && scheduler.funded_at(self.options.target()) > now
            {
                // Delays that the user chose are not stretched.
                let is_chosen = settings.backoff.is_chosen() || self.has_own_stop(settings);
                let left =
                    if is_chosen { Duration::ZERO } else { RIDE_OUT.saturating_sub(self.waited()) };
                let end = self.history().since + left;
                (give_up_at, reason) =
                    if end < give_up_at { (end, Reason::Budget) } else { (give_up_at, reason) };
                likely = likely.max(scheduler.funded_at(self.options.target()));
            }
            if now < give_up_at && earliest <= give_up_at {
                scheduler.note_give_up(self.options.target(), give_up_at);
                let (resume_at, check_at) =
                    scheduler.keep_waiting(self.rank, waker, self.history().since);
                return Ok(Step::Wait { resume_at, give_up_at, check_at });
            }
            scheduler.leave(self.rank);
            self.end_wait(now, charged_from);
            return Err(Refusal {
                reason,
                retry_after: now.until(likely).filter(|_| likely > now),
            });
        };
        let is_late = now > limits.send_by && now > self.history().since;
        self.end_wait(now, charged_from);
        match answer {
            Answer::Refused(refusal) => Err(refusal),
            Answer::Lapsed => self.join(settings, scheduler, waker),
            Answer::Granted(grant) if now < limits.deadline && !is_late => {
                Ok(self.send(settings, scheduler, *grant))
            }
            // An attempt with no time to run could still take effect.
            Answer::Granted(grant) => {
                scheduler.give_back(*grant);
                Err(if now < limits.deadline { Reason::MaxElapsed } else { Reason::Deadline }
                    .into())
            }
        }
    }

    #[inline(always)]
    fn send(&mut self, settings: &Settings, scheduler: &mut Scheduler, grant: Grant) -> Step {
        if self.attempts > 0 {
            scheduler.count_retry();
        }
        if let Some(history) = &mut self.history {
            history.needs_funds = false;
            history.slot = history.slot.take().or(grant.slot);
        }
        self.attempts = self.attempts.saturating_add(1);
        self.phase = Phase::Running(Some(grant.sent));
        let attempt = self.options.attempt_timeout.or(settings.attempt_timeout);
        let left = scheduler.now().until(self.limits(settings).deadline);
        Step::Send { timeout: attempt.into_iter().chain(left).min() }
    }

    #[inline(always)]
    fn decide(
        &mut self,
        settings: &Settings,
        scheduler: &mut Scheduler,
        sent: &Sent,
        verdict: &Verdict,
    ) -> Result<Next, Refusal> {
        let (now, class) = (scheduler.now(), verdict.class);
        let CallOptions { cost, attempt_timeout, max_attempts, .. } = self.options;
        let target = self.options.target();
        if class == Class::TimedOut && now >= self.limits(settings).deadline {
            // The caller's own hurry is no evidence against the server.
            scheduler.abandon(target, sent);
            return Err(Reason::Deadline.into());
        }
        let timeout = attempt_timeout.or(settings.attempt_timeout);
        let timeout_used = timeout.map_or(0.0, |most| sent.secs_out(now) / most.as_secs_f64());
        let retries = self.history.as_mut().and_then(|history| history.retries.as_mut());
        let evidence = retries.map_or(Evidence::NewCall, |retries| {
            retries.weigh(class, sent.number, &scheduler.situation(target, cost))
        });
        scheduler.learn(&Report { target, cost, sent, verdict, evidence, timeout_used });
        match class {
            Class::Success => {
                self.phase = Phase::Over;
                return Ok(Next::Done);
            }
            Class::Permanent => return Err(Reason::Permanent.into()),
            _ => {}
        }

        let sends = self.attempts.saturating_add(self.history().earlier_sends);
        let (most, line) =
            (max_attempts.or(settings.max_attempts), scheduler.situation(target, cost));
        let sleep = self.retries().decide(settings, most, sends, verdict, &line, scheduler.rng());
        if sleep == Err(Reason::Attempts) && evidence == Evidence::None {
            scheduler.note_faulty_call();
        }
        let sleep = sleep.map_err(|reason| Refusal { reason, retry_after: verdict.wait })?;
        scheduler.check_open(target).map_err(|refusal| Refusal {
            retry_after: refusal.retry_after.max(verdict.wait),
            ..refusal
        })?;
        // It only lost the race for a spent quota, and its queue has moved since its last try.
        let is_spent = verdict.requests.is_some_and(|quota| quota.remaining == 0);
        if settings.profile == Profile::Bulk && is_spent && self.retries().others_pass() {
            self.history().charged = 0;
        }
        if sent.is_probe && class.is_failure() {
            // To the back, so that the next probe is a different call.
            self.rank = scheduler.last_rank(self.options.priority);
        }
        self.plan_retry(settings, scheduler, verdict, sleep)
    }

    /// Sleeps for the policy's delay or the server's wait, unless the call cannot afford that.
    fn plan_retry(
        &mut self,
        settings: &Settings,
        scheduler: &mut Scheduler,
        verdict: &Verdict,
        sleep: Duration,
    ) -> Result<Next, Refusal> {
        let (now, is_failure) = (scheduler.now(), verdict.class.is_failure());
        let max_wait = self.options.max_wait.or(settings.max_wait);
        let is_free = is_failure && max_wait.is_none() && self.has_own_stop(settings);
        let free_until = if is_free { now + sleep } else { now };
        let (give_up_at, reason) = self.give_up_at(settings, free_until);
        // A refusal's wait holds its scope; a failure's is this call's own.
        let asked = verdict.wait.filter(|_| is_failure).unwrap_or_default();
        let least = now + sleep.max(asked);
        let (held_until, due_at) = scheduler.times_of(self.options.target(), self.options.cost);
        let resume = least.max(held_until.unwrap_or_default());
        if resume > give_up_at {
            return Err(Refusal { reason, retry_after: verdict.wait.or(Some(resume - now)) });
        }
        // The spread must not cost the call its retry.
        let spread = span(asked.as_secs_f64() * WAIT_SPREAD).min((give_up_at - least) / 2);
        let until = least.max(now + asked + spread.mul_f64(scheduler.rng().f64()));
        // A late timer is part of a free sleep, or many of them would add up to `max_wait`.
        let free_until = if is_free && asked <= sleep { Moment::NEVER } else { free_until };
        self.history().needs_funds = is_failure;
        self.sleep(scheduler, until, free_until);
        Ok(Next::Retry { delay: until.max(resume).max(due_at) - now })
    }

    fn sleep(&mut self, scheduler: &mut Scheduler, until: Moment, free_until: Moment) {
        if self.rank == Rank::FIRST {
            self.rank = scheduler.new_rank(self.options.priority, false);
        }
        self.phase = Phase::Sleeping(until);
        let history = self.history();
        (history.since, history.free_until) = (scheduler.now(), free_until);
        scheduler.begin_sleep();
    }

    fn end_sleep(&mut self, scheduler: &mut Scheduler, until: Moment) {
        scheduler.end_sleep(self.rank, until);
        let free_until = self.history().free_until;
        self.end_wait(scheduler.now(), free_until);
    }

    fn end_wait(&mut self, now: Moment, charged_from: Moment) {
        let history = self.history();
        history.waited = history.waited.saturating_add(now.0.saturating_sub(history.since.0));
        history.charged = history.charged.saturating_add(now.0.saturating_sub(charged_from.0));
    }

    fn give_up(&mut self, scheduler: &mut Scheduler, refusal: Refusal) -> GaveUp {
        self.phase = Phase::Over;
        scheduler.count_give_up();
        let Refusal { reason, retry_after } = refusal;
        let may_have_run = self.history.as_ref().is_some_and(|history| history.may_have_run);
        GaveUp { reason, attempts: self.attempts, waited: self.waited(), retry_after, may_have_run }
    }

    #[inline(always)]
    fn demand(&self) -> Demand {
        let history = self.history.as_deref();
        let CallOptions { key, route, is_key_wide, cost, .. } = self.options;
        Demand {
            key,
            route,
            is_key_wide,
            cost,
            throttle: history.and_then(|it| it.throttle.clone()),
            has_slot: history.is_some_and(|it| it.slot.is_some()),
            needs_funds: history.is_some_and(|it| it.needs_funds),
        }
    }

    /// When the present stay began to count against `max_wait`. In bulk work, time in a
    /// queue that is moving does not.
    fn charged_from(&mut self, settings: &Settings, scheduler: &Scheduler) -> Moment {
        let since = self.history().since;
        match settings.profile {
            Profile::Standard => since,
            Profile::Bulk => since.max(scheduler.stalled_since(&self.demand())),
        }
    }

    fn give_up_at(&mut self, settings: &Settings, charged_from: Moment) -> (Moment, Reason) {
        self.limits(settings).give_up_at(Duration::from_nanos(self.history().charged), charged_from)
    }

    fn limits(&self, settings: &Settings) -> TimeLimits {
        self.options.limits(settings, self.started)
    }

    fn has_own_stop(&self, settings: &Settings) -> bool {
        self.options.max_attempts.is_some() || settings.has_own_stop()
    }

    fn retries(&mut self) -> &mut Retries {
        self.history().retries.get_or_insert_default()
    }
}
