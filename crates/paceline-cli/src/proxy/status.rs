//! What an upstream's line is doing.

use std::collections::BTreeMap;

use paceline::fleet::LineReport;
use paceline::{Snapshot, WaitCause};

use super::{Count, Route};
use crate::admin::status::{ProxyStatus, Side, UpstreamStatus};

pub fn of(route: &Route) -> UpstreamStatus {
    let line = route.line.snapshot();
    let mut failures = BTreeMap::new();
    for Count { failure, lost, repeated } in route.outcomes.failures() {
        *failures.entry(failure.code()).or_default() += lost + repeated;
    }
    let status = ProxyStatus {
        failures,
        waiting_because: why_waiting(&line, route),
        resumes_in_seconds: line.resumes_in.map(|wait| wait.as_secs_f64()),
        calls: line.calls,
        attempts: line.attempts,
        retries: line.retries,
        gave_up: line.gave_up,
        waited_seconds: line.waited.as_secs_f64(),
        queued: line.queued,
        sleeping: line.sleeping,
        in_flight: line.in_flight,
        learned_rate: line.rate,
        learned_concurrency: line.concurrency,
        retry_budget: line.budget,
        breaker: line.breaker,
    };
    let report = LineReport::from_snapshot(&route.to.name, &line);
    UpstreamStatus::new(&route.to, Side::Proxy(status), report)
}

fn why_waiting(line: &Snapshot, route: &Route) -> Option<String> {
    let cause = line.waiting?;
    let rule =
        route.rules.iter().find(|rule| rule.throttle.as_ref().is_some_and(|it| it.queued() > 0));
    Some(match rule.filter(|_| cause == WaitCause::Throttle) {
        Some(rule) => format!("the rule `{}` is at its rate or concurrency", rule.name),
        None => format!("{cause}{}", line.stall.map_or("", |stall| stall.scope.suffix())),
    })
}
