//! What a line knows about one key, route or bucket: its pace, and any wait that the server asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use super::Target;
use super::gate::Passed;
use super::slow_start::SlowStart;
use crate::limit::pacing::Pacing;
use crate::limit::{Sent, Traffic};
use crate::retry::Evidence;
use crate::types::{Class, Moment, Stall, StallCause, StallScope, Verdict};

/// A wait may be mistaken, or the quota raised, so a long one is tested this often.
const HOLD_PROBE_EVERY: Duration = Duration::from_secs(3600);
/// Waiting this long for a reported quota is a stall; less is just the pace.
const QUOTA_STALL: Duration = Duration::from_secs(10);
/// A turn opens this late, so that its call has woken and is first in the queue.
const TURN_LAG: Duration = Duration::from_millis(2);
/// A server keeps a turn no longer than this.
const TURN_LIFE: Duration = Duration::from_secs(2);
/// Turns outlive calls that give up, so they need a bound of their own.
const MOST_TURNS: usize = 65_536;

/// One attempt's result, with what its call knows about it.
#[derive(Clone, Copy)]
pub(super) struct Report<'a> {
    pub target: Target,
    pub cost: u64,
    pub sent: &'a Sent,
    pub verdict: &'a Verdict,
    pub evidence: Evidence,
    /// The share of its timeout that the attempt used.
    pub timeout_used: f64,
}

#[derive(Debug)]
struct Hold {
    until: Moment,
    next_probe: Moment,
    /// The latest probe, whose success lifts the hold.
    probe: Option<u64>,
    /// How far a fleet is held. Only a reply moves it, since a probe in flight may yet succeed.
    shared_until: Moment,
    cause: StallCause,
}

#[derive(Debug, Default)]
pub(super) struct Scope {
    pub queued: usize,
    /// No waiter gives up before this, so a shorter hold need not wake any.
    first_give_up: Moment,
    pub traffic: Traffic,
    pub last_used: Moment,
    /// The line's number of the latest send known to have succeeded.
    pub newest_success: u64,
    pub pacing: Pacing,
    /// In a fleet, the first sends are spaced out.
    pub slow_start: SlowStart,
    hold: Option<Hold>,
    /// The times that the server keeps for refused calls. While there are any, only they send.
    turns: BinaryHeap<Reverse<Moment>>,
}

impl Scope {
    pub fn is_healthy(&self) -> bool {
        self.slow_start.is_over() && !self.is_limited()
    }

    pub fn is_limited(&self) -> bool {
        self.hold.is_some() || !self.turns.is_empty() || !self.pacing.is_off()
    }

    pub fn forget_limits(&mut self) {
        (self.pacing, self.hold, self.turns) = Default::default();
    }

    pub fn is_busy(&self, now: Moment) -> bool {
        self.traffic.in_flight > 0 || self.queued > 0 || self.due_at(1) > now
    }

    pub fn is_under_wait(&self, now: Moment) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.until > now)
    }

    /// The end of the server's wait, unless it is over or a probe is due.
    pub fn held_until(&self, now: Moment) -> Option<Moment> {
        let hold = self.hold.as_ref()?;
        (hold.until.min(hold.next_probe) > now).then_some(hold.until)
    }

    pub fn note_give_up(&mut self, at: Moment) {
        self.first_give_up = self.first_give_up.min(at);
    }

    /// Whether a new hold may last longer than some waiter can. All must then look again.
    pub fn outlasts_a_waiter(&mut self, now: Moment) -> bool {
        let outlasts = self.held_until(now).is_some_and(|until| until > self.first_give_up);
        if outlasts {
            self.first_give_up = Moment::NEVER;
        }
        outlasts
    }

    /// Until when the server's wait should hold the rest of a fleet too.
    pub fn wait_to_share(&self) -> Moment {
        self.hold.as_ref().map_or(Moment::ZERO, |hold| hold.shared_until)
    }

    /// Obeys a wait that another member of the fleet was given.
    pub fn hold_for_fleet(&mut self, until: Moment, now: Moment, rng: &mut Rng) {
        if self.hold.as_ref().is_some_and(|hold| hold.until >= until) {
            return;
        }
        let (next_probe, cause) = (now + HOLD_PROBE_EVERY, StallCause::ServerWait);
        self.hold = Some(Hold { until, next_probe, probe: None, shared_until: until, cause });
        if self.pacing.is_off() {
            self.pacing.take_warning(&self.traffic, now, rng);
        }
        self.pacing.spread_after(until, now);
    }

    /// When a call of this cost may go, as far as this scope is concerned; never, while it must
    /// wait for another to finish.
    pub fn ready_at(&self, cost: u64) -> Moment {
        let is_full = self.pacing.slots().is_some_and(|slots| self.traffic.in_flight >= slots);
        if is_full { Moment::NEVER } else { self.due_at(cost) }
    }

    /// When time alone no longer holds such a call back.
    pub fn due_at(&self, cost: u64) -> Moment {
        let paced = || self.turns.peek().map_or_else(|| self.pacing.ready_at(cost), |turn| turn.0);
        match &self.hold {
            Some(hold) if hold.next_probe < hold.until => hold.next_probe,
            Some(hold) => hold.until.max(paced()),
            None => paced().max(self.slow_start.ready_at(&self.traffic)),
        }
    }

    pub fn count_passed(&mut self, passed: Passed, last_sent: u64) {
        let traffic = &mut self.traffic;
        traffic.sent += passed.started;
        traffic.in_flight = (traffic.in_flight + passed.started).saturating_sub(passed.succeeded);
        if passed.succeeded > 0 {
            self.newest_success = last_sent;
        }
    }

    #[inline(always)]
    pub fn on_send(&mut self, sent: &mut Sent, cost: u64, now: Moment) {
        self.pacing.on_send(&self.traffic, cost, now);
        self.traffic.on_send(sent, cost);
        self.last_used = now;
        // A send uses one turn. Lapsed ones must not add up to a burst.
        self.turns.pop();
        while self.turns.peek().is_some_and(|turn| turn.0 + TURN_LIFE < now) {
            self.turns.pop();
        }
        self.hold.take_if(|hold| hold.until <= now);
        if let Some(hold) = &mut self.hold {
            hold.probe = Some(sent.key_number);
            hold.next_probe = now + HOLD_PROBE_EVERY;
        }
    }

    pub fn on_reply(&mut self, report: &Report<'_>, now: Moment, rng: &mut Rng) {
        let &Report { sent, cost, verdict, evidence, .. } = report;
        let (traffic, pacing) = (&self.traffic, &mut self.pacing);
        let is_success = verdict.class == Class::Success;
        if is_success && self.hold.take_if(|hold| hold.probe == Some(sent.key_number)).is_some() {
            pacing.start_over(traffic, sent, now, rng);
        }
        pacing.read_quotas(traffic, sent, cost, verdict, now);
        match verdict.class {
            Class::Success => {
                self.newest_success = self.newest_success.max(sent.number);
                pacing.on_success(traffic, sent, verdict, now);
            }
            // A call that is refused while others pass says nothing about the pace.
            Class::RateLimited if evidence != Evidence::None => {
                pacing.on_refusal(traffic, sent, cost, verdict, now, rng);
            }
            Class::RateLimited | Class::Permanent => {}
            _ => pacing.on_failure(),
        }
        if let Some(turn) = turn(verdict).filter(|_| self.turns.len() < MOST_TURNS) {
            self.turns.push(Reverse(now + turn + TURN_LAG));
        } else if let Some(until) = self.hold(verdict, now) {
            self.pacing.on_hold(&self.traffic, sent, until, now, rng);
        }
    }

    /// Obeys a reply's wait, and learns nothing else from it.
    pub fn keep_wait(&mut self, verdict: &Verdict, now: Moment) {
        if turn(verdict).is_none() {
            self.hold(verdict, now);
        }
    }

    /// Returns the end of the hold, if the verdict asks for one.
    fn hold(&mut self, verdict: &Verdict, now: Moment) -> Option<Moment> {
        let (until, next_probe) = (now + verdict.wait?, now + HOLD_PROBE_EVERY);
        let cause = match verdict.class {
            Class::Success => StallCause::SpentQuota,
            Class::RateLimited => StallCause::ServerWait,
            _ => return None,
        };
        let shared_until = until.min(next_probe);
        let hold = match &mut self.hold {
            Some(hold) if hold.until >= until => hold,
            slot => slot.insert(Hold { until, next_probe, probe: None, shared_until, cause }),
        };
        hold.next_probe = hold.next_probe.max(shared_until);
        hold.shared_until = hold.shared_until.max(shared_until);
        Some(hold.until)
    }

    /// Why the scope is held or its waiting calls are not moving, if so.
    pub fn stall(&self, scope: StallScope, next_cost: Option<u64>, now: Moment) -> Option<Stall> {
        let (cause, until) = match &self.hold {
            Some(hold) if hold.until > now => (hold.cause, hold.until),
            _ if self.pacing.is_shut_out() => (StallCause::Refusals, self.due_at(next_cost?)),
            _ if self.pacing.quota_ready_at(next_cost?) > self.last_used + QUOTA_STALL => {
                (StallCause::SpentQuota, self.due_at(next_cost?))
            }
            _ => return None,
        };
        Some(Stall { cause, scope, remaining: Some(until - now) })
    }
}

fn turn(verdict: &Verdict) -> Option<Duration> {
    verdict.turn().filter(|&wait| wait < HOLD_PROBE_EVERY)
}
