//! What an upstream's line is doing.

use paceline::fleet::LineReport;
use paceline::{BreakerState, Snapshot};

use super::Route;
use crate::admin::status::{Breaker, ProxyStatus};

pub fn of(route: &Route) -> ProxyStatus {
    let line = route.line.snapshot();
    // Read once, so that the count and the reason agree.
    let rules: Vec<_> = rule_queues(route).collect();
    ProxyStatus {
        waiting_because: why_waiting(&line, &rules),
        resumes_in_seconds: line.resumes_in.map(|wait| wait.as_secs_f64()),
        report: LineReport::from_snapshot(&route.name, &line),
        calls: line.calls,
        attempts: line.attempts,
        retries: line.retries,
        gave_up: line.gave_up,
        waited_seconds: line.waited.as_secs_f64(),
        queued: line.queued + rules.iter().map(|(_, queued)| queued).sum::<usize>(),
        sleeping: line.sleeping,
        in_flight: line.in_flight,
        learned_rate: line.rate,
        learned_concurrency: line.concurrency,
        retry_budget: line.budget,
        breaker: match line.breaker {
            BreakerState::Closed => Breaker::Closed,
            BreakerState::Open => Breaker::Open,
            BreakerState::HalfOpen => Breaker::HalfOpen,
        },
    }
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
