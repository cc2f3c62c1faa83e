//! Invariants under random traffic. For a longer search, set `PROPTEST_CASES` and
//! `PROPTEST_RNG_SEED`.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::RngSeed;

use crate::harness::*;

const RATE: (&str, &str) = ("rate", "5/s");
const CONCURRENCY: (&str, &str) = ("max_concurrency", "3");
const COST_RATE: (&str, &str) = ("cost_rate", "100/s");
const SETTINGS: &[(&str, &str)] = &[
    BULK,
    RATE,
    CONCURRENCY,
    COST_RATE,
    ("max_queue", "8"),
    ("max_keys", "3"),
    ("max_attempts", "9"),
    ("attempt_timeout", "2s"),
    ("deadline", "100s"),
    ("base", "0s"),
    ("breaker", "2 in a row, open 1s"),
];

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..ProptestConfig::default()
    }
}

#[derive(Clone, Debug)]
enum Action {
    Start(CallOptions, usize),
    Cancel(Index),
    Pass(Duration),
}

fn span() -> impl Strategy<Value = Duration> + Clone {
    prop_oneof![Just(0), 0..200u64, 0..20_000u64].prop_map(ms)
}

fn extreme_span() -> impl Strategy<Value = Duration> + Clone {
    let extremes = vec![Duration::from_nanos(1), secs(1 << 33), secs(u64::MAX), Duration::MAX];
    prop_oneof![span(), select(extremes)]
}

fn amount() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![6 => 0..150u64, 1 => select(vec![0, 1 << 53, u64::MAX - 1, u64::MAX])]
}

fn is_turn(verdict: &Verdict) -> bool {
    let is_spent_bucket = |quota: Quota| {
        matches!(
            quota,
            Quota { remaining: 0, reset: Some(Reset::FullAgain(_)), window: Some(_), .. }
        )
    };
    verdict.class == RateLimited && verdict.requests.is_some_and(is_spent_bucket)
}

fn replies(
    waits: impl Strategy<Value = Duration> + Clone,
) -> impl Strategy<Value = Vec<(Duration, Verdict)>> {
    let reset = (any::<bool>(), waits.clone()).prop_map(|(ends, span)| {
        if ends { Reset::WindowEnds(span) } else { Reset::FullAgain(span) }
    });
    let quota =
        (amount(), weighted(0.8, amount()), weighted(0.8, reset), weighted(0.3, waits.clone()))
            .prop_map(|(remaining, limit, reset, window)| Quota {
                remaining,
                limit,
                reset,
                window,
            });
    let class = select(vec![
        Success,
        Success,
        RateLimited,
        Overloaded,
        Unreachable,
        TimedOut,
        Transient,
        Permanent,
    ]);
    let turn = (span(), waits.clone().prop_map(turn));
    let parts =
        (span(), class, weighted(0.3, waits), weighted(0.1, quota.clone()), weighted(0.1, quota));
    let covers =
        weighted(0.1, select(vec![Covers::AllRoutes, Covers::Bucket(1), Covers::Bucket(2)]));
    let reply = (parts, covers).prop_map(|((latency, class, wait, requests, cost), covers)| {
        let mut verdict = Verdict::new(class);
        verdict.covers = covers;
        (verdict.wait, verdict.requests, verdict.cost) = (wait, requests, cost);
        (latency, verdict)
    });
    vec(prop_oneof![7 => reply, 1 => turn], 1..12)
}

fn actions(limits: impl Strategy<Value = Duration> + Clone) -> impl Strategy<Value = Vec<Action>> {
    let limit = weighted(0.15, limits);
    let limits = [limit.clone(), limit.clone(), limit.clone(), limit];
    let keys = prop_oneof![3 => Just(0), 1 => 0..5u64];
    let start = ((keys, 0..5u32), 0..8u8, amount(), any::<bool>(), limits, 1..10usize).prop_map(
        |((key, route), priority, cost, cost_is_declared, limits, count)| {
            let [max_wait, max_elapsed, deadline, attempt_timeout] = limits;
            let options = CallOptions {
                route,
                is_key_wide: false,
                max_attempts: None,
                key,
                priority,
                cost,
                cost_is_declared,
                max_wait,
                max_elapsed,
                deadline,
                attempt_timeout,
            };
            Action::Start(options, count)
        },
    );
    let cancel = any::<Index>().prop_map(Action::Cancel);
    vec(prop_oneof![start, cancel, span().prop_map(Action::Pass)], 1..40)
}

fn play(
    seed: u64,
    settings: &[(&str, &str)],
    replies: Vec<(Duration, Verdict)>,
    actions: &[Action],
) -> Sim {
    let mut sim = Sim::seeded(seed, settings, move |sent| replies[sent.index % replies.len()]);
    for action in actions {
        match *action {
            Action::Start(options, count) => (0..count).for_each(|_| _ = sim.start_with(options)),
            Action::Cancel(index) if sim.calls() > 0 => sim.cancel(index.index(sim.calls())),
            Action::Cancel(_) => {}
            Action::Pass(span) => sim.run_for(span),
        }
        sim.run_while(|_| false);
    }
    sim
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn every_call_ends_and_no_wait_or_ceiling_is_broken(
        seed: u64,
        settings in subsequence(SETTINGS, 0..5),
        replies in replies(span()),
        actions in actions(span()),
    ) {
        let mut sim = play(seed, &settings, replies, &actions);
        sim.finish();
        for &(at, call, sends_before, verdict) in &sim.replies {
            let Some(wait) = verdict.wait else { continue };
            let Sent { key, route, .. } = *sim.sends.iter().find(|sent| sent.call == call).unwrap();
            let holds_line = matches!(verdict.class, Success | RateLimited) && !is_turn(&verdict);
            let mut later = sim.sends[sends_before..].iter();
            let is_held = |sent: &Sent| holds_line && (sent.key, sent.route) == (key, route);
            let next = later.find(|sent| sent.call == call || is_held(sent));
            prop_assert!(next.is_none_or(|sent| sent.at >= at + wait), "{next:?} is early");
        }
        if settings.contains(&RATE) {
            for (index, sent) in sim.sends.iter().enumerate() {
                for (gaps, later) in sim.sends[index..].iter().take(20).enumerate() {
                    // Sends may catch up on a late timer by a few milliseconds.
                    prop_assert!(later.at - sent.at + ms(4) >= ms(200) * gaps as u32);
                }
            }
        }
        if settings.contains(&CONCURRENCY) {
            prop_assert!(sim.sends.iter().all(|sent| sent.in_flight <= 3));
        }
    }

    #[test]
    fn declared_costs_stay_under_the_cost_ceiling(
        seed: u64,
        replies in replies(span()),
        mut actions in actions(span()),
    ) {
        let mut costs = Vec::new();
        for action in &mut actions {
            if let Action::Start(options, count) = action {
                options.cost_is_declared = true;
                costs.extend(vec![options.cost; *count]);
            }
        }
        let mut sim = play(seed, &[BULK, COST_RATE], replies, &actions);
        sim.finish();
        // A unit takes 10 ms to come back, and the bucket holds a second's worth.
        let mut full_at = Duration::ZERO;
        for sent in &sim.sends {
            full_at = full_at.max(sent.at) + ms(10 * costs[sent.call]);
            prop_assert!(full_at <= sent.at + ms(1_001), "{sent:?} is over");
        }
    }

    #[test]
    fn after_any_order_of_cancellations_the_line_serves_again(
        seed: u64,
        settings in subsequence(SETTINGS, 0..7),
        replies in replies(span()),
        actions in actions(span()),
        last_orders in vec((any::<Index>(), prop_oneof![Just(ms(0)), span()]), 1..20),
    ) {
        let mut sim = play(seed, &settings, replies, &actions);
        let mut left = Vec::from_iter(0..sim.calls());
        for (index, gap) in last_orders.iter().cycle().take(left.len()) {
            // Without a gap, a call is dropped between being woken and being polled.
            sim.cancel(left.swap_remove(index.index(left.len())));
            if !gap.is_zero() {
                sim.run_for(*gap / 10);
            }
        }
        sim.finish();

        // Longer than any wait, open breaker or learned pace lasts.
        sim.run_for(secs(7_200));
        sim.serve(always(Success));
        prop_assert_eq!(sim.call(options(|it| it.key = 10)), None, "the probe or a lane is lost");
        let fresh = [11, 12].map(|key| sim.start_with(options(|it| it.key = key)));
        sim.finish();
        prop_assert_eq!(fresh.map(|id| sim.reason(id)), [None; 2], "a lane is lost");
        for key in 0..5 {
            prop_assert_eq!(sim.call(options(|it| it.key = key)), None, "a slot is lost");
        }
        prop_assert_eq!(sim.snapshot().breaker, BreakerState::Closed);
    }

    #[test]
    fn extreme_values_neither_panic_nor_leak(
        seed: u64,
        settings in subsequence(SETTINGS, 0..5),
        replies in replies(extreme_span()),
        actions in actions(extreme_span()),
    ) {
        let mut sim = play(seed, &settings, replies, &actions);
        sim.run_for(secs(4000));
        sim.shared.line.close(&sim.moment());
        sim.finish();
    }

    #[test]
    fn no_text_makes_a_setting_panic(text in "(18446744073709551615|1000|[0-9]{1,3}|ms|[smy /.]){0,7}") {
        for name in ["max_wait", "rate"] {
            let result = Settings::default().set(name, &text);
            prop_assert!(result.err().is_none_or(|error| error.setting() == name));
        }
    }
}
