//! What an upstream's layers are doing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use paceline::fleet::LineReport;
use paceline::server::OverloadLayer;

use super::Route;
use crate::admin::status::{GatewayStatus, Side, UpstreamStatus};

/// Traffic is measured over at least this long, so that it is recent but not jumpy.
const TRAFFIC_SPAN: Duration = Duration::from_millis(750);

pub fn of(route: &Route) -> UpstreamStatus {
    let load = route.overload().snapshot();
    let quota = route.quotas.snapshot();
    let status = GatewayStatus {
        forwarded: load.admitted,
        unanswered: route.unanswered.load(Relaxed),
        over_quota: quota.refused,
        turns_kept: quota.turns_kept,
        turns_lapsed: quota.turns_lapsed,
        turns_open: quota.reservations,
        clients: quota.clients,
        shed: load.shed,
        in_flight: load.in_flight,
        queued: load.queued,
        concurrency_limit: load.limit,
        keys: route.idempotency.as_ref().map(|keys| keys.snapshot().into()),
    };
    UpstreamStatus::new(&route.to, Side::Gateway(status), route.traffic().report(&route.to.name))
}

/// Turns the overload layer's total into a recent rate. Clones share one measurement.
#[derive(Clone)]
pub struct Traffic {
    overload: OverloadLayer,
    last: Arc<Mutex<Count>>,
}

struct Count {
    total: u64,
    at: Instant,
    per_second: f64,
}

impl Traffic {
    pub fn new(overload: OverloadLayer) -> Self {
        let last = Count { total: 0, at: Instant::now(), per_second: 0.0 };
        Self { overload, last: Arc::new(Mutex::new(last)) }
    }

    pub fn report(&self, name: &str) -> LineReport {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let (load, span) = (self.overload.snapshot(), last.at.elapsed());
        if span >= TRAFFIC_SPAN {
            let per_second = load.admitted.saturating_sub(last.total) as f64 / span.as_secs_f64();
            *last = Count { total: load.admitted, at: Instant::now(), per_second };
        }
        LineReport::of_gateway(name, last.per_second, load.queued, load.in_flight)
    }
}
