//! Who goes first, and who is turned away. The proofs are by order, never by time.

use http::{Request, request};

use crate::operated::Operated;
use crate::support::{Api, OK, Step, header, problem};

fn with_urgency(path: &str, urgency: u8) -> request::Builder {
    Request::get(path).header("priority", format!("u={urgency}"))
}

#[tokio::test]
async fn urgent_calls_pass_queued_bulk_calls_at_a_line_and_at_a_rule() {
    for ceiling in ["max_concurrency = 1", "rule.all.max_concurrency = 1"] {
        let api = Api::start(&[Step::Hang, OK]).await;
        let proxy = Operated::start(&api, ceiling, &[]).await;
        let running = proxy.occupy(&api, "/running").await;
        let mut calls = Vec::new();
        for (path, urgency) in [("/bulk-1", 7), ("/bulk-2", 7), ("/usual", 3), ("/urgent", 0)] {
            calls.push(proxy.begin(with_urgency(path, urgency)));
            proxy.status_when("queued", calls.len() as u64).await;
        }
        drop(running);
        for call in calls {
            assert_eq!(call.await.unwrap().status(), 200);
        }
        assert_eq!(api.targets(), ["/running", "/urgent", "/usual", "/bulk-1", "/bulk-2"]);
    }
}

#[tokio::test]
async fn with_the_quota_saturated_an_urgent_call_waits_at_most_two_slots() {
    const BULK: u64 = 100;
    let api = Api::start(&[OK]).await;
    // One at a time, so that calls arrive in the order in which they were let go.
    let config = "rate = '4/s'\nmax_concurrency = 1\nrule.chat = { path = '/chat', priority = 0 }";
    let proxy = Operated::start(&api, config, &[]).await;
    let _bulk = Vec::from_iter((0..BULK).map(|_| proxy.begin(Request::get("/bulk"))));
    proxy.status_when("calls", BULK).await;
    let urgent = proxy.begin(Request::get("/chat"));
    let sent = proxy.status_when("calls", BULK + 1).await["attempts"].as_u64().unwrap();
    assert_eq!(urgent.await.unwrap().status(), 200);
    let ahead = api.targets().iter().position(|target| target == "/chat").unwrap() as u64;
    assert!(ahead <= sent + 1 && sent < BULK, "{ahead} went first; {sent} had gone as it came");
}

#[tokio::test]
async fn a_full_queue_sheds_the_least_urgent_at_once() {
    let api = Api::start(&[Step::Hang, OK]).await;
    let proxy = Operated::start(&api, "max_concurrency = 1", &["--max-queue", "2"]).await;
    let running = proxy.occupy(&api, "/running").await;
    let bulk = proxy.begin(with_urgency("/bulk", 7));
    let usual = proxy.begin(Request::get("/usual"));
    proxy.status_when("queued", 2).await;
    let urgent = proxy.begin(with_urgency("/urgent", 0));
    for shed in [bulk.await.unwrap(), proxy.send(with_urgency("/late", 5)).await] {
        assert_eq!(problem(&shed, 503)["reason"], "queue_full");
        assert!(header(&shed, "retry-after").is_some());
    }
    drop(running);
    assert_eq!(urgent.await.unwrap().status(), 200);
    assert_eq!(usual.await.unwrap().status(), 200);
    assert_eq!(api.targets(), ["/running", "/urgent", "/usual"]);
}
