//! How fast one key may send: by reported quotas where they hold, else by what refusals teach.

mod allowance;
mod climb;
mod learner;
mod refill;
mod scale;
mod shared;
mod slots;
mod window;

use fastrand::Rng;

use self::allowance::{Allowance, Reading};
pub(crate) use self::climb::Climb;
use self::learner::Learner;
use self::scale::{MeanCost, Scale};
pub(crate) use self::shared::SendCounts;
use self::slots::Slots;
use crate::limit::{Sent, Traffic};
use crate::types::{Class, Moment, Quota, Reset, Verdict};

/// A refusal this many sends after the last one may be a stray, and teaches nothing yet.
const STRAY_AFTER_SENDS: u64 = 100;
/// The pause after a possible stray, which keeps it from being a hot loop.
const STRAY_PAUSE_SECS: f64 = 0.02;
/// Requests overtake one another, so a reported quota is followed this share of a round trip late.
const LAG_SHARE: f64 = 0.33;

/// On a shared bucket it is followed a whole trip late, and this share of a token's time.
const YIELDED_SHARE: f64 = 0.1;

/// Sending since the key last had no learned pace.
#[derive(Debug, Default)]
struct FreeRun {
    since: Moment,
    after: u64,
    refused: u64,
    /// The latest send at the latest refusal.
    refused_at: Option<u64>,
    followed_since: Option<u64>,
}

/// Its large parts are boxed, since most scopes never need them.
#[derive(Debug, Default)]
pub(crate) struct Pacing {
    requests: Option<Box<Allowance>>,
    cost: Option<Box<Allowance>>,
    learner: Option<Box<Learner>>,
    usual_cost: MeanCost,
    slots: Slots,
    free_run: FreeRun,
    stray_pause: Option<Moment>,
    /// The pace is being learned because following a reported quota was not enough.
    is_sharing_quota: bool,
    lag_secs: f64,
}

impl Pacing {
    pub fn is_off(&self) -> bool {
        self.learner.is_none()
            && self.requests.is_none()
            && self.cost.is_none()
            && self.stray_pause.is_none()
            && self.slots.limit().is_none()
    }

    /// Whether calls carry costs. Each must then be seen, or a learned pace would weigh them by
    /// the first few alone.
    pub fn weighs_calls(&self) -> bool {
        self.usual_cost.is_above_one()
    }

    /// The most attempts that the server takes at once, if that is how it limits.
    pub fn slots(&self) -> Option<u64> {
        self.slots.limit()
    }

    pub fn ready_at(&self, cost: u64) -> Moment {
        let learned = self.learner.as_ref().filter(|_| self.slots.limit().is_none());
        let learned = learned.map(|learner| learner.ready_at(cost)).max(self.stray_pause);
        learned.unwrap_or_default().max(self.quota_ready_at(cost))
    }

    pub fn quota_ready_at(&self, cost: u64) -> Moment {
        let ready = |quota: &Option<Box<Allowance>>, amount| {
            quota.as_ref().map(|quota| quota.ready_at(amount, self.lag_secs))
        };
        ready(&self.requests, 1).max(ready(&self.cost, cost)).unwrap_or_default()
    }

    pub fn can_ever_afford(&self, cost: u64) -> bool {
        self.cost.as_deref().and_then(Allowance::limit).is_none_or(|limit| cost <= limit)
    }

    pub fn is_shut_out(&self) -> bool {
        self.learner.as_deref().is_some_and(Learner::is_shut_out)
    }

    /// Sends a second, as learned or else as reported.
    pub fn rate(&self, now: Moment) -> Option<f64> {
        let learned = self.learner.as_deref().filter(|learner| !learner.has_lapsed(now));
        learned.map(Learner::estimate).or_else(|| self.requests.as_ref()?.per_second())
    }

    /// `traffic` does not yet count this send.
    pub fn on_send(&mut self, traffic: &Traffic, cost: u64, now: Moment) {
        if self.learner.as_ref().map_or(traffic.sent == 0, |learner| learner.has_lapsed(now)) {
            self.run_free(traffic, now);
        }
        self.stray_pause = None;
        self.usual_cost.add(cost);
        if let Some(learner) = &mut self.learner {
            learner.on_send(cost, now);
        }
        for (quota, amount) in [(&mut self.requests, 1), (&mut self.cost, cost)] {
            if let Some(quota) = quota {
                quota.take(amount, now);
            }
        }
    }

    pub fn read_quotas(
        &mut self,
        traffic: &Traffic,
        sent: &Sent,
        cost: u64,
        verdict: &Verdict,
        now: Moment,
    ) {
        let follow =
            |allowance: &mut Option<Box<Allowance>>, quota: Option<Quota>, amount, since| {
                let Some(quota) = quota else {
                    allowance
                        .take_if(|known| verdict.class == Class::Success && known.is_stale(now));
                    return;
                };
                Allowance::follow(
                    allowance,
                    Reading::new(quota, amount, since, sent, verdict, now),
                    traffic,
                );
            };
        follow(&mut self.requests, verdict.requests, 1, traffic.sent - sent.key_number);
        follow(&mut self.cost, verdict.cost, cost, traffic.cost.wrapping_sub(sent.key_cost));
    }

    pub fn on_success(&mut self, traffic: &Traffic, sent: &Sent, verdict: &Verdict, now: Moment) {
        self.slots.on_success(sent, now);
        let is_overflowing = |quota: Quota| {
            let is_full =
                quota.remaining > 1 && quota.limit == Some(quota.remaining.saturating_add(1));
            is_full && matches!(quota.reset, Some(Reset::FullAgain(_)))
        };
        // The learned pace was for a spent quota, and now only wastes it.
        if self.is_sharing_quota
            && self.requests.is_some()
            && verdict.requests.is_some_and(is_overflowing)
        {
            self.run_free(traffic, now);
        }
    }

    pub fn on_failure(&mut self) {
        if let Some(learner) = &mut self.learner {
            learner.on_failure();
        }
    }

    pub fn on_refusal(
        &mut self,
        traffic: &Traffic,
        sent: &Sent,
        cost: u64,
        verdict: &Verdict,
        now: Moment,
        rng: &mut Rng,
    ) {
        debug_assert_eq!(verdict.class, Class::RateLimited);
        self.lag_secs = LAG_SHARE * sent.secs_out(now);
        self.free_run.refused += 1;
        let previous = self.free_run.refused_at.replace(traffic.sent);

        let reports = [(&self.requests, verdict.requests, 1), (&self.cost, verdict.cost, cost)];
        let spent = reports
            .into_iter()
            .find(|(_, quota, amount)| quota.is_some_and(|quota| quota.remaining < *amount));
        let learned_rate = self.learner.as_deref().map_or(0.0, Learner::estimate);
        match spent {
            Some((Some(followed), ..)) => {
                // The quota explains a refusal of what left before it was first followed.
                let since = *self.free_run.followed_since.get_or_insert(followed.since());
                if self.learner.is_none() && sent.key_number <= since {
                    return;
                }
                self.is_sharing_quota |= self.learner.is_none();
                // A refused line comes back a trip after the next token. One that always beat it
                // there would take every token of a small bucket, and never be refused itself.
                if let Some(per_second) = followed.per_second() {
                    self.lag_secs = sent.secs_out(now) + YIELDED_SHARE / per_second.max(1.0);
                }
            }
            Some(_) => {}
            None if self.slots.on_refusal(traffic, sent, verdict.wait, learned_rate, now) => {
                return;
            }
            None => {}
        }

        let is_lone = previous.is_none_or(|previous| traffic.sent - previous > STRAY_AFTER_SENDS);
        if self.learner.is_none() && is_lone && verdict.wait.is_none() {
            self.stray_pause = Some(now.plus_secs(STRAY_PAUSE_SECS));
        } else if let Some(learner) = &mut self.learner {
            learner.on_refusal(traffic, sent, cost, self.usual_cost, now);
        } else {
            self.start_learning(traffic, sent, now, rng);
        }
    }

    /// The server named a wait. Calls resume after it at some pace, never all at once.
    pub fn on_hold(
        &mut self,
        traffic: &Traffic,
        sent: &Sent,
        until: Moment,
        now: Moment,
        rng: &mut Rng,
    ) {
        if self.is_off() {
            self.start_learning(traffic, sent, now, rng);
        }
        if let Some(learner) = &mut self.learner {
            learner.hold_until(until, now);
        }
    }

    /// A wait turned out to be mistaken, and so may all that came with it.
    pub fn start_over(&mut self, traffic: &Traffic, sent: &Sent, now: Moment, rng: &mut Rng) {
        *self = Self::default();
        self.run_free(traffic, now);
        self.start_learning(traffic, sent, now, rng);
    }

    fn run_free(&mut self, traffic: &Traffic, now: Moment) {
        (self.learner, self.is_sharing_quota) = (None, false);
        self.slots = Slots::default();
        self.free_run = FreeRun { since: now, after: traffic.sent, ..FreeRun::default() };
    }

    fn start_learning(&mut self, traffic: &Traffic, sent: &Sent, now: Moment, rng: &mut Rng) {
        let run = &self.free_run;
        let accepted = (traffic.sent - run.after).saturating_sub(run.refused) as f64;
        let secs = sent.at.unwrap_or(now).secs_since(run.since);
        self.learner = Some(Box::new(Learner::new(
            accepted,
            secs,
            Scale::new(self.usual_cost),
            traffic,
            sent,
            now,
            rng.fork(),
        )));
    }
}
