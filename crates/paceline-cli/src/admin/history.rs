//! Recent figures, for the dashboard's charts.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{Figures, Summary};

pub const INTERVAL: Duration = Duration::from_secs(1);
/// Five minutes of them.
pub const SAMPLES: usize = 300;
/// Upstreams in one sample, besides their total.
const CHARTED_UPSTREAMS: usize = 16;
/// Names come from outside, and each sample holds its own.
const LONGEST_NAME: usize = 100;

#[derive(Default)]
pub struct History(VecDeque<Sample>);

#[derive(Clone, Serialize)]
pub struct Sample {
    /// Seconds since 1970.
    at: f64,
    total: Figures,
    upstreams: Vec<(String, Figures)>,
}

/// Seconds since 1970, by a clock that is never set back.
pub fn now() -> f64 {
    static START: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (Timestamp::now(), Instant::now()));
    // Whole milliseconds come back from any JSON reader as they were sent.
    (START.0.as_millisecond() + START.1.elapsed().as_millis() as i64) as f64 / 1e3
}

impl History {
    pub fn note(&mut self, at: f64, summary: &Summary) {
        let upstreams = summary.foremost(CHARTED_UPSTREAMS).into_iter().map(|row| {
            let side = if row.figures.gateways > 0 { " (gateway)" } else { "" };
            (format!("{:.LONGEST_NAME$}{side}", row.name), row.figures)
        });
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(Sample { at, total: summary.total, upstreams: upstreams.collect() });
    }

    pub fn after(&self, time: f64) -> Vec<Sample> {
        self.0.iter().filter(|sample| sample.at > time).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_samples_are_kept() {
        let mut history = History::default();
        (1..=1000).for_each(|at| history.note(f64::from(at), &Summary::of(&[])));
        assert_eq!((history.after(0.0).len(), history.after(0.0)[0].at), (SAMPLES, 701.0));
        assert_eq!(history.after(998.0).len(), 2);
    }
}
