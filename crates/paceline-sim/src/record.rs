//! What happened in one run.

use paceline_core::Class;

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// When it was sent.
    pub at: f64,
    /// What the server answered.
    pub class: Class,
}

/// One call that ended.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    /// When it ended.
    pub at: f64,
    /// How long it took.
    pub took: f64,
    /// Whether it succeeded.
    pub succeeded: bool,
}

/// What a fleet asked of its ledger.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct LedgerWork {
    /// Syncs answered.
    pub syncs: u64,
    /// Claims, lapsed leases and list entries handled in them.
    pub steps: u64,
}

/// Everything that happened in one run. Times are in seconds from its start.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The calls that the job had.
    pub calls: u32,
    /// Every request, in order of arrival.
    pub requests: Vec<Request>,
    /// Every call that ended, in order.
    pub endings: Vec<Ending>,
    /// Each client's successes while all of them still had work.
    pub shares: Vec<u32>,
    /// When the first reply of any kind came back.
    pub first_reply: f64,
    /// When a line's breaker first opened.
    pub breaker_opened: Option<f64>,
    /// Whether a failure ever found a line with a learned pace or limit, or with calls queued.
    pub was_limited: bool,
    /// Present if the lines were a fleet.
    pub ledger: Option<LedgerWork>,
}

impl Record {
    /// When the last call ended.
    pub fn seconds(&self) -> f64 {
        self.endings.last().map_or(0.0, |ending| ending.at)
    }

    /// Calls that did not succeed.
    pub fn lost(&self) -> usize {
        self.calls as usize - self.endings.iter().filter(|ending| ending.succeeded).count()
    }

    /// Requests refused for rate.
    pub fn refused(&self) -> usize {
        self.refused_since(0.0)
    }

    fn refused_since(&self, time: f64) -> usize {
        self.requests
            .iter()
            .filter(|sent| sent.class == Class::RateLimited && sent.at >= time)
            .count()
    }

    /// Time beyond `ideal` as a share of it, plus refusals as a share of calls.
    pub fn waste(&self, ideal: f64) -> f64 {
        self.seconds() / ideal - 1.0 + self.refused() as f64 / f64::from(self.calls)
    }

    /// The waste without refusals of requests sent before the first reply, which nobody can avoid.
    pub(crate) fn avoidable_waste(&self, ideal: f64) -> f64 {
        let refused = self.refused_since(self.first_reply);
        self.seconds() / ideal - 1.0 + refused as f64 / f64::from(self.calls)
    }

    /// Jain's index of the clients' shares: 1 when they are equal.
    pub fn fairness(&self) -> f64 {
        let shares = || self.shares.iter().map(|&share| f64::from(share));
        let squares: f64 = shares().map(|share| share * share).sum();
        if squares == 0.0 {
            1.0
        } else {
            shares().sum::<f64>().powi(2) / squares / self.shares.len() as f64
        }
    }

    /// Successful calls a second between two times.
    pub fn goodput(&self, from: f64, to: f64) -> f64 {
        let within = self.endings.iter().filter(|ending| (from..to).contains(&ending.at));
        within.filter(|ending| ending.succeeded).count() as f64 / (to - from)
    }
}
