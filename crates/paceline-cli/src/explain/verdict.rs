//! A reading of a reply, in words and as JSON.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use humantime::format_duration;
use paceline_core::{Class, Covers, Quota, Reset, Verdict};
use paceline_http::{Provider, Reading};
use serde_json::{Value, json};

fn class(verdict: &Verdict) -> &'static str {
    match verdict.class {
        Class::Success => "success",
        Class::Permanent => "permanent",
        Class::RateLimited => "throttled",
        Class::Overloaded if !verdict.may_have_run => "throttled",
        _ => "transient",
    }
}

pub fn in_json(status: StatusCode, reading: &Reading) -> Value {
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    let quota = |quota: Quota| {
        let (window_ends, full_again) = match quota.reset {
            Some(Reset::WindowEnds(span)) => (Some(span), None),
            Some(Reset::FullAgain(span)) => (None, Some(span)),
            None => (None, None),
        };
        json!({
            "remaining": quota.remaining,
            "limit": quota.limit,
            "window_ms": quota.window.map(millis),
            "window_ends_ms": window_ends.map(millis),
            "full_again_ms": full_again.map(millis),
        })
    };
    let verdict = &reading.verdict;
    json!({
        "status": status.as_u16(),
        "class": class(verdict),
        "kind": verdict.class.as_str(),
        "why": reading.why,
        "may_have_run": verdict.may_have_run,
        "wait_ms": verdict.wait.map(millis),
        "wait_source": reading.wait_source,
        "least_wait_ms": reading.least_wait.map(millis),
        "requests": verdict.requests.map(quota),
        "cost": verdict.cost.map(quota),
        "covers": verdict.covers.map(|covers| match covers {
            Covers::Bucket(hash) => format!("bucket:{hash:08x}"),
            _ => "all_routes".to_owned(),
        }),
    })
}

pub fn in_words(provider: Provider, status: StatusCode, reading: &Reading) -> Result<String> {
    let verdict = &reading.verdict;
    let mut text = format!("{}: {}\n", class(verdict), reading.why);
    let retry = match verdict.class {
        Class::Success => "not needed",
        Class::Permanent => "no",
        _ if verdict.may_have_run => "only if the request is safe to repeat, as it may have run",
        _ => "yes, as the request did not run",
    };
    writeln!(text, "  retry     {retry}")?;
    let wait = match (verdict.wait.zip(reading.wait_source), reading.least_wait) {
        (Some((wait, source)), _) => format!("{}, from {source}", format_duration(wait)),
        (None, Some(wait)) => format!("{}, the provider's documented least", format_duration(wait)),
        (None, None) => "none named".to_owned(),
    };
    writeln!(text, "  wait      {wait}")?;
    for (label, quota) in [("requests", verdict.requests), ("cost", verdict.cost)] {
        let Some(quota) = quota else { continue };
        write!(text, "  {label:9} {} left", quota.remaining)?;
        if let Some(limit) = quota.limit {
            write!(text, " of {limit}")?;
        }
        match quota.reset {
            Some(Reset::WindowEnds(span)) => {
                writeln!(text, "; the window ends in {}", format_duration(span))
            }
            Some(Reset::FullAgain(span)) => writeln!(text, "; full in {}", format_duration(span)),
            None => writeln!(text),
        }?;
    }
    match verdict.covers {
        Some(Covers::Bucket(_)) => writeln!(text, "  covers    the routes that name this bucket")?,
        Some(_) => writeln!(text, "  covers    every route")?,
        None => {}
    }
    if provider == Provider::Generic && status.is_success() && verdict.class != Class::Success {
        writeln!(text, "  note      without a preset, the proxy does not read 2xx bodies")?;
    }
    Ok(text)
}
