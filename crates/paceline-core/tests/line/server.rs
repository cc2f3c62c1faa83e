//! The invariants of a server's admission queue and turns, when clients leave at any point.

use std::task::Waker;

use paceline_core::quota::{Arrival, Attempt, Decision, Held, Quotas};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::harness::*;
use crate::properties::seeded;

#[derive(Clone, Copy, Debug)]
enum Event {
    Arrives(u8),
    IsPolled(Index),
    Leaves(Index),
    Ends(Index, Ending),
}

fn events() -> impl Strategy<Value = Vec<(u64, Event)>> {
    let ending = select(vec![Ending::Answered, Ending::Failed, Ending::Abandoned]);
    let event = prop_oneof![
        3 => (0..9u8).prop_map(Event::Arrives),
        2 => any::<Index>().prop_map(Event::IsPolled),
        1 => any::<Index>().prop_map(Event::Leaves),
        2 => (any::<Index>(), ending).prop_map(|(index, ending)| Event::Ends(index, ending)),
    ];
    vec((0..30u64, event), 0..300)
}

fn pick<T>(items: &mut Vec<T>, index: Index) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(index.index(items.len())))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn admission_keeps_its_ceiling_and_loses_no_slot_or_place(
        ceiling in 1..6u32,
        max_wait in select(vec![ms(0), ms(100), secs(5)]),
        events in events(),
    ) {
        let door = Admission::new(Some(ceiling), max_wait, 1).unwrap();
        let (mut now, mut running, mut queued) = (Moment::ZERO, Vec::new(), Vec::<Waiting>::new());
        for (gap, event) in events {
            now = now + ms(gap);
            let entry = match event {
                Event::Arrives(priority) => Some(door.enter(0, || priority, now)),
                Event::IsPolled(index) => pick(&mut queued, index).map(|waiting| {
                    let is_late = waiting.deadline() <= now;
                    door.poll(waiting, Waker::noop(), is_late, now)
                }),
                Event::Leaves(index) => {
                    pick(&mut queued, index).into_iter().for_each(|waiting| door.leave(waiting));
                    None
                }
                Event::Ends(index, ending) => {
                    if let Some(permit) = pick(&mut running, index) {
                        door.report(permit, ending, now);
                        door.release(0);
                    }
                    None
                }
            };
            match entry {
                Some(Entry::Admitted(permit)) => running.push(permit),
                Some(Entry::Queued(waiting)) => queued.push(waiting),
                Some(Entry::Shed(_)) | None => {}
            }
            prop_assert!(running.len() <= ceiling as usize);
            let load = door.snapshot();
            prop_assert!(load.queued == 0 || Some(load.in_flight) >= load.limit, "a slot is idle");
        }
        running.iter().for_each(|_| door.release(0));
        queued.into_iter().for_each(|waiting| door.leave(waiting));
        let load = door.snapshot();
        prop_assert_eq!((load.in_flight, load.queued), (0, 0));
    }

    #[test]
    fn turns_that_are_dropped_or_missed_leave_nothing_behind(
        bursts in (1..6u32, 1..9u32),
        attempts in vec(select(vec![Attempt::Unknown, Attempt::Retry, Attempt::Keyed]), 1..4),
        events in events(),
    ) {
        let quota = |rate: u32, burst| Some((Rate::per_second(rate), burst));
        let fresh = || Quotas::new(quota(5, bursts.0), quota(12, bursts.1), 1).unwrap();
        let (mut turns, mut now) = (fresh(), Moment::ZERO);
        let (mut holding, mut refused) = (Vec::<(Arrival, Held)>::new(), Vec::new());
        for (number, (gap, event)) in events.into_iter().enumerate() {
            now = now + ms(gap);
            let decided = match event {
                Event::Arrives(client) => {
                    let (client, attempt) = (u64::from(client % 3), attempts[number % attempts.len()]);
                    let arrival = Arrival { client, request: number as u64 % 20 * 3 + client, attempt };
                    Some((arrival, turns.arrive(arrival, now)))
                }
                Event::IsPolled(index) => {
                    pick(&mut holding, index).map(|(arrival, held)| (arrival, turns.resume(held, now)))
                }
                Event::Leaves(index) => pick(&mut holding, index).and(None),
                // A refused request comes back, in time or not.
                Event::Ends(index, _) => {
                    pick(&mut refused, index).map(|arrival| (arrival, turns.arrive(arrival, now)))
                }
            };
            match decided {
                Some((arrival, Decision::Hold(held))) => holding.push((arrival, held)),
                Some((arrival, Decision::Refuse(_))) => refused.push(arrival),
                Some((_, Decision::Admit(_))) | None => {}
            }
        }
        // Past the furthest turn.
        now = now + secs(120);
        let left = turns.snapshot(now);
        prop_assert_eq!((left.reservations, left.clients), (0, 0));
        let mut unused = fresh();
        for client in (0..3).cycle().take(12) {
            prop_assert_eq!(turns.try_admit(client, now), unused.try_admit(client, now));
        }
    }
}
