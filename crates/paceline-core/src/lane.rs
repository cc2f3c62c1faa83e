//! What a line knows about one key: its pace, its quotas and any wait that the server asked for.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::allowance::Allowance;
use crate::gate::Passed;
use crate::pacer::Pacer;
use crate::queue::{Filing, Rank};
use crate::ticket::Ticket;
use crate::{Class, Moment, Stall, StallCause, Verdict};

/// A wait may be mistaken, or the quota raised, so a long one is tested this often.
const HOLD_PROBE_EVERY: Duration = Duration::from_secs(3600);
/// Waiting this long for a reported quota is a stall; less is just the pace.
const QUOTA_STALL: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Hold {
    until: Moment,
    next_probe: Moment,
    /// The latest probe, whose success lifts the hold.
    probe: Option<u64>,
    cause: StallCause,
}

#[derive(Debug, Default)]
pub(crate) struct Lane {
    pub waiting: BTreeSet<Rank>,
    pub filing: Filing,
    /// No waiter gives up before this, so a shorter hold need not wake any.
    pub first_give_up: Moment,
    pub in_flight: u64,
    pub last_used: Moment,
    pub last_success: Moment,
    /// The number of the latest send known to have succeeded.
    pub newest_success: u64,
    sent: u64,
    cost_sent: u64,
    /// When, and after which send, the lane last began to run unpaced.
    free_since: (Moment, u64),
    hold: Option<Hold>,
    pacer: Option<Pacer>,
    requests: Option<Allowance>,
    cost: Option<Allowance>,
}

impl Lane {
    pub fn is_healthy(&self) -> bool {
        self.hold.is_none()
            && self.pacer.is_none()
            && self.requests.is_none()
            && self.cost.is_none()
    }

    pub fn is_busy(&self, now: Moment) -> bool {
        self.in_flight > 0 || !self.waiting.is_empty() || self.held_until(now).is_some()
    }

    /// The end of the server's wait, unless it is over or a probe is due.
    pub fn held_until(&self, now: Moment) -> Option<Moment> {
        let hold = self.hold.as_ref()?;
        (hold.until.min(hold.next_probe) > now).then_some(hold.until)
    }

    /// When a call of this cost may go, as far as this key is concerned.
    pub fn ready_at(&self, cost: u64) -> Moment {
        if let Some(hold) = self.hold.as_ref().filter(|hold| hold.next_probe < hold.until) {
            return hold.next_probe;
        }
        let hold = self.hold.as_ref().map(|hold| hold.until);
        let pace = self.pacer.as_ref().map(Pacer::ready_at);
        hold.max(pace).unwrap_or_default().max(self.quota_ready_at(cost))
    }

    fn quota_ready_at(&self, cost: u64) -> Moment {
        let requests = self.requests.as_ref().map(|quota| quota.ready_at(1));
        requests.max(self.cost.as_ref().map(|quota| quota.ready_at(cost))).unwrap_or_default()
    }

    pub fn can_ever_afford(&self, cost: u64) -> bool {
        self.cost.as_ref().and_then(|quota| quota.limit).is_none_or(|limit| cost <= limit)
    }

    pub fn count_passed(&mut self, passed: Passed, now: Moment) {
        self.sent += passed.started;
        self.in_flight = (self.in_flight + passed.started).saturating_sub(passed.succeeded);
        if passed.succeeded > 0 {
            self.last_success = now;
            self.newest_success = self.sent;
        }
    }

    pub fn on_send(&mut self, ticket: &mut Ticket, cost: u64, now: Moment) {
        if self.pacer.take_if(|pacer| pacer.has_lapsed(now)).is_some() || self.sent == 0 {
            self.free_since = (now, self.sent);
        }
        self.sent += 1;
        self.cost_sent = self.cost_sent.wrapping_add(cost);
        self.in_flight += 1;
        self.last_used = now;
        ticket.lane_number = self.sent;
        ticket.lane_cost = self.cost_sent;
        ticket.lane_in_flight = self.in_flight;

        self.hold.take_if(|hold| hold.until <= now);
        if let Some(hold) = &mut self.hold {
            hold.probe = Some(self.sent);
            hold.next_probe = now + HOLD_PROBE_EVERY;
        } else if let Some(pacer) = &mut self.pacer {
            pacer.on_send(now);
        }
        for (quota, amount) in [(&mut self.requests, 1), (&mut self.cost, cost)] {
            if let Some(quota) = quota {
                quota.take(amount, now);
            }
        }
    }

    /// Learns from a reply. `teaches_pace` is false for a call that is refused while others pass.
    pub fn on_reply(
        &mut self,
        ticket: &Ticket,
        cost: u64,
        verdict: &Verdict,
        teaches_pace: bool,
        now: Moment,
    ) {
        let is_refusal = verdict.class == Class::RateLimited;
        if verdict.class == Class::Success {
            self.last_success = now;
            self.newest_success = self.newest_success.max(ticket.lane_number);
            if self.hold.take_if(|hold| hold.probe == Some(ticket.lane_number)).is_some() {
                (self.requests, self.cost) = (None, None);
                self.pacer = Some(Pacer::new(1, 0.0, self.sent, now));
            }
        }
        self.read_quotas(ticket, cost, verdict, now);
        if is_refusal && teaches_pace {
            match &mut self.pacer {
                Some(pacer) => pacer.on_refusal(ticket, self.sent, now),
                None => self.start_pacing(ticket, now),
            }
        }
        if let Some(wait) = verdict.wait.filter(|_| is_refusal || verdict.class == Class::Success) {
            let cause = if is_refusal { StallCause::ServerWait } else { StallCause::SpentQuota };
            self.hold_until(now + wait, cause, ticket, now);
        }
    }

    fn read_quotas(&mut self, ticket: &Ticket, cost: u64, verdict: &Verdict, now: Moment) {
        // Any attempt in flight may have followed one that took the healthy path.
        let (sends_since, cost_since) = match ticket.sent_at {
            Some(_) => {
                (self.sent - ticket.lane_number, self.cost_sent.wrapping_sub(ticket.lane_cost))
            }
            None => (self.in_flight, self.in_flight.saturating_mul(cost)),
        };
        if let Some(quota) = &verdict.requests {
            Allowance::update(&mut self.requests, quota, ticket, sends_since, 1, now);
        }
        if let Some(quota) = &verdict.cost {
            Allowance::update(&mut self.cost, quota, ticket, cost_since, cost, now);
        }
    }

    fn start_pacing(&mut self, ticket: &Ticket, now: Moment) {
        let (since, after) = self.free_since;
        let first_refused = if ticket.sent_at.is_some() { ticket.lane_number } else { self.sent };
        let accepted = first_refused.saturating_sub(after + 1);
        self.pacer = Some(Pacer::new(accepted, now.secs_since(since), self.sent, now));
    }

    fn hold_until(&mut self, until: Moment, cause: StallCause, ticket: &Ticket, now: Moment) {
        if self.hold.as_ref().is_none_or(|hold| hold.until < until) {
            self.hold =
                Some(Hold { until, next_probe: now + HOLD_PROBE_EVERY, probe: None, cause });
        }
        if self.pacer.is_none() {
            self.start_pacing(ticket, now);
        }
        if let Some(pacer) = &mut self.pacer {
            pacer.hold_until(until);
        }
    }

    pub fn rate(&self, now: Moment) -> Option<f64> {
        let learned = self.pacer.as_ref().filter(|pacer| !pacer.has_lapsed(now));
        let reported = self.requests.as_ref().and_then(Allowance::per_second);
        learned.map(Pacer::estimate).or(reported)
    }

    pub fn stall(&self, next_cost: u64, now: Moment) -> Option<Stall> {
        let stall = |cause, until: Moment| Some(Stall { cause, remaining: Some(until - now) });
        match &self.hold {
            Some(hold) if hold.until > now => stall(hold.cause, hold.until),
            _ if self.waiting.is_empty() => None,
            _ if self.pacer.as_ref().is_some_and(Pacer::is_shut_out) => {
                stall(StallCause::Refusals, self.ready_at(next_cost))
            }
            _ if self.quota_ready_at(next_cost) > self.last_used.max(now) + QUOTA_STALL => {
                stall(StallCause::SpentQuota, self.ready_at(next_cost))
            }
            _ => None,
        }
    }
}
