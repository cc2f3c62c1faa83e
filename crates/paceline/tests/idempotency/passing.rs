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

use crate::support::request;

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
