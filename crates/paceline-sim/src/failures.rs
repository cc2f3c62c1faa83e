//! The failure scenarios and their targets, with parameters drawn from a seed.

use std::time::Duration;

use fastrand::Rng;
use paceline_core::{Class, Profile};

use crate::engine::simulate_until;
use crate::{Api, Job, Limit, Load, Period, Record, Scenario, Strategy};

/// A pace is back once this share of it is.
const BACK: f64 = 0.9;
/// The spans from that moment over which it must hold, so that one burst does not count.
const SPANS_SECS: [f64; 6] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0];
/// How long a run goes on after its outage or stall: the longest target, then the longest span.
const AFTERMATH_SECS: f64 = 60.0;
/// More calls than a run that is stopped by the clock can use.
const ENDLESS: u32 = u32::MAX;
/// Two runs of one jittered strategy differ by up to this factor.
const JITTER_NOISE: f64 = 1.05;

/// One measurement beside its target.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The scenario and profile.
    pub name: String,
    /// What was measured.
    pub figure: String,
    /// What is wanted.
    pub target: String,
    /// Whether the figure meets the target.
    pub is_met: bool,
}

/// Runs every failure scenario under both profiles. The same seed gives the same rows.
pub fn run(seed: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for profile in [Profile::Standard, Profile::Bulk] {
        let mut trial = Trial { profile, rng: Rng::with_seed(seed), seed };
        for lasts in [6.0, 60.0, 300.0] {
            for callers in [1, 64] {
                for (has_quota, is_slow) in
                    [(false, false), (false, true), (true, false), (true, true)]
                {
                    rows.push(trial.outage(lasts, callers, has_quota, is_slow));
                }
            }
        }
        rows.push(trial.metastable());
        rows.extend([1, 64, 256].map(|callers| trial.random_failures(callers)));
        rows.extend([1, 64].map(|callers| trial.bad_calls(callers)));
        rows.push(trial.slowing_server());
    }
    rows
}

struct Trial {
    profile: Profile,
    rng: Rng,
    seed: u64,
}

impl Trial {
    fn outage(&mut self, lasts: f64, callers: u32, has_quota: bool, is_slow: bool) -> Row {
        let mut api = if is_slow { self.api(1.0, 2.0) } else { self.api(0.05, 0.3) };
        let mut pace = f64::from(callers) / (api.latency + api.round_trip);
        if has_quota {
            pace *= self.between(0.5, 0.8);
            let burst = (pace * self.between(0.2, 1.0)).max(2.0).round();
            api.limit = Limit::TokenBucket { rate: pace, burst };
        }
        let outage = Period { at: self.between(30.0, 40.0), lasts };
        api.outage = Some(outage);
        let latency = api.latency;
        // A bulk job runs to its end, so that a call left waiting for ever counts as lost.
        let is_bulk = self.profile == Profile::Bulk;
        let (calls, until) = match is_bulk {
            true => ((pace * (outage.at + AFTERMATH_SECS)) as u32, f64::INFINITY),
            false => (ENDLESS, outage.end() + AFTERMATH_SECS),
        };
        let scenario = self.scenario(api, Job::new(calls, callers));
        let record = self.play(&scenario, Strategy::Paceline, until);

        let sent = sorted(record.requests.iter().map(|request| request.at));
        let accepted = record.requests.iter().filter(|request| request.class == Class::Success);
        let accepted = sorted(accepted.map(|request| request.at));
        let normal = |times: &[f64]| rate(times, outage.at / 3.0, outage.at);
        let back = back_after(&accepted, outage.end(), normal(&accepted).min(pace));
        let allowed = (2.0 + lasts / 4.0).min(20.0);
        let quota = if has_quota { "a quota" } else { "no quota" };
        let mut row = self.row(
            &format!("{lasts} s outage, {}, {quota}, {latency:.2} s replies", crowd(callers)),
            format!("pace {}", describe(back)),
            &format!("pace back in {allowed} s"),
            back <= allowed,
        );
        if callers > 1 {
            // A breaker that never opened is answerable for the whole outage.
            let opened = record.breaker_opened.unwrap_or(outage.at);
            let load = rate(&sent, opened.next_up(), outage.end()) / normal(&sent);
            row.also(format!("{:.1}% of load sent", load * 100.0), "under 5% sent", load < 0.05);
        }
        if is_bulk {
            row.also(format!("{} lost", record.lost()), "none lost", record.lost() == 0);
        }
        row
    }

    fn metastable(&mut self) -> Row {
        let (capacity, arrivals) = (300.0, 280.0);
        let workers = self.rng.u32(3..=60);
        let latency = f64::from(workers) / capacity;
        let stall = Period { at: self.between(10.0, 20.0), lasts: 10.0 };
        let api = Api { workers: Some(workers), stall: Some(stall), ..self.api(latency, latency) };
        let job = Job { load: Load::Arrivals(arrivals), ..Job::new(ENDLESS, 0) };
        let mut scenario = self.scenario(api, job);
        scenario.policy.attempt_timeout = Some(Duration::from_secs(1));
        let [ours, plain] = [Strategy::Paceline, Strategy::Fixed].map(|strategy| {
            let record = self.play(&scenario, strategy, stall.end() + AFTERMATH_SECS);
            back_after(&successes(&record), stall.end(), arrivals)
        });
        self.row(
            "metastable overload",
            format!("goodput {}; with plain retries {}", describe(ours), describe(plain)),
            "back in 15 s; with plain retries never",
            ours <= 15.0 && plain.is_infinite(),
        )
    }

    fn random_failures(&mut self, callers: u32) -> Row {
        let api = Api { failing_attempts: 0.1, ..self.api(0.01, 2.0) };
        let scenario = self.scenario(api, Job::new(20_000, callers));
        let record = self.play(&scenario, Strategy::Paceline, f64::INFINITY);
        let lost = record.lost() as f64 / f64::from(record.calls);
        let breaker = if record.breaker_opened.is_some() { "opened" } else { "closed" };
        let pacing = if record.was_limited { "paced" } else { "not paced" };
        self.row(
            &format!("10% of attempts fail, {}", crowd(callers)),
            format!("breaker {breaker}, {pacing}, {:.3}% lost", lost * 100.0),
            "breaker closed, not paced, under 0.1% lost",
            record.breaker_opened.is_none() && !record.was_limited && lost < 0.001,
        )
    }

    fn bad_calls(&mut self, callers: u32) -> Row {
        let api = Api { failing_calls: 0.05, ..self.api(0.01, 2.0) };
        let scenario = self.scenario(api, Job::new(30_000, callers));
        let [ours, plain] = [Strategy::Paceline, Strategy::FullJitter]
            .map(|strategy| self.play(&scenario, strategy, f64::INFINITY));
        // Plain backoff loses exactly the bad calls.
        let others_lost = ours.lost().saturating_sub(plain.lost());
        let done = |record| successes(record).last().copied().unwrap_or(f64::INFINITY);
        let time = done(&ours) / done(&plain);
        self.row(
            &format!("5% of calls always fail, {}", crowd(callers)),
            format!("{others_lost} others lost, {time:.2}x the time of plain backoff"),
            "none lost, the same time (within 5%, for jitter)",
            others_lost == 0 && time <= JITTER_NOISE,
        )
    }

    fn slowing_server(&mut self) -> Row {
        let workers = self.between(4.0, 32.0).round();
        let api = Api { workers: Some(workers as u32), ..self.api(0.05, 1.0) };
        let timeout = api.latency * self.between(3.0, 10.0);
        let callers = (workers * timeout / api.latency * self.between(1.5, 4.0)) as u32;
        let mut scenario = self.scenario(api, Job::new(ENDLESS, callers));
        scenario.policy.attempt_timeout = Some(Duration::from_secs_f64(timeout));
        // The whole run counts, with the first collapse.
        let until = 100.0 * timeout;
        let ours = self.play(&scenario, Strategy::Paceline, until);
        let limits = std::iter::successors(Some(2), |limit| Some(limit * 3 / 2));
        let best = limits.take_while(|&limit| limit <= callers).map(|limit| {
            scenario.policy.max_concurrency = Some(limit);
            self.play(&scenario, Strategy::Paceline, until).goodput(0.0, until)
        });
        let share = ours.goodput(0.0, until) / best.fold(0.0, f64::max);
        self.row(
            &format!("server slows under load, {}, {timeout:.1} s timeout", crowd(callers)),
            format!("{:.1}% of the best fixed limit's goodput", share * 100.0),
            "a limit is learned, at least 90%",
            ours.was_limited && share >= 0.9,
        )
    }

    /// Even on a logarithmic scale.
    fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.rng.f64())
    }

    fn api(&mut self, least_latency: f64, most_latency: f64) -> Api {
        Api {
            latency: self.between(least_latency, most_latency),
            latency_spread: self.between(0.1, 0.5),
            round_trip: self.between(0.001, 0.03),
            ..Api::default()
        }
    }

    fn scenario(&self, api: Api, job: Job) -> Scenario {
        let mut scenario = Scenario { unlimited_attempts: false, ..Scenario::bulk(api, job) };
        scenario.policy.profile = self.profile;
        scenario
    }

    fn play(&self, scenario: &Scenario, strategy: Strategy, until: f64) -> Record {
        simulate_until(scenario, strategy, self.seed, until).expect("built-in policies are valid")
    }

    fn row(&self, name: &str, figure: String, target: &str, is_met: bool) -> Row {
        let profile = if self.profile == Profile::Bulk { "bulk" } else { "standard" };
        Row { name: format!("{profile}: {name}"), figure, target: target.to_owned(), is_met }
    }
}

impl Row {
    fn also(&mut self, figure: String, target: &str, is_met: bool) {
        self.figure = format!("{}, {figure}", self.figure);
        self.target = format!("{}, {target}", self.target);
        self.is_met &= is_met;
    }
}

fn crowd(callers: u32) -> String {
    if callers == 1 { "1 caller".to_owned() } else { format!("{callers} callers") }
}

fn describe(back: f64) -> String {
    if back.is_finite() { format!("back in {back:.1} s") } else { "never back".to_owned() }
}

fn sorted(times: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut times: Vec<_> = times.collect();
    times.sort_by(f64::total_cmp);
    times
}

fn successes(record: &Record) -> Vec<f64> {
    record.endings.iter().filter(|ending| ending.succeeded).map(|ending| ending.at).collect()
}

fn count(times: &[f64], from: f64, to: f64) -> f64 {
    times.partition_point(|&at| at < to) as f64 - times.partition_point(|&at| at < from) as f64
}

fn rate(times: &[f64], from: f64, to: f64) -> f64 {
    count(times, from, to) / (to - from)
}

/// Seconds from `end` to the first of `times` from which they keep up with `pace`.
fn back_after(times: &[f64], end: f64, pace: f64) -> f64 {
    let keeps_up = |from: f64| {
        SPANS_SECS
            .iter()
            .all(|span| count(times, from, from + span) >= (BACK * pace * span).floor())
    };
    times.iter().find(|&&at| at >= end && keeps_up(at)).map_or(f64::INFINITY, |at| at - end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_not_a_recovery() {
        let burst = std::iter::repeat_n(1.0, 30);
        let steady = (100..600).map(|tick| f64::from(tick) / 10.0);
        assert_eq!(back_after(&sorted(burst.clone()), 0.0, 10.0), f64::INFINITY);
        assert_eq!(back_after(&sorted(burst.chain(steady)), 0.0, 10.0), 10.0);
    }

    /// `FAILURE_SEEDS=100..200` tries other seeds.
    #[test]
    fn every_target_is_met() {
        let seeds = std::env::var("FAILURE_SEEDS").unwrap_or("0..6".to_owned());
        let (from, to) = seeds.split_once("..").unwrap();
        let mut missed = Vec::new();
        for seed in from.parse().unwrap()..to.parse().unwrap() {
            let rows = run(seed);
            assert_eq!(rows.len(), 62);
            let misses = rows.iter().filter(|row| !row.is_met);
            missed.extend(misses.map(|row| format!("seed {seed}, {}: {}", row.name, row.figure)));
        }
        assert!(missed.is_empty(), "\n{}", missed.join("\n"));
    }
}
