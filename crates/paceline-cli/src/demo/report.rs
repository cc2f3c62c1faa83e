//! What the demo says, in words or JSON.

use std::fmt;

use console::style;
use serde_json::{Value, json};

use super::api::{BURST, LATENCY, RATE_PER_SECOND, RequestCounts, ideal_time};
use super::job::{BACKOFF_ATTEMPTS, BACKOFF_BASE, CALLERS};

pub fn introduction(calls: u32) -> String {
    format!(
        "{CALLERS} callers make {calls} calls to a built-in API that allows {RATE_PER_SECOND} a \
         second (burst {BURST})\n\
         and answers the rest with a bare 429. Neither run is told the limit.\n"
    )
}

/// The figures of one run.
pub struct Measured {
    lost: u32,
    sent: u32,
    refused: u32,
    seconds: f64,
    waste: f64,
}

impl Measured {
    pub fn new(lost: u32, counts: &RequestCounts, calls: u32) -> Self {
        // A run that gave up on calls had less to do, so its time is held against that.
        let slowdown = counts.time.div_duration_f64(ideal_time(calls - lost)) - 1.0;
        Self {
            lost,
            sent: counts.sent,
            refused: counts.refused,
            seconds: counts.time.as_secs_f64(),
            waste: slowdown + f64::from(counts.refused) / f64::from(calls),
        }
    }

    fn to_json(&self) -> Value {
        let Self { lost, sent, refused, seconds, waste } = self;
        json!({ "lost": lost, "sent": sent, "refused": refused, "seconds": seconds, "waste": waste })
    }

    fn column(&self, heading: &str) -> [String; 6] {
        [
            heading.to_owned(),
            self.lost.to_string(),
            self.sent.to_string(),
            self.refused.to_string(),
            format!("{:.1}", self.seconds),
            format!("{:.2}", self.waste),
        ]
    }
}

/// Both runs, side by side.
pub struct Report {
    pub calls: u32,
    pub backoff: Measured,
    pub paceline: Measured,
}

impl Report {
    pub fn to_json(&self) -> Value {
        json!({
            "calls": self.calls,
            "callers": CALLERS,
            "api": { "rate": RATE_PER_SECOND, "burst": BURST, "latency_ms": LATENCY.as_millis() },
            "ideal_seconds": ideal_time(self.calls).as_secs_f64(),
            "backoff": self.backoff.to_json(),
            "paceline": self.paceline.to_json(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = ["", "calls lost", "requests sent", "refused (429)", "seconds", "waste"];
        let backoff = self.backoff.column("plain backoff");
        let paceline = self.paceline.column("paceline");
        let ideal_run =
            RequestCounts { sent: self.calls, refused: 0, time: ideal_time(self.calls) };
        let ideal = Measured::new(0, &ideal_run, self.calls).column("ideal");

        writeln!(f)?;
        for (row, label) in labels.iter().enumerate() {
            writeln!(
                f,
                "  {label:13} {:>15} {:>12} {:>10}",
                style(&backoff[row]).yellow(),
                style(&paceline[row]).green().bold(),
                style(&ideal[row]).dim(),
            )?;
        }
        if self.backoff.lost > 0 {
            let done = self.calls - self.backoff.lost;
            writeln!(f, "\nBackoff's seconds cover only {done} calls: it gave up on the rest.")?;
        }
        writeln!(
            f,
            "\n\
             With backoff, each call guesses alone how long to sleep ({BACKOFF_ATTEMPTS} attempts, \
             doubling\n\
             from {BACKOFF_BASE:?}, full jitter). With paceline, all calls wait in one line that\n\
             learns the allowed pace. Waste is the share of time over the ideal for the\n\
             calls that got through, plus refusals per call.\n\
             \n\
             Try it on your own job: {}",
            style("paceline run -- python job.py").bold(),
        )
    }
}
