//! A fleet whose Redis or one of whose members fails.

use crate::members::*;
use crate::redis::Redis;
use crate::support::{Api, OK};

const CONNECTED: &str = "paceline_fleet_connected";
/// What two members with `--rate=20/s` send between them, if they share it.
const SHARED: f64 = 20.0;

/// Under load, members keep their shares without Redis, lose nothing, and rejoin unaided.
async fn members_outlast(fail: fn(&mut Redis), recover: fn(&mut Redis)) {
    let (api, mut redis) = (Api::start(&[OK]).await, redis());
    let flags = ["--rate=20/s"];
    let mut members = [proxy(&api, &redis, &flags).await, proxy(&api, &redis, &flags).await];
    let load = Load::on(&members);
    assert_rate(&api, SHARED).await;

    fail(&mut redis);
    for member in &mut members {
        until_metric(member, CONNECTED, 0.0).await;
        member.log_until("on its own").await;
    }
    assert_rate(&api, SHARED).await;

    recover(&mut redis);
    for member in &members {
        until_metric(member, CONNECTED, 1.0).await;
    }
    until_counts(&redis, 2, 0).await;
    assert_rate(&api, SHARED).await;
    assert_eq!(load.stop().await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn members_outlast_a_redis_that_is_killed_and_restarts_empty() {
    members_outlast(Redis::kill, Redis::restart).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn members_outlast_a_redis_that_hangs() {
    members_outlast(|redis| redis.pause(), |redis| redis.resume()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_outlives_a_redis_that_restarts_empty() {
    let (api, mut redis) = (Api::start(&[TOLD_TO_WAIT, OK]).await, redis());
    let told = proxy(&api, &redis, &[]).await;
    assert_eq!(told.send(call()).await.status(), 429);
    until_counts(&redis, 1, 1).await;
    redis.restart();
    until_counts(&redis, 1, 1).await;
    let newcomer = proxy(&api, &redis, &[]).await;
    assert_eq!(newcomer.send(call()).await.status(), 429);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_member_s_share_returns() {
    let (api, redis) = (Api::start(&[OK]).await, redis());
    let flags = ["--rate=20/s"];
    let (survivor, mut killed) =
        (proxy(&api, &redis, &flags).await, proxy(&api, &redis, &flags).await);
    let (lasting, brief) = (Load::on([&survivor]), Load::on([&killed]));
    assert_rate(&api, SHARED).await;
    drop(brief);
    killed.child.kill().await.unwrap();
    until_counts(&redis, 1, 0).await;
    assert_rate(&api, SHARED).await;
    assert_eq!(lasting.stop().await, 0);
}
