//! Prometheus metrics. Only retries and give-ups are counted as they happen; a scrape reads the rest.

use std::sync::Arc;

use metrics::{Key, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};
use metrics_exporter_prometheus::{LabelSet, PrometheusBuilder, PrometheusHandle};

use super::status::{Breaker, GatewayStatus, ProxyStatus, Side, UpstreamStatus};
use crate::serve::Stats;

const RETRIES: &str = "paceline_retries_total";
const KEYED: &str = "paceline_gateway_keyed_total";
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

pub(super) fn render(
    handle: &PrometheusHandle,
    stats: &Stats,
    upstreams: &[UpstreamStatus],
) -> String {
    record_listener(stats);
    let mut waited = Vec::new();
    for UpstreamStatus { name, side, .. } in upstreams {
        match side {
            Side::Proxy(line) => {
                record_proxy(name, line);
                waited.push((name, line.waited_seconds));
            }
            Side::Gateway(gateway) => record_gateway(name, gateway),
        }
    }
    let mut page = handle.render();
    if !waited.is_empty() {
        write_waited(&mut page, &waited);
    }
    page
}

/// Goes past the recorder, whose counters hold only whole numbers.
fn write_waited(page: &mut String, waited: &[(&String, f64)]) {
    const NAME: &str = "paceline_waited_seconds_total";
    write_help_line(page, NAME, None, None, "Time spent queueing and sleeping.");
    write_type_line(page, NAME, None, None, "counter");
    for &(name, seconds) in waited {
        let key = Key::from_parts(NAME, &[("upstream", name.clone())]);
        let labels = LabelSet::from_key_and_global(&key, &Default::default());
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

fn record_proxy(upstream: &str, line: &ProxyStatus) {
    count(upstream, "paceline_calls_total", "Calls started.", line.calls);
    count(upstream, "paceline_attempts_total", "Sends, retries included.", line.attempts);
    let rate = line.learned_rate.unwrap_or(f64::NAN);
    for (name, help, value) in [
        ("paceline_queued", "Calls waiting for their turn.", line.queued as f64),
        ("paceline_sleeping", "Calls sleeping before a retry.", line.sleeping as f64),
        ("paceline_in_flight", "Attempts running.", line.in_flight as f64),
        ("paceline_learned_rate", "The learned sends a second; NaN while unpaced.", rate),
        ("paceline_retry_budget", "Retries that the budget would fund now.", line.retry_budget),
    ] {
        set(upstream, name, help, value);
    }
    describe_gauge!("paceline_breaker_state", "1 for the state that the breaker is in.");
    for (state, name) in
        [(Breaker::Closed, "closed"), (Breaker::Open, "open"), (Breaker::HalfOpen, "half_open")]
    {
        gauge!("paceline_breaker_state", "upstream" => upstream.to_owned(), "state" => name)
            .set(u8::from(state == line.breaker));
    }
}

fn record_gateway(upstream: &str, it: &GatewayStatus) {
    for (name, help, total) in [
        ("paceline_gateway_forwarded_total", "Requests let through.", it.forwarded),
        ("paceline_gateway_unanswered_total", "Of those, with no response.", it.unanswered),
        ("paceline_gateway_over_quota_total", "Requests refused by a quota.", it.over_quota),
        ("paceline_gateway_turns_kept_total", "Turns that were used.", it.turns_kept),
        ("paceline_gateway_turns_lapsed_total", "Turns that nobody came for.", it.turns_lapsed),
        ("paceline_gateway_shed_total", "Requests refused for overload.", it.shed),
    ] {
        count(upstream, name, help, total);
    }
    let limit = it.concurrency_limit.map_or(f64::NAN, |limit| limit as f64);
    for (name, help, value) in [
        ("paceline_gateway_turns_open", "Turns promised.", it.turns_open as f64),
        ("paceline_gateway_clients", "Clients whose quota is tracked.", it.clients as f64),
        ("paceline_gateway_in_flight", "Requests at the upstream.", it.in_flight as f64),
        ("paceline_gateway_queued", "Requests waiting for a slot.", it.queued as f64),
        ("paceline_gateway_concurrency_limit", "Slots; NaN while unlimited.", limit),
    ] {
        set(upstream, name, help, value);
    }
    let Some(keys) = &it.keys else { return };
    let errors = keys.store_errors;
    count(upstream, "paceline_gateway_store_errors_total", "Failures of the key store.", errors);
    describe_counter!(KEYED, "Requests with an idempotency key, by what became of them.");
    for (outcome, total) in [
        ("ran", keys.ran),
        ("replayed", keys.replayed),
        ("in_progress", keys.in_progress),
        ("mismatched", keys.mismatched),
        ("unknown", keys.unknown),
        ("not_stored", keys.not_stored),
    ] {
        counter!(KEYED, "upstream" => upstream.to_owned(), "outcome" => outcome).absolute(total);
    }
}

fn count(upstream: &str, name: &'static str, help: &'static str, total: u64) {
    describe_counter!(name, help);
    counter!(name, "upstream" => upstream.to_owned()).absolute(total);
}

fn set(upstream: &str, name: &'static str, help: &'static str, value: f64) {
    describe_gauge!(name, help);
    gauge!(name, "upstream" => upstream.to_owned()).set(value);
}
