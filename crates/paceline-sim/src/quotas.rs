//! The families of quota scenarios, each drawn at random from a seed.

use fastrand::Rng;

use crate::scenario::{Api, Change, Hints, Job, Limit, Load, Scenario};

/// A kind of quota scenario.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// Its name in reports.
    pub name: &'static str,
    draw: fn(&mut Draw) -> Scenario,
}

impl Family {
    /// Every family.
    pub const ALL: &[Self] = &[
        Self { name: "bucket-slow", draw: |draw| draw.bucket(1.0 / 6.0, 2.0) },
        Self { name: "bucket", draw: |draw| draw.bucket(2.0, 200.0) },
        Self { name: "bucket-fast", draw: |draw| draw.bucket(200.0, 5000.0) },
        Self { name: "4-lines", draw: |draw| draw.shared(4) },
        Self { name: "50-lines", draw: |draw| draw.shared(50) },
        Self { name: "fixed-1s", draw: |draw| draw.fixed(1.0) },
        Self { name: "fixed-60s", draw: |draw| draw.fixed(60.0) },
        Self { name: "sliding-1s", draw: |draw| draw.sliding(1.0) },
        Self { name: "sliding-60s", draw: |draw| draw.sliding(60.0) },
        Self { name: "4-lines-window", draw: Draw::shared_window },
        Self { name: "concurrency", draw: Draw::concurrency },
        Self { name: "charged", draw: Draw::charged },
        Self { name: "drop-and-rise", draw: Draw::drop_and_rise },
        Self { name: "drop", draw: Draw::drop },
        Self { name: "neighbour", draw: Draw::neighbour },
        Self { name: "slow-replies", draw: Draw::slow_replies },
        Self { name: "idle", draw: Draw::idle },
    ];

    /// One member of the family. The hints change nothing else about it.
    pub fn draw(&self, hints: Hints, seed: u64) -> Scenario {
        let salt =
            self.name.bytes().fold(0u64, |salt, byte| salt.wrapping_mul(131) + u64::from(byte));
        let mut scenario = (self.draw)(&mut Draw(Rng::with_seed(seed ^ salt.rotate_left(24))));
        scenario.api.hints = hints;
        scenario
    }
}

#[derive(Debug)]
struct Draw(Rng);

impl Draw {
    /// Even on a logarithmic scale.
    fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.0.f64())
    }

    /// A job whose callers could use several times `rate`, and that is several times `at_once`.
    fn job(&mut self, limit: Limit, rate: f64, at_once: f64, latency: f64) -> Scenario {
        let round_trip = self.between(0.001, 0.05).min(latency);
        let api = Api {
            limit,
            latency,
            latency_spread: self.0.f64() * 0.5,
            round_trip,
            ..Api::default()
        };
        let callers =
            self.between(8.0, 128.0).max(rate * (latency + round_trip) * self.between(2.0, 6.0));
        let calls = (rate * self.between(15.0, 60.0)).max(at_once * self.between(4.0, 12.0));
        let calls = calls.max(callers * 4.0).max(self.between(300.0, 1000.0));
        Scenario::bulk(api, Job::new(calls as u32, callers as u32))
    }

    fn latency(&mut self, rate: f64) -> f64 {
        self.between(0.005, (500.0 / rate).min(2.0))
    }

    fn bucket(&mut self, least: f64, most: f64) -> Scenario {
        let rate = self.between(least, most);
        let latency = self.latency(rate);
        self.bucket_of(rate, latency)
    }

    fn bucket_of(&mut self, rate: f64, latency: f64) -> Scenario {
        let burst =
            (rate * self.between(0.1, if rate < 2.0 { 60.0 } else { 5.0 })).round().max(1.0);
        self.job(Limit::TokenBucket { rate, burst }, rate, burst, latency)
    }

    fn shared(&mut self, clients: u32) -> Scenario {
        split(self.bucket(5.0, 1000.0), clients)
    }

    fn window_size(&mut self, window: f64) -> (f64, f64) {
        let count = self.between(10.0, if window > 1.0 { 5000.0 } else { 1000.0 }).round();
        (count, self.latency(count / window))
    }

    fn fixed(&mut self, window: f64) -> Scenario {
        let ((count, latency), phase) = (self.window_size(window), self.0.f64());
        self.job(Limit::FixedWindow { count, window, phase }, count / window, count, latency)
    }

    fn sliding(&mut self, window: f64) -> Scenario {
        let (count, latency) = self.window_size(window);
        self.job(Limit::SlidingWindow { count, window }, count / window, count, latency)
    }

    fn shared_window(&mut self) -> Scenario {
        let window = if self.0.bool() { 1.0 } else { 60.0 };
        split(if self.0.bool() { self.fixed(window) } else { self.sliding(window) }, 4)
    }

    fn concurrency(&mut self) -> Scenario {
        let (slots, latency) = (self.between(2.0, 50.0).round(), self.between(0.05, 10.0));
        self.job(Limit::Concurrency(slots), slots / latency, slots, latency)
    }

    fn charged(&mut self) -> Scenario {
        let mut scenario = self.bucket(2.0, 200.0);
        scenario.api.charges_refusals = true;
        scenario
    }

    fn drop_and_rise(&mut self) -> Scenario {
        let (rate, phase) = (self.between(10.0, 200.0), self.between(20.0, 60.0));
        let latency = self.latency(rate).min(0.5);
        let mut scenario = self.bucket_of(rate, latency);
        scenario.api.changes =
            vec![Change { at: phase, factor: 0.2 }, Change { at: 2.0 * phase, factor: 10.0 }];
        scenario.job.calls = (rate * phase * 3.2) as u32;
        scenario
    }

    fn drop(&mut self) -> Scenario {
        let mut scenario = self.drop_and_rise();
        scenario.api.changes.truncate(1);
        scenario.job.calls /= 2;
        scenario
    }

    fn neighbour(&mut self) -> Scenario {
        let rate = self.between(5.0, 200.0);
        let latency = self.latency(rate);
        let mut scenario = self.bucket_of(rate, latency);
        scenario.api.neighbour = rate * self.between(0.2, 0.7);
        scenario
    }

    fn slow_replies(&mut self) -> Scenario {
        let (rate, latency) = (self.between(0.5, 20.0), self.between(2.0, 30.0));
        self.bucket_of(rate, latency)
    }

    fn idle(&mut self) -> Scenario {
        let mut scenario = self.bucket(2.0, 200.0);
        scenario.job.idle = Some(self.between(5.0, 600.0));
        scenario
    }
}

/// Spreads the callers over uncoordinated clients, with enough calls for each to have a share.
fn split(mut scenario: Scenario, clients: u32) -> Scenario {
    let job = &mut scenario.job;
    if let Load::Callers(callers) = &mut job.load {
        *callers = callers.div_ceil(clients).max(2);
    }
    job.clients = clients;
    job.calls = job.calls.max(clients * 100);
    scenario
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Strategy, simulate};

    #[test]
    fn no_line_takes_every_token_of_a_tiny_reported_bucket() {
        let limit = Limit::TokenBucket { rate: 3.0, burst: 1.0 };
        let api = Api { limit, hints: Hints::Quota, ..Api::default() };
        let scenario = Scenario::bulk(api, Job { clients: 50, ..Job::new(5000, 3) });
        for seed in 0..40 {
            assert_eq!(simulate(&scenario, Strategy::Paceline, seed).unwrap().lost(), 0, "{seed}");
        }
    }

    #[test]
    fn refusals_that_slowing_down_cannot_cure_lose_no_call() {
        let limit = Limit::SlidingWindow { count: 1.0, window: 1.0 };
        let api = Api { limit, charges_refusals: true, neighbour: 0.9, ..Api::default() };
        let scenario = Scenario::bulk(api, Job::new(600, 64));
        for seed in 0..8 {
            assert_eq!(simulate(&scenario, Strategy::Paceline, seed).unwrap().lost(), 0, "{seed}");
        }
    }

    #[test]
    fn no_line_is_crowded_out_of_a_small_shared_window() {
        let family = Family::ALL.iter().find(|family| family.name == "4-lines-window").unwrap();
        for hints in [Hints::None, Hints::RetryAfter, Hints::RoundedQuota, Hints::Quota] {
            for seed in [42, 45, 53, 56, 76, 98, 102] {
                let record = simulate(&family.draw(hints, seed), Strategy::Paceline, seed).unwrap();
                assert_eq!(record.lost(), 0, "{hints:?}, seed {seed}");
            }
        }
    }
}
