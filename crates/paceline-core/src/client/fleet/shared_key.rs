//! One key's part in the fleet: its learned rate and its waits.

use std::time::Duration;

use fastrand::Rng;

use crate::client::scope::Scope;
use crate::fleet::estimate::{Estimate, counters};
use crate::fleet::*;
use crate::limit::pacing::SendCounts;
use crate::types::Moment;

/// Two waits that end this close together are the same wait, after its trips to the ledger.
const SAME_WAIT: Duration = Duration::from_millis(20);
/// This much of a known wait goes with every claim, so that a ledger that has restarted empty
/// holds newcomers until the next sync brings the rest.
const BRIDGE_MS: u64 = 1_000;
/// Use is measured over at least this long, however often news brings a sync.
const LEAST_USE_SECS: f64 = 0.2;
/// A note that vanishes younger than this was lost by the ledger. An older one has lapsed.
const RESTORED_WITHIN: Duration = Duration::from_millis(NOTE_LIFE_MS * 9 / 10);

/// What the fleet has said of a key.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KeyNews {
    pub at: Moment,
    pub wait_until: Moment,
    members: u64,
    estimate: Option<Estimate>,
}

impl KeyNews {
    pub fn new(notice: &Notice, now: Moment) -> Self {
        Self {
            at: now,
            wait_until: now + Duration::from_millis(notice.wait_ms.min(LONGEST_WAIT_MS)),
            members: notice.members,
            estimate: Estimate::from_bytes(&notice.note.bytes),
        }
    }

    pub fn is_stale(&self, now: Moment) -> bool {
        now > self.wait_until.max(self.at + Duration::from_millis(NOTE_LIFE_MS))
    }

    fn pace(&self) -> Option<f64> {
        self.estimate?.pace()
    }

    fn hold(&self, scope: &mut Scope, now: Moment, rng: &mut Rng) {
        if self.wait_until > now.max(scope.wait_to_share()) + SAME_WAIT {
            scope.hold_for_fleet(self.wait_until, now, rng);
        }
    }

    /// Gives a scope that has no lease what the fleet knows. It starts from an even split.
    pub fn apply(&self, scope: &mut Scope, now: Moment, rng: &mut Rng) {
        if self.estimate.is_some() && !scope.pacing.is_learning(now) {
            scope.pacing.take_warning(&scope.traffic, now, rng);
            if let Some(pace) = self.pace() {
                scope.pacing.steer(pace / (self.members + 1) as f64, now);
                scope.pacing.take_over(now);
            }
        }
        self.hold(scope, now, rng);
    }
}

#[derive(Debug, Default)]
pub(super) struct SharedKey {
    pub counts: SendCounts,
    /// For this many more successes, the refusals of singled-out calls count too.
    pub reprieve: u32,
    news: KeyNews,
    /// The note's version, and when that was first seen.
    seen: (u64, Moment),
    /// Only a later refusal is a reason to begin a new note.
    refused_by_last_note: f64,
    proposal: Option<Note>,
    held: u64,
    pub is_steered: bool,
    /// Until then, members that the ledger has lost may yet come back.
    recovers_until: Moment,
    /// Sends a second, and the counts and time up to which that was measured.
    usage: f64,
    measured: (f64, Moment),
    /// How many measurements in a row found calls waiting for the pace.
    backlogs: u32,
}

impl SharedKey {
    pub fn new(now: Moment) -> Self {
        Self { measured: (0.0, now), ..Self::default() }
    }

    pub fn has_news(&self) -> bool {
        self.proposal.is_some()
    }

    pub fn claim(&mut self, pool: u64, scope: &Scope, now: Moment) -> Claim {
        let is_held_back = scope.queued > 0 && scope.ready_at(scope.pacing.usual_cost()) > now;
        let secs = now.secs_since(self.measured.1);
        if secs >= LEAST_USE_SECS {
            self.usage = (self.counts.sent - self.measured.0) / secs;
            self.measured = (self.counts.sent, now);
            self.backlogs = if is_held_back { self.backlogs.saturating_add(1) } else { 0 };
        }
        // Headroom would go unused, and none is needed: anyone may send at an even split.
        let demand = match self.news.pace() {
            Some(pace) if self.backlogs < 2 => (self.usage / pace).min(1.0),
            None if !is_held_back => 0.0,
            _ => 1.0,
        };
        let until = scope.wait_to_share();
        let left_ms = (until.secs_since(now) * 1e3).ceil() as u64;
        // Repeating a whole wait would lengthen it by each trip.
        let wait_ms = match until > self.news.wait_until + SAME_WAIT {
            true => left_ms,
            false if left_ms > 2 * BRIDGE_MS => BRIDGE_MS,
            false => 0,
        };
        Claim {
            pool,
            demand: (demand * WHOLE as f64) as u64,
            held: self.held,
            counters: counters(self.counts),
            wait_ms,
            note: self.proposal.take(),
            is_leaving: false,
        }
    }

    pub fn grant(
        &mut self,
        grant: &Grant,
        now_ms: u64,
        scope: &mut Scope,
        now: Moment,
        rng: &mut Rng,
    ) {
        let (before, version) = (self.news, grant.notice.note.version);
        (self.news, self.held) = (KeyNews::new(&grant.notice, now), grant.share.min(WHOLE));
        let lost = before.estimate.filter(|_| version == 0 && now < self.seen.1 + RESTORED_WITHIN);
        if version != self.seen.0 && version > 0 {
            self.seen = (version, now);
        }
        if self.news.estimate.is_some() {
            self.refused_by_last_note = self.counts.refused;
        }
        if lost.is_some() {
            self.recovers_until = now + Duration::from_millis(RECOVERY_MS);
        }
        if now < self.recovers_until {
            self.news.members = self.news.members.max(before.members);
        }
        let is_lone = self.news.members <= 1;
        let next = match self.news.estimate {
            Some(estimate) => estimate.advanced(grant, now_ms),
            None => {
                self.news.estimate = lost;
                let is_refused = self.counts.refused > self.refused_by_last_note
                    && scope.pacing.is_learning(now);
                lost.or(is_refused.then(Estimate::default)).map(|it| it.rebased(grant, now_ms))
            }
        };
        let own_rate = scope.pacing.settled_rate(now).filter(|_| is_lone && !self.is_steered);
        let next = next.map(|next| own_rate.map_or(next, |rate| next.following(rate)));
        self.proposal = next.map(|next| Note { version, bytes: next.to_bytes() });

        if self.news.estimate.is_some() && !is_lone {
            scope.pacing.take_warning(&scope.traffic, now, rng);
        }
        match self.news.pace().filter(|_| !is_lone || self.is_steered) {
            Some(pace) => {
                let even = 1.0 / self.news.members.max(1) as f64;
                scope.pacing.steer(pace * even.max(self.held as f64 / WHOLE as f64), now);
                self.is_steered = true;
                if is_lone {
                    self.release(scope, now);
                }
            }
            None => self.release(scope, now),
        }
        self.news.hold(scope, now, rng);
    }

    /// Leaves the pace to the scope's own learner.
    pub fn release(&mut self, scope: &mut Scope, now: Moment) {
        if std::mem::take(&mut self.is_steered) {
            scope.pacing.take_over(now);
        }
    }

    pub fn news(&self) -> KeyNews {
        self.news
    }
}
