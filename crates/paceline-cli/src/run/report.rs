//! The summary at the end of a run.

use std::time::Duration;

use super::Api;
use crate::usage::say;

pub fn summarize(apis: &[Api]) {
    if is_unused(apis) {
        return say(format_args!("no request came through; {}", how_to_connect(apis)));
    }
    for Api { proxy, .. } in apis {
        let line = proxy.line().snapshot();
        if line.calls == 0 {
            continue;
        }
        let rate = match line.rate {
            Some(rate) if rate < 1.0 => format!("learned rate {:.1}/min", rate * 60.0),
            Some(rate) => format!("learned rate {rate:.1}/s"),
            None => "no learned rate".into(),
        };
        say(format_args!(
            "{}: {} {}, {} {}, {} failed, {rate}, waited {} over all calls",
            proxy.upstream(),
            line.calls,
            if line.calls == 1 { "call" } else { "calls" },
            line.retries,
            if line.retries == 1 { "retry" } else { "retries" },
            line.gave_up,
            rounded(line.waited),
        ));
    }
}

pub fn is_unused(apis: &[Api]) -> bool {
    apis.iter().all(|api| api.proxy.line().snapshot().calls == 0)
}

pub fn how_to_connect(apis: &[Api]) -> String {
    let variables: Vec<&str> = apis.iter().map(|api| api.variable.as_str()).collect();
    format!(
        "the program must take its base URL from {}, or from a variable named with --env NAME=URL",
        variables.join(" or ")
    )
}

/// Whole seconds, or milliseconds when under one.
pub fn rounded(time: Duration) -> humantime::FormattedDuration {
    const HALF_A_SECOND: Duration = Duration::from_millis(500);
    humantime::format_duration(match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        _ => Duration::from_secs(time.saturating_add(HALF_A_SECOND).as_secs()),
    })
}
