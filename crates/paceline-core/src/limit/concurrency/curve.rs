//! Where latency starts to rise with the number in flight.
//!
//! Latency is taken to be flat up to a knee, and from there to grow at least in step with the
//! level. Rounds that are all flat put the knee above them, and rounds that all rise put it below.

use std::collections::VecDeque;
use std::f64::consts::LN_2;

use super::tuning::{CARRY_OVER, SURPRISE};
use super::{FEW, MANY};

/// Rounds remembered. Once those under the knee are gone, the limit comes down to look again.
const MEMORY: usize = 48;

/// One round's means, and the relative error of its latency.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub level: f64,
    pub latency: f64,
    pub error: f64,
}

#[derive(Debug, Default)]
pub(super) struct Curve {
    /// The logarithms of level and latency, and a weight.
    points: VecDeque<[f64; 3]>,
    /// That of the best knee.
    misfit: f64,
    /// How far the latest points have raised it beyond what chance does.
    surprise: f64,
}

impl Curve {
    /// Returns whether the upstream seems to have changed, in which case only this point is kept.
    pub fn add(&mut self, point: Point) -> bool {
        if self.points.len() == MEMORY {
            self.points.pop_front();
        }
        // A round bears traces of the level before it, and a first one of a pile or a change.
        let jump = self.points.back().map_or(LN_2, |last| (point.level.ln() - last[0]).abs());
        let error = point.error.max(jump * CARRY_OVER);
        self.points.push_back([point.level.ln(), point.latency.ln(), error.powi(-2)]);
        let best = self.candidates().map(|(knee, _)| self.misfit(knee)).fold(f64::MAX, f64::min);
        self.surprise = (self.surprise + best - self.misfit - SURPRISE).max(0.0);
        self.misfit = best;
        let has_changed = self.surprise > SURPRISE.powi(2) && self.points.len() > 1;
        if has_changed {
            *self = Self::default();
            self.add(point);
        }
        has_changed
    }

    /// The level under which the knee lies, with a chance of `odds`.
    pub fn knee(&self, odds: f64) -> f64 {
        let weigh = |(knee, prior)| (knee, prior * ((self.misfit - self.misfit(knee)) / 2.0).exp());
        let chances: Vec<(f64, f64)> = self.candidates().map(weigh).collect();
        let mut left = odds * chances.iter().map(|(_, chance)| chance).sum::<f64>();
        let found = chances.iter().find(|(_, chance)| {
            left -= chance;
            left <= 0.0
        });
        found.map_or(1.0, |(knee, _)| knee.exp())
    }

    /// The logarithms of knees around the latest level, with their prior chances: a normal
    /// distribution, one doubling wide. They stand closest near that level, in steps of squares.
    fn candidates(&self) -> impl Iterator<Item = (f64, f64)> {
        let here = self.points.back().map_or(0.0, |point| point[0]);
        (0..2 * MANY as u32).map(move |index| {
            let root = (f64::from(index) + 0.5) / MANY - 1.0;
            let doublings = root * root.abs() * FEW.log2();
            (here + doublings * LN_2, root.abs() * (-doublings.powi(2) / 2.0).exp())
        })
    }

    /// The weighted squares that are left by the best curve with this knee.
    fn misfit(&self, knee: f64) -> f64 {
        let [mut n, mut x, mut y, mut xx, mut xy, mut yy] = [0.0; 6];
        for &[level, latency, weight] in &self.points {
            let excess = (level - knee).max(0.0);
            n += weight;
            x += weight * excess;
            y += weight * latency;
            xx += weight * excess * excess;
            xy += weight * excess * latency;
            yy += weight * latency * latency;
        }
        let (xx, xy, yy) = (xx - x * x / n, xy - x * y / n, yy - y * y / n);
        let slope = if xx > 0.0 { (xy / xx).max(1.0) } else { 1.0 };
        yy - 2.0 * slope * xy + slope * slope * xx
    }
}
