//! The pace, learned from refusals.
//!
//! A refusal shows that the quota was empty, so what the server accepted between two refusals
//! is its rate. Sends between two refusals are a *run*, and refusals with nothing accepted
//! between them are a *drought*. The constants were fitted in the simulator.

mod steering;

use fastrand::Rng;

use super::climb::Climb;
use super::scale::{MeanCost, Scale};
use crate::limit::{Sent, Traffic};
use crate::types::Moment;
use crate::types::TIMER_SLACK_SECS;

/// The first guess: a typical quota allows a burst of two seconds' worth or so.
const FIRST_SHARE: f64 = 0.43;
/// After a wait of a second the bucket is full again, and one quick refusal is the cheapest measure.
const FIRST_SHARE_AFTER_A_SECOND: f64 = 2.5;
/// Added to the first guess, so that lines which got little or nothing start alike.
const FIRST_FLOOR: f64 = 4.0;
/// The doubt of the first guess, and the most there ever is.
const MOST_DOUBT: f64 = 0.92;
/// The first stage is short, so the pace doubles every few sends until it is refused.
const FIRST_STAGE_SENDS: f64 = 2.3;
/// Where each refusal costs a second, the first search is slower.
const FIRST_STAGE_SECS_WITH_WAITS: f64 = 0.58;

/// The old estimate weighs as much as this many sends, so one unlucky refusal changes little.
const PRIOR_SENDS: f64 = 11.0;
/// Refusals that slowing down cannot cure must not slow a line until its calls give up.
const LEAST_RATE: f64 = 0.05;
/// A run much longer than this speaks for itself.
const CONVINCING_SENDS: f64 = 69.0;
/// The old estimate also weighs this share of a stage, which grows as it settles.
const PRIOR_STAGES: f64 = 0.13;
/// A one-second wait hides how much was there; move this far toward the rate that was refused.
const TRUST_IN_REFUSED_RATE: f64 = 0.49;

/// A window refuses this many of its lengths after the pace passed its rate.
const WINDOW_LAG: f64 = 0.52;

/// A stage lasts this share of the time spent learning. Refusals then grow with its logarithm,
/// and lines that began together climb together.
const STAGE_SHARE_OF_AGE: f64 = 1.2;
/// The longest stage, in sends at one a second; it bounds how late a raised quota is found.
const LONGEST_STAGE_SENDS: f64 = 110.0;
/// Faster lines get longer stages, by this power of their rate, so slower ones catch up.
const STAGE_RATE_POWER: f64 = 0.24;
/// Stages and doubt grow by this power of what a refusal costs, counted in sends.
const COST_POWER: f64 = 0.34;
/// A stage outlasts this many round trips, since refusals come back late.
const STAGE_TRIPS: f64 = 9.0;
/// The doubt is this many sends in a stage.
const DOUBT_SENDS: f64 = 1.1;
/// Stages shrink by this power of the fall from the best rate, so noise cannot talk the pace down.
const FALL_POWER: f64 = 2.6;
/// A run that confirms the estimate this closely shows a real fall, and fades the best by this share.
const STEADY_WITHIN: f64 = 0.096;
const STEADY_FADE: f64 = 0.02;
/// A run that beats the estimate makes the learner younger by this power of the rise.
const RISE_POWER: f64 = 1.3;

/// In a drought, the gap between probes grows at most this fast.
const DROUGHT_GROWTH: f64 = 2.7;
/// Probing costs refusals and waiting costs quota; this sets the balance for a window's size.
const DROUGHT_BALANCE: f64 = 7.6;
/// A drought after a run like the last is slept through for this share of the last one.
const DROUGHT_RECALL: f64 = 0.78;
/// Gaps vary by this share either way, so that lines do not probe in step.
const SPREAD: f64 = 0.24;

/// After a pause, the last run's pace is kept up for this multiple of the sends missed.
const CATCH_UP: f64 = 1.6;
/// Unless the window is known to be ours alone, this is the most, as a multiple of the estimate.
const SHARED_CATCH_UP_PACE: f64 = 2.0;
/// Refusals early in a known window that are waited out before the quota is taken to have fallen.
const MOST_STUMBLES: f64 = 4.0;
/// Catching up usually ends in a refusal, so it must gain more sends than this.
const CATCH_UP_COST: f64 = 6.0;

/// Past this gap, a line in a drought would lose every token to lines whose drought is younger.
const COMPETING_GAP_SECS: f64 = 4.0;
/// A drought of many minutes is no competition, so the gap grows again, to this share of it.
const LONG_DROUGHT_SHARE: f64 = 0.008;
/// A pace that has held nothing back for this long is forgotten.
const LAPSE: std::time::Duration = std::time::Duration::from_secs(300);

/// A run that is over.
#[derive(Clone, Copy, Debug)]
struct Run {
    accepted: f64,
    secs: f64,
}

#[derive(Debug)]
pub(super) struct Learner {
    climb: Climb,
    scale: Scale,
    /// When a call of usual weight may go, and the pace that this was set by.
    next: Moment,
    pace: f64,
    /// The run before pacing began, which bounds the server's burst.
    first_run: Run,
    last_run: Run,
    is_guessing: bool,
    /// A later run was exactly as long as the first, which only a window does.
    is_windowed: bool,
    best_rate: f64,
    began: Moment,
    last_needed: Moment,

    /// When the send that ended the last run left.
    refused_at: Moment,
    /// When sending resumed, if it has since the latest refusal.
    resumed_at: Option<Moment>,
    /// Sends since `refused_at` that have not been refused.
    accepted: f64,
    /// Refusals of sends up to this one were answered by the latest pause.
    answered: u64,
    was_interrupted: bool,
    stumbles: u32,
    catch_up_pace: f64,
    catch_up_sends: f64,

    /// Probes refused in the present drought.
    misses: u32,
    gap_secs: f64,
    drought_secs: f64,
    expected_drought_secs: f64,
    /// The server's latest wait.
    wait_secs: f64,
    /// How long a refusal takes to come back.
    trip_secs: f64,
    rng: Rng,
}

impl Learner {
    /// Starts pacing a key that had `accepted` sends in `secs` before `sent` was refused.
    pub fn new(
        accepted: f64,
        secs: f64,
        scale: Scale,
        traffic: &Traffic,
        sent: &Sent,
        now: Moment,
        rng: Rng,
    ) -> Self {
        let run = Run { accepted, secs };
        let mut learner = Self {
            climb: Climb::default(),
            scale,
            next: now,
            pace: 1.0,
            first_run: run,
            last_run: run,
            is_guessing: true,
            is_windowed: false,
            best_rate: 0.0,
            began: now,
            last_needed: now,
            refused_at: now,
            resumed_at: None,
            accepted: 0.0,
            answered: traffic.sent,
            was_interrupted: false,
            stumbles: 0,
            catch_up_pace: 0.0,
            catch_up_sends: 0.0,
            misses: 0,
            gap_secs: 0.0,
            drought_secs: 0.0,
            expected_drought_secs: 0.0,
            wait_secs: 0.0,
            trip_secs: sent.secs_out(now),
            rng,
        };
        learner.guess();
        learner.pause(now);
        learner
    }

    pub fn estimate(&self) -> f64 {
        self.climb.estimate
    }

    pub fn ready_at(&self, cost: u64) -> Moment {
        if self.scale.is_usual(cost) {
            return self.next;
        }
        // A call waits for its own weight before it goes, so that the quota has room for it.
        let extra_secs = (self.scale.weigh(1, cost) - 1.0) / self.pace;
        if extra_secs >= 0.0 || self.resumed_at.is_none() {
            return self.next.plus_secs(extra_secs);
        }
        self.next.minus_secs(-extra_secs)
    }

    pub fn is_shut_out(&self) -> bool {
        self.misses > 1 && self.accepted <= 1.0
    }

    pub fn has_lapsed(&self, now: Moment) -> bool {
        now > self.last_needed + LAPSE
    }

    pub fn hold_until(&mut self, until: Moment, now: Moment) {
        self.wait_secs = until.secs_since(now);
        if self.is_guessing && self.misses == 0 {
            self.guess();
        }
        let stagger = self.wait_secs.min(1.0 / self.estimate()).min(1.0) * SPREAD * self.rng.f64();
        self.next =
            until.plus_secs(stagger).max(now.plus_secs(self.gap_secs.min(COMPETING_GAP_SECS)));
        self.last_needed = self.last_needed.max(until);
    }

    pub fn on_send(&mut self, cost: u64, now: Moment) {
        let (weight, due) = (self.scale.weigh(1, cost), self.ready_at(cost));
        let is_first = self.resumed_at.is_none();
        if is_first {
            self.plan_catch_up(now);
        }
        let rate = self.climb.rate();
        let pace = if self.catch_up_sends > 0.0 { rate.max(self.catch_up_pace) } else { rate };
        self.catch_up_sends -= weight * (1.0 - rate / pace);
        self.pace = pace;

        let late = now.secs_since(due);
        let usual_lateness = TIMER_SLACK_SECS.max(1.0 / rate);
        let idle = late
            - if std::mem::take(&mut self.was_interrupted) && late > usual_lateness {
                0.0
            } else {
                usual_lateness
            };
        if idle > 0.0 {
            // Time in which nobody wanted to send measures nothing.
            let idle = idle - self.catch_up_sends.max(0.0) / rate;
            self.refused_at = self.refused_at.plus_secs(idle);
            self.began = self.began.plus_secs(idle);
            self.resumed_at = self.resumed_at.map(|resumed| resumed.plus_secs(idle));
        } else {
            self.climb.stages += (weight / (pace * self.climb.stage_secs)).min(1.0);
            self.last_needed = now;
        }
        self.next = if late <= TIMER_SLACK_SECS { due.min(now) } else { now }.plus_secs(1.0 / pace);
        if is_first && (self.is_guessing || self.misses > 0) {
            // A probe goes alone, until its refusal would have been back.
            self.next = self.next.max(now.plus_secs(1.3 * self.trip_secs));
        }
        self.resumed_at.get_or_insert(now);
        self.accepted += weight;
    }

    /// A send that failed says nothing about the quota, and neither does the wait that follows it.
    pub fn on_failure(&mut self) {
        self.was_interrupted = true;
    }

    pub fn on_refusal(
        &mut self,
        traffic: &Traffic,
        sent: &Sent,
        cost: u64,
        usual: MeanCost,
        now: Moment,
    ) {
        let weight = self.scale.weigh(1, cost);
        self.trip_secs = sent.secs_out(now).max(self.trip_secs * 0.8);
        if sent.key_number <= self.answered {
            if self.is_guessing && self.misses == 0 {
                self.first_run.accepted = (self.first_run.accepted - weight).max(0.0);
                self.guess();
                self.pause(now);
            } else {
                self.accepted = (self.accepted - weight).max(0.0);
            }
            return;
        }
        let sent_at = sent.at.unwrap_or(now);
        let sent_later = self
            .scale
            .weigh(traffic.sent - sent.key_number, traffic.cost.wrapping_sub(sent.key_cost));
        let accepted = self.accepted - sent_later - weight;
        if self.is_stumble(accepted) {
            self.stumbles += 1;
            self.accepted -= weight;
            self.answered = traffic.sent;
            self.next = now.plus_secs(f64::from(self.stumbles) / self.estimate());
            return;
        }
        self.stumbles = 0;
        if accepted < 0.5 {
            self.miss(sent_at, now);
        } else {
            self.end_run(accepted, sent_at, now);
            self.scale.on_refusal(cost, usual);
        }
        self.pause(now);
        self.climb.stages = 0.0;
        self.accepted = sent_later;
        self.answered = traffic.sent;
        self.resumed_at = None;
        self.last_needed = now;
    }

    /// A sliding window opens bit by bit, as it was spent. Running ahead of that ends no run.
    fn is_stumble(&self, accepted: f64) -> bool {
        let is_early = (1.0..0.9 * self.first_run.accepted).contains(&accepted);
        self.is_windowed && self.misses > 0 && is_early && f64::from(self.stumbles) < MOST_STUMBLES
    }

    fn waits_a_second(&self) -> bool {
        self.wait_secs > 0.5 && self.wait_secs <= 1.0
    }

    fn guess(&mut self) {
        let (share, least_stage) = if self.waits_a_second() {
            (FIRST_SHARE_AFTER_A_SECOND, FIRST_STAGE_SECS_WITH_WAITS)
        } else {
            (FIRST_SHARE, STAGE_TRIPS * self.trip_secs)
        };
        let estimate = share * self.first_run.accepted / self.first_run.secs.max(1.0) + FIRST_FLOOR;
        self.climb =
            Climb::new(estimate, MOST_DOUBT, least_stage.max(FIRST_STAGE_SENDS / estimate));
        self.last_run = self.first_run;
        self.catch_up_pace = estimate;
        self.gap_secs = 1.0 / estimate;
    }

    fn pause(&mut self, now: Moment) {
        self.pace = self.estimate();
        self.next = now.plus_secs(self.gap_secs * (1.0 + SPREAD * (2.0 * self.rng.f64() - 1.0)));
        if self.misses > 0 {
            self.next = self.next.max(self.refused_at.plus_secs(self.expected_drought_secs));
        }
    }

    /// A window opens all at once, and a bucket fills while the line is paused.
    fn plan_catch_up(&mut self, now: Moment) {
        let estimate = self.estimate();
        let missed = estimate * now.secs_since(self.refused_at) - self.accepted;
        let burst = (self.first_run.accepted - estimate * self.first_run.secs).max(0.0);
        // Overshooting would cost another second, which is more than there is to gain.
        let gain = if self.waits_a_second() { 0.0 } else { CATCH_UP * missed.min(burst) };
        self.catch_up_sends = gain - CATCH_UP_COST;
    }

    fn miss(&mut self, sent_at: Moment, now: Moment) {
        self.misses = self.misses.saturating_add(1);
        self.drought_secs = sent_at.secs_since(self.refused_at);
        let share =
            (DROUGHT_BALANCE / self.last_run.accepted.max(1.0)).sqrt().min(1.0 / PRIOR_SENDS);
        let cycle_secs = self.last_run.secs + now.secs_since(self.refused_at);
        let longest = COMPETING_GAP_SECS.max(LONG_DROUGHT_SHARE * self.drought_secs);
        let widest = (share * cycle_secs + 1.0 / self.estimate()).min(longest);
        self.gap_secs = (self.gap_secs * DROUGHT_GROWTH).min(widest);
    }

    fn end_run(&mut self, accepted: f64, sent_at: Moment, now: Moment) {
        let resumed_at = self.resumed_at.unwrap_or(sent_at);
        let run = Run { accepted, secs: sent_at.secs_since(resumed_at).max(1e-6) };
        let is_like_first = (accepted - self.first_run.accepted).abs() <= 0.03 * accepted + 0.5;
        if self.misses > 1 || self.wait_secs > 0.0 {
            self.is_windowed = is_like_first && accepted > 4.0
                || self.is_windowed && accepted > 2.0 * self.first_run.accepted;
        }
        let measured = self.measure(run, resumed_at.secs_since(self.refused_at));

        let Climb { estimate: old, stage_secs, .. } = self.climb;
        let settled = if self.is_guessing { 0.0 } else { PRIOR_STAGES * old * stage_secs };
        let weight = settled + PRIOR_SENDS / (1.0 + (accepted / CONVINCING_SENDS).powi(2));
        let estimate = ((accepted + weight) / (accepted / measured + weight / old)).max(LEAST_RATE);
        if accepted >= PRIOR_SENDS {
            self.best_rate = self.best_rate.max(estimate);
        }
        let surprise = (measured / old).ln();
        if surprise.abs() < STEADY_WITHIN {
            self.best_rate *= (estimate / self.best_rate.max(estimate)).powf(STEADY_FADE.min(1.0));
        } else if surprise > 0.0 && accepted >= PRIOR_SENDS {
            let age = now.secs_since(self.began);
            self.began = self.began.plus_secs(age * (1.0 - (-RISE_POWER * surprise).exp()));
        }
        self.climb = self.next_climb(estimate, now);

        let is_like_last = (accepted / self.last_run.accepted.max(1.0)).ln().abs() < 0.3;
        let drought_secs = self.drought_secs + self.last_run.secs - run.secs;
        self.expected_drought_secs =
            if is_like_last && self.misses > 1 { DROUGHT_RECALL * drought_secs } else { 0.0 };
        self.catch_up_pace = (accepted - 1.0) / run.secs;
        if !self.is_windowed {
            self.catch_up_pace = self.catch_up_pace.min(SHARED_CATCH_UP_PACE * estimate);
        }
        self.gap_secs = 1.0 / estimate;
        (self.last_run, self.refused_at) = (run, sent_at);
        (self.is_guessing, self.misses) = (false, 0);
    }

    /// The rate that a run shows. Each way of reading it is a lower bound, so the highest holds.
    fn measure(&self, run: Run, mut paused_secs: f64) -> f64 {
        let stages = (self.climb.stages - self.trip_secs / self.climb.stage_secs).max(0.0);
        let refused_rate = self.climb.rate_at(stages);
        if self.misses > 1 && self.wait_secs == 0.0 && run.accepted > 3.0 {
            // The window may have opened just after the last miss.
            paused_secs = self.drought_secs;
        }
        let mut rate = run.accepted / (paused_secs + run.secs);
        if self.waits_a_second() {
            rate *= (refused_rate / rate).clamp(1.0, 2.0).powf(TRUST_IN_REFUSED_RATE);
        }
        // A bucket that overflowed hides some of its rate, but never gives more than its burst.
        let burst = self.first_run.accepted + 0.5;
        let follows_drought = (self.misses > 1 || self.wait_secs > 1.0) && paused_secs > run.secs;
        if run.accepted <= 2.0 * burst || follows_drought {
            return rate;
        }
        if self.is_windowed {
            let window_stages = burst / refused_rate / self.climb.stage_secs;
            rate = rate.max(self.climb.rate_at((stages - WINDOW_LAG * window_stages).max(0.0)));
        } else {
            rate = rate.max(((run.accepted - burst) / run.secs).min(refused_rate));
            rate = rate.max(self.climb.overspent_from(stages, burst).unwrap_or(0.0));
        }
        rate
    }

    fn next_climb(&self, estimate: f64, now: Moment) -> Climb {
        let caution = (1.0 + estimate * self.wait_secs.min(1.0)).powf(COST_POWER);
        let longest = LONGEST_STAGE_SENDS * estimate.powf(STAGE_RATE_POWER) / estimate;
        let fall = (estimate / self.best_rate.max(estimate)).powf(FALL_POWER);
        let stage_secs =
            (STAGE_SHARE_OF_AGE * now.secs_since(self.began)).min(longest) * caution * fall;
        let stage_secs = stage_secs.max(1.0 / estimate).max(STAGE_TRIPS * self.trip_secs);
        let doubt = DOUBT_SENDS * caution / (estimate * stage_secs);
        Climb::new(estimate, doubt.min(MOST_DOUBT), stage_secs)
    }
}
