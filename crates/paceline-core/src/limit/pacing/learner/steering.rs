//! A learner whose pace the fleet sets. It still pauses after a refusal and sits out droughts.

use super::{Climb, Learner};
use crate::types::Moment;

/// A steered pace is flat for a stage this long, far longer than the gap between syncs.
const STEERED_STAGE_SECS: f64 = 10.0;
/// A learner this old knows more than the fleet could measure from it.
const SETTLED_SECS: f64 = 3.0;

impl Learner {
    pub fn weigh(&self, cost: u64) -> f64 {
        self.scale.weigh(1, cost)
    }

    pub fn settled_rate(&self, now: Moment) -> Option<f64> {
        (!self.is_guessing && now.secs_since(self.began) > SETTLED_SECS).then(|| self.estimate())
    }

    pub fn steer(&mut self, rate: f64, now: Moment) {
        if self.resumed_at.is_some() && self.next > now {
            // What is left may be a wait rather than a gap, so it never grows past one gap.
            let left_secs = self.next.secs_since(now);
            self.next =
                now.plus_secs((left_secs * self.pace / rate).min(left_secs.max(1.0 / rate)));
            self.pace = rate;
        }
        self.climb = Climb::new(rate, 0.0, STEERED_STAGE_SECS);
        (self.is_guessing, self.best_rate) = (false, rate);
    }

    /// Goes on from the steered pace by itself, with a run that starts now.
    pub fn take_over(&mut self, now: Moment) {
        // The others may soon finish and leave their shares, so it searches as a young learner does.
        self.began = now.minus_secs(SETTLED_SECS);
        self.climb = self.next_climb(self.estimate(), now);
        if self.misses == 0 {
            (self.refused_at, self.accepted) = (now, 0.0);
            self.resumed_at = self.resumed_at.map(|_| now);
        }
    }

    /// Every member resumes after `until`, so each takes a random place in its gap between sends.
    /// One whose send is due later is put back by as long, or the wait would slow nobody.
    pub fn spread_after(&mut self, until: Moment, now: Moment) {
        let (planned, gap_secs) = (self.next, 1.0 / self.estimate());
        if planned < until {
            self.hold_until(until, now);
            let place = gap_secs.min(self.wait_secs) * self.rng.f64();
            self.next = until.plus_secs(place);
            self.resumed_at = None;
        } else if self.resumed_at.is_some() {
            self.next = (planned + (until - now)).min(until.plus_secs(gap_secs)).max(planned);
        }
    }

    /// A refused member uses up a send. Going first after every wait would starve the others.
    pub fn skip_a_send(&mut self, now: Moment) {
        self.next = self.next.max(now.plus_secs((0.5 + self.rng.f64()) / self.estimate()));
    }

    /// A line that was not itself refused has no pause to sit out.
    pub fn start_at_once(&mut self, now: Moment) {
        self.next = now;
    }
}
