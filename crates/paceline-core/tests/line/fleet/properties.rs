//! A fleet's invariants under random traffic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::{Fleet, STEP};
use crate::harness::*;
use crate::properties::seeded;

const MEMBERS: usize = 3;
/// One sync carries a wait to the ledger, and another brings it to each member.
const NEWS_TIME: Duration = ms(500);
/// A member takes waits that end this close together for one wait, and so may miss the very end.
const SAME_WAIT: Duration = ms(20);

/// A member starts calls on a key and perhaps cancels one, and then some steps pass.
type Turn = (usize, u64, usize, Option<Index>, u32);

fn turns() -> impl Strategy<Value = Vec<Turn>> {
    vec((0..MEMBERS, 0..2u64, 0..20usize, any::<Option<Index>>(), 0..20u32), 1..25)
}

fn play(fleet: &mut Fleet, turns: Vec<Turn>) {
    for (member, key, count, cancelled, steps) in turns {
        let sim = &mut fleet.sims[member];
        (0..count).for_each(|_| _ = sim.start_with(options(|it| it.key = key)));
        if let Some(index) = cancelled.filter(|_| sim.calls() > 0) {
            sim.cancel(index.index(sim.calls()));
        }
        fleet.run_for(STEP * steps);
    }
    fleet.run_for(secs(10));
}

/// The fleet's time at a moment of a member's clock.
fn common(fleet: &Fleet, sim: &Sim, at: Duration) -> Duration {
    at + fleet.now - sim.now()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_member_sends_during_a_wait_that_has_had_time_to_reach_it(
        waits in vec(prop::option::weighted(0.15, 0..6_000u64), 5..30),
        turns in turns(),
    ) {
        let mut fleet = Fleet::new(MEMBERS, &[BULK]);
        for sim in &mut fleet.sims {
            let waits = waits.clone();
            sim.serve(move |sent| match waits[sent.index % waits.len()] {
                Some(span) => reply(wait(RateLimited, ms(span))),
                None => reply(Success),
            });
        }
        play(&mut fleet, turns);
        for told in &fleet.sims {
            for &(at, call, _, verdict) in &told.replies {
                let key = told.sends.iter().find(|sent| sent.call == call).unwrap().key;
                let at = common(&fleet, told, at);
                let held = at + NEWS_TIME + STEP..at + verdict.wait.unwrap_or_default() - SAME_WAIT;
                for sim in &fleet.sims {
                    let is_early =
                        |sent: &&Sent| sent.key == key && held.contains(&common(&fleet, sim, sent.at));
                    let early = sim.sends.iter().find(is_early);
                    prop_assert!(early.is_none(), "{early:?} is within {held:?}");
                }
            }
        }
    }

    #[test]
    fn members_together_keep_to_a_set_rate(turns in turns()) {
        let mut fleet = Fleet::new(MEMBERS, &[BULK, ("rate", "20/s")]);
        play(&mut fleet, turns);
        let sends = fleet.sims.iter().flat_map(|sim| sim.sends.iter().map(move |it| (sim, it.at)));
        let mut times = Vec::from_iter(sends.map(|(sim, at)| common(&fleet, sim, at)));
        times.sort();
        // Each member may have one send in hand, and one more as the shares move.
        let (interval, mut caught_up) = (ms(50), Duration::ZERO);
        for at in times {
            caught_up = caught_up.max(at) + interval;
            prop_assert!(caught_up <= at + interval * 2 * MEMBERS as u32, "over at {at:?}");
        }
    }
}
