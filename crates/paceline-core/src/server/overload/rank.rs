//! Whether one group's values are smaller than another's, whatever their distribution.
//!
//! This is the log-rank test, as a likelihood ratio. Going up through the values, it bets each time
//! that the next belongs to the first group.

/// The odds of those bets, for a slight, a plain and a total difference.
const ODDS: [f64; 3] = [2.0, 8.0, 64.0];

#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    pub size: f64,
    /// False if the true value is larger still, as for a request that still waits.
    pub is_final: bool,
    pub is_first: bool,
}

impl Value {
    /// Ties count against the first group.
    pub fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.size.total_cmp(&other.size).then(self.is_first.cmp(&other.is_first))
    }
}

/// The logarithm of the ratio: positive if the first group is smaller, negative if it is not.
pub(super) fn lead(values: impl Iterator<Item = Value>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(Value::order);
    lead_of_sorted(values.iter().copied())
}

pub(super) fn lead_of_sorted(values: impl Iterator<Item = Value> + Clone) -> f64 {
    let count = |(first, all), value: Value| (first + f64::from(value.is_first), all + 1.0);
    let (mut first, mut all) = values.clone().fold((0.0, 0.0), count);
    let (mut ratios, mut peak) = ([1.0; ODDS.len()], 0.0_f64);
    for value in values {
        for (ratio, odds) in ratios.iter_mut().zip(ODDS).filter(|_| value.is_final) {
            *ratio *= if value.is_first { odds } else { 1.0 } * all / (all + (odds - 1.0) * first);
            peak = peak.max(*ratio);
        }
        first -= f64::from(value.is_first);
        all -= 1.0;
    }
    // Long waits have lived through both groups' conditions, and only blur a difference.
    let last = ratios.into_iter().fold(0.0, f64::max);
    if last > 1.0 { peak.ln() } else { last.ln() }
}
