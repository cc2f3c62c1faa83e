//! The ledger's promises, whatever its members ask.

use std::collections::BTreeMap;

use paceline_core::fleet::*;
use proptest::prelude::*;

fn claim(ledger: &mut Ledger, member: u64, claim: Claim, now_ms: u64) -> Grant {
    let request = Request { member, claims: vec![claim], ..Request::default() };
    ledger.sync(&request, now_ms).grants.remove(0)
}

proptest! {
    #![proptest_config(crate::properties::seeded(256))]

    #[test]
    fn live_shares_never_add_up_to_more_than_the_pool(
        syncs in prop::collection::vec((0..12u64, 0..=WHOLE, 0..600u64), 1..200),
    ) {
        let (mut ledger, mut leases, mut now) = (Ledger::default(), BTreeMap::new(), 0);
        for (member, demand, gap) in syncs {
            now += gap;
            leases.retain(|_, &mut (_, until)| until > now);
            let held = leases.get(&member).map_or(0, |&(share, _)| share);
            let grant = claim(&mut ledger, member, Claim { demand, held, ..Claim::default() }, now);
            leases.insert(member, (grant.share, now + LEASE_MS));
            prop_assert!(leases.values().map(|(share, _)| share).sum::<u64>() <= WHOLE);
        }
    }
}

#[test]
fn shares_settle_at_max_min_fairness() {
    let (mut ledger, percent) = (Ledger::default(), WHOLE / 100);
    let mut round = |now| {
        let demands = [(0, 45), (1, 10), (2, 100), (3, 20)];
        demands.map(|(member, demand)| {
            let asked = Claim { demand: demand * percent, ..Claim::default() };
            claim(&mut ledger, member, asked, now).share / percent
        })
    };
    assert_eq!([0, 250, 500, 750].map(&mut round)[3], [35, 10, 35, 20]);
}

#[test]
fn a_repeated_sync_counts_once_and_only_one_rival_note_is_kept() {
    let mut ledger = Ledger::default();
    let mut sync = |member, count, text: &str| {
        let note = Some(Note { version: 0, bytes: text.into() });
        claim(&mut ledger, member, Claim { counters: [count; 3], note, ..Claim::default() }, 0)
    };
    sync(1, 100, "first");
    sync(1, 105, "again");
    sync(1, 105, "again");
    let grant = sync(2, 40, "rival");
    assert_eq!(grant.totals, [5; 3]);
    assert_eq!(grant.notice.note, Note { version: 1, bytes: "first".into() });
}

#[test]
fn pool_ids_keep_names_apart() {
    assert_ne!(pool_id("ab", "c", 0), pool_id("a", "bc", 0));
    assert_ne!(pool_id("a", "b", 0), pool_id("a", "b", 1));
}

#[test]
fn pool_ids_are_those_of_every_other_build() {
    assert_eq!(pool_id("https://api.test", "rate", 7), 0x1c84_bdae_5b95_169f);
}
