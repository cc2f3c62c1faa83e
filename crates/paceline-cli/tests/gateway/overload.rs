//! Priorities and shedding.

use std::sync::Arc;

use http::Request;
use tokio::sync::Notify;

use crate::gateway;
use crate::support::{Api, OK, Step, header, problem};

const RULES: &str = "max_concurrency = 1\nmax_wait = '50s'
    rule.pay = { path = '/pay/**', priority = 0 }
    rule.reports = { path = '/reports/**', priority = 7 }
    rule.staff = { path = '/staff', trust_priority = true }";

#[tokio::test]
async fn the_queue_is_served_by_route_and_not_by_claim_or_spelling() {
    let release = Arc::new(Notify::new());
    let api = Api::start(&[Step::Await(release.clone()), OK]).await;
    let gateway = gateway(&api.url(), RULES, &[]).await;
    let _running = gateway.occupy(&api, "/running").await;
    let mut calls = Vec::new();
    for path in ["/pay/../reports", "/other", "/staff", "/pay/1"] {
        calls.push(gateway.begin(Request::get(path).header("priority", "u=1")));
        gateway.status_when("queued", calls.len() as u64).await;
    }
    release.notify_one();
    for call in calls {
        assert_eq!(call.await.unwrap().status(), 200);
    }
    assert_eq!(api.targets(), ["/running", "/pay/1", "/staff", "/other", "/pay/../reports"]);
}

#[tokio::test]
async fn what_cannot_be_served_in_time_is_shed_with_a_wait() {
    let api = Api::start(&[Step::Hang]).await;
    let gateway = gateway(&api.url(), "max_wait = '20ms'", &["--max-concurrency=1"]).await;
    let _running = gateway.occupy(&api, "/running").await;
    let shed = gateway.send(Request::post("/")).await;
    problem(&shed, 503);
    assert!(header(&shed, "retry-after").is_some());
    gateway.status_when("shed", 1).await;
    assert_eq!(api.seen().len(), 1);
}
