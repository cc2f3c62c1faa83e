use proptest::prelude::*;

use super::promises::MOST_PROMISES;
use super::table::MOST_CLIENTS;
use super::*;

fn arrival(client: u64, request: u64) -> Arrival {
    Arrival { client, request: client.rotate_left(20) ^ request, attempt: Attempt::Unknown }
}

#[test]
fn a_million_clients_fit_the_bounds_and_neither_clear_a_debt_nor_lock_others_out() {
    let mut turns = Quotas::new(Some((Rate::per_minute(1), 20)), None, 0).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    while turns.try_admit(7, Moment::ZERO).is_some() {}
    assert!((0..1_000_000).all(|_| turns.try_admit(rng.u64(..), Moment::ZERO).is_some()));
    assert_eq!(turns.snapshot(Moment::ZERO).clients, MOST_CLIENTS as u64);
    assert_eq!(turns.try_admit(7, Moment::ZERO), None);

    // One that came while the table was full is limited too, also once it has an entry.
    let passed = (0..99).filter(|_| turns.try_admit(8, Moment::ZERO).is_some()).count();
    assert!((1..=20).contains(&passed));
    let later = Moment(61 * SECOND);
    assert_eq!((0..99).filter(|_| turns.try_admit(8, later).is_some()).count(), 1);
}

#[test]
fn promises_are_bounded_and_expire() {
    let mut turns = Quotas::new(None, Some((Rate::per_second(10_000), 1)), 0).unwrap();
    for client in 0..200_000 {
        turns.arrive(arrival(client, 0), Moment::ZERO);
    }
    assert_eq!(turns.snapshot(Moment::ZERO).reservations, MOST_PROMISES as u64);
    assert_eq!(turns.snapshot(Moment(63 * SECOND)).reservations, 0);
    assert!(turns.promises.overall.turns.is_empty());
}

#[test]
fn a_client_over_its_own_quota_keeps_no_shared_token_from_one_within_it() {
    let quotas = (Some((Rate::per_minute(2), 2)), Some((Rate::per_minute(1), 3)));
    let refused_third = || {
        let mut turns = Quotas::new(quotas.0, quotas.1, 0).unwrap();
        assert!((0..2).all(|_| turns.try_admit(1, Moment(SECOND)).is_some()));
        let Decision::Refuse(told) = turns.arrive(arrival(1, 0), Moment(SECOND)) else { panic!() };
        (turns, SECOND + told.reset.as_nanos() as u64)
    };
    let (mut turns, _) = refused_third();
    assert!(turns.try_admit(2, Moment(2 * SECOND)).is_some());

    // Once the turn is close, the token is kept for it.
    let (mut turns, turn) = refused_third();
    assert_eq!(turns.try_admit(2, Moment(turn - SECOND)), None);
    assert!(matches!(turns.arrive(arrival(1, 0), Moment(turn)), Decision::Admit(_)));
    assert!(turns.promises.overall.yielding.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_traffic_gets_more_than_either_quota(
        bursts in (1..6u32, 1..9u32),
        steps in prop::collection::vec((0..80u64, 0..4u64, 0..6u64), 0..400),
    ) {
        let quota = |rate: u32, burst| Some((Rate::per_second(rate), burst));
        let mut turns = Quotas::new(quota(10, bursts.0), quota(25, bursts.1), 0).unwrap();
        let (mut now, mut holding, mut admitted) = (0, Vec::<Held>::new(), Vec::new());
        for (gap, client, request) in steps {
            now += gap * MILLISECOND;
            let mut decisions = vec![(client, turns.arrive(arrival(client, request), Moment(now)))];
            for held in holding.extract_if(.., |held| held.until.0 <= now) {
                decisions.push((held.arrival.client, turns.resume(held, Moment(now))));
            }
            for (client, decision) in decisions {
                match decision {
                    Decision::Admit(_) => admitted.push((client, now)),
                    Decision::Hold(held) => holding.push(held),
                    Decision::Refuse(it) => prop_assert!(it.reset.as_secs_f64() <= 60.0),
                }
            }
        }
        let fits = |only: Option<u64>, interval: u64, burst: u32| {
            let mut full_at = 0;
            admitted.iter().filter(|it| only.is_none_or(|only| it.0 == only)).all(|&(_, at)| {
                full_at = full_at.max(at) + interval * MILLISECOND;
                full_at <= at + u64::from(burst) * interval * MILLISECOND
            })
        };
        prop_assert!(fits(None, 40, bursts.1));
        prop_assert!((0..4).all(|client| fits(Some(client), 100, bursts.0)));
    }
}
