//! What a line knows about one key: its waiters, its pace and any wait that the server asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use crate::breaker::Evidence;
use crate::fleet::Opening;
use crate::gate::Passed;
use crate::pacing::Pacing;
use crate::queue::{Filing, Group};
use crate::state::Report;
use crate::ticket::{Ticket, Traffic};
use crate::{Class, Moment, Stall, StallCause};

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
pub(crate) struct Lane {
    pub waiting: Group,
    pub filing: Filing,
    /// No waiter gives up before this, so a shorter hold need not wake any.
    pub first_give_up: Moment,
    pub traffic: Traffic,
    pub last_used: Moment,
    /// When a call last got a final answer from the server, moved on by the time since then in
    /// which the lane was not what held its calls back.
    pub stalled_since: Moment,
    /// When it was last filed.
    pub filed_at: Moment,
    /// The number of the latest send known to have succeeded.
    pub newest_success: u64,
    pub pacing: Pacing,
    /// In a fleet, the first sends are spaced out.
    pub opening: Opening,
    hold: Option<Hold>,
    /// The slots that the server keeps for refused calls. While there are any, only they send.
    turns: BinaryHeap<Reverse<Moment>>,
}

impl Lane {
    pub fn is_healthy(&self) -> bool {
        self.opening.is_over()
            && self.hold.is_none()
            && self.turns.is_empty()
            && self.pacing.is_off()
    }

    pub fn is_busy(&self, now: Moment) -> bool {
        self.traffic.in_flight > 0 || !self.waiting.is_empty() || self.due_at(1) > now
    }

    pub fn is_under_wait(&self, now: Moment) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.until > now)
    }

    /// The end of the server's wait, unless it is over or a probe is due.
    pub fn held_until(&self, now: Moment) -> Option<Moment> {
        let hold = self.hold.as_ref()?;
        (hold.until.min(hold.next_probe) > now).then_some(hold.until)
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

    /// When a call of this cost may go, as far as this key is concerned; never, while it must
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
            None => paced().max(self.opening.ready_at(&self.traffic)),
        }
    }

    pub fn count_passed(&mut self, passed: Passed, now: Moment) {
        let traffic = &mut self.traffic;
        traffic.sent += passed.started;
        traffic.in_flight = (traffic.in_flight + passed.started).saturating_sub(passed.succeeded);
        if passed.succeeded > 0 {
            self.stalled_since = now;
            self.newest_success = traffic.sent;
        }
    }

    pub fn on_send(&mut self, ticket: &mut Ticket, cost: u64, now: Moment) {
        self.pacing.on_send(&self.traffic, cost, now);
        self.traffic.on_send(ticket, cost);
        self.last_used = now;
        // A send uses one turn. Lapsed ones must not add up to a burst.
        self.turns.pop();
        while self.turns.peek().is_some_and(|turn| turn.0 + TURN_LIFE < now) {
            self.turns.pop();
        }
        self.hold.take_if(|hold| hold.until <= now);
        if let Some(hold) = &mut self.hold {
            hold.probe = Some(ticket.lane_number);
            hold.next_probe = now + HOLD_PROBE_EVERY;
        }
    }

    pub fn on_reply(&mut self, report: &Report<'_>, now: Moment, rng: &mut Rng) {
        let &Report { ticket, cost, verdict, evidence, .. } = report;
        let (traffic, pacing) = (&self.traffic, &mut self.pacing);
        let is_success = verdict.class == Class::Success;
        if is_success && self.hold.take_if(|hold| hold.probe == Some(ticket.lane_number)).is_some()
        {
            pacing.start_over(traffic, ticket, now, rng);
        }
        pacing.read_quotas(traffic, ticket, cost, verdict, now);
        let cause = match verdict.class {
            Class::Success => {
                self.newest_success = self.newest_success.max(ticket.lane_number);
                pacing.on_success(traffic, ticket, verdict, now);
                StallCause::SpentQuota
            }
            Class::RateLimited => {
                // A call that is refused while others pass says nothing about the pace.
                if evidence != Evidence::None {
                    pacing.on_refusal(traffic, ticket, cost, verdict, now, rng);
                }
                StallCause::ServerWait
            }
            Class::Permanent => return,
            _ => return pacing.on_failure(),
        };
        let Some(until) = verdict.wait.map(|wait| now + wait) else { return };
        if verdict.turn().is_some_and(|wait| wait < HOLD_PROBE_EVERY)
            && self.turns.len() < MOST_TURNS
        {
            return self.turns.push(Reverse(until + TURN_LAG));
        }
        let next_probe = now + HOLD_PROBE_EVERY;
        let shared_until = until.min(next_probe);
        let hold = match &mut self.hold {
            Some(hold) if hold.until >= until => hold,
            slot => slot.insert(Hold { until, next_probe, probe: None, shared_until, cause }),
        };
        hold.next_probe = hold.next_probe.max(shared_until);
        hold.shared_until = hold.shared_until.max(shared_until);
        pacing.on_hold(traffic, ticket, hold.until, now, rng);
    }

    /// Why the key is held or its waiting calls are not moving, if so.
    pub fn stall(&self, next_cost: u64, now: Moment) -> Option<Stall> {
        let (cause, until) = match &self.hold {
            Some(hold) if hold.until > now => (hold.cause, hold.until),
            _ if self.waiting.is_empty() => return None,
            _ if self.pacing.is_shut_out() => (StallCause::Refusals, self.due_at(next_cost)),
            _ if self.pacing.quota_ready_at(next_cost) > self.last_used + QUOTA_STALL => {
                (StallCause::SpentQuota, self.due_at(next_cost))
            }
            _ => return None,
        };
        Some(Stall { cause, remaining: Some(until - now) })
    }
}
