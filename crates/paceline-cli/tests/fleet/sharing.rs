//! What members share, and what they keep to themselves.

use http::Request;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::members::*;
use crate::support::{Api, OK, UNAVAILABLE, read_until};

const BACKING_OFF: &str = "paceline_backing_off";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_reaches_the_others_and_a_newcomer() {
    let (api, redis) = (Api::start(&[OK, TOLD_TO_WAIT, OK]).await, redis());
    let (told, other) = (proxy(&api, &redis, &[]).await, proxy(&api, &redis, &[]).await);
    assert_eq!(other.send(call()).await.status(), 200);
    assert_eq!(told.send(call()).await.status(), 429);
    until_metric(&other, BACKING_OFF, 1.0).await;
    assert_eq!(other.send(call()).await.status(), 429);
    until_counts(&redis, 2, 2).await;

    let newcomer = proxy(&api, &redis, &[]).await;
    assert_eq!(newcomer.send(call()).await.status(), 429);
    assert_eq!(api.seen().len(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_holds_no_other_credential_and_no_other_fleet() {
    let (api, redis) = (Api::start(&[OK, OK, TOLD_TO_WAIT, OK]).await, redis());
    let (told, other) = (proxy(&api, &redis, &[]).await, proxy(&api, &redis, &[]).await);
    let stranger = proxy(&api, &redis, &["--fleet", "elsewhere"]).await;
    for member in [&other, &stranger] {
        assert_eq!(member.send(call()).await.status(), 200);
    }
    assert_eq!(told.send(call()).await.status(), 429);
    until_counts(&redis, 2, 2).await;
    assert_eq!(other.send(call_as("two")).await.status(), 200);
    assert_eq!(stranger.send(call()).await.status(), 200);
    assert_eq!(metric(&stranger, BACKING_OFF).await, Some(0.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_configured_rate_is_shared_within_a_fleet_alone() {
    let (api, redis) = (Api::start(&[OK]).await, redis());
    let mut members = Vec::new();
    for _ in 0..3 {
        members.push(proxy(&api, &redis, &["--rate=20/s"]).await);
    }
    let load = Load::on(&members);
    assert_rate(&api, 20.0).await;
    until_counts(&redis, 3, 0).await;
    for member in &members {
        assert_eq!(metric(member, "paceline_paced").await, Some(1.0));
    }

    let stranger = proxy(&api, &redis, &["--rate=20/s", "--fleet=elsewhere"]).await;
    let further = Load::on([&stranger]);
    assert_rate(&api, 40.0).await;
    assert_eq!(load.stop().await + further.stop().await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_open_breaker_is_seen_by_all_and_stops_no_other_member() {
    let (api, redis) = (Api::start(&[UNAVAILABLE]).await, redis());
    let flags = ["--max-attempts=1"];
    let (sick, well) = (proxy(&api, &redis, &flags).await, proxy(&api, &redis, &flags).await);
    for _ in 0..100 {
        sick.send(call()).await;
    }
    assert!(api.seen().len() < 100, "the breaker opened");
    until_counts(&redis, 2, 1).await;
    assert_eq!(metric(&well, BACKING_OFF).await, Some(0.0));
    assert_eq!(well.send(call()).await.body(), "down", "the API's own answer");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_gateways_share_a_client_s_quota() {
    let (api, redis) = (Api::start(&[OK]).await, redis());
    let flags = ["--rate=20/s", "--burst=4", "--key=header:authorization"];
    let gateways = [gateway(&api, &redis, &flags).await, gateway(&api, &redis, &flags).await];
    let load = Load::on(&gateways);
    assert_rate(&api, 20.0).await;
    assert!(load.stop().await > 0, "the rest was refused");
    assert_eq!(gateways[0].send(call_as("two")).await.status(), 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn nothing_of_a_request_reaches_redis() {
    let (api, redis) = (Api::start(&[OK, OK, TOLD_TO_WAIT]).await, redis());
    let mut monitor = TcpStream::connect(("127.0.0.1", redis.port())).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    read_until(&mut monitor, "+OK").await;

    let guard = gateway(&api, &redis, &["--rate=20/s", "--key=header:authorization"]).await;
    let flags = ["--rate=20/s"];
    let (told, other) = (proxy(&api, &redis, &flags).await, proxy(&api, &redis, &flags).await);
    for member in [&guard, &other, &told] {
        let head = Request::post("/hunter2?key=hunter2").header("authorization", "Bearer hunter2");
        crate::support::send(member.address, head, "hunter2").await;
    }
    until_counts(&redis, 2, 2).await;
    redis.command(&["ECHO", "the-end"]);
    let commands = read_until(&mut monitor, "the-end").await;
    assert!(commands.contains("server_wait"), "the members' reports were seen");
    let leaks = Vec::from_iter(commands.lines().filter(|line| line.contains("hunter2")));
    assert_eq!(leaks, [""; 0]);
}
