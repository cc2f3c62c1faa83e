//! What lines, throttles and quotas share.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderName, Request, Response};
use http_body_util::Empty;
use paceline::fleet::{Fleet, FleetState, Role};
use paceline::http::Throttle;
use paceline::server::{ClientKey, QuotaLayer};
use paceline::{Line, Rate};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::{API, PATIENCE, is_allowed, keys, member, members, start_redis, until};

const CREDENTIAL: &str = "sk-not-for-redis";

#[test]
#[ignore = "needs redis-server"]
fn only_lines_of_the_same_fleet_and_upstream_divide_a_rate() {
    let redis = start_redis();
    let (one, two, stranger) = (member(&redis, "a"), member(&redis, "a"), member(&redis, "b"));
    let other = Line::new(one.1.settings().clone()).unwrap();
    one.0.join("https://other.test", &other);
    until("the two have half each, and the rest have it all", || {
        [(&one.1, 50.0), (&two.1, 50.0), (&stranger.1, 100.0), (&other, 100.0)]
            .iter()
            .all(|&(line, rate)| is_allowed(line, rate))
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_throttle_takes_a_share_and_is_not_reported_as_a_line() {
    let redis = start_redis();
    let (fleet, line) = member(&redis, "a");
    let throttle = Throttle::new(line.settings()).unwrap();
    fleet.join_throttle(API, &throttle);
    until("it has taken half", || is_allowed(&line, 50.0));
    until(
        "one line is seen",
        || matches!(&members(&fleet.survey())[..], [one] if one.lines.len() == 1),
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_of_three_gateways_gets_one_quota_and_its_key_stays_out_of_redis() {
    let redis = start_redis();
    let header = HeaderName::from_static("x-api-key");
    let quotas = QuotaLayer::builder().per_client(Rate::per_second(30), 15);
    let gateways = [(); 3].map(|()| {
        let fleet = Fleet::connect(&redis.url(), "a").unwrap();
        let layer = quotas.clone().key(ClientKey::header(header.clone())).build().unwrap();
        fleet.join_quota(API, &layer);
        until("it has joined", || fleet.wait_until_joined(PATIENCE) == FleetState::Connected);
        (fleet, layer)
    });
    let upstream = service_fn(async |_| Ok::<_, Infallible>(Response::new(())));
    let began = Instant::now();
    for (_, layer) in gateways.iter().cycle().take(1_500) {
        let request = Request::get("/").header(&header, CREDENTIAL);
        tokio::spawn(layer.layer(upstream).oneshot(request.body(Empty::<Bytes>::new()).unwrap()));
        sleep(Duration::from_millis(3)).await;
    }
    let admitted: u64 = gateways.iter().map(|(_, layer)| layer.snapshot().admitted).sum();
    let quotas = admitted as f64 / (15.0 + 30.0 * began.elapsed().as_secs_f64());
    assert!((0.6..1.5).contains(&quotas), "it got {quotas} quotas");

    let seen = gateways[0].0.survey().members().await.unwrap();
    assert!(!seen.is_empty() && seen.iter().all(|member| member.role == Role::Gateway));
    let pools = keys(&redis).into_iter().filter(|key| key.contains(":pool:"));
    assert_eq!(pools.count(), 2, "one counts the gateways, and one is the client's");
    for key in keys(&redis) {
        assert!(!(redis.command(&["HGETALL", &key]) + &key).contains(CREDENTIAL));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_documented_acl_is_enough() {
    let redis = start_redis();
    let url = redis.restricted_url();
    let (fleet, other) = (Fleet::connect(&url, "a").unwrap(), member(&redis, "a"));
    let line = Line::new(other.1.settings().clone()).unwrap();
    fleet.join(API, &line);
    until("each has half", || is_allowed(&line, 50.0) && is_allowed(&other.1, 50.0));
    let survey = paceline::fleet::Survey::connect(&url, "a").unwrap();
    until("both are listed", || members(&survey).len() == 2);
}
