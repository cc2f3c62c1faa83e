//! What is simulated: an API, a job, and paceline's settings. Times are in seconds.

use paceline_core::{Profile, Settings};

/// One API and one job against it.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The server.
    pub api: Api,
    /// The clients.
    pub job: Job,
    /// The settings of each paceline line. The attempt timeout applies to rivals too.
    pub policy: Settings,
    /// Whether rivals retry without limit, as they must where waste is compared.
    pub unlimited_attempts: bool,
}

impl Scenario {
    /// A bulk job, against rivals that never give up.
    pub fn bulk(api: Api, job: Job) -> Self {
        let mut policy = Settings::default();
        policy.profile = Profile::Bulk;
        Self { api, job, policy, unlimited_attempts: true }
    }
}

/// How the server limits its clients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// It does not.
    None,
    /// A bucket that starts full and refills steadily.
    TokenBucket {
        /// Tokens a second.
        rate: f64,
        /// The bucket's size.
        burst: f64,
    },
    /// A count that restarts on the clock.
    FixedWindow {
        /// Requests in a window.
        count: f64,
        /// The window's length.
        window: f64,
        /// The share of the first window that is over when the job starts.
        phase: f64,
    },
    /// A count over the trailing window.
    SlidingWindow {
        /// Requests in any window.
        count: f64,
        /// The window's length.
        window: f64,
    },
    /// A cap on requests in progress.
    Concurrency(f64),
}

impl Limit {
    pub(crate) fn counts_running(self) -> bool {
        matches!(self, Self::Concurrency(_))
    }
}

/// What the server tells its clients about the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hints {
    /// Nothing: a refusal is a bare 429.
    None,
    /// `Retry-After` on refusals, rounded up to whole seconds.
    RetryAfter,
    /// The quota on every reply and the wait on refusals, rounded up to whole seconds.
    RoundedQuota,
    /// The quota on every reply and the wait on refusals, to the millisecond.
    Quota,
}

impl Hints {
    /// Each level, by its name in files and reports.
    pub const NAMED: [(&str, Self); 4] = [
        ("none", Self::None),
        ("retry-after", Self::RetryAfter),
        ("rounded-quota", Self::RoundedQuota),
        ("quota", Self::Quota),
    ];
}

/// How a job's requests look to a gateway that hands out turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requests {
    /// Each call has its own content.
    Distinct,
    /// All calls have the same content, but SDKs mark their retries with a header.
    Identical,
    /// All calls have the same content, and nothing marks a retry.
    Unmarked,
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    /// When it begins.
    pub at: f64,
    /// How long it lasts.
    pub lasts: f64,
}

impl Period {
    /// When it is over.
    pub fn end(self) -> f64 {
        self.at + self.lasts
    }

    pub(crate) fn contains(self, time: f64) -> bool {
        (self.at..self.end()).contains(&time)
    }
}

/// A change in the size of the quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    /// When it happens.
    pub at: f64,
    /// What the quota is multiplied by.
    pub factor: f64,
}

/// The simulated server.
#[derive(Clone, Debug)]
pub struct Api {
    /// Its quota.
    pub limit: Limit,
    /// What it says about the quota.
    pub hints: Hints,
    /// Puts a gateway with the same token bucket in front of it.
    pub turns: Option<Requests>,
    /// The mean time to serve a request.
    pub latency: f64,
    /// Service times lie evenly within this share of the mean, either way.
    pub latency_spread: f64,
    /// The network's round trip, which is all that a refusal takes.
    pub round_trip: f64,
    /// Whether refused requests use up quota too.
    pub charges_refusals: bool,
    /// Changes to the quota, in order of time.
    pub changes: Vec<Change>,
    /// Requests a second from another user of the same quota, who never backs off.
    pub neighbour: f64,
    /// When every request gets a 503.
    pub outage: Option<Period>,
    /// When it accepts requests but starts none.
    pub stall: Option<Period>,
    /// How many requests it serves at once. The rest queue, and are served even if their client has left.
    pub workers: Option<u32>,
    /// The share of attempts that get a 500 or 503 at random.
    pub failing_attempts: f64,
    /// The share of calls that always get a 500.
    pub failing_calls: f64,
}

impl Default for Api {
    fn default() -> Self {
        Self {
            limit: Limit::None,
            hints: Hints::None,
            turns: None,
            latency: 0.1,
            latency_spread: 0.0,
            round_trip: 0.002,
            charges_refusals: false,
            changes: Vec::new(),
            neighbour: 0.0,
            outage: None,
            stall: None,
            workers: None,
            failing_attempts: 0.0,
            failing_calls: 0.0,
        }
    }
}

/// Where calls come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// This many callers on each client, each starting a call when its last one ends.
    Callers(u32),
    /// Calls arrive at random at this rate a second over all clients, whatever happens to them.
    Arrivals(f64),
}

/// How a job's calls are divided between its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Callers draw from one pool.
    Pooled,
    /// Each client has as many as the others.
    Even,
    /// Each client has half of what those before it left.
    Halving,
}

/// The ledger through which paceline's lines share the quota.
#[derive(Clone, Debug)]
pub struct Sharing {
    /// The mean time that a sync takes.
    pub round_trip: f64,
    /// When the ledger is away. It comes back empty.
    pub outage: Option<Period>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { round_trip: 0.005, outage: None }
    }
}

/// The simulated work.
#[derive(Clone, Debug)]
pub struct Job {
    /// Calls in all.
    pub calls: u32,
    /// Clients, each with its own line or rival state.
    pub clients: u32,
    /// Where calls come from.
    pub load: Load,
    /// How long callers rest once the first half of the calls is done.
    pub idle: Option<f64>,
    /// Whose calls they are.
    pub split: Split,
    /// Clients after the first begin at random within this long.
    pub stagger: f64,
    /// When the first client dies. The others take over its calls.
    pub kill_at: Option<f64>,
    /// Makes paceline's lines a fleet. Without it they are uncoordinated, as rivals always are.
    pub sharing: Option<Sharing>,
}

impl Job {
    /// `calls` made by `callers` on one client.
    pub fn new(calls: u32, callers: u32) -> Self {
        Self {
            calls,
            clients: 1,
            load: Load::Callers(callers),
            idle: None,
            split: Split::Pooled,
            stagger: 0.0,
            kill_at: None,
            sharing: None,
        }
    }

    /// The most calls that each client may begin.
    pub(crate) fn allowances(&self) -> Vec<u32> {
        let mut left = self.calls;
        let take = |clients_left: u32| {
            let own = match self.split {
                Split::Pooled => return u32::MAX,
                Split::Even => left / clients_left,
                Split::Halving => left.div_ceil(clients_left.min(2)),
            };
            left -= own;
            own
        };
        (1..=self.clients).rev().map(take).collect()
    }

    pub(crate) fn calls_before_idle(&self) -> u32 {
        match (self.load, self.idle) {
            (Load::Callers(_), Some(_)) => self.calls.div_ceil(2),
            _ => self.calls,
        }
    }
}
