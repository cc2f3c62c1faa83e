//! Lines that share one ledger.

mod properties;

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;

use paceline_core::fleet::{Claim, Ledger, MOST_CLAIMS, Note, Request, SYNC_EVERY, pool_id};

use crate::harness::*;

const STEP: Duration = ms(50);

struct Fleet {
    sims: Vec<Sim>,
    members: Vec<Member>,
    ledger: Option<Ledger>,
    settings: &'static [(&'static str, &'static str)],
    now: Duration,
    most_claims: usize,
}

impl Fleet {
    fn new(count: usize, settings: &'static [(&str, &str)]) -> Self {
        let (sims, members, ledger) = (Vec::new(), Vec::new(), Some(Ledger::default()));
        let mut fleet = Self { sims, members, ledger, settings, now: secs(0), most_claims: 0 };
        (0..count).for_each(|_| fleet.add());
        fleet.run_for(secs(1));
        fleet
    }

    fn add(&mut self) {
        let id = self.sims.len() as u64;
        let mut sim = Sim::seeded(id, self.settings, always(Success));
        // No two members' clocks agree.
        sim.run_for(secs(1_000 * id));
        let news = Waker::noop().clone();
        self.members.push(Member::join(&sim.shared.line, "api", id, news, &sim.moment()));
        self.sims.push(sim);
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now += STEP;
            let now_ms = self.now.as_millis() as u64;
            for (index, (sim, member)) in self.sims.iter_mut().zip(&mut self.members).enumerate() {
                sim.run_for(STEP);
                let steps = (SYNC_EVERY.as_millis() / STEP.as_millis()) as u64;
                if !(now_ms / STEP.as_millis() as u64 + index as u64).is_multiple_of(steps) {
                    continue;
                }
                let (line, now) = (&sim.shared.line, sim.moment());
                let request = member.request(line, &now);
                self.most_claims = self.most_claims.max(request.claims.len());
                match &mut self.ledger {
                    Some(ledger) => member.apply(line, &ledger.sync(&request, now_ms), &now),
                    None => member.lose_contact(line, &now),
                }
                sim.run_for(Duration::ZERO);
            }
        }
    }

    /// Each member's sends in the next `span`.
    fn sends_in(&mut self, span: Duration) -> Vec<usize> {
        let before: Vec<_> = self.sims.iter().map(|sim| sim.sends.len()).collect();
        self.run_for(span);
        self.sims.iter().zip(before).map(|(sim, before)| sim.sends.len() - before).collect()
    }

    fn keep_busy(&mut self) {
        self.sims.iter_mut().for_each(|sim| sim.job(30, 100_000));
        self.run_for(secs(2));
    }
}

#[track_caller]
fn assert_near(sends: &[usize], expected: &[usize]) {
    let is_near = |(&got, &wanted): (&usize, &usize)| got.abs_diff(wanted) <= 1 + wanted / 20;
    assert!(sends.iter().zip(expected).all(is_near), "{sends:?}, not {expected:?}");
}

const RATE: &[(&str, &str)] = &[BULK, ("rate", "60/s")];

#[test]
fn a_light_member_gets_what_it_needs_and_the_rest_is_split() {
    let mut fleet = Fleet::new(4, RATE);
    fleet.sims[0].serve(|_| (ms(500), Success.into()));
    fleet.sims[0].job(1, 1_000);
    fleet.sims[1..3].iter_mut().for_each(|sim| sim.job(30, 10_000));
    fleet.run_for(secs(3));
    assert_near(&fleet.sends_in(secs(10)), &[20, 285, 285, 0]);

    fleet.sims[3].start(1);
    assert_eq!(fleet.sims[3].sends.len(), 1, "an idle member's first call goes at once");
}

#[test]
fn a_cost_ceiling_is_shared_and_still_admits_a_call_larger_than_a_share() {
    let mut fleet = Fleet::new(4, &[BULK, ("cost_rate", "1000/s")]);
    let dear = options(|it| (it.cost, it.cost_is_declared) = (500, true));
    for sim in &mut fleet.sims {
        (0..50).for_each(|_| _ = sim.start_with(dear));
    }
    fleet.run_for(secs(2));
    assert_near(&fleet.sends_in(secs(40)), &[20; 4]);
}

#[test]
fn a_dead_members_share_is_in_use_again_within_five_seconds() {
    let mut fleet = Fleet::new(3, RATE);
    fleet.keep_busy();
    fleet.members.pop();
    fleet.run_for(secs(4));
    assert_near(&fleet.sends_in(secs(1)), &[30, 30, 0]);
}

#[test]
fn shares_stand_while_the_ledger_is_away_and_when_it_returns_empty() {
    let mut fleet = Fleet::new(3, RATE);
    fleet.keep_busy();
    fleet.ledger = None;
    assert_near(&fleet.sends_in(secs(10)), &[200; 3]);
    fleet.ledger = Some(Ledger::default());
    assert_near(&fleet.sends_in(secs(2)), &[40; 3]);
}

#[test]
fn a_new_member_does_not_take_the_whole_rate_before_it_has_synced() {
    let mut fleet = Fleet::new(0, RATE);
    fleet.ledger = None;
    fleet.add();
    fleet.keep_busy();
    assert_near(&fleet.sends_in(secs(4)), &[30]);
}

#[test]
fn a_rate_set_by_hand_is_shared_too() {
    let mut fleet = Fleet::new(2, RATE);
    for sim in &fleet.sims {
        sim.shared.line.set_rate(Some(Rate::per_second(10)), &sim.moment()).unwrap();
    }
    fleet.keep_busy();
    assert_near(&fleet.sends_in(secs(10)), &[50, 50]);
}

fn told_to_wait(count: usize, span: Duration) -> Fleet {
    let mut fleet = Fleet::new(count, &[BULK]);
    fleet.keep_busy();
    let refused = fleet.sims[0].sends.len();
    fleet.sims[0].serve(move |sent| match sent.index == refused {
        true => (ms(0), wait(RateLimited, span)),
        false => reply(Success),
    });
    fleet.run_for(ms(600));
    fleet
}

#[test]
fn a_wait_on_one_member_holds_all_and_they_resume_apart() {
    let mut fleet = told_to_wait(5, secs(10));
    assert_eq!(fleet.sends_in(secs(9)), [0; 5]);
    let resumed = fleet.sends_in(ms(600));
    for (sim, resumed) in fleet.sims.iter().zip(resumed) {
        let times = &sim.times()[sim.sends.len() - resumed..];
        assert!(times[9] - times[0] > ms(20), "{times:?}");
    }
}

#[test]
fn a_newcomer_obeys_a_wait_that_the_ledger_had_lost_but_only_for_that_key() {
    let mut fleet = told_to_wait(2, secs(30));
    fleet.ledger = Some(Ledger::default());
    fleet.run_for(secs(1));
    fleet.add();
    fleet.run_for(SYNC_EVERY);
    fleet.sims[2].start(1);
    let other = fleet.sims[2].start_with(options(|it| it.key = 7));
    fleet.run_for(secs(25));
    assert_eq!(fleet.sims[2].order(), [other]);
    fleet.run_for(secs(5));
    assert_eq!(fleet.sims[2].order(), [other, 0]);
}

#[test]
fn waits_on_many_keys_all_arrive_in_bounded_syncs() {
    let mut fleet = Fleet::new(2, &[BULK]);
    fleet.sims[0].serve(always(wait(RateLimited, secs(60))));
    let start_all =
        |sim: &mut Sim| (0..200).for_each(|key| _ = sim.start_with(options(|it| it.key = key)));
    start_all(&mut fleet.sims[0]);
    fleet.run_for(secs(3));
    start_all(&mut fleet.sims[1]);
    assert_eq!(fleet.sends_in(secs(30)), [0, 0]);
    assert_eq!((fleet.sims[1].sends.len(), fleet.most_claims), (0, MOST_CLAIMS));
}

#[test]
fn a_member_with_nothing_to_share_claims_nothing_and_takes_no_lock() {
    let mut fleet = Fleet::new(2, &[]);
    fleet.sims[0].job(4, 100);
    fleet.run_for(secs(10));
    assert_eq!(fleet.most_claims, 0);
    assert!(fleet.sims[0].is_lock_free());
}

#[test]
fn a_shared_pace_lapses_when_the_fleet_is_idle() {
    let mut fleet = Fleet::new(2, &[BULK]);
    fleet.sims[0].serve(first(3, RateLimited));
    fleet.sims.iter_mut().for_each(|sim| sim.job(4, 50));
    fleet.run_for(secs(60));
    assert!(fleet.sims.iter().all(|sim| sim.snapshot().rate.is_some()));
    fleet.run_for(secs(310));
    for sim in &mut fleet.sims {
        sim.call(CallOptions::default());
        assert!(sim.is_lock_free());
    }
}

#[test]
fn a_wait_holds_every_member_within_half_a_second() {
    for told in 0..5 {
        let mut fleet = Fleet::new(5, &[BULK]);
        fleet.sims[told].serve(|_| (ms(0), wait(RateLimited, secs(60))));
        fleet.sims[told].start(1);
        fleet.run_for(ms(500));
        fleet.sims.iter_mut().for_each(|sim| sim.start(1));
        assert_eq!(fleet.sims.iter().map(|sim| sim.sends.len()).sum::<usize>(), 1);
    }
}

#[test]
fn a_probe_that_finds_a_wait_mistaken_frees_the_whole_fleet() {
    let mut fleet = Fleet::new(3, &[BULK, ("max_wait", "48h")]);
    // The probe is slow enough to be in flight during a sync.
    fleet.sims[0].serve(|sent| match sent.index {
        0 => (ms(0), wait(RateLimited, secs(86_400))),
        _ => (secs(2), Success.into()),
    });
    fleet.sims[0].start(1);
    fleet.run_for(secs(1));
    fleet.sims[1].start(1);
    assert_eq!(fleet.sends_in(secs(3_590)), [0; 3]);
    fleet.run_for(secs(20));
    fleet.keep_busy();
    let sends = fleet.sends_in(secs(30));
    // The first member's replies take twenty times as long.
    assert!(sends[0] > 245, "{sends:?}");
    assert_near(&sends[1..], &[9_000; 2]);
}

/// Queues calls on a hidden bucket of `per_second`, and returns a count of the cost accepted.
fn share_a_bucket(
    fleet: &mut Fleet,
    per_second: f64,
    cost: fn(usize, usize) -> u64,
) -> Rc<Cell<f64>> {
    let (bucket, accepted) = (Rc::new(Cell::new((per_second, 0.0))), Rc::new(Cell::new(0.0)));
    for (member, sim) in fleet.sims.iter_mut().enumerate() {
        let (bucket, accepted, began) = (bucket.clone(), accepted.clone(), sim.now());
        sim.serve(move |sent| {
            let ((left, then), cost) = (bucket.get(), cost(member, sent.call) as f64);
            let now = (sent.at - began).as_secs_f64().max(then);
            let left = per_second.min(left + (now - then) * per_second);
            let taken = if left >= cost { cost } else { 0.0 };
            bucket.set((left - taken, now));
            accepted.update(|sum| sum + taken);
            reply(if taken > 0.0 { Success } else { RateLimited })
        });
        for call in 0..3_000 {
            sim.start_with(options(|it| {
                (it.cost, it.cost_is_declared) = (cost(member, call), true)
            }));
        }
    }
    accepted
}

#[test]
fn a_learned_rate_is_well_used_with_mixed_costs() {
    let by_member: fn(usize, usize) -> u64 = |member, _| [5, 20, 50, 200][member];
    let by_call: fn(usize, usize) -> u64 = |_, call| [5, 200, 20, 50, 5][call % 5];
    for cost in [by_member, by_call] {
        let mut fleet = Fleet::new(4, &[BULK]);
        let accepted = share_a_bucket(&mut fleet, 3_000.0, cost);
        fleet.run_for(secs(20));
        accepted.set(0.0);
        let sends = fleet.sends_in(secs(60));
        let used = accepted.get() / (60.0 * 3_000.0);
        assert!(
            used > 0.98 && sends.iter().all(|&it| (630..880).contains(&it)),
            "{used}, {sends:?}"
        );
        assert!(fleet.sims.iter().all(|sim| sim.lost() == 0));
    }
}

#[test]
fn members_allowances_add_up_to_the_learned_rate() {
    let mut fleet = Fleet::new(4, &[BULK]);
    share_a_bucket(&mut fleet, 50.0, |_, _| 1);
    fleet.run_for(secs(20));
    let mut sum = 0.0;
    for _ in 0..30 {
        fleet.run_for(secs(1));
        sum += fleet.sims.iter().map(|sim| sim.snapshot().allowed_rate.unwrap()).sum::<f64>();
    }
    assert!((48.5..52.5).contains(&(sum / 30.0)), "{}", sum / 30.0);
}

#[test]
fn absurd_numbers_in_a_note_bring_neither_a_freeze_nor_a_flood() {
    const FIELDS: usize = 15;
    const RATE_FIELD: usize = 3;
    let mut stuck = Vec::new();
    for field in 0..FIELDS {
        for number in [f64::NAN, -9e14, 1e-300, 1e6, 9e14] {
            let mut fleet = Fleet::new(2, &[BULK]);
            let mut fields = [0.0; FIELDS];
            fields[RATE_FIELD] = 50.0;
            fields[field] = number;
            let note = Note { version: 0, bytes: fields.map(f64::to_le_bytes).concat() };
            let claim =
                Claim { pool: pool_id("api", "learned", 0), note: Some(note), ..Claim::default() };
            let upstream = pool_id("api", "list", 0);
            let request = Request { member: 99, upstream, cursor: 0, claims: vec![claim] };
            fleet.ledger.as_mut().unwrap().sync(&request, 1_000);
            fleet.run_for(secs(1));
            let accepted = share_a_bucket(&mut fleet, 50.0, |_, _| 1);
            fleet.run_for(secs(60));
            accepted.set(0.0);
            let sends: usize = fleet.sends_in(secs(10)).iter().sum();
            let accepted = accepted.get();
            if accepted < 480.0 || sends > 525 {
                stuck.push((field, number, accepted, sends));
            }
        }
    }
    assert_eq!(stuck, []);
}

#[test]
fn the_first_sync_after_a_restart_holds_newcomers() {
    let mut fleet = told_to_wait(1, secs(60));
    fleet.run_for(secs(2));
    let (line, now) = (&fleet.sims[0].shared.line, fleet.sims[0].moment());
    let reply = Ledger::default().sync(&fleet.members[0].request(line, &now), 5_000);
    assert!(reply.notices.iter().any(|notice| notice.wait_ms >= 500), "{reply:?}");
}
