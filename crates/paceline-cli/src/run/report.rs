//! The summary at the end of a run.

use std::cmp::Reverse;
use std::time::Duration;

use paceline::http::ErrorKind;

use super::Hosts;
use crate::forward::Upstream;
use crate::proxy::{Count, Failure, Route};
use crate::usage::say;

/// Enough to find a job's API among them.
const LISTED_HOSTS: usize = 5;

pub const HOW_TO_CONNECT: &str =
    "name the program's API with --host NAME, or give it a base URL with --env NAME=URL";

const BYPASSED: &str = "a client went past the line, as it has its own certificate, roots, resolver \
    or protocol; give it a base URL with --env NAME=URL";

pub fn summarize(hosts: &Hosts) {
    let mut routes = hosts.routes();
    routes.retain(|route| route.outcomes.requests() > 0);
    routes.iter().for_each(|route| describe(route));
    let (unpaced, tunnelled) = (hosts.unpaced.ranked(), hosts.tunnelled());
    let origins =
        unpaced.iter().filter_map(|host| Upstream::parse(&format!("https://{host}")).ok());
    let mut bypassed = Vec::from_iter(origins.filter(|origin| hosts.covers(origin)));
    bypassed.retain(|origin| !tunnelled.iter().any(|it| it.has_origin_of(origin)));
    for origin in bypassed.iter().take(LISTED_HOSTS) {
        say(format_args!("{}: {BYPASSED}", origin.authority()));
    }
    let paced = routes.iter().map(|route| &route.to.upstream);
    let reached = Vec::from_iter(paced.chain(&tunnelled).chain(&bypassed));
    if reached.is_empty() {
        say(format_args!("no request came through; {HOW_TO_CONNECT}"));
    }
    if !unpaced.is_empty() {
        let (listed, rest) = unpaced.split_at(LISTED_HOSTS.min(unpaced.len()));
        let rest =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        say(format_args!("not paced, the busiest first: {}{rest}", listed.join(", ")));
    }
    for choice in hosts.named() {
        if !reached.iter().any(|origin| choice.covers(origin)) {
            say(format_args!(
                "{choice} saw no request; check the name, and that the client obeys HTTPS_PROXY"
            ));
        }
    }
}

fn describe(route: &Route) {
    let (line, mut failures) = (route.line.snapshot(), route.outcomes.failures());
    let lost: u64 = failures.iter().map(|count| count.lost).sum();
    let repeated: u64 = failures.iter().map(|count| count.repeated).sum();
    let rate = match line.rate {
        Some(rate) if rate < 1.0 => format!("learned rate {:.1}/min", rate * 60.0),
        Some(rate) => format!("learned rate {rate:.1}/s"),
        None => "no learned rate".into(),
    };
    say(format_args!(
        "{}: {}, {}, {lost} failed, {rate}, waited {} over all calls",
        route.to.upstream,
        counted(route.outcomes.requests() - repeated, "call", "calls"),
        counted(line.retries, "retry", "retries"),
        rounded(line.waited),
    ));
    failures.sort_by_key(|count| Reverse((count.lost, count.repeated)));
    for Count { failure, lost, repeated } in failures {
        let fate = match (lost, repeated) {
            (_, 0) => format!("{lost} failed"),
            (0, _) => format!("{repeated} sent again by the program"),
            _ => format!("{lost} failed, and {repeated} sent again by the program"),
        };
        match connect_trouble(route).filter(|_| stems_from_connecting(failure)) {
            Some(trouble) if matches!(failure, Failure::Unanswered(_)) => {
                say(format_args!("  {fate}: {trouble}"));
            }
            Some(trouble) => say(format_args!("  {fate}: {failure}; {trouble}")),
            None => say(format_args!("  {fate}: {failure}; {}", failure.remedy())),
        }
    }
}

fn stems_from_connecting(failure: Failure) -> bool {
    matches!(
        failure,
        Failure::Unanswered(ErrorKind::Connect) | Failure::Unsent(_) | Failure::LeftWaiting
    )
}

/// The cause and the remedy, if the latest attempt to connect failed.
pub fn connect_trouble(route: &Route) -> Option<String> {
    let cause = route.to.connector.findings().failure()?.cause;
    let remedy = Failure::Unanswered(ErrorKind::Connect).remedy();
    Some(format!("cannot connect: {}; {remedy}", cause.to_lowercase()))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Whole seconds, or milliseconds when under one.
pub fn rounded(time: Duration) -> humantime::FormattedDuration {
    const HALF_A_SECOND: Duration = Duration::from_millis(500);
    humantime::format_duration(match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        _ => Duration::from_secs(time.saturating_add(HALF_A_SECOND).as_secs()),
    })
}
