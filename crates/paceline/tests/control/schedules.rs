use paceline::{Jitter, Reason, Schedule};

use crate::*;

const EXACT: (&str, &str) = ("jitter", "none");

#[tokio::test(start_paused = true)]
async fn each_schedule_is_followed_exactly_past_the_default_max_wait() {
    for (schedule, expected) in [
        ("constant", [10, 10, 10, 10, 10, 10, 10]),
        ("linear", [10, 20, 30, 40, 50, 60, 70]),
        ("exponential", [10, 20, 40, 80, 120, 120, 120]),
        ("fibonacci", [10, 10, 20, 30, 50, 80, 120]),
    ] {
        let texts = [EXACT, ("schedule", schedule), ("base", "10s"), ("cap", "2m")];
        let (gaps, end) = gaps(&builder(&texts).max_attempts(8).build().unwrap()).await;
        assert_eq!((gaps, end.reason), (expected.map(|s| s * 1000).to_vec(), Reason::Attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn own_delays_start_over_for_each_call_and_end_its_retries() {
    let delays = [1, 1, 5, 5, 300, 2, 3600];
    let line = Line::builder().delays(delays.map(secs)).build().unwrap();
    for _ in 0..2 {
        let (gaps, end) = gaps(&line).await;
        assert_eq!(gaps, delays.map(|delay| u128::from(delay) * 1000));
        assert_eq!(end.reason, Reason::Attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_delays_over_their_range() {
    for (jitter, least, most) in [
        (Jitter::Full, 0, 1000),
        (Jitter::Equal, 500, 1000),
        (Jitter::Proportional(0.5), 500, 1500),
        (Jitter::Additive(secs(1)), 1000, 2000),
        (Jitter::Decorrelated, 1000, 4000),
    ] {
        let line = builder(&[("cap", "4s")]).schedule(Schedule::Constant).jitter(jitter);
        let (mut gaps, _) = gaps(&line.max_attempts(501).build().unwrap()).await;
        gaps.sort();
        assert!((least..least + 100).contains(&gaps[0]), "{jitter:?}");
        assert!((most - 100..=most + 1).contains(&gaps[499]), "{jitter:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_spares_a_lone_call_but_not_a_run_of_them() {
    let quick = [EXACT, ("base", "1ms"), ("cap", "1ms"), ("max_attempts", "200")];
    let line = builder(&quick).breaker(paceline::BreakerRule::Off);
    for (budget, last) in [(true, Reason::Budget), (false, Reason::Attempts)] {
        let line = line.clone().budget(budget).build().unwrap();
        assert_eq!(gaps(&line).await.1.attempts, 200);
        for _ in 0..10 {
            gaps(&line).await;
        }
        assert_eq!(gaps(&line).await.1.reason, last);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_limit_reached_ends_the_call() {
    for (limit, attempts, reason) in [
        (("max_attempts", "unlimited"), 13, Reason::MaxElapsed),
        (("budget", "true"), 13, Reason::MaxElapsed),
        (("max_attempts", "7"), 7, Reason::Attempts),
        (("max_wait", "25s"), 3, Reason::MaxWait),
    ] {
        let texts = [EXACT, ("base", "10s"), ("cap", "10s"), ("max_elapsed", "125s"), limit];
        let (_, end) = gaps(&line(&texts)).await;
        assert_eq!((end.attempts, end.reason), (attempts, reason));
    }
}

#[tokio::test(start_paused = true)]
async fn max_elapsed_never_cuts_an_attempt_short() {
    let slow = || async {
        tokio::time::sleep(secs(9)).await;
        Ok::<_, ()>(())
    };
    assert!(line(&[("max_elapsed", "1s")]).call(slow).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_long_server_wait_still_meets_the_default_max_wait() {
    let verdict = Verdict::new(Class::Overloaded).with_wait(secs(3600));
    let end = call(&line(&[("max_attempts", "9")]), verdict).await.unwrap();
    assert_eq!((end.attempts, end.reason), (1, Reason::MaxWait));
}

#[test]
fn unusable_values_are_refused_by_name() {
    for (name, text) in [
        ("jitter", "101%"),
        ("jitter", "NaN%"),
        ("jitter", "+"),
        ("schedule", "cubic"),
        ("floor", "61s"),
        ("budget", "yes"),
        ("breaker", "0 in a row"),
        ("breaker", "5 in 0s"),
        ("breaker", "5 in a row, shut 1s"),
    ] {
        let mut settings = Settings::default();
        let error = settings.set(name, text).and_then(|()| settings.validate()).expect_err(text);
        assert_eq!(error.setting(), name);
    }
}
