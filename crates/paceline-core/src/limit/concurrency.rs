//! A limit on attempts in flight, learned from timeouts and overload replies.

use super::Sent;

/// A verdict on the limit needs at least this many results.
pub(crate) const SMALLEST_ROUND: u64 = 24;
/// Scattered failures, one in ten, stay well under this share of a round.
const OVERLOAD_SHARE: f64 = 0.4;
const CUT: f64 = 0.6;
/// When this share of a round times out, the server is busy with work that nobody awaits. Each
/// cut that falls short costs another such collapse, so the cut is deep.
const COLLAPSE_SHARE: f64 = 0.8;
pub(crate) const COLLAPSE_CUT: f64 = 0.25;
/// A few timeouts among successes that nearly timed out show a limit that is only just too high.
const TRIM: f64 = 0.85;
/// Replies slow in step with the limit, so growth stops short of making them use more than this
/// share of their timeout on average.
const ROOMY_TIMEOUT: f64 = 0.6;
/// Growth after the first clean round; it doubles with each further one.
const FIRST_GROWTH: f64 = 0.02;
/// An attempt that uses more of its timeout than this leaves no room for growth.
const NEAR_TIMEOUT: f64 = 0.7;

/// How one attempt bears on the limit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Load {
    /// An overload reply.
    TooMuch,
    TimedOut,
    /// A success, and the share of its timeout that it used.
    Carried {
        timeout_used: f64,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Round {
    /// Sends up to this one left under an earlier limit.
    pub after: u64,
    pub results: u64,
    pub overloads: u64,
    pub timeouts: u64,
    pub near_timeouts: u64,
    /// Added up over the successes.
    pub timeout_used: f64,
    pub peak: u64,
}

impl Round {
    /// What the limit should be multiplied by, if the round shows too much load.
    pub fn cut(&self) -> Option<f64> {
        let share = |count: u64| count as f64 / self.results as f64;
        if share(self.timeouts) > COLLAPSE_SHARE {
            Some(COLLAPSE_CUT)
        } else if share(self.overloads + self.timeouts) > OVERLOAD_SHARE {
            Some(CUT)
        } else {
            (self.timeouts > 0 && self.near_timeouts * 2 > self.results).then_some(TRIM)
        }
    }

    /// The growth that the timeout has room for; infinite when there is no timeout.
    fn headroom(&self) -> f64 {
        let successes = self.results - self.overloads - self.timeouts;
        ROOMY_TIMEOUT * successes as f64 / self.timeout_used - 1.0
    }
}

#[derive(Debug, Default)]
pub(crate) struct Concurrency {
    limit: Option<f64>,
    growth: f64,
    round: Option<Round>,
}

impl Concurrency {
    pub fn limit(&self) -> Option<u64> {
        self.limit.map(|limit| limit as u64)
    }

    pub fn is_healthy(&self) -> bool {
        self.round.is_none()
    }

    /// `in_flight` includes the attempt, and `last_sent` numbers the line's latest send.
    pub fn on_result(
        &mut self,
        sent: &Sent,
        load: Load,
        in_flight: u64,
        last_sent: u64,
        is_ramping: bool,
    ) {
        let round = match (&mut self.round, load) {
            (None, Load::Carried { .. }) => return,
            (round, _) => round.get_or_insert_default(),
        };
        if round.after > 0 && sent.number <= round.after {
            return;
        }
        round.results += 1;
        round.peak = round.peak.max(in_flight);
        match load {
            Load::TooMuch => round.overloads += 1,
            Load::TimedOut => round.timeouts += 1,
            Load::Carried { timeout_used } => {
                round.timeout_used += timeout_used;
                round.near_timeouts += u64::from(timeout_used > NEAR_TIMEOUT);
            }
        }
        if round.results < SMALLEST_ROUND.max(round.peak) {
            return;
        }
        let peak = round.peak as f64;
        // After an outage it is the ramp that keeps calls back, and the limit has not been tried.
        let is_untried = is_ramping && self.limit.is_some_and(|limit| peak < limit.floor());
        if let Some(cut) = round.cut() {
            self.limit = Some((self.limit.unwrap_or(peak).min(peak) * cut).max(1.0));
            self.growth = FIRST_GROWTH;
        } else if round.near_timeouts * 4 < round.results && !is_untried {
            let growth = self.growth.min(round.headroom());
            // A limit far above what callers use has nothing left to do.
            self.limit = self
                .limit
                .map(|limit| limit + (limit * growth).max(1.0))
                .filter(|&limit| limit < peak * 4.0);
            self.growth = (self.growth * 2.0).min(1.0);
        }
        self.round = self.limit.map(|_| Round { after: last_sent, ..Round::default() });
    }
}
