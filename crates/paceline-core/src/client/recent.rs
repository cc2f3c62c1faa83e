//! Rates over the last few seconds, from the totals at earlier snapshots. Calls pay nothing for them.

use std::collections::VecDeque;

use crate::types::Moment;

/// Long enough to steady a rate of a few a second.
const WINDOW_SECS: f64 = 5.0;
/// With the window, this bounds the samples at about twenty.
const SAMPLE_EVERY_SECS: f64 = 0.25;
/// A shorter span is mostly noise, so a sample past the window serves until a newer one is this old.
const SHORTEST_SPAN_SECS: f64 = 1.0;

#[derive(Debug, Default)]
pub(crate) struct Recent {
    samples: VecDeque<(Moment, [u64; 2])>,
}

impl Recent {
    /// Notes `totals`, and returns the growth of each a second.
    pub fn rates(&mut self, totals: [u64; 2], now: Moment) -> [f64; 2] {
        let samples = &mut self.samples;
        let age = |sample: &(Moment, _)| now.secs_since(sample.0);
        if samples.back().is_none_or(|last| age(last) >= SAMPLE_EVERY_SECS) {
            samples.push_back((now, totals));
        }
        while age(&samples[0]) > WINDOW_SECS
            && samples.get(1).is_some_and(|next| age(next) >= SHORTEST_SPAN_SECS)
        {
            samples.pop_front();
        }
        let (span, before) = (age(&samples[0]).max(SHORTEST_SPAN_SECS), samples[0].1);
        [0, 1].map(|at| totals[at].saturating_sub(before[at]) as f64 / span)
    }
}
