//! Limits that the user sets on requests, in virtual time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use paceline::http::{Outcome, PaceLayer, Throttle};
use paceline::{Line, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

#[tokio::test(start_paused = true)]
async fn calls_that_the_line_held_still_leave_at_the_throttle_s_rate() {
    let mut settings = Settings::default();
    settings.set("rate", "1/s").unwrap();
    let throttle = Throttle::new(&settings).unwrap();
    let line = Line::builder().attempt_timeout(Duration::from_millis(10)).build().unwrap();
    let sends = Arc::new(Mutex::new(Vec::new()));
    let record = sends.clone();
    let client = PaceLayer::new(line.clone()).layer(service_fn(move |_| {
        record.lock().unwrap().push(Instant::now());
        async { Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())) }
    }));
    line.pause();
    let calls = JoinSet::from_iter((0..5).map(|_| {
        let request = Request::get("http://localhost/").extension(throttle.clone());
        client.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap())
    }));
    sleep(Duration::from_secs(10)).await;
    line.resume();
    for response in calls.join_all().await {
        let outcome = response.unwrap().extensions_mut().remove::<Outcome>().unwrap();
        assert!(outcome.attempts == 1 && outcome.waited.as_secs() >= 10, "{outcome:?}");
    }
    let gaps = Vec::from_iter(sends.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]));
    assert!(gaps.iter().all(|gap| (950..1100).contains(&gap.as_millis())), "{gaps:?}");
    let totals = line.snapshot();
    assert_eq!((totals.calls, totals.attempts, totals.retries), (5, 5, 0));
    assert_eq!((totals.in_flight, totals.sleeping), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn one_slot_is_shared_by_two_lines_kept_through_a_retry_and_passed_by_other_calls() {
    let mut settings = Settings::default();
    settings.set("max_concurrency", "1").unwrap();
    let (throttle, log) = (Throttle::new(&settings).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let record = log.clone();
    let api = service_fn(move |request: Request<_>| {
        let mut log = record.lock().unwrap();
        log.push(request.uri().path().to_owned());
        let status = if log.len() == 1 { 500 } else { 200 };
        async move {
            sleep(Duration::from_secs(1)).await;
            Response::builder().status(status).body(Empty::<Bytes>::new())
        }
    });
    let first = PaceLayer::new(Line::default()).layer(api.clone());
    sleep(Duration::from_secs(5)).await;
    let second = PaceLayer::new(Line::default()).layer(api);
    let mut calls = JoinSet::new();
    for (client, path) in [(&first, "/a"), (&second, "/b"), (&first, "/free")] {
        let mut request = Request::get(path).body(Empty::<Bytes>::new()).unwrap();
        if path != "/free" {
            request.extensions_mut().insert(throttle.clone());
        }
        calls.spawn(client.clone().oneshot(request));
    }
    let began = Instant::now();
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    assert_eq!(*log.lock().unwrap(), ["/a", "/free", "/a", "/b"]);
    assert!(began.elapsed() <= Duration::from_secs(4) && throttle.queued() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_the_time_in_which_a_preset_reads_the_body() {
    let line = Line::builder().deadline(Duration::from_secs(4)).build().unwrap();
    let hung = service_fn(|_| std::future::pending::<Result<Response<Empty<Bytes>>, Infallible>>());
    let client = PaceLayer::new(line).provider(paceline::http::Provider::OpenAi).layer(hung);
    let never = futures_util::stream::pending::<Result<http_body::Frame<Bytes>, Infallible>>();
    let request =
        Request::post("/v1/chat/completions").body(http_body_util::StreamBody::new(never));
    let began = Instant::now();
    client.oneshot(request.unwrap()).await.unwrap_err();
    assert_eq!(began.elapsed().as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_reaches_its_waiter_after_a_later_one_has_left() {
    let mut settings = Settings::default();
    settings.set("max_concurrency", "1").unwrap();
    let throttle = Throttle::new(&settings).unwrap();
    let body = || http_body_util::Full::new(Bytes::from("unread"));
    let api = service_fn(move |_| async move { Ok::<_, Infallible>(Response::new(body())) });
    let client = PaceLayer::new(Line::default()).layer(api);
    let send = |key| {
        let request = Request::get("/").header("x-api-key", key).extension(throttle.clone());
        client.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap())
    };
    let unread = send("a").await.unwrap();
    let waiter = tokio::spawn(send("b"));
    sleep(Duration::from_millis(10)).await;
    tokio::time::timeout(Duration::from_millis(10), send("c")).await.unwrap_err();
    let freed = Instant::now();
    drop(unread);
    waiter.await.unwrap().unwrap();
    assert_eq!(freed.elapsed(), Duration::ZERO);
}
