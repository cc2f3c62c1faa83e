//! The fleet's one estimate of a hidden rate, kept in its pool's note.
//!
//! A refusal anywhere shows that the quota was empty, so what the whole fleet had accepted between
//! two refusals is its rate. Whichever member finds the note due advances it.

use super::protocol::{Counters, Grant, SYNC_EVERY};
use crate::limit::pacing::{Climb, SendCounts};

/// Counters are whole numbers, so they count thousandths of a call.
const PARTS: f64 = 1e3;
/// Refusals this soon after a cut belong to its episode: news takes two syncs to reach everyone.
const LEAST_RUN_SECS: f64 = 0.47;
/// Fewer sends than this may be probes whose refusals are on their way.
const LEAST_RUN_SENDS: f64 = 3.0;
/// The most refusals counted ahead of their sends, or a second's worth if that is more.
const MOST_DEBT_SENDS: f64 = 500.0;
/// The first measurement starts again while the fleet grows by this factor in a step.
const JOINING: f64 = 1.1;
/// A note left for longer was not needed meanwhile, or the ledger was away.
const LONGEST_STEP_SECS: f64 = 1.5;
/// Counts arrive late, so a run is off by about this long at full pace, and this many sends.
const NOISE_SECS: f64 = 0.1;
const NOISE_SENDS: f64 = 3.0;
/// Earlier runs weigh as this many sends at most, or as this long if that is more.
const MEMORY_SENDS: f64 = 60.0;
const MEMORY_SECS: f64 = 4.0;
/// A run that differs from the estimate divides the time it has held by this power of the change.
const CHANGE_POWER: f64 = 3.0;
/// A run is read as its mean rate, times this power of how far the pace had risen above its mean.
const RISE_POWER: f64 = 0.18;
/// A wait of a second hides how much was there, so a run is read this far toward its rate without
/// the wait, which counts as this multiple at most.
const TRUST_IN_UNHELD_RATE: f64 = 0.6;
const MOST_UNHELD_GAIN: f64 = 3.0;
/// A run of this many sends is no accident.
const CONVINCING_SENDS: f64 = 20.0;
/// If it was mostly a wait, at least this long, the quota is a long window.
const WINDOW_WAIT_SECS: f64 = 3.0;

/// A stage of the climb lasts this share of the time that the estimate has held, within bounds.
const STAGE_SHARE: f64 = 0.6;
const LEAST_STAGE_SECS: f64 = 0.7;
const LONGEST_STAGE_SECS: f64 = 3.0;
const LONGEST_STAGE_SENDS: f64 = 40.0;
/// Stages grow by this power of the sends lost to a wait.
const CAUTION_POWER: f64 = 0.15;
/// Each stage adds this multiple of the noise.
const DOUBT: f64 = 0.4;
const MOST_DOUBT: f64 = 0.5;
/// After a cut the pace starts this many stages' growth under the estimate.
const DIP_STAGES: f64 = 0.45;
/// Under this share of its best rate, an overdue climb hurries by the fall, so that a quota that
/// comes back is soon found.
const FALLEN_BELOW: f64 = 0.65;
const HURRY_AFTER_STAGES: f64 = 1.5;
const MOST_HURRY: f64 = 4.0;
const BEST_FADES_SECS: f64 = 120.0;
/// As for one line, refusals that slowing down cannot cure must not stall the fleet.
const LEAST_RATE: f64 = 0.05;
/// Beyond any quota. It keeps a rate measured from junk within what a note can hold.
const MOST_RATE: f64 = 1e9;

pub(crate) fn counters(counts: SendCounts) -> Counters {
    [(counts.sent * PARTS) as u64, (counts.refused * PARTS) as u64, 0]
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Estimate {
    /// The ledger's time in seconds, and its totals, at the latest step.
    at: f64,
    sent: f64,
    refused: f64,
    /// Zero until it has been measured. Till then each member searches by itself.
    rate: f64,
    /// The highest rate of late, which a fallen quota may go back to.
    best_rate: f64,
    /// How long the runs that agree with `rate` have lasted.
    trusted_secs: f64,
    /// Time at full pace since the latest cut.
    climbed_secs: f64,
    /// Since the latest cut: what was accepted, in how long, and how long ago that began.
    accepted: f64,
    secs: f64,
    flowing_secs: f64,
    /// How much of that time a wait held everyone, and how many sends the climb allowed.
    held_secs: f64,
    paced: f64,
    members: f64,
    /// What was left of the server's wait at the latest step, and at the latest cut.
    wait_secs: f64,
    last_wait_secs: f64,
}

const FIELDS: usize = 15;

impl Estimate {
    fn fields(&mut self) -> [&mut f64; FIELDS] {
        [
            &mut self.at,
            &mut self.sent,
            &mut self.refused,
            &mut self.rate,
            &mut self.best_rate,
            &mut self.trusted_secs,
            &mut self.climbed_secs,
            &mut self.accepted,
            &mut self.secs,
            &mut self.flowing_secs,
            &mut self.held_secs,
            &mut self.paced,
            &mut self.members,
            &mut self.wait_secs,
            &mut self.last_wait_secs,
        ]
    }

    pub fn to_bytes(mut self) -> Vec<u8> {
        self.fields().into_iter().flat_map(|field| field.to_le_bytes()).collect()
    }

    /// Nothing, unless a member wrote these bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (numbers, []) = bytes.as_chunks() else { return None };
        let numbers: &[[u8; 8]; FIELDS] = numbers.try_into().ok()?;
        let mut estimate = Self::default();
        for (field, &number) in estimate.fields().into_iter().zip(numbers) {
            *field = Some(f64::from_le_bytes(number)).filter(|it| it.abs() < 1e15)?;
        }
        // Only `accepted` can be negative: a refusal may be counted without its send.
        let mut rest = Self { accepted: 0.0, ..estimate };
        rest.fields().iter().all(|field| **field >= 0.0).then_some(())?;
        (estimate.rate == 0.0 || estimate.rate >= LEAST_RATE).then_some(estimate)
    }

    /// The same knowledge, counted on from this grant's totals.
    pub fn rebased(self, grant: &Grant, now_ms: u64) -> Self {
        let [sent, refused, _] = grant.totals.map(|total| total as f64 / PARTS);
        Self { at: now_ms as f64 / 1e3, sent, refused, ..self }
    }

    /// Takes the rate that a lone member has learned.
    pub fn following(self, rate: f64) -> Self {
        let rate = rate.max(LEAST_RATE);
        Self { rate, trusted_secs: LEAST_STAGE_SECS, climbed_secs: 0.0, ..self }
    }

    /// How fast the whole fleet should send.
    pub fn pace(&self) -> Option<f64> {
        (self.rate > 0.0).then(|| {
            let caution = (1.0 + self.rate * self.last_wait_secs.min(1.0)).powf(CAUTION_POWER);
            let longest = LONGEST_STAGE_SECS.max(LONGEST_STAGE_SENDS / self.rate);
            let stage_secs =
                (STAGE_SHARE * self.trusted_secs).min(longest).max(LEAST_STAGE_SECS) * caution;
            let doubt = (DOUBT * self.noise() / (self.rate * stage_secs)).min(MOST_DOUBT);
            let climb = Climb::new(self.rate, doubt, stage_secs);
            let dip = (-DIP_STAGES * doubt).exp();
            let stages = self.climbed_secs / stage_secs;
            let fall = (FALLEN_BELOW * self.best_rate / self.rate).clamp(1.0, MOST_HURRY);
            let overdue = (stages - HURRY_AFTER_STAGES).max(0.0);
            (dip * climb.rate_at(stages + overdue * (fall - 1.0))).max(LEAST_RATE)
        })
    }

    fn noise(&self) -> f64 {
        NOISE_SENDS + NOISE_SECS * self.rate
    }

    /// The next note, if one is due. A pace that holds nobody back is left to lapse.
    pub fn advanced(&self, grant: &Grant, now_ms: u64) -> Option<Self> {
        let mut next = self.rebased(grant, now_ms);
        // Totals never fall, so these are not the ones that the note counted.
        if next.sent < self.sent || next.refused < self.refused {
            return Some(next);
        }
        let (secs, refused) = ((next.at - self.at).max(0.0), next.refused - self.refused);
        let accepted = next.sent - self.sent - refused;
        next.count(secs, accepted, refused > 0.0);
        // A debt is repaid only at the server's rate, which would put off a cut that is overdue.
        if self.rate > 0.0 && self.secs > LONGEST_STEP_SECS && refused > accepted + NOISE_SENDS {
            next.accepted = next.accepted.max(0.0);
        }
        // A pace that has brought a wait has not earned a rise.
        if self.wait_secs > 0.0 {
            (next.climbed_secs, next.paced) = (self.climbed_secs, self.paced);
        }
        next.members = grant.notice.members as f64;
        next.wait_secs = grant.notice.wait_ms as f64 / 1e3;
        // A member's sends before its first claim are not counted, though their refusals may be.
        if self.rate == 0.0 && next.members > JOINING * self.members {
            next = Self { members: next.members, wait_secs: next.wait_secs, ..Self::default() }
                .rebased(grant, now_ms);
        }
        // After a wait, no refusal can belong to the last episode.
        let is_new_episode = next.flowing_secs + next.held_secs >= LEAST_RUN_SECS;
        if refused > 0.0 && is_new_episode && self.accepted.min(next.accepted) >= LEAST_RUN_SENDS {
            next.cut();
            return Some(next);
        }
        let is_needed = grant.hungry > 0 || refused > 0.0 || next.wait_secs > 0.0;
        let step_secs = SYNC_EVERY.as_secs_f64();
        let is_due =
            secs >= step_secs || next.at < self.at || next.wait_secs > self.wait_secs + step_secs;
        (is_needed && is_due).then_some(next)
    }

    fn count(&mut self, secs: f64, accepted: f64, is_refused: bool) {
        let pace = self.pace();
        let held_secs = secs.min(self.wait_secs);
        let full_secs = pace.map_or(0.0, |pace| (accepted / pace).clamp(0.0, secs.max(1.0 / pace)));
        // Time in which nobody wanted to send measures nothing, and earns no speed.
        if secs <= LONGEST_STEP_SECS {
            let is_slack = self.flowing_secs > 0.0
                && !is_refused
                && held_secs == 0.0
                && pace.is_some_and(|pace| pace * (secs - full_secs) > self.noise());
            self.secs += if is_slack { full_secs } else { secs };
            self.climbed_secs += full_secs;
            self.paced += full_secs * pace.unwrap_or(0.0);
        } else {
            self.secs += full_secs.max(held_secs);
        }
        let is_flowing = self.accepted.min(self.accepted + accepted) >= LEAST_RUN_SENDS;
        self.flowing_secs = if is_flowing { self.flowing_secs + secs - held_secs } else { 0.0 };
        // An unbounded debt would bar every cut.
        self.accepted = (self.accepted + accepted).max(-MOST_DEBT_SENDS.max(self.rate));
        self.held_secs += held_secs;
    }

    /// The rate that the run shows. A full bucket hides some, and a guess that is too high is
    /// soon measured exactly, so it leans toward the pace that was refused.
    fn measure(&self, secs: f64) -> f64 {
        let mean = self.accepted / secs;
        let rise = self
            .pace()
            .filter(|_| self.paced > 0.0)
            .map_or(1.0, |pace| pace * self.climbed_secs / self.paced);
        let mut rate = mean * rise.max(1.0).powf(RISE_POWER);
        if (0.5..=LONGEST_STEP_SECS).contains(&self.held_secs) && self.last_wait_secs <= 1.0 {
            let unheld = self.accepted / (secs - self.held_secs).max(SYNC_EVERY.as_secs_f64());
            rate *= (unheld / mean).clamp(1.0, MOST_UNHELD_GAIN).powf(TRUST_IN_UNHELD_RATE);
        }
        rate
    }

    fn cut(&mut self) {
        let secs = self.secs.max(LEAST_RUN_SECS);
        self.last_wait_secs = self.wait_secs;
        let measured = self.measure(secs);
        // Errors at a run's two ends cancel when runs are added, unless the quota has changed.
        let surprise = (measured - self.rate) * secs / self.noise();
        let agreement = 1.0 / (1.0 + surprise * surprise);
        let weight = agreement * self.trusted_secs.min(MEMORY_SECS.max(MEMORY_SENDS / measured));
        let change = if self.rate > 0.0 { (measured / self.rate).ln().abs() } else { 0.0 };
        self.trusted_secs =
            (self.trusted_secs + secs - self.held_secs) * (-CHANGE_POWER * change).exp();
        self.rate =
            ((measured * secs + self.rate * weight) / (secs + weight)).clamp(LEAST_RATE, MOST_RATE);
        self.best_rate *= (-secs / BEST_FADES_SECS).exp();
        if self.accepted > CONVINCING_SENDS {
            self.best_rate = self.best_rate.max(self.rate);
        }
        // A long window opens all at once, which each member's own learner catches up with.
        if self.held_secs > self.flowing_secs.max(WINDOW_WAIT_SECS)
            && self.accepted > CONVINCING_SENDS
        {
            (self.rate, self.trusted_secs) = (0.0, 0.0);
        }
        (self.accepted, self.secs, self.flowing_secs) = (0.0, 0.0, 0.0);
        (self.held_secs, self.climbed_secs, self.paced) = (0.0, 0.0, 0.0);
    }
}
