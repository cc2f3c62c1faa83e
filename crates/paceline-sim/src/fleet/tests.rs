//! The fleet's targets, on seeds that its constants were not fitted on.

use std::ops::Range;

use fastrand::Rng;

use crate::*;

const SEEDS: Range<u64> = 7_000..7_030;

/// Eight members on a hidden bucket of 50 a second.
fn eight_members(seed: u64) -> Scenario {
    let mut rng = Rng::with_seed(seed);
    let api = Api {
        limit: Limit::TokenBucket { rate: 50.0, burst: rng.u32(10..=50).into() },
        latency: 0.05 + 0.15 * rng.f64(),
        latency_spread: 0.2,
        round_trip: 0.002 + 0.02 * rng.f64(),
        ..Api::default()
    };
    let job = Job {
        clients: 8,
        stagger: 0.5 * rng.f64().powi(2),
        sharing: Some(Sharing { round_trip: 0.001 + 0.02 * rng.f64(), outage: None }),
        ..Job::new(rng.u32(1_000..=1_500), rng.u32(4..=16))
    };
    Scenario::bulk(api, job)
}

/// Each seed's waste and record. No call may be lost.
fn play(change: impl Fn(&mut Scenario)) -> impl Iterator<Item = (f64, Record)> {
    SEEDS.map(move |seed| {
        let mut scenario = eight_members(seed);
        change(&mut scenario);
        let record = simulate(&scenario, Strategy::Paceline, seed).unwrap();
        assert_eq!(record.lost(), 0, "seed {seed}");
        (record.waste(ideal_seconds(&scenario, seed)), record)
    })
}

#[track_caller]
fn assert_waste_at_most(mean: f64, most: f64, change: impl Fn(&mut Scenario)) {
    let wastes: Vec<f64> = play(change).map(|(waste, _)| waste).collect();
    assert!(wastes.iter().all(|&waste| waste <= most), "{wastes:.3?}");
    let measured = wastes.iter().sum::<f64>() / wastes.len() as f64;
    assert!(measured <= mean, "a mean of {measured:.4}");
}

fn lose_redis(scenario: &mut Scenario, lasts: f64) {
    scenario.job.sharing.as_mut().unwrap().outage = Some(Period { at: 8.0, lasts });
}

#[test]
fn eight_members_waste_little_however_the_job_is_split() {
    assert_waste_at_most(0.045, 0.08, |_| {});
    assert_waste_at_most(0.055, 0.08, |it| it.job.split = Split::Even);
    assert_waste_at_most(0.038, 0.08, |it| {
        (it.job.split, it.job.load) = (Split::Halving, Load::Callers(16))
    });
}

#[test]
fn saturated_members_get_equal_shares() {
    assert!(play(|_| {}).all(|(_, record)| record.fairness() >= 0.97));
}

#[test]
fn a_job_goes_on_when_redis_is_lost() {
    assert_waste_at_most(0.132, 0.3, |it| {
        it.job.split = Split::Even;
        lose_redis(it, 3_600.0);
    });
}

#[test]
fn the_fleet_recovers_when_redis_returns_empty() {
    assert_waste_at_most(0.053, 0.1, |it| lose_redis(it, 3.0));
}

#[test]
fn a_killed_members_share_is_in_use_within_five_seconds() {
    let runs = play(|it| {
        (it.job.clients, it.job.load, it.job.kill_at) = (2, Load::Callers(16), Some(5.0))
    });
    let goodputs: Vec<f64> = runs.map(|(_, record)| record.goodput(9.0, 12.0)).collect();
    assert!(goodputs.iter().all(|&goodput| goodput > 47.0), "{goodputs:.1?}");
}

#[test]
fn sharing_wastes_little_and_is_not_clearly_worse_than_going_alone() {
    let changes =
        [vec![], vec![Change { at: 8.0, factor: 0.4 }], vec![Change { at: 8.0, factor: 2.0 }]];
    for (name, hints) in Hints::NAMED {
        let bars = match hints {
            Hints::None => [0.055, 0.082, 0.25],
            Hints::RetryAfter | Hints::RoundedQuota => [0.14, 0.21, 0.35],
            Hints::Quota => [0.051, 0.063, 0.19],
        };
        for (changes, most) in changes.iter().zip(bars) {
            let mean = |is_shared: bool| {
                let runs = play(|it| {
                    (it.api.hints, it.api.changes, it.job.split) =
                        (hints, changes.clone(), Split::Even);
                    it.job.sharing.take_if(|_| !is_shared);
                });
                runs.map(|(waste, _)| waste).sum::<f64>() / SEEDS.count() as f64
            };
            let (shared, alone) = (mean(true), mean(false));
            assert!(
                shared <= f64::min(most, alone + 0.05),
                "{name}, {changes:?}: {shared:.3} against {alone:.3}"
            );
        }
    }
}
