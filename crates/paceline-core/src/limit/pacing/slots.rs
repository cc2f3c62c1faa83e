//! Recognises a server that limits requests in progress rather than their rate.
//!
//! Such a server refuses at the same number in flight every time. Holding that number uses it
//! fully, which no rate can do when latency varies.

use std::time::Duration;

use crate::limit::{Sent, Traffic};
use crate::types::Moment;

/// One more slot is tried after this many successes; up to eight times as many after failed trials.
const SUCCESSES_PER_TRIAL: f64 = 37.0;
/// A cap must allow this share of the rate that was being accepted anyway.
const CARRIED_SHARE: f64 = 0.8;
/// A failed trial costs the server's wait, so trials are this many waits apart.
const WAITS_PER_TRIAL: f64 = 44.0;

#[derive(Debug, Default)]
pub(super) struct Slots {
    /// The attempts that the server was working on at the latest refusal.
    level: u64,
    /// How many refusals in a row, with successes between them, came at that level.
    repeats: u32,
    /// How often the guess has proved wrong; each time it takes more repeats.
    refuted: u32,
    has_succeeded_since: bool,
    /// Refusals of sends up to this one are part of the latest.
    answered: u64,
    next_trial: Moment,
    latency_secs: f64,
    cap: Option<Cap>,
}

#[derive(Debug, Default)]
struct Cap {
    proven: u64,
    /// Slots on trial beyond the proven ones.
    on_trial: u64,
    successes: u64,
    failed_trials: u32,
}

impl Slots {
    /// No cap, and as slow to see one as after two wrong guesses.
    pub fn doubtful() -> Self {
        Self { refuted: 2, ..Self::default() }
    }

    pub fn limit(&self) -> Option<u64> {
        self.cap.as_ref().map(|cap| cap.proven + cap.on_trial)
    }

    pub fn on_success(&mut self, sent: &Sent, now: Moment) {
        self.has_succeeded_since = true;
        let weight = if self.latency_secs == 0.0 { 1.0 } else { 0.2 };
        self.latency_secs += weight * (sent.secs_out(now) - self.latency_secs);
        let Some(cap) = &mut self.cap else { return };
        cap.successes += 1;
        if cap.on_trial == 0 {
            let due = (SUCCESSES_PER_TRIAL as u64) << cap.failed_trials.min(3);
            cap.on_trial = u64::from(cap.successes >= due && now >= self.next_trial);
        } else if sent.key_number > self.answered && sent.key_in_flight > cap.proven {
            cap.proven = sent.key_in_flight;
            cap.on_trial = (cap.on_trial * 2).min(cap.proven);
            cap.failed_trials = 0;
        }
    }

    /// Whether a cap explains this refusal. One that could not carry `learned_rate` does not.
    pub fn on_refusal(
        &mut self,
        traffic: &Traffic,
        sent: &Sent,
        wait: Option<Duration>,
        learned_rate: f64,
        now: Moment,
    ) -> bool {
        let level = traffic.in_flight.saturating_sub(traffic.sent - sent.key_number);
        let last_level = std::mem::replace(&mut self.level, level);
        self.next_trial = now.plus_secs(WAITS_PER_TRIAL * wait.unwrap_or_default().as_secs_f64());
        if sent.key_number <= self.answered {
            return self.cap.is_some();
        }
        self.answered = traffic.sent;
        let has_succeeded = std::mem::take(&mut self.has_succeeded_since);

        // A reply can overtake the refusal, and make the level look a little lower.
        let slack = (level / 32).max(u64::from(level > 4));
        if let Some(cap) = &mut self.cap {
            if cap.on_trial > 0 && level + slack >= cap.proven {
                let failed_trials = cap.failed_trials + 1;
                *cap = Cap { proven: cap.proven.max(level), failed_trials, ..Cap::default() };
                return true;
            }
            (self.cap, self.repeats) = (None, 0);
            self.refuted += 1;
        } else if has_succeeded {
            let is_same = level > 0 && level.abs_diff(last_level) <= slack;
            self.repeats = if is_same { self.repeats + 1 } else { 0 };
            let carries_rate = level as f64 >= CARRIED_SHARE * learned_rate * self.latency_secs;
            if carries_rate && self.repeats > 2 * self.refuted + u32::from(level < 2) {
                self.cap = Some(Cap { proven: level.max(last_level), ..Cap::default() });
            }
        }
        false
    }
}
