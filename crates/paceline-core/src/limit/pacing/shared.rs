//! What a fleet reads from a key's pacing, and how it steers it.

use fastrand::Rng;

use super::{Pacing, Slots};
use crate::limit::{Sent, Traffic};
use crate::types::Moment;

/// Running counts of a learned pace's sends, in calls of usual weight.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendCounts {
    pub sent: f64,
    pub refused: f64,
}

impl Pacing {
    pub fn is_learning(&self, now: Moment) -> bool {
        self.learner.as_ref().is_some_and(|learner| !learner.has_lapsed(now))
    }

    pub fn usual_cost(&self) -> u64 {
        self.usual_cost.get() as u64
    }

    pub fn weigh(&self, cost: u64) -> f64 {
        self.learner.as_ref().map_or(1.0, |learner| learner.weigh(cost))
    }

    /// The learned rate, once it is more than a guess.
    pub fn settled_rate(&self, now: Moment) -> Option<f64> {
        self.learner.as_ref()?.settled_rate(now)
    }

    /// Starts a careful search, as after a refusal, since other members have been refused.
    pub fn take_warning(&mut self, traffic: &Traffic, now: Moment, rng: &mut Rng) {
        if !self.is_learning(now) {
            if self.learner.is_some() || traffic.sent == 0 {
                self.run_free(traffic, now);
            }
            self.start_learning(traffic, &Sent::UNRECORDED, now, rng);
            self.learner.iter_mut().for_each(|learner| learner.start_at_once(now));
        }
    }

    /// Keeps to `rate` until told otherwise.
    pub fn steer(&mut self, rate: f64, now: Moment) {
        // One member's attempts in flight say nothing of a cap on them all.
        self.slots = Slots::doubtful();
        self.learner.iter_mut().for_each(|learner| learner.steer(rate, now));
    }

    /// Learns by itself again, from the steered rate.
    pub fn take_over(&mut self, now: Moment) {
        self.learner.iter_mut().for_each(|learner| learner.take_over(now));
    }

    pub fn skip_a_send(&mut self, now: Moment) {
        self.learner.iter_mut().for_each(|learner| learner.skip_a_send(now));
    }

    /// Resumes after a wait that holds the whole fleet.
    pub fn spread_after(&mut self, until: Moment, now: Moment) {
        self.learner.iter_mut().for_each(|learner| learner.spread_after(until, now));
    }
}
