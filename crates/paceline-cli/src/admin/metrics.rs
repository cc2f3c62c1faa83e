//! Prometheus metrics. Only retries and give-ups are counted as they happen; a scrape reads the rest.

use std::sync::Arc;

use metrics::{Key, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};
use metrics_exporter_prometheus::{LabelSet, PrometheusBuilder, PrometheusHandle};
use paceline::BreakerState;

use super::status::{breaker_name, queued};
use crate::proxy::Route;
use crate::serve::Stats;

const RETRIES: &str = "paceline_retries_total";
const GIVE_UPS: &str = "paceline_give_ups_total";

pub fn install() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().install_recorder()?;
    describe_counter!(RETRIES, "Retries decided on, by how the attempt before had failed.");
    describe_counter!(GIVE_UPS, "Calls that ended without success, by reason.");
    Ok(handle)
}

pub fn count_retry(upstream: &Arc<str>, cause: &'static str) {
    counter!(RETRIES, "upstream" => upstream.clone(), "cause" => cause).increment(1);
}

pub fn count_give_up(upstream: &Arc<str>, reason: &'static str) {
    counter!(GIVE_UPS, "upstream" => upstream.clone(), "reason" => reason).increment(1);
}

pub(super) fn render(handle: &PrometheusHandle, stats: &Stats, routes: &[Arc<Route>]) -> String {
    record_listener(stats);
    routes.iter().for_each(|route| record_route(route));
    let mut page = handle.render();
    write_waited(&mut page, routes);
    page
}

/// Goes past the recorder, whose counters hold only whole numbers.
fn write_waited(page: &mut String, routes: &[Arc<Route>]) {
    const NAME: &str = "paceline_waited_seconds_total";
    write_help_line(page, NAME, None, None, "Time spent queueing and sleeping.");
    write_type_line(page, NAME, None, None, "counter");
    for route in routes {
        let key = Key::from_parts(NAME, &[("upstream", route.name.clone())]);
        let labels = LabelSet::from_key_and_global(&key, &Default::default());
        let seconds = route.line.snapshot().waited.as_secs_f64();
        write_metric_line::<&str, _>(page, NAME, None, &labels, None, seconds, None);
    }
}

fn record_listener(stats: &Stats) {
    describe_gauge!("paceline_open_connections", "Open connections from clients.");
    gauge!("paceline_open_connections").set(stats.open_connections() as f64);
    describe_counter!("paceline_refusals_total", "Connections that a limit ended, by limit.");
    for (limit, total) in stats.refusals() {
        counter!("paceline_refusals_total", "limit" => limit).absolute(total);
    }
}

fn record_route(route: &Route) {
    let (line, upstream) = (route.line.snapshot(), ("upstream", route.name.clone()));
    let labels = [upstream.clone()];
    for (name, help, total) in [
        ("paceline_calls_total", "Calls started.", line.calls),
        ("paceline_attempts_total", "Sends, retries included.", line.attempts),
    ] {
        describe_counter!(name, help);
        counter!(name, &labels).absolute(total);
    }
    let rate = line.rate.unwrap_or(f64::NAN);
    for (name, help, value) in [
        ("paceline_queued", "Calls waiting for their turn.", queued(route, &line) as f64),
        ("paceline_sleeping", "Calls sleeping before a retry.", line.sleeping as f64),
        ("paceline_in_flight", "Attempts running.", line.in_flight as f64),
        ("paceline_learned_rate", "The learned sends a second; NaN while unpaced.", rate),
        ("paceline_retry_budget", "Retries that the budget would fund now.", line.budget),
    ] {
        describe_gauge!(name, help);
        gauge!(name, &labels).set(value);
    }
    describe_gauge!("paceline_breaker_state", "1 for the state that the breaker is in.");
    for state in [BreakerState::Closed, BreakerState::Open, BreakerState::HalfOpen] {
        let labels = [upstream.clone(), ("state", breaker_name(state).to_owned())];
        gauge!("paceline_breaker_state", &labels).set(u8::from(state == line.breaker));
    }
}
