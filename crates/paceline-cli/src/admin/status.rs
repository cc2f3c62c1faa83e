//! The form of `/status`, from which the metrics and `paceline status` are made too.

use std::collections::BTreeMap;
use std::fmt;

use paceline::BreakerState;
use paceline::fleet::LineReport;
use paceline::server::IdempotencySnapshot;
use serde::{Deserialize, Serialize};

use super::summary::{Figures, Row};
use crate::forward::Destination;

#[derive(Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub total: Figures,
    pub fleet: Option<String>,
    /// Why a member of a fleet is without its Redis.
    pub on_its_own_because: Option<String>,
    pub draining: bool,
    pub connections: usize,
    pub upstreams: Vec<UpstreamStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    pub origin: String,
    #[serde(flatten)]
    pub side: Side,
    pub figures: Row,
    /// What the figures are made from.
    #[serde(skip)]
    pub report: LineReport,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "side", rename_all = "snake_case")]
pub enum Side {
    Proxy(ProxyStatus),
    Gateway(GatewayStatus),
}

#[derive(Serialize, Deserialize)]
pub struct ProxyStatus {
    pub waiting_because: Option<String>,
    pub resumes_in_seconds: Option<f64>,
    pub calls: u64,
    pub attempts: u64,
    pub retries: u64,
    pub gave_up: u64,
    /// Requests that failed or lost their caller, by cause.
    #[serde(default)]
    pub failures: BTreeMap<String, u64>,
    pub waited_seconds: f64,
    /// In the line's queue and in those of its rules.
    pub queued: usize,
    pub sleeping: usize,
    pub in_flight: u64,
    pub learned_rate: Option<f64>,
    pub learned_concurrency: Option<u64>,
    pub retry_budget: f64,
    #[serde(with = "paceline::fleet::BreakerName")]
    pub breaker: BreakerState,
}

#[derive(Serialize, Deserialize)]
pub struct GatewayStatus {
    pub forwarded: u64,
    pub unanswered: u64,
    pub over_quota: u64,
    pub turns_kept: u64,
    pub turns_lapsed: u64,
    pub turns_open: u64,
    pub clients: u64,
    pub shed: u64,
    pub in_flight: u64,
    pub queued: u64,
    pub concurrency_limit: Option<u64>,
    /// `None` where idempotency keys are not kept.
    pub keys: Option<KeysStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct KeysStatus {
    /// Requests with a key, by what became of them.
    #[serde(flatten)]
    pub outcomes: BTreeMap<String, u64>,
    pub store_errors: u64,
}

impl From<IdempotencySnapshot> for KeysStatus {
    fn from(keys: IdempotencySnapshot) -> Self {
        let outcomes = [
            ("ran", keys.ran),
            ("replayed", keys.replayed),
            ("in_progress", keys.in_progress),
            ("mismatched", keys.mismatched),
            ("unknown", keys.unknown),
            ("not_stored", keys.not_stored),
        ];
        let outcomes = outcomes.map(|(outcome, total)| (outcome.to_owned(), total)).into();
        Self { outcomes, store_errors: keys.store_errors }
    }
}

pub fn on_its_own(cause: &str) -> String {
    format!("This process is on its own, without its fleet: {cause}")
}

impl UpstreamStatus {
    pub fn new(to: &Destination, side: Side, report: LineReport) -> Self {
        let (name, origin) = (to.name.clone(), to.upstream.to_string());
        Self { name, origin, side, figures: Row::default(), report }
    }
}

impl fmt::Display for UpstreamStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match &self.side {
            Side::Proxy(line) => {
                let ProxyStatus { calls, retries, gave_up, in_flight, queued, .. } = line;
                let why = line.waiting_because.as_deref().unwrap_or("nothing is waiting");
                write!(f, "{why} (calls {calls}, retries {retries}, gave up {gave_up}, ")?;
                write!(f, "in flight {in_flight}, queued {queued})")?;
                let causes = line.failures.iter().map(|(cause, total)| format!("{cause} {total}"));
                match Vec::from_iter(causes).join(", ") {
                    causes if causes.is_empty() => Ok(()),
                    causes => write!(f, "; failed: {causes}"),
                }
            }
            Side::Gateway(gateway) => {
                let GatewayStatus { forwarded, over_quota, shed, in_flight, queued, .. } = gateway;
                write!(f, "forwarded {forwarded}, over quota {over_quota}, shed {shed}, ")?;
                write!(f, "in flight {in_flight}, queued {queued}")?;
                gateway.keys.as_ref().map_or(Ok(()), |keys| {
                    let count = |outcome| keys.outcomes.get(outcome).copied().unwrap_or(0);
                    let (replayed, unknown) = (count("replayed"), count("unknown"));
                    write!(f, ", replayed {replayed}, outcome unknown {unknown}")
                })
            }
        }
    }
}
