//! The gateway's real quota logic, in front of the simulated API.

use std::time::Duration;

use paceline_core::quota::{Arrival, Attempt, Decision, Held, Quotas, Standing};
use paceline_core::{Class, Moment, Quota, Rate, Reset, SettingError, Verdict};

use crate::scenario::{Limit, Requests, Scenario};
use crate::strategy::Strategy;

pub(crate) struct Gateway {
    turns: Quotas,
    requests: Requests,
    marks_retries: bool,
    rate: f64,
    burst: f64,
}

impl Gateway {
    /// `None` if the scenario has no gateway.
    pub fn new(
        scenario: &Scenario,
        strategy: Strategy,
        seed: u64,
    ) -> Result<Option<Self>, SettingError> {
        let api = &scenario.api;
        let (Some(requests), Limit::TokenBucket { rate, burst }) = (api.turns, api.limit) else {
            return Ok(None);
        };
        let quota = Some((Rate::per_second(rate), burst as u32));
        let (per_client, total) =
            if scenario.job.clients == 1 { (quota, None) } else { (None, quota) };
        let is_sdk = matches!(strategy, Strategy::RetryAfter | Strategy::AwsAdaptive);
        let marks_retries = is_sdk && requests != Requests::Unmarked;
        let turns = Quotas::new(per_client, total, seed)?;
        Ok(Some(Self { turns, requests, marks_retries, rate, burst }))
    }

    pub fn arrive(&mut self, client: usize, call: u32, is_retry: bool, now: f64) -> Decision {
        let client = client as u64;
        let content = if self.requests == Requests::Distinct { call } else { 0 };
        let attempt = match (self.marks_retries, is_retry) {
            (false, _) => Attempt::Unknown,
            (true, false) => Attempt::First,
            (true, true) => Attempt::Retry,
        };
        let arrival = Arrival { client, request: client << 32 | u64::from(content), attempt };
        self.turns.arrive(arrival, Moment::ZERO.plus_secs(now))
    }

    pub fn resume(&mut self, held: Held, now: f64) -> Decision {
        let now = Moment::ZERO.plus_secs(now).max(held.until);
        self.turns.resume(held, now)
    }

    /// The quota that a client would read from the reply's headers.
    pub fn quota(&self, Standing { remaining, .. }: Standing) -> Quota {
        let time_for = |tokens: f64| Duration::from_secs_f64(tokens.max(0.0) / self.rate);
        Quota {
            remaining,
            limit: Some(self.burst as u64),
            reset: Some(Reset::FullAgain(time_for(self.burst - remaining as f64))),
            window: Some(time_for(self.burst)),
        }
    }

    pub fn refusal(&self, standing: Standing) -> Verdict {
        let millis = standing.reset.as_nanos().div_ceil(1_000_000).max(1);
        let wait = Duration::from_millis(millis as u64);
        let mut verdict = Verdict::new(Class::RateLimited).with_wait(wait);
        verdict.requests = Some(self.quota(standing));
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Api, Hints, Job, Limit, Load, ideal_seconds, simulate};

    /// The built-in `turns` scenario.
    fn with_turns() -> Scenario {
        let limit = Limit::TokenBucket { rate: 40.0, burst: 20.0 };
        let api = Api { limit, turns: Some(Requests::Distinct), ..Api::default() };
        Scenario { unlimited_attempts: false, ..Scenario::bulk(api, Job::new(600, 64)) }
    }

    /// The most calls lost, and the longest time over the ideal, with the SDK's three attempts.
    fn worst(scenario: &Scenario) -> (usize, f64) {
        (0..40).fold((0, 0.0), |(lost, time), seed| {
            let record = simulate(scenario, Strategy::RetryAfter, seed).unwrap();
            (lost.max(record.lost()), time.max(record.seconds() / ideal_seconds(scenario, seed)))
        })
    }

    fn variants(requests: Requests) -> impl Iterator<Item = Scenario> {
        let networks = [(0.002, 0.0), (0.002, 0.3), (0.02, 0.3)];
        let jobs = [1, 4].map(|clients| Job {
            clients,
            load: Load::Callers(64 / clients),
            ..Job::new(600, 0)
        });
        jobs.into_iter().flat_map(move |job| {
            networks.map(|(round_trip, latency_spread)| {
                let mut scenario = Scenario { job: job.clone(), ..with_turns() };
                scenario.api.turns = Some(requests);
                (scenario.api.round_trip, scenario.api.latency_spread) =
                    (round_trip, latency_spread);
                scenario
            })
        })
    }

    #[test]
    fn one_wait_for_all_loses_a_large_part_of_the_job() {
        let mut scenario = with_turns();
        (scenario.api.turns, scenario.api.hints) = (None, Hints::RetryAfter);
        assert!(simulate(&scenario, Strategy::RetryAfter, 0).unwrap().lost() > 100);
    }

    #[test]
    fn with_turns_an_sdk_finishes_the_job_in_time() {
        for scenario in [Requests::Distinct, Requests::Identical].into_iter().flat_map(variants) {
            let (lost, time) = worst(&scenario);
            assert!(lost == 0 && time <= 1.02, "lost {lost} in {time}x: {scenario:?}");
        }
    }

    #[test]
    fn requests_that_cannot_be_told_apart_still_mostly_pass() {
        for scenario in variants(Requests::Unmarked) {
            let (lost, time) = worst(&scenario);
            // The longer the trip, the more likely a new request takes a returner's turn.
            let most = if scenario.api.round_trip < 0.01 { 24 } else { 110 };
            assert!(lost <= most && time <= 1.02, "lost {lost} in {time}x: {scenario:?}");
        }
    }

    #[test]
    fn a_line_is_refused_only_before_its_first_reply() {
        for (callers, seed) in [64, 200].into_iter().flat_map(|n| (0..10).map(move |s| (n, s))) {
            let mut scenario = with_turns();
            scenario.job.load = Load::Callers(callers);
            let record = simulate(&scenario, Strategy::Paceline, seed).unwrap();
            assert_eq!(record.lost(), 0);
            assert!(record.refused() <= callers as usize - 20, "{callers} callers, seed {seed}");
        }
    }
}
