//! What is usual for an upstream, so that a surge is known within a few latencies.

use crate::types::Moment;

/// Admissions that make a baseline, and that it remembers.
const LEAST: f64 = 48.0;
const MEMORY: f64 = 4096.0;
/// Concurrency within this many standard deviations of its mean is usual.
const USUAL: f64 = 2.0;
/// An excess must be by this factor, and by this many standard deviations besides.
const FACTOR: f64 = 1.2;
const SIGNIFICANT: f64 = 3.5;
/// Arrivals must exceed this many times the usual, whose own measure is rough.
const SURGE: f64 = 1.4;
/// A rise that lasts this many latencies without a backlog is the new normal.
const ACCEPTED: f64 = 20.0;

#[derive(Clone, Copy, Debug, Default)]
struct Period {
    admitted: f64,
    secs: f64,
    levels: f64,
}

#[derive(Debug, Default)]
pub(super) struct Baseline {
    usual: Period,
    /// Since concurrency was last usual.
    rise: Period,
    last: Option<Moment>,
}

impl Baseline {
    /// Gives the usual latency if arrivals have surged, and more are held than that explains.
    pub fn on_admit(&mut self, level: u64, now: Moment) -> Option<f64> {
        let (usual, rise, level) = (&mut self.usual, &mut self.rise, level as f64);
        rise.admitted += 1.0;
        rise.secs += self.last.replace(now).map_or(0.0, |last| now.secs_since(last));
        rise.levels += level;
        if usual.admitted >= LEAST && usual.secs > 0.0 {
            let (mean, rate) = (usual.levels / usual.admitted, usual.admitted / usual.secs);
            // Little's law, here and for what the present arrivals should keep in flight.
            let latency = mean / rate;
            if level > mean + USUAL * mean.sqrt() && rise.secs < ACCEPTED * latency {
                let has_surged = exceeds(rise.admitted, SURGE * rate * rise.secs);
                let is_backlog = exceeds(level, rise.admitted / rise.secs * latency);
                return (has_surged && is_backlog).then_some(latency);
            }
        }
        let kept = (MEMORY / (usual.admitted + rise.admitted)).min(1.0);
        usual.admitted = (usual.admitted + rise.admitted) * kept;
        usual.secs = (usual.secs + rise.secs) * kept;
        usual.levels = (usual.levels + rise.levels) * kept;
        *rise = Period::default();
        None
    }
}

fn exceeds(count: f64, expected: f64) -> bool {
    count > FACTOR * expected + SIGNIFICANT * (expected + 1.0).sqrt()
}
