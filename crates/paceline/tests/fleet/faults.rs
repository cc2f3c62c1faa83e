//! A Redis that fails, and members that rejoin unaided.

use paceline::Line;
use paceline::fleet::{Fleet, FleetState};

use crate::redis::Redis;
use crate::{is_allowed, keys, member, members, start_redis, until};

struct Pair([(Fleet, Line); 2]);

impl Pair {
    fn start(redis: &Redis) -> Self {
        let pair = Self([member(redis, "a"), member(redis, "a")]);
        pair.await_sharing();
        pair
    }

    fn await_sharing(&self) {
        until("each is connected and has half", || {
            self.0.iter().all(|it| it.0.state() == FleetState::Connected && is_allowed(&it.1, 50.0))
        });
        until("both are seen", || members(&self.0[0].0.survey()).len() == 2);
    }

    fn await_alone(&self, why: &str) {
        for (fleet, line) in &self.0 {
            until(
                "it is alone",
                || matches!(fleet.state(), FleetState::Alone { cause, .. } if cause.contains(why)),
            );
            assert!(is_allowed(line, 50.0), "{:?}", line.snapshot().allowed_rate);
            line.call_blocking(|| Ok::<_, std::io::Error>(())).unwrap();
        }
    }

    /// Only a working store can hand the whole rate to the one that stays.
    fn assert_store_works(&self) {
        self.await_sharing();
        self.0[1].0.leave();
        until("the other has it all", || is_allowed(&self.0[0].1, 100.0));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn members_keep_their_shares_through_a_kill_and_rejoin_an_empty_redis() {
    let mut redis = start_redis();
    let pair = Pair::start(&redis);
    redis.kill();
    pair.await_alone("Redis at");
    redis.restart();
    pair.assert_store_works();
}

#[test]
#[ignore = "needs redis-server"]
fn members_keep_their_shares_through_a_hang() {
    let redis = start_redis();
    let pair = Pair::start(&redis);
    redis.pause();
    pair.await_alone("Redis at");
    redis.resume();
    pair.assert_store_works();
}

#[test]
#[ignore = "needs redis-server"]
fn members_say_that_redis_is_full_and_rejoin_when_it_has_room() {
    let redis = start_redis();
    let pair = Pair::start(&redis);
    redis.command(&["CONFIG", "SET", "maxmemory", "1"]);
    pair.await_alone("maxmemory");
    redis.command(&["CONFIG", "SET", "maxmemory", "0"]);
    pair.assert_store_works();
}

#[test]
#[ignore = "needs redis-server"]
fn a_flushed_script_is_loaded_again() {
    let redis = start_redis();
    let pair = Pair::start(&redis);
    redis.command(&["SCRIPT", "FLUSH"]);
    pair.assert_store_works();
}

#[test]
#[ignore = "needs redis-server"]
fn junk_in_the_keys_is_replaced() {
    let spoilers = [
        "redis.call('SET', key, 'junk')",
        "if kind == 'zset' then redis.call('DEL', key) end",
        "if kind == 'hash' then redis.call('DEL', key) end",
        "if kind == 'zset' then redis.call('ZADD', key, 'inf', 'junk', '-inf', 'more') end",
        "if kind == 'hash' then for _, field in ipairs(redis.call('HKEYS', key)) do
           redis.call('HSET', key, field, ('\\255'):rep(redis.call('HSTRLEN', key, field))) end end",
    ];
    std::thread::scope(|scope| {
        for spoil in spoilers {
            scope.spawn(move || {
                let redis = start_redis();
                let pair = Pair::start(&redis);
                let script = format!(
                    "for _, key in ipairs(redis.call('KEYS', '*')) do
                       local kind = redis.call('TYPE', key).ok {spoil} end return 'done'"
                );
                assert_eq!(redis.command(&["EVAL", &script, "0"]), "done");
                until("the reports are readable", || {
                    redis.command(&["HLEN", "paceline:fleet:1:{a}:reports"]) == "2"
                });
                pair.assert_store_works();
                let lasts = |key: &String| redis.command(&["PTTL", key]) == "-1";
                assert_eq!(keys(&redis).into_iter().find(lasts), None);
            });
        }
    });
}
