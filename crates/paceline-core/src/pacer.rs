//! The pace, learned from refusals.
//!
//! A refusal shows that the quota was empty, so what the server accepted between
//! two refusals is its rate. The pacer resumes just under that rate, lingers
//! there, and then climbs ever faster until it is refused again.

use crate::Moment;
use crate::ceiling::TIMER_SLACK_SECS;
use crate::ticket::Ticket;

const MOST_DOUBT: f64 = 0.5;
const LEAST_DOUBT: f64 = 0.03;
/// The pace is back at the estimate after this many sends, divided by the doubt.
const PLATEAU: f64 = 2.0;
const LONGEST_GAP_SECS: f64 = 60.0;
const LAPSE_SECS: f64 = 300.0;

#[derive(Debug)]
pub(crate) struct Pacer {
    /// The best guess at the allowed rate, per second.
    estimate: f64,
    /// How far off that may be, as a share of it.
    doubt: f64,
    /// Plateaus crossed since the last refusal.
    progress: f64,
    next: Moment,
    /// Refusals of sends up to this one belong to an episode already dealt with.
    after: u64,
    /// Where the present measurement began.
    mark: Moment,
    accepted: f64,
    /// Sends since the last cut.
    sends: u64,
    refusals_in_a_row: u32,
    gap: f64,
    refusal_secs: f64,
    last_needed: Moment,
}

impl Pacer {
    /// Starts pacing a lane that had `accepted` sends in `secs` before its first refusal.
    pub fn new(accepted: u64, secs: f64, last_sent: u64, now: Moment) -> Self {
        let estimate = accepted.max(1) as f64 / secs.max(1.0);
        Self {
            estimate,
            doubt: MOST_DOUBT,
            progress: 1.0,
            next: now.plus_secs(1.0 / estimate),
            after: last_sent,
            mark: now,
            accepted: 0.0,
            sends: 0,
            refusals_in_a_row: 1,
            gap: 1.0 / estimate,
            refusal_secs: 0.0,
            last_needed: now,
        }
    }

    pub fn rate(&self) -> f64 {
        self.estimate * (1.0 + self.doubt * (self.progress - 1.0).powi(3))
    }

    pub fn estimate(&self) -> f64 {
        self.estimate
    }

    pub fn ready_at(&self) -> Moment {
        self.next
    }

    pub fn is_shut_out(&self) -> bool {
        self.refusals_in_a_row > 2 && self.sends <= 1
    }

    pub fn has_lapsed(&self, now: Moment) -> bool {
        now.secs_since(self.last_needed) > LAPSE_SECS
    }

    pub fn hold_until(&mut self, until: Moment) {
        self.next = self.next.max(until);
        self.last_needed = self.last_needed.max(until);
    }

    pub fn on_send(&mut self, now: Moment) {
        let rate = self.rate();
        let late = now.secs_since(self.next);
        let idle = late - (1.0 / rate).max(TIMER_SLACK_SECS);
        if idle > 0.0 {
            self.mark = self.mark.plus_secs(idle);
        } else {
            self.progress += 1.0 / (PLATEAU / self.doubt).max(2.0 * rate * self.refusal_secs);
            self.last_needed = now;
        }
        self.sends += 1;
        self.accepted += 1.0;
        let due = if late <= TIMER_SLACK_SECS { self.next } else { now };
        self.next = due.plus_secs(1.0 / rate);
    }

    pub fn on_refusal(&mut self, ticket: &Ticket, last_sent: u64, now: Moment) {
        let sent_at = ticket.sent_at.unwrap_or(now);
        self.refusal_secs = now.secs_since(sent_at).max(self.refusal_secs * 0.8);
        if ticket.lane_number <= self.after {
            self.accepted = (self.accepted - 1.0).max(0.0);
            return;
        }
        let later = (last_sent - ticket.lane_number) as f64;
        let accepted = self.accepted - later - 1.0;
        if accepted < 0.5 {
            self.refusals_in_a_row += 1;
            self.gap = (self.gap * 2.0).min(LONGEST_GAP_SECS);
        } else {
            let measured = accepted / sent_at.secs_since(self.mark).max(1e-6);
            let surprise = (measured / self.estimate).ln().abs();
            self.doubt = (self.doubt / 2.0)
                .max(surprise / 2.0)
                .max(0.5 / accepted)
                .clamp(LEAST_DOUBT, MOST_DOUBT);
            self.estimate = measured;
            self.mark = sent_at;
            self.refusals_in_a_row = 1;
            self.gap = 1.0 / measured;
        }
        self.accepted = later;
        self.progress = 0.0;
        self.sends = 0;
        self.after = last_sent;
        self.last_needed = now;
        self.next = now.plus_secs(self.gap);
    }
}
