//! The layer in its place: under axum, and in front of requests that it leaves alone.

use std::convert::Infallible;
use std::future::ready;
use std::pin::pin;
use std::task::{Context, Waker};

use axum::{Router, routing::post};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use paceline::server::{IdempotencyLayer, KeyStore};
use tower::{Layer, Service, ServiceExt};

use crate::support::{Api, piped, request};

#[tokio::test]
async fn an_axum_handler_gets_the_whole_body_once() {
    let directory = tempfile::tempdir().unwrap();
    let layer = IdempotencyLayer::new(KeyStore::sqlite(directory.path().join("k")).unwrap());
    let app = Router::new().route("/", post(async |body: String| body)).layer(layer.clone());
    for _ in 0..2 {
        let reply = app.clone().oneshot(request("/", "k", &[])).await.unwrap();
        assert_eq!(reply.into_body().collect().await.unwrap().to_bytes(), "amount=5");
    }
    assert_eq!((layer.snapshot().ran, layer.snapshot().replayed), (1, 1));
}

#[tokio::test]
async fn a_retry_may_order_and_divide_its_credentials_otherwise() {
    let directory = tempfile::tempdir().unwrap();
    let api = Api::new(&KeyStore::sqlite(directory.path().join("k")).unwrap());
    let (token, key) = (("authorization", "Bearer a"), ("x-api-key", "b"));
    let first = [token, key, ("cookie", "s=1; t=2")];
    let again = [("cookie", "t=2"), key, ("cookie", "s=1"), token];
    for headers in [&first[..], &again] {
        assert_eq!(api.send(request("/pay", "k", headers)).await.body(), "run 1");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_is_refused_after_a_minute() {
    let directory = tempfile::tempdir().unwrap();
    let api = Api::new(&KeyStore::sqlite(directory.path().join("k")).unwrap());
    let ((_open, body), began) = (piped(Ok("amo")), tokio::time::Instant::now());
    assert_eq!(api.send(request("/pay", "k", &[]).map(|_| body)).await.status(), 408);
    assert_eq!((began.elapsed().as_secs(), api.runs()), (60, 0));
}

#[test]
fn unkeyed_and_safe_requests_pass_without_allocating() {
    let directory = tempfile::tempdir().unwrap();
    let layer = IdempotencyLayer::new(KeyStore::sqlite(directory.path().join("k")).unwrap());
    let inner = |_| ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())));
    let mut service = layer.layer(tower::service_fn(inner));
    for head in [Request::post("/"), Request::get("/").header("idempotency-key", "k")] {
        let request = head.body(Empty::<Bytes>::new()).unwrap();
        let allocations = allocation_counter::measure(|| {
            let mut cx = Context::from_waker(Waker::noop());
            assert!(pin!(service.call(request)).poll(&mut cx).is_ready());
        });
        assert_eq!(allocations.count_total, 0);
    }
}
