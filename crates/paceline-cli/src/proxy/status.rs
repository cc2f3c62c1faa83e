//! What an upstream's line is doing.

use std::collections::BTreeMap;

use paceline::Snapshot;
use paceline::fleet::LineReport;

use super::{Count, Route};
use crate::admin::status::{ProxyStatus, Side, UpstreamStatus};

pub fn of(route: &Route) -> UpstreamStatus {
    let line = route.line.snapshot();
    // Read once, so that the count and the reason agree.
    let rules: Vec<_> = rule_queues(route).collect();
    let queued = line.queued + rules.iter().map(|(_, queued)| queued).sum::<usize>();
    let mut failures = BTreeMap::new();
    for Count { failure, lost, repeated } in route.outcomes.failures() {
        *failures.entry(failure.code()).or_default() += lost + repeated;
    }
    let status = ProxyStatus {
        failures,
        waiting_because: why_waiting(&line, &rules),
        resumes_in_seconds: line.resumes_in.map(|wait| wait.as_secs_f64()),
        calls: line.calls,
        attempts: line.attempts,
        retries: line.retries,
        gave_up: line.gave_up,
        waited_seconds: line.waited.as_secs_f64(),
        queued,
        sleeping: line.sleeping,
        in_flight: line.in_flight,
        learned_rate: line.rate,
        learned_concurrency: line.concurrency,
        retry_budget: line.budget,
        breaker: line.breaker,
    };
    let mut report = LineReport::from_snapshot(&route.to.name, &line);
    report.queued = queued as u64;
    UpstreamStatus::new(&route.to, Side::Proxy(status), report)
}

fn rule_queues(route: &Route) -> impl Iterator<Item = (&str, usize)> {
    route.rules.iter().filter_map(|rule| Some((&*rule.name, rule.throttle.as_ref()?.queued())))
}

fn why_waiting(line: &Snapshot, rules: &[(&str, usize)]) -> Option<String> {
    let rule = rules.iter().find(|(_, queued)| *queued > 0);
    match rule.filter(|_| line.stall.is_none() && line.queued == 0) {
        Some((rule, _)) => Some(format!("the rule `{rule}` is at its rate or concurrency")),
        None => line.waiting.map(|cause| cause.to_string()),
    }
}
