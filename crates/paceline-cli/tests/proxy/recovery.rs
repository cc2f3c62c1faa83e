//! How the budget, the breaker and the pace go into trouble and come out of it.

use std::time::{Duration, Instant};

use http::Request;
use tokio::task::JoinSet;

use crate::by_hand::*;
use crate::operated::Operated;
use crate::support::*;

const DOWN: &str = "HTTP/1.1 503 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

#[tokio::test]
async fn successes_refill_a_drained_budget() {
    let steps = [vec![UNAVAILABLE; 200], vec![OK; 1000], vec![UNAVAILABLE, OK]].concat();
    let api = Api::start(&steps).await;
    let lines = "base = '1ms'\ncap = '1ms'\nbreaker = 'off'";
    let proxy = Operated::start(&api, lines, &[]).await;
    let mut was_drained = false;
    while api.seen().len() < 200 {
        let response = proxy.send(Request::get("/")).await;
        was_drained |= header(&response, "paceline-reason") == Some("budget");
    }
    assert!(was_drained);
    for _ in api.seen().len()..1200 {
        assert_eq!(proxy.send(Request::get("/")).await.status(), 200);
    }
    let budget = proxy.status_when("attempts", 1200).await["retry_budget"].as_f64().unwrap();
    assert!(budget > 30.0, "{budget} is no more than time alone refills");
    let response = proxy.send(Request::get("/")).await;
    assert_eq!((&**response.body(), header(&response, "paceline-attempts")), ("ok", Some("2")));
}

#[tokio::test]
async fn a_refusal_for_rate_does_not_break_a_run_of_failures() {
    let api = Api::start(&[UNAVAILABLE, UNAVAILABLE, Step::Reply(429, &[], ""), UNAVAILABLE]).await;
    let proxy = configured(&api.url(), "max_attempts = 1\nbreaker = '3 in a row'").await;
    for status in [503, 503, 429, 503] {
        assert_eq!(proxy.get("/").await.status(), status);
    }
    assert_eq!(problem(&proxy.get("/").await, 503)["reason"], "breaker_open");
    assert_eq!(api.seen().len(), 4);
}

#[tokio::test]
async fn results_from_before_a_probe_neither_close_nor_reopen_the_breaker() {
    let (proxy, listener) = by_hand("max_attempts = 1\nbreaker = '1 in a row, open 200ms'").await;
    let mut early = Vec::new();
    for reply in [DOWN, DONE, DOWN] {
        let client = proxy.write(GET).await;
        early.push((client, next_request(&listener).await.0, reply));
    }
    let mut answer_one = async || {
        let (mut client, mut upstream, reply) = early.pop().unwrap();
        say(&mut upstream, reply).await;
        read_until(&mut client, HEAD_END).await;
    };
    answer_one().await;
    tokio::time::sleep(Duration::from_millis(400)).await;
    let mut prober = proxy.write(GET).await;
    let (mut probe, _) = next_request(&listener).await;
    for _ in 0..2 {
        answer_one().await;
        assert_eq!(problem(&proxy.get("/").await, 503)["reason"], "breaker_open");
    }
    say(&mut probe, DONE).await;
    read_until(&mut prober, "done").await;
    let mut next = proxy.write(GET).await;
    say(&mut next_request(&listener).await.0, DONE).await;
    read_until(&mut next, "done").await;
}

#[tokio::test]
async fn an_offline_spell_loses_no_call_and_leaves_no_slow_pace() {
    let api = Api::start(&[vec![OK; 50], vec![UNAVAILABLE; 22], vec![OK]].concat()).await;
    let proxy = Operated::start(&api, "profile = 'bulk'\nbase = '10ms'", &[]).await;
    let address = proxy.address;
    let caller = || async move {
        for _ in 0..10 {
            assert_eq!(send(address, Request::get("/"), "").await.status(), 200);
        }
    };
    (0..20).map(|_| caller()).collect::<JoinSet<()>>().join_all().await;
    let status = proxy.status_when("attempts", 222).await;
    assert!(status["breaker"] == "closed" && status["learned_rate"].is_null(), "{status}");
}

#[tokio::test]
async fn callers_told_the_same_wait_return_spread_out_and_none_early() {
    const CALLERS: usize = 200;
    const WAIT: &str =
        "HTTP/1.1 429 No\r\nconnection: close\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n";
    let (proxy, listener) = by_hand("").await;
    let mut calls = Vec::new();
    for _ in 0..CALLERS {
        calls.push((proxy.write(GET).await, next_request(&listener).await.0));
    }
    let told = Instant::now();
    for (_, upstream) in &mut calls {
        say(upstream, WAIT).await;
    }
    let mut returns = Vec::new();
    for _ in 0..CALLERS {
        let (mut upstream, _) = next_request(&listener).await;
        returns.push(told.elapsed());
        say(&mut upstream, DONE).await;
    }
    // A busy machine can only make these later and further apart.
    assert!(returns[0] >= Duration::from_secs(1), "{returns:?}");
    assert!(returns[CALLERS - 1] >= Duration::from_millis(1500), "{returns:?}");
    for (client, _) in &mut calls {
        read_until(client, "done").await;
    }
}
