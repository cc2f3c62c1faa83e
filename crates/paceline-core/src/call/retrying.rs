//! What a call does with a verdict: end, or try again and when.

use std::time::Duration;

use super::{Next, Phase, Progress};
use crate::backoff::{Cursor, Spread};
use crate::breaker::{Evidence, probe_gap};
use crate::gave_up::Refusal;
use crate::state::{Report, State};
use crate::ticket::Ticket;
use crate::time::span;
use crate::{Class, Line, Moment, Profile, Reason, Settings, Verdict};

/// A call refused this often while later ones pass is refused for its own sake.
const REFUSALS_TO_SINGLE_OUT: u32 = 3;
/// A call refused this often no longer believes in a turn this near, and backs off.
const REFUSALS_TO_DOUBT_TURNS: u32 = 8;
const NEAR_TURN: Duration = Duration::from_millis(250);
/// Calls told the same wait return spread over this share of it, on top.
const WAIT_SPREAD: f64 = 0.1;
/// When a server that was working goes down, a call sleeps no longer than this plus a share of the
/// outage so far. Its caller is then back at work soon after the server is.
const OUTAGE_SLEEP_SECS: f64 = 2.0;
const OUTAGE_SLEEP_SHARE: f64 = 0.25;
/// The default backoff can first exceed that after this many failures.
const FAILURES_TO_LONG_SLEEP: u32 = 3;
/// Such sleeps stay within this share of their limit, so the call lasts about as long as by backoff.
const OUTAGE_SLEEP_SPREAD: f64 = 0.2;

/// The failures and refusals of one call.
#[derive(Debug, Default)]
pub(super) struct Setbacks {
    failures: u32,
    delays: Cursor,
    /// The failures that count toward the default limit.
    attempts_spent: u32,
    /// The line's latest send at the first failure, and at the last.
    first_failed_after: u64,
    last_failed_after: u64,
    /// When the call began to fail with nothing else succeeding.
    outage_began: Moment,
    refusals: u32,
    /// The refusals between which a later send succeeded.
    refusals_while_others_pass: u32,
    last_refused: u64,
}

impl Progress {
    fn setbacks(&mut self) -> &mut Setbacks {
        self.history.setbacks.get_or_insert_default()
    }

    pub(super) fn report(&mut self, line: &Line, now: Moment, verdict: &Verdict) -> Next {
        let ticket = match self.phase {
            Phase::Passed => Ticket::default(),
            Phase::Sent(ticket) => ticket,
            _ => panic!("no attempt is running"),
        };
        self.history.may_have_run |= verdict.may_have_run;
        // Before the lock is taken, since the delays may be the user's code.
        let settings = line.settings();
        let backoff = verdict
            .class
            .is_failure()
            .then(|| settings.backoff.next(&mut self.setbacks().delays))
            .flatten();
        line.update(&now, |state| match self.decide(settings, state, &ticket, verdict, backoff) {
            Ok(next) => next,
            Err(refusal) => Next::Stop(self.give_up(state, refusal)),
        })
    }

    fn decide(
        &mut self,
        settings: &Settings,
        state: &mut State,
        ticket: &Ticket,
        verdict: &Verdict,
        backoff: Option<Spread>,
    ) -> Result<Next, Refusal> {
        let (key, cost, class) = (self.options.key, self.options.cost, verdict.class);
        if class == Class::TimedOut && state.now >= self.deadline() {
            // The caller's own hurry is no evidence against the server.
            state.abandon(key, ticket);
            return Err(Reason::Deadline.into());
        }
        let evidence = self.weigh(state, ticket, class);
        let timeout_used = match (ticket.sent_at, self.options.attempt_timeout) {
            (Some(sent_at), Some(timeout)) => (state.now - sent_at).div_duration_f64(timeout),
            _ => 0.0,
        };
        state.learn(&Report { key, cost, ticket, verdict, evidence, timeout_used });

        let stop = |reason| Err(Refusal { reason, retry_after: verdict.wait });
        let sleep = match class {
            Class::Success => {
                self.phase = Phase::Over;
                return Ok(Next::Done);
            }
            Class::Permanent => return Err(Reason::Permanent.into()),
            _ if verdict.is_final => return stop(Reason::NotRepeatable),
            Class::RateLimited => match verdict.turn() {
                Some(turn) => self.sleep_until_turn(settings, state, turn),
                None => self.sleep_after_refusal(settings, state, evidence),
            },
            _ => match backoff {
                Some(backoff) => {
                    self.sleep_after_failure(settings, state, ticket, verdict, backoff)
                }
                None => return stop(Reason::Attempts),
            },
        };
        let is_spent = match settings.max_attempts {
            Some(most) => {
                self.attempts.saturating_add(self.earlier_sends) >= most && most != u32::MAX
            }
            None => self.setbacks().attempts_spent >= settings.most_failures(),
        };
        if is_spent {
            return stop(Reason::Attempts);
        }
        if let Some(refusal) = state.blanket_refusal() {
            return Err(Refusal { retry_after: refusal.retry_after.max(verdict.wait), ..refusal });
        }

        let now = state.now;
        let is_free =
            class.is_failure() && self.options.max_wait.is_none() && settings.sleeps_are_free();
        let free_until = if is_free { now + sleep } else { now };
        let (give_up_at, reason) = self.limit(settings, free_until);
        // A refusal's wait holds the lane; a failure's is this call's own.
        let asked = verdict.wait.filter(|_| class.is_failure()).unwrap_or_default();
        let least = now + sleep.max(asked);
        let lane = state.lanes.get(key);
        let resume = least.max(lane.held_until(now).unwrap_or_default());
        if resume > give_up_at {
            return Err(Refusal { reason, retry_after: verdict.wait.or(Some(resume - now)) });
        }
        // The spread must not cost the call its retry.
        let spread = span(asked.as_secs_f64() * WAIT_SPREAD).min((give_up_at - least) / 2);
        let until = least.max(now + asked + spread.mul_f64(state.rng.f64()));
        let delay = until.max(resume).max(lane.due_at(cost)) - now;
        let rank = self.rank(state);
        self.phase = Phase::Sleeping { rank, until, needs_funds: class.is_failure() };
        self.history.since = now;
        // A late timer is part of a free sleep, or many of them would add up to `max_wait`.
        self.history.free_until =
            if is_free && asked <= sleep { Moment::NEVER } else { free_until };
        state.totals.sleeping += 1;
        Ok(Next::Retry { delay })
    }

    /// Records a setback, and tells whether it speaks of the server or only of this call.
    fn weigh(&mut self, state: &mut State, ticket: &Ticket, class: Class) -> Evidence {
        let key = self.options.key;
        if class != Class::RateLimited && !class.is_failure() {
            return Evidence::NewCall;
        }
        let setbacks = self.setbacks();
        if class == Class::RateLimited {
            let others_pass = state.lanes.get(key).newest_success > setbacks.last_refused;
            setbacks.refusals = setbacks.refusals.saturating_add(1);
            setbacks.refusals_while_others_pass += u32::from(others_pass);
            setbacks.last_refused = ticket.lane_number;
            if others_pass && setbacks.refusals_while_others_pass > REFUSALS_TO_SINGLE_OUT {
                return Evidence::None;
            }
        } else if setbacks.failures > 0 {
            let others_pass = state.newest_success > setbacks.first_failed_after;
            return if others_pass { Evidence::None } else { Evidence::SameCall };
        }
        Evidence::NewCall
    }

    /// Turns bypass the pace, so nothing else slows a call whose turns are never honoured.
    fn sleep_until_turn(
        &mut self,
        settings: &Settings,
        state: &mut State,
        turn: Duration,
    ) -> Duration {
        let excess = self.setbacks().refusals.saturating_sub(REFUSALS_TO_DOUBT_TURNS);
        if excess == 0 || turn > NEAR_TURN {
            return turn;
        }
        turn.max(settings.backoff.after_refusal(excess, &mut state.rng))
    }

    /// The pace spaces out refused calls, so most need no sleep of their own.
    fn sleep_after_refusal(
        &mut self,
        settings: &Settings,
        state: &mut State,
        evidence: Evidence,
    ) -> Duration {
        let (key, cost) = (self.options.key, self.options.cost);
        let setbacks = self.setbacks();
        if evidence == Evidence::None {
            let retry = setbacks.refusals_while_others_pass - REFUSALS_TO_SINGLE_OUT;
            return settings.backoff.after_refusal(retry, &mut state.rng);
        }
        let lane = state.lanes.get(key);
        if setbacks.refusals < 2 || lane.waiting.is_empty() {
            return Duration::ZERO;
        }
        // It lets another call take the next turn, or one hopeless call could block them all.
        lane.due_at(cost) + Duration::from_millis(2) - state.now
    }

    fn sleep_after_failure(
        &mut self,
        settings: &Settings,
        state: &mut State,
        ticket: &Ticket,
        verdict: &Verdict,
        backoff: Spread,
    ) -> Duration {
        let (now, priority) = (state.now, self.options.priority);
        let history = &mut self.history;
        let setbacks = history.setbacks.get_or_insert_default();
        let is_first = setbacks.failures == 0;
        let others_pass = state.newest_success > setbacks.last_failed_after;
        if is_first {
            setbacks.first_failed_after = state.totals.attempts;
        }
        if is_first || others_pass {
            setbacks.outage_began = now;
        }
        setbacks.last_failed_after = state.totals.attempts;
        setbacks.failures = setbacks.failures.saturating_add(1);

        let is_bulk = settings.profile == Profile::Bulk;
        let looks_like_outage = matches!(verdict.class, Class::Overloaded | Class::Unreachable);
        let is_outage = looks_like_outage && !is_first && !others_pass;
        let outlasts = is_bulk && is_outage;
        let is_default = !settings.has_own_stop() && !settings.backoff.is_chosen();
        let outage_secs = now.secs_since(setbacks.outage_began);
        let mut sleep = backoff.draw(&mut state.rng);
        setbacks.delays.last = sleep;
        if outlasts && is_default {
            sleep = sleep.min(span(probe_gap(outage_secs, &mut state.rng)));
            // Quick tries of a dead server spend no attempts, so they must not be free.
            sleep = sleep.max(span(probe_gap(0.0, &mut state.rng) / 2.0));
        } else if is_outage
            && is_default
            && state.newest_success > 0
            && setbacks.failures >= FAILURES_TO_LONG_SLEEP
        {
            let longest = OUTAGE_SLEEP_SECS + outage_secs * OUTAGE_SLEEP_SHARE;
            sleep = span(longest * (1.0 - OUTAGE_SLEEP_SPREAD * state.rng.f64()));
        }
        setbacks.attempts_spent = setbacks.attempts_spent.saturating_add(u32::from(!outlasts));
        if is_bulk && state.breaker.next_probe().is_some() {
            sleep = Duration::ZERO;
        }
        sleep = sleep.max(settings.backoff.floor);
        if ticket.is_probe {
            // To the back, so that the next probe is a different call.
            let last = state.queue.last_priority().unwrap_or(priority);
            history.rank = Some(state.new_rank(priority.max(last), true));
        }
        sleep
    }
}
