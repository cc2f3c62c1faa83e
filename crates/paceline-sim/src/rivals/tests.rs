use std::time::Duration;

use super::*;
use crate::{Api, Job, Limit, Record, Scenario, ideal_seconds, simulate};

fn rival(strategy: Strategy, is_unlimited: bool) -> RefCell<Rival> {
    RefCell::new(Rival::new(strategy, is_unlimited, 0.0, 1))
}

fn refusal(hint: Option<u64>) -> Verdict {
    let mut verdict = Verdict::new(Class::RateLimited);
    verdict.wait = hint.map(Duration::from_secs);
    verdict
}

/// The delays of one call that keeps getting `verdict`, up to ten.
fn delays(rival: &RefCell<Rival>, verdict: Verdict) -> Vec<f64> {
    let mut call = RivalCall::new(rival);
    std::iter::from_fn(|| call.report(0.0, &verdict).then_some(call.last_delay)).take(10).collect()
}

#[test]
fn plain_schedules_are_constant_or_double_to_the_cap() {
    assert_eq!(delays(&rival(Strategy::Fixed, false), refusal(Some(9))), [1.0; 4]);
    let doubling = delays(&rival(Strategy::Exponential, true), refusal(None));
    assert_eq!(doubling[..8], [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
}

#[test]
fn jittered_schedules_fill_their_ranges() {
    let (full, decorrelated) =
        (rival(Strategy::FullJitter, true), rival(Strategy::Decorrelated, true));
    let mean = |rival, retry: usize| {
        (0..2000).map(|_| delays(rival, refusal(None))[retry]).sum::<f64>() / 2000.0
    };
    assert!((mean(&full, 3) - 4.0).abs() < 0.2);
    assert!((mean(&full, 9) - 30.0).abs() < 1.5);
    assert!((mean(&decorrelated, 0) - 2.0).abs() < 0.1);
    assert!((mean(&decorrelated, 1) - 3.5).abs() < 0.2);
}

#[test]
fn the_sdk_obeys_hints_up_to_two_minutes_and_else_backs_off() {
    let sdk = rival(Strategy::RetryAfter, false);
    assert_eq!(delays(&sdk, refusal(Some(120))), [120.0; 2]);
    assert!(delays(&sdk, refusal(Some(121))).is_empty());
    let own = delays(&rival(Strategy::RetryAfter, true), refusal(Some(0)));
    for (delay, most) in own.into_iter().zip([0.5, 1.0, 2.0, 4.0, 8.0, 8.0]) {
        assert!((most * 0.75..=most).contains(&delay));
    }
}

#[test]
fn grpc_stops_retrying_at_half_its_tokens_until_successes_refill_them() {
    let grpc = rival(Strategy::GrpcBudget, false);
    assert_eq!(delays(&grpc, refusal(Some(3))), [3.0; 4]);
    assert!(delays(&grpc, refusal(None)).is_empty());
    for _ in 0..25 {
        RivalCall::new(&grpc).report(0.0, &Class::Success.into());
    }
    assert_eq!(delays(&grpc, refusal(None)).len(), 1);
}

#[test]
fn google_rejects_locally_beyond_twice_the_accepts_for_two_minutes() {
    let google = rival(Strategy::GoogleThrottle, false);
    for request in 0..400 {
        let class = if request < 100 { Class::Success } else { Class::RateLimited };
        RivalCall::new(&google).report(0.0, &class.into());
    }
    let rejected = |now| (0..1000).filter(|_| google.borrow_mut().google_rejects(now)).count();
    assert!((450..550).contains(&rejected(119.0)));
    assert_eq!(rejected(121.0), 0);
}

#[test]
fn aws_cuts_to_seven_tenths_of_the_measured_rate() {
    let mut aws = aws::Adaptive::new(0.0);
    (0..1000).for_each(|tick| aws.on_reply(f64::from(tick) / 100.0, Class::Success, 0.0));
    aws.on_reply(10.0, Class::RateLimited, 0.0);
    let mut place = None;
    let mut drain = |now| {
        (0..1000)
            .take_while(|_| matches!(aws.acquire(&mut place, now, Waker::noop()), Turn::Send))
            .count()
    };
    drain(10.0);
    assert!((34..=36).contains(&drain(10.5)));
}

#[test]
fn the_aws_quota_funds_a_hundred_throttles_or_fifty_failures() {
    for (class, retries) in [(Class::RateLimited, 100), (Class::Overloaded, 50)] {
        let mut aws = aws::Adaptive::new(0.0);
        assert_eq!(std::iter::from_fn(|| aws.charge_retry(class)).count(), retries);
    }
}

fn main_job() -> Scenario {
    let api = Api { limit: Limit::TokenBucket { rate: 40.0, burst: 20.0 }, ..Api::default() };
    Scenario::bulk(api, Job { clients: 4, ..Job::new(600, 16) })
}

#[test]
fn the_main_job_ideally_takes_14_6_seconds() {
    assert!((ideal_seconds(&main_job(), 0) - 14.6).abs() < 0.01);
}

#[test]
fn the_seed_decides_the_record() {
    for strategy in Strategy::RIVALS.into_iter().chain([Strategy::Paceline]) {
        let [first, again, other] =
            [1, 1, 2].map(|seed| format!("{:?}", simulate(&main_job(), strategy, seed)));
        assert!(first == again && first != other, "{}", strategy.name());
    }
}

/// The times are those of botocore and the OpenAI Python SDK on the same job over real sockets.
#[test]
fn rivals_come_within_a_tenth_of_the_real_clients_time() {
    let mut is_close = true;
    for (strategy, unlimited_attempts, live) in [
        (Strategy::AwsAdaptive, true, 18.65),
        (Strategy::RetryAfter, true, 20.7),
        (Strategy::RetryAfter, false, 8.5),
    ] {
        let scenario = Scenario { unlimited_attempts, ..main_job() };
        let records: Vec<_> =
            (0..40).map(|seed| simulate(&scenario, strategy, seed).unwrap()).collect();
        let mean = |of: fn(&Record) -> f64| records.iter().map(of).sum::<f64>() / 40.0;
        let seconds = mean(Record::seconds);
        let (refused, lost) = (mean(|run| run.refused() as f64), mean(|run| run.lost() as f64));
        println!(
            "{}: {seconds:.1} s (live {live}), {refused:.0} refused, {lost:.0} lost",
            strategy.name()
        );
        is_close &= (seconds / live - 1.0).abs() <= 0.1;
    }
    assert!(is_close);
}
