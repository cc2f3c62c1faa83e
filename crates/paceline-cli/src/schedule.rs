//! `paceline schedule`: prints the delay range of each retry, and the total.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use paceline_core::{PlannedRetry, SettingError, Settings};
use serde_json::{Value, json};

use crate::usage::redact;

/// Enough to reach any useful cap.
const MOST_ROWS: usize = 100;
/// The total covers this many retries at most, since there may be no end to them.
const MOST_COUNTED: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// constant, linear, exponential or fibonacci [default: exponential]
    #[arg(long, value_name = "NAME")]
    schedule: Option<String>,
    /// The first delay, before jitter [default: 1s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    base: Option<String>,
    /// The growth of an exponential schedule [default: 2]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    factor: Option<String>,
    /// none, full, equal, decorrelated, a share such as 50%, or +250ms [default: full]
    #[arg(long, allow_hyphen_values = true)]
    jitter: Option<String>,
    /// No delay is shorter [default: 0s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    floor: Option<String>,
    /// No delay is longer [default: 60s]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    cap: Option<String>,
    /// The most sends of one call, or `unlimited` [default: 5; unlimited with --max-elapsed]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    max_attempts: Option<String>,
    /// No attempt starts later than this
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    max_elapsed: Option<String>,
    /// How long a call may sleep in all [default: 60s, unless a flag above says when to stop]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    max_wait: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let given = [
            ("schedule", &self.schedule),
            ("base", &self.base),
            ("factor", &self.factor),
            ("jitter", &self.jitter),
            ("floor", &self.floor),
            ("cap", &self.cap),
            ("max_attempts", &self.max_attempts),
            ("max_elapsed", &self.max_elapsed),
            ("max_wait", &self.max_wait),
        ];
        let by_flag = |error: SettingError, typed: &str| {
            anyhow!("--{}: {}", error.setting().replace('_', "-"), redact(error.problem(), typed))
        };
        let mut settings = Settings::default();
        for (name, value) in given {
            let Some(value) = value else { continue };
            settings.set(name, value).map_err(|error| by_flag(error, value))?;
        }
        settings.validate().map_err(|error| by_flag(error, ""))?;
        Ok(settings)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut plan: Vec<_> = args.settings()?.plan().take(MOST_COUNTED + 1).collect();
    let goes_on = plan.len() > MOST_COUNTED;
    plan.truncate(MOST_COUNTED);
    let report = if args.json {
        format!("{}\n", in_json(&plan, goes_on))
    } else {
        in_words(&plan, goes_on)?
    };
    io::stdout().write_all(report.as_bytes()).context("cannot write to stdout")
}

/// The least and most time slept in all, if every retry is made.
fn total(plan: &[PlannedRetry]) -> (Duration, Duration) {
    plan.last().map(|last| (last.earliest, last.latest)).unwrap_or_default()
}

fn in_json(plan: &[PlannedRetry], goes_on: bool) -> Value {
    let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
    let rows = plan.iter().zip(1..=MOST_ROWS).map(|(retry, number)| {
        json!({
            "retry": number,
            "min_ms": ms(retry.shortest),
            "max_ms": ms(retry.longest),
            "certain": retry.is_certain,
        })
    });
    let (least, most) = total(plan);
    json!({
        "retries": rows.collect::<Vec<_>>(),
        "total": (!goes_on).then(|| json!({ "retries": plan.len(), "min_ms": ms(least), "max_ms": ms(most) })),
        "truncated": plan.len() > MOST_ROWS,
    })
}

fn in_words(plan: &[PlannedRetry], goes_on: bool) -> Result<String> {
    let mut text = "retry  delay\n".to_owned();
    for (retry, number) in plan.iter().zip(1..=MOST_ROWS) {
        let doubt = if retry.is_certain { "" } else { "  (if time is left)" };
        writeln!(text, "{number:>5}  {}{doubt}", range((retry.shortest, retry.longest)))?;
    }
    if goes_on {
        writeln!(text, "  ...  more than {MOST_COUNTED} retries, so no total")?;
        return Ok(text);
    }
    if plan.len() > MOST_ROWS {
        writeln!(text, "  ...  up to retry {}", plan.len())?;
    }
    writeln!(text, "total  {}", range(total(plan)))?;
    Ok(text)
}

fn range((least, most): (Duration, Duration)) -> String {
    let show = |time: Duration| {
        let below_a_milli = Duration::from_nanos((time.subsec_nanos() % 1_000_000).into());
        humantime::format_duration(if time.as_secs() > 0 { time - below_a_milli } else { time })
    };
    if least == most {
        show(least).to_string()
    } else {
        format!("{} to {}", show(least), show(most))
    }
}
