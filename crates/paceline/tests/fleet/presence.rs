//! Joining, being seen and leaving.

use paceline::fleet::{Fleet, FleetState, Survey};

use crate::redis::Redis;
use crate::{API, PATIENCE, keys, member, members, start_redis, until};

#[test]
fn a_bad_url_or_name_is_refused_without_quoting_it() {
    for url in ["", "127.0.0.1:6379", "http://:hunter2@127.0.0.1", "redis://:hunter2@127.0.0.1:x"] {
        let error = Fleet::connect(url, "a").unwrap_err().to_string();
        assert!(error.contains("redis://") && !error.contains("hunter2"), "{error}");
    }
    for name in ["", "a b", "a}:b", "é", &"a".repeat(65)] {
        let error = Survey::connect("redis://127.0.0.1", name).unwrap_err().to_string();
        assert!(error.contains("fleet's name"), "{error}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_survey_sees_its_own_fleet_and_is_no_member() {
    let redis = start_redis();
    let survey = Survey::connect(&redis.url(), "ours").unwrap();
    assert!(members(&survey).is_empty() && keys(&redis).is_empty());
    let (ours, _theirs) = ([member(&redis, "ours"), member(&redis, "ours")], member(&redis, "x"));
    ours[0].1.open_breaker();
    until("one of two is backing off", || {
        let seen = members(&survey);
        assert!(seen.iter().all(|member| member.lines.iter().all(|line| line.name == API)));
        seen.len() == 2 && seen.iter().filter(|member| member.backing_off()).count() == 1
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_dropped_line_is_no_longer_reported() {
    let redis = start_redis();
    let (fleet, line) = member(&redis, "a");
    drop(line);
    until("it is gone", || matches!(&members(&fleet.survey())[..], [one] if one.lines.is_empty()));
}

#[test]
#[ignore = "needs redis-server"]
fn a_member_leaves_with_its_last_clone_and_nothing_stays_behind() {
    let redis = start_redis();
    let (fleet, _line) = member(&redis, "a");
    let (survey, clone) = (fleet.survey(), fleet.clone());
    drop(fleet);
    until("it is seen", || members(&survey).len() == 1);
    assert_eq!(clone.state(), FleetState::Connected);
    drop(clone);
    until("every key has expired", || keys(&redis).is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn ten_thousand_members_are_surveyed_and_stale_or_unreadable_ones_skipped() {
    let redis = start_redis();
    // Dated ahead, so that they are still fresh on a slow machine.
    let fill = r#"
        local now = redis.call('TIME')[1] * 1000
        local function put(id, at, report)
          redis.call('HSET', KEYS[1], id, string.format('%d ', now + at) .. report)
        end
        for id = 1, 10000 do put(id, 50000, '{"lines":[{"calls":' .. id .. '}]}') end
        put('stale', -2000, '{}')
        put('future', 1e9, '{}')
        put('cut', 50000, '{"lines":[')
        redis.call('HSET', KEYS[1], '\255', '\255')"#;
    redis.command(&["EVAL", fill, "1", "paceline:fleet:1:{big}:reports"]);
    let seen = members(&Survey::connect(&redis.url(), "big").unwrap());
    assert_eq!(seen.len(), 10_000);
    assert_eq!(seen.iter().map(|member| member.lines[0].calls).sum::<u64>(), 50_005_000);
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_is_used_and_never_shown() {
    let redis = Redis::start_with(&["--requirepass", "right@pass"]);
    let join = |password| {
        Fleet::connect(&format!("redis://:{password}@127.0.0.1:{}", redis.port()), "a").unwrap()
    };
    let (right, wrong) = (join("right%40pass"), join("hunter2"));
    until("it has joined", || right.state() == FleetState::Connected);
    let FleetState::Alone { cause, .. } = wrong.wait_until_joined(PATIENCE) else { panic!() };
    assert!(cause.contains("password is wrong") && cause.contains("an eighth"), "{cause}");
    let shown = format!("{right:?} {wrong:?}");
    assert!(!shown.contains("hunter2") && !shown.contains("right"), "{shown}");
}
