//! Waits, readiness, lanes and slots, as a tower user sees them.

use std::future::Ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use paceline::Reason;
use paceline::http::{Blackouts, ErrorKind, PaceLayer, RequestOptions};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};

use crate::script::*;

fn refusing_first(wait: &'static str) -> Script {
    Script::answering(layer(), move |number| match number {
        1 => reply(429, &[("retry-after", wait)], full("")),
        _ => status(200),
    })
}

fn limited_to(calls: u32) -> PaceLayer {
    layer_with(&[("max_concurrency", &calls.to_string())])
}

fn tagged(name: &str, value: &str) -> Request<TestBody> {
    Request::get(URL).header(name, value).body(full("")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn inner_layers_sign_again_after_the_wait_and_hold_nothing_during_it() {
    let start = Instant::now();
    let client = ServiceBuilder::new()
        .layer(layer())
        // Panics if it is called without being readied.
        .concurrency_limit(1)
        .map_request(|request: Sent| (Instant::now(), request))
        .service_fn(move |(signed, _): (Instant, Sent)| async move {
            assert!(signed.elapsed() < secs(1));
            let code = if start.elapsed() < secs(2) { 429 } else { 200 };
            reply(code, &[("retry-after", "2")], full(""))
        });
    let response = client.oneshot(get(URL)).await.unwrap();
    assert_eq!((response.status().as_u16(), outcome(&response).attempts), (200, 2));
    assert!(outcome(&response).waited >= secs(2));
}

#[tokio::test(start_paused = true)]
async fn an_unaffordable_wait_is_reported_at_once_and_then_refuses_calls() {
    let (script, start) = (refusing_first("3600"), Instant::now());
    let response = script.send(get(URL)).await.unwrap();
    let gave_up = outcome(&response).gave_up.as_ref().unwrap();
    assert_eq!(gave_up.reason, Reason::MaxWait);
    assert!(gave_up.retry_after.unwrap() >= secs(3600));

    let error = script.send(get(URL)).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome().may_have_run), (ErrorKind::Refused, false));
    assert_eq!((script.count(), start.elapsed()), (1, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_request_can_shorten_its_own_wait() {
    let cases = [
        (RequestOptions::default().max_wait(secs(5)), Reason::MaxWait),
        (RequestOptions::default().max_elapsed(secs(5)), Reason::MaxElapsed),
    ];
    for (options, expected) in cases {
        let request = Request::get(URL).extension(options).body(full("")).unwrap();
        let response = refusing_first("10").send(request).await.unwrap();
        assert_eq!(reason(outcome(&response)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_holds_only_its_own_origin_tenant_and_route() {
    let script = refusing_first("3600");
    script.send(get(URL)).await.unwrap();
    for other in [
        tagged("authorization", "Bearer other"),
        tagged("xi-api-key", "other"),
        tagged("cookie", "sessionid=other"),
        get("http://127.0.0.1/elsewhere"),
        get("http://127.0.0.1:81/things"),
        get("https://127.0.0.1/things"),
    ] {
        assert_eq!(script.send(other).await.unwrap().status(), 200);
    }
    assert!(script.send(get(&format!("{URL}?page=2"))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_sends_nothing_more_and_frees_its_body() {
    let script =
        Script::new(layer(), |_, _| async { reply(429, &[("retry-after", "30")], full("")) });
    let (feed, body) = stream();
    assert!(timeout(Duration::from_millis(50), script.send(put(body))).await.is_err());
    assert!(feed.is_dropped());
    sleep(secs(120)).await;
    assert_eq!(script.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn endless_refusals_with_no_wait_slow_down() {
    let script = Script::answering(layer(), |number| {
        assert!(number < 1000, "a hot loop");
        reply(429, &[("retry-after", "0")], full(""))
    });
    assert_eq!(script.send(get(URL)).await.unwrap().status(), 429);
    let times = script.times();
    assert!(times[times.len() - 1] - times[times.len() - 3] > times[2] - times[0]);
}

#[tokio::test(start_paused = true)]
async fn readied_clones_and_unpolled_futures_hold_no_slot() {
    let (running, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counters = (running.clone(), peak.clone());
    let script = Script::new(limited_to(2), move |_, _| {
        let (running, peak) = counters.clone();
        async move {
            peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            sleep(secs(1)).await;
            running.fetch_sub(1, SeqCst);
            status(200)
        }
    });
    let (mut idle, mut calls) = (Vec::new(), Vec::new());
    for index in 0..50 {
        let mut service = script.service.clone();
        let call = service.ready().await.unwrap().call(get(URL));
        match index % 3 {
            0 => idle.push((service, call)),
            1 => drop(call),
            _ => calls.push(tokio::spawn(call)),
        }
    }
    for call in calls {
        call.await.unwrap().unwrap();
    }
    assert_eq!((script.count(), peak.load(SeqCst)), (16, 2));

    let start = Instant::now();
    tokio::try_join!(script.send(get(URL)), script.send(get(URL))).unwrap();
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_slot_lasts_until_the_body_ends_or_is_dropped() {
    let script = Script::answering(limited_to(1), |_| reply(200, &[], full("streamed")));
    let mut first = script.send(get(URL)).await.unwrap();
    let second = tokio::spawn(script.send(get(URL)));
    let third = tokio::spawn(script.send(get(URL)));
    sleep(secs(5)).await;
    assert_eq!(script.count(), 1);

    read(first.body_mut()).await;
    sleep(secs(5)).await;
    assert_eq!(script.count(), 2);

    drop(second.await.unwrap().unwrap());
    third.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failed_reply_does_not_block_its_own_retry() {
    let script = Script::answering(limited_to(1), |number| match number {
        1 => reply(500, &[], full(vec![b'x'; 1 << 20])),
        _ => status(200),
    });
    assert_eq!(script.send(get(URL)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_urgent_request_passes_those_queued() {
    let script = Script::answering(limited_to(1), |_| reply(200, &[], full("streamed")));
    let running = script.send(get(URL)).await.unwrap();
    for priority in ["u=7", "i", "u=0"] {
        let call = script.send(tagged("priority", priority));
        tokio::spawn(async { drop(call.await) });
        sleep(secs(1)).await;
    }
    drop(running);
    sleep(secs(5)).await;
    assert_eq!(script.header("priority"), ["u=0", "i", "u=7"]);
}

#[tokio::test(start_paused = true)]
async fn a_declared_cost_above_the_whole_quota_is_refused_unsent() {
    let script = Script::answering(layer_with(&[("cost_rate", "100/min")]), |_| status(200));
    let options = RequestOptions::default().cost(500);
    let request = Request::get(URL).extension(options).body(full("")).unwrap();
    let error = script.send(request).await.unwrap_err();
    assert_eq!((error.kind(), reason(error.outcome())), (ErrorKind::Refused, Reason::TooLarge));
    assert_eq!(script.count(), 0);
}

/// A service whose readiness is scripted, and which must never be called.
#[derive(Clone)]
struct Unready(fn() -> Poll<Result<(), BoxError>>);

impl Service<Sent> for Unready {
    type Response = Response<TestBody>;
    type Error = BoxError;
    type Future = Ready<Answer>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0()
    }

    fn call(&mut self, _: Sent) -> Self::Future {
        panic!("called while not ready")
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_client_was_never_ready_for_did_not_run() {
    let cases = [
        (Unready(|| Poll::Pending), ErrorKind::TimedOut, 5),
        (Unready(|| Poll::Ready(Err("closed".into()))), ErrorKind::Connect, 1),
    ];
    for (client, kind, attempts) in cases {
        let client = layer_with(&[("attempt_timeout", "1s")]).layer(client);
        let error = client.oneshot(post(URL, full("x"))).await.unwrap_err();
        assert_eq!((error.kind(), error.outcome().attempts), (kind, attempts));
        assert!(!error.outcome().may_have_run);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_github_search_quota_holds_only_searches() {
    let script = Script::answering(preset("api.github.com"), |number| match number {
        1 => reply(429, &[("retry-after", "900")], full("")),
        _ => status(200),
    });
    let send = |path| script.send(get(&format!("http://127.0.0.1{path}")));
    assert_eq!(send("/search/issues").await.unwrap().status(), 429);
    assert_eq!(send("/search/users").await.unwrap_err().outcome().attempts, 0);
    for path in ["/repos/acme/search/issues", "/graphql", "/search/code"] {
        assert_eq!(send(path).await.unwrap().status(), 200, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_sits_out_its_blackout_and_lets_others_pass_without_wasting_a_turn() {
    let script = Script::answering(layer_with(&[("rate", "1/s")]), |_| status(200));
    let start = Instant::now();
    let mut wary = tagged("who", "wary");
    let blackout = start + Duration::from_millis(500)..start + Duration::from_millis(2500);
    let next = move |_| Some(blackout.clone()).filter(|it| Instant::now() < it.end);
    wary.extensions_mut().insert(Blackouts(Arc::new(next)));
    let other = || script.send(tagged("who", "other"));
    let (_, wary, ..) = tokio::join!(other(), script.send(wary), other(), other(), other());
    assert_eq!(script.header("who"), ["other", "other", "other", "wary", "other"]);
    assert_eq!(start.elapsed().as_secs_f64().round(), 4.0);
    assert_eq!(outcome(&wary.unwrap()).waited.as_secs_f64().round(), 3.0);
}
