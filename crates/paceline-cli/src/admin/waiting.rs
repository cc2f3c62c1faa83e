//! Why an upstream's calls wait, and until when, in plain words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use paceline::fleet::{LineReport, Role};
use paceline::{StallCause, StallScope, WaitCause};
use serde::{Deserialize, Serialize};

/// A time of day alone would mislead about a wait longer than this.
const HALF_A_DAY: Duration = Duration::from_secs(12 * 60 * 60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    pub code: String,
    /// The processes that wait for this reason.
    pub processes: usize,
    pub resumes_in_seconds: Option<f64>,
    pub text: String,
}

/// The commonest first. `members` holds each process's lines to one upstream.
pub fn reasons(role: Role, members: &[Vec<&LineReport>]) -> Vec<Waiting> {
    let mut causes = BTreeMap::<_, (_, Vec<_>)>::new();
    for lines in members {
        let own = lines.iter().filter_map(|line| Some((cause(role, line)?, line)));
        let own = BTreeMap::from_iter(own.map(|(cause, line)| (cause.as_str(), (cause, line))));
        for (code, (cause, line)) in own {
            let scopes = [StallScope::Route, StallScope::Key].into_iter();
            let mut named = scopes.filter(|it| line.waiting_scope.as_deref() == Some(it.as_str()));
            let scope = named.next().map_or("", StallScope::suffix);
            let (_, waits) = causes.entry((code, scope)).or_insert((cause, Vec::new()));
            waits.push(line.resumes_in_seconds);
        }
    }
    let describe = |((_, scope), (cause, waits)): ((_, _), (_, Vec<_>))| {
        Waiting::new(cause, scope, &waits, members.len())
    };
    let mut reasons = Vec::from_iter(causes.into_iter().map(describe));
    reasons.sort_by_key(|reason| Reverse(reason.processes));
    reasons
}

/// A queue can come without a cause: that of a gateway, of a rule, or of a newer version.
fn cause(role: Role, line: &LineReport) -> Option<WaitCause> {
    let unnamed = if role == Role::Gateway { WaitCause::Concurrency } else { WaitCause::KeyLimit };
    line.waiting.or((line.queued > 0).then_some(unnamed))
}

impl Waiting {
    fn new(cause: WaitCause, scope: &str, waits: &[Option<f64>], all: usize) -> Self {
        let known = waits.iter().filter_map(|wait| Duration::try_from_secs_f64((*wait)?).ok());
        // A hold ends for good, while the rest only lead to another try.
        let (wait, when): (_, fn(Duration) -> String) = match cause {
            WaitCause::Stalled(StallCause::ServerWait | StallCause::SpentQuota) => {
                (known.max(), |wait| format!("{}in {}", until(wait), rounded(wait)))
            }
            _ => (known.min(), |wait| match wait.is_zero() {
                true => "the next call may try again".to_owned(),
                false => format!("next try in {}", rounded(wait)),
            }),
        };
        let when = wait.map_or(String::new(), |wait| format!("; {}", when(wait)));
        let who = if all > 1 { format!(" ({} of {all})", waits.len()) } else { String::new() };
        Self {
            code: cause.as_str().to_owned(),
            processes: waits.len(),
            resumes_in_seconds: wait.map(|wait| wait.as_secs_f64()),
            text: format!("{cause}{scope}{who}{when}"),
        }
    }
}

fn until(wait: Duration) -> String {
    let form = if wait < HALF_A_DAY { "%T" } else { "%F %T" };
    match Timestamp::now().checked_add(wait) {
        Ok(end) => format!("resumes at {} UTC, ", end.strftime(form)),
        Err(_) => "resumes ".to_owned(),
    }
}

fn rounded(wait: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(wait.as_secs_f64().ceil() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(lines: &[(StallCause, f64)]) -> Vec<String> {
        let lines = Vec::from_iter(lines.iter().map(|&(cause, wait)| {
            let mut report = LineReport::default();
            report.waiting = Some(WaitCause::Stalled(cause));
            report.resumes_in_seconds = Some(wait);
            report
        }));
        let members = Vec::from_iter(lines.iter().map(|line| vec![line]));
        reasons(Role::Client, &members).into_iter().map(|reason| reason.text).collect()
    }

    #[test]
    fn a_hold_lasts_until_its_last_client_resumes_and_the_commonest_reason_leads() {
        use StallCause::{BreakerOpen, ServerWait};
        let said = texts(&[(BreakerOpen, 1.2), (ServerWait, 5.0), (ServerWait, 89.5)]);
        assert!(said[0].starts_with("the server asked for a wait (2 of 3); resumes at "));
        assert!(said[0].ends_with(" UTC, in 1m 30s"), "{said:?}");
        assert!(said[1].ends_with("breaker is open (1 of 3); next try in 2s"), "{said:?}");
    }

    #[test]
    fn a_wait_out_of_all_range_still_gives_its_reason() {
        for wait in [-1.0, 1e18, f64::MAX] {
            assert!(texts(&[(StallCause::SpentQuota, wait)])[0].starts_with("the quota is spent"));
        }
    }
}
