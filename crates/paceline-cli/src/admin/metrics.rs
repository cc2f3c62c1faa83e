//! The Prometheus page. The library publishes what lines do; a scrape reads the rest.

use metrics::{Key, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::formatting::write_metric_line;
use metrics_exporter_prometheus::{LabelSet, PrometheusBuilder, PrometheusHandle};
use paceline::metrics::{QUEUED, WAITED, publish_then};

use super::status::{GatewayStatus, Side, UpstreamStatus};
use crate::serve::Stats;

const KEYED: &str = "paceline_gateway_keyed_total";

pub fn install() -> anyhow::Result<PrometheusHandle> {
    Ok(PrometheusBuilder::new().install_recorder()?)
}

pub(super) fn render(
    handle: &PrometheusHandle,
    stats: &Stats,
    upstreams: &[UpstreamStatus],
) -> String {
    record_listener(stats);
    let mut waited = String::new();
    let page = publish_then(|| {
        for UpstreamStatus { name, side, .. } in upstreams {
            match side {
                Side::Proxy(line) => {
                    // The line knows nothing of the queues of rules.
                    gauge!(QUEUED, "upstream" => name.clone()).set(line.queued as f64);
                    write_waited(&mut waited, name, line.waited_seconds);
                }
                Side::Gateway(gateway) => record_gateway(name, gateway),
            }
        }
        handle.render()
    });
    // The recorder's counters hold only whole numbers, so exact samples take the place of these.
    let mut waited = Some(&*waited);
    let lines = page.split_inclusive('\n');
    lines
        .filter_map(|line| if line.starts_with(WAITED) { waited.take() } else { Some(line) })
        .collect()
}

fn write_waited(samples: &mut String, upstream: &str, seconds: f64) {
    let key = Key::from_parts(WAITED, &[("upstream", upstream.to_owned())]);
    let labels = LabelSet::from_key_and_global(&key, &Default::default());
    write_metric_line::<&str, _>(samples, WAITED, None, &labels, None, seconds, None);
}

fn record_listener(stats: &Stats) {
    describe_gauge!("paceline_open_connections", "Open connections from clients.");
    gauge!("paceline_open_connections").set(stats.open_connections() as f64);
    describe_counter!("paceline_refusals_total", "Connections that a limit ended, by limit.");
    for (limit, total) in stats.refusals() {
        counter!("paceline_refusals_total", "limit" => limit).absolute(total);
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
    for (outcome, &total) in &keys.outcomes {
        counter!(KEYED, "upstream" => upstream.to_owned(), "outcome" => outcome.clone())
            .absolute(total);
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
