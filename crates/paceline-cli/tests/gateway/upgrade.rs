//! Keys that 0.1.0 stored. Its gateway wrote the files in `released` for `REQUESTS`, and only
//! their expiry was changed.

use http::Request;

use crate::gateway;
use crate::redis::Redis;
use crate::support::{Api, OK, header, problem, send};

/// A key and a header. Each body was the request's index.
const REQUESTS: [(&str, &str, &str); 4] = [
    ("order-1", "authorization", "Bearer a"),
    ("order-1", "cookie", "sid=1; _ga=2"),
    ("order-1", "x-note", "none"),
    ("f47ac10b-58cc-4372-a567-0e02b2c3d479", "x-api-key", "a"),
];

async fn still_replays(store: &str) {
    let api = Api::start(&[OK]).await;
    // The second start finds what the first has made of the store.
    for _ in 0..2 {
        let gateway = gateway(&api.url(), "", &["--idempotency", store]).await;
        for (index, (key, name, value)) in REQUESTS.into_iter().enumerate() {
            let pay = || Request::post("/pay").header("idempotency-key", key).header(name, value);
            let reply = send(gateway.address, pay(), &index.to_string()).await;
            assert_eq!((reply.status().as_u16(), reply.body()), (201, &format!("paid {index}")));
            assert_eq!(header(&reply, "idempotent-replayed"), Some("true"));
            problem(&send(gateway.address, pay(), "other").await, 422);
        }
        let new = Request::post("/pay").header("idempotency-key", "order-2");
        assert_eq!(send(gateway.address, new, "").await.body(), "ok");
    }
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn from_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys");
    std::fs::write(&path, include_bytes!("released/keys.sqlite")).unwrap();
    still_replays(path.to_str().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn from_redis() {
    let redis = Redis::start();
    redis.command(&["EVAL", include_str!("released/keys.lua"), "0"]);
    still_replays(&redis.url()).await;
}
