//! The script against its model.

#[path = "../../../tests/support/redis.rs"]
mod server;

use fastrand::Rng;
use paceline_core::fleet::{Claim, Ledger};

use self::server::Redis;
use super::*;

/// Puts the script on a clock that its report sets. Expiry is by the real one, so it is left out.
const ON_A_SET_CLOCK: &str = "
local real = redis.call
local redis = { call = function(command, ...)
  if command == 'TIME' then return { math.floor(ARGV[2] / 1000), ARGV[2] % 1000 * 1000 } end
  if command ~= 'PEXPIRE' then return real(command, ...) end
end }
";

fn claim(rng: &mut Rng, pools: u64) -> Claim {
    let part = |rng: &mut Rng| [0, WHOLE, rng.u64(..WHOLE), rng.u64(..WHOLE / 50)][rng.usize(..4)];
    let bytes = (0..rng.usize(..12)).map(|_| rng.u8(..)).collect();
    Claim {
        pool: u64::MAX - rng.u64(..pools),
        demand: part(rng),
        held: part(rng),
        counters: [rng.u64(..100), rng.u64(..1 << 44), 0],
        wait_ms: [rng.u64(..5_000), rng.u64(..1 << 24), 0][rng.usize(..40).min(2)],
        note: (rng.u8(..4) == 0).then(|| Note { version: rng.u64(..4), bytes }),
        is_leaving: rng.u8(..12) == 0,
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_script_answers_as_the_ledger_does() {
    let redis = Redis::start_with(&["--appendonly", "no"]);
    let script = &*Box::leak(Box::new(Script::new(&(ON_A_SET_CLOCK.to_owned() + &source()))));
    // Members, pools, claims in a request and syncs: up to mass lapses and overflowing lists.
    let shapes = [(3, 2, 3, 1_500), (8, 5, 4, 1_500), (200, 2, 3, 1_500), (4, 5_000, 70, 250)];
    for (seed, (members, pools, claims, syncs)) in shapes.into_iter().enumerate() {
        let store = Store { script, ..Store::new(&redis.url(), &seed.to_string()).unwrap() };
        let (mut rng, mut ledger) = (Rng::with_seed(seed as u64), Ledger::default());
        let (mut now, mut cursor) = (1_800_000_000_000, 0);
        for sync in 0..syncs {
            now += match rng.u8(..200) {
                0 => rng.u64(..2 * NOTE_LIFE_MS),
                1..4 => rng.u64(..2 * LEASE_MS),
                4..100 => 0,
                _ => rng.u64(..1_000 / members),
            };
            let requests = Vec::from_iter((0..rng.usize(..4)).map(|_| Request {
                member: rng.u64(..members).wrapping_mul(0x9e37_79b9_7f4a_7c15),
                upstream: rng.u64(..8).min(1),
                cursor: if rng.bool() { cursor } else { 0 },
                claims: (0..rng.usize(..=claims)).map(|_| claim(&mut rng, pools)).collect(),
            }));
            let expected = Vec::from_iter(requests.iter().map(|it| ledger.sync(it, now)));
            let replies = store.sync(1, Some(&now.to_string()), &requests).await.unwrap();
            assert_eq!(replies, expected, "seed {seed}, sync {sync}: {requests:?}");
            cursor = replies.last().map_or(cursor, |reply| reply.cursor);
        }
    }
}
