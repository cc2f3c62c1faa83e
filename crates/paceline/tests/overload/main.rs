//! The overload layer, in paused time. The limit's own tests are with the core.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::routing::post;
use axum::{Router, response::Response};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use paceline::Line;
use paceline::http::PaceLayer;
use paceline::server::{NotRun, OverloadLayer, Priority};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

const WORK: Duration = Duration::from_millis(100);

fn one_slot() -> OverloadLayer {
    OverloadLayer::builder().max_concurrency(1).build().unwrap()
}

fn app(layer: &OverloadLayer) -> Router {
    let work = async || {
        sleep(WORK).await;
        "done"
    };
    Router::new().route("/", post(work)).layer(layer.clone())
}

fn request() -> http::request::Builder {
    Request::post("http://localhost/")
}

/// Sends a request, and lets it get as far as it can.
async fn start(app: &Router, request: http::request::Builder) -> JoinHandle<Response> {
    let call = app.clone().oneshot(request.body(Body::empty()).unwrap());
    let task = tokio::spawn(async { call.await.unwrap() });
    yield_now().await;
    task
}

async fn finish(task: JoinHandle<Response>) -> Response {
    task.await.unwrap()
}

fn figures(layer: &OverloadLayer) -> (u64, u64) {
    let snapshot = layer.snapshot();
    (snapshot.in_flight, snapshot.queued)
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_until_the_body_ends_or_is_dropped() {
    let layer = one_slot();
    let app = app(&layer);
    let mut body = finish(start(&app, request()).await).await.into_body();
    assert_eq!(figures(&layer), (1, 0));
    assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "done");
    assert_eq!(figures(&layer), (0, 0));
    drop(finish(start(&app, request()).await).await);
    assert_eq!(figures(&layer), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn refusals_come_after_max_wait_and_spread_their_waits() {
    let layer = one_slot();
    let app = app(&layer);
    let _held = finish(start(&app, request()).await).await;
    let mut waits = Vec::new();
    for _ in 0..20 {
        let began = Instant::now();
        let refusal = finish(start(&app, request()).await).await;
        assert_eq!(began.elapsed(), Duration::from_millis(500));
        assert_eq!(refusal.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(refusal.extensions().get(), Some(&NotRun));
        assert!(refusal.headers().contains_key("retry-after"));
        waits.push(refusal.headers()["retry-after-ms"].clone());
    }
    waits.dedup();
    assert!(waits.len() > 10, "{waits:?}");
    assert_eq!((layer.snapshot().admitted, layer.snapshot().shed), (1, 20));
}

/// Whether `later` is served ahead of an ordinary request that came before it.
async fn overtakes(trusts: bool, later: http::request::Builder) -> bool {
    let builder = OverloadLayer::builder().max_concurrency(1).trust_priority_header(trusts);
    let app = app(&builder.build().unwrap());
    let held = finish(start(&app, request()).await).await;
    let (_earlier, later) = (start(&app, request()).await, start(&app, later).await);
    // The winner's body is never read, so the other is shed.
    drop(held);
    finish(later).await.status().is_success()
}

#[tokio::test(start_paused = true)]
async fn urgency_comes_from_routes_and_from_clients_only_if_trusted() {
    let claim = || request().header("priority", "u=0");
    assert!(overtakes(false, request().extension(Priority(0))).await);
    assert!(!overtakes(false, claim()).await);
    assert!(overtakes(true, claim()).await);
    assert!(!overtakes(true, claim().extension(Priority(200))).await);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_evicts_the_least_urgent() {
    let layer = one_slot();
    let app = app(&layer);
    let _held = finish(start(&app, request()).await).await;
    let began = Instant::now();
    let least = start(&app, request().extension(Priority(7))).await;
    for _ in 0..4_096 {
        start(&app, request()).await;
    }
    assert_eq!(finish(least).await.status(), 503);
    assert_eq!(finish(start(&app, request()).await).await.status(), 503);
    assert_eq!((began.elapsed(), figures(&layer)), (Duration::ZERO, (1, 4_096)));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_request_at_any_point_frees_what_it_held() {
    let layer = one_slot();
    let app = app(&layer);
    let running = start(&app, request()).await;
    let (granted, queued) = (start(&app, request()).await, start(&app, request()).await);
    queued.abort();
    yield_now().await;
    assert_eq!(figures(&layer), (1, 1));
    // The first frees its slot for the second, which is dropped before it can take it.
    running.abort();
    granted.abort();
    yield_now().await;
    assert_eq!((figures(&layer), layer.snapshot().admitted), ((0, 0), 1));
}

#[tokio::test(start_paused = true)]
async fn closing_sheds_queued_and_future_requests_but_not_running_ones() {
    let layer = one_slot();
    let app = app(&layer);
    let (running, queued) = (start(&app, request()).await, start(&app, request()).await);
    let began = Instant::now();
    layer.close();
    assert_eq!((finish(queued).await.status().as_u16(), began.elapsed()), (503, Duration::ZERO));
    assert_eq!(finish(running).await.status(), 200);
    assert_eq!(finish(start(&app, request()).await).await.status(), 503);
}

#[test]
fn a_ceiling_of_zero_is_refused() {
    let error = OverloadLayer::builder().max_concurrency(0).build().unwrap_err();
    assert_eq!(error.setting(), "max_concurrency");
}

/// How often a client sends an unkeyed POST that is shed, behind a proxy that made `attempts`.
async fn sends_of_a_shed_post(attempts: Option<&'static str>) -> u32 {
    let layer = OverloadLayer::default();
    layer.close();
    let sends = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&sends);
    let server = service_fn(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        let call = app(&layer).oneshot(request().body(Body::empty()).unwrap());
        async move {
            let mut response = call.await?;
            if let Some(attempts) = attempts {
                response.headers_mut().insert("paceline-attempts", attempts.parse().unwrap());
            }
            Ok::<_, Infallible>(response)
        }
    });
    let client = PaceLayer::new(Line::builder().max_attempts(3).build().unwrap()).layer(server);
    let response = client.oneshot(request().body(Body::from("pay")).unwrap()).await.unwrap();
    assert_eq!(response.status(), 503);
    sends.load(Ordering::Relaxed)
}

#[tokio::test(start_paused = true)]
async fn a_client_repeats_a_shed_post_unless_an_earlier_attempt_may_have_run() {
    assert_eq!(sends_of_a_shed_post(None).await, 3);
    assert_eq!(sends_of_a_shed_post(Some("2")).await, 1);
}
