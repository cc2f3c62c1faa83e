//! What an upstream's line is doing.

use paceline::{BreakerState, Snapshot};

use super::Route;
use crate::admin::status::{Breaker, ProxyStatus};

pub fn of(route: &Route) -> ProxyStatus {
    let line = route.line.snapshot();
    // Read once, so that the count and the reason agree.
    let rules: Vec<_> = rule_queues(route).collect();
    let resumes_in = line.stall.and_then(|stall| stall.remaining);
    ProxyStatus {
        waiting_because: why_waiting(route, &line, &rules),
        resumes_in_seconds: resumes_in.map(|wait| wait.as_secs_f64()),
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

fn why_waiting(route: &Route, line: &Snapshot, rules: &[(&str, usize)]) -> Option<String> {
    if let Some(stall) = line.stall {
        return Some(stall.cause.to_string());
    }
    let settings = route.line.settings();
    let slots = settings.max_concurrency.map(u64::from).into_iter().chain(line.concurrency).min();
    let why = if line.queued == 0 {
        if let Some((rule, _)) = rules.iter().find(|(_, queued)| *queued > 0) {
            return Some(format!("the rule `{rule}` is at its rate or concurrency"));
        }
        (line.sleeping > 0).then_some("calls are backing off before a retry")?
    } else if slots.is_some_and(|slots| line.in_flight >= slots) {
        "as many calls are in flight as are allowed"
    } else if line.rate.is_some() {
        "calls are paced to the rate that the server allows"
    } else if settings.rate.is_some() || settings.cost_rate.is_some() {
        "calls are paced to the configured rate"
    } else {
        "calls are waiting for a slot or for quota"
    };
    Some(why.to_owned())
}
