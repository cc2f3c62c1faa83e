//! Requests that the server's layers let through, to a service that answers from memory.

use std::convert::Infallible;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;

use bytes::Bytes;
use governor::middleware::StateInformationMiddleware;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{HeaderName, HeaderValue, Request};
use http_body_util::Full;
use paceline::Rate;
use paceline::server::{IdempotencyLayer, KeyStore, OverloadLayer, PeerAddr, QuotaLayer};
use tower::{Layer, ServiceBuilder};

use crate::peers::Failed;
use crate::row::{Row, TENANTS, Work, awaiting, leak, tenant};
use crate::tower_rows::{Memory, real_request, send, through};

/// More than the threads that call, so that nothing is shed.
const SLOTS: usize = 64;
/// For each client, and far more than any sends.
const RATE: NonZeroU32 = NonZeroU32::new(1_000_000).unwrap();
const TARGET: f64 = 1.0;

fn from_a_client() -> Request<Full<Bytes>> {
    let mut request = real_request();
    let address = Ipv4Addr::from_bits(0x0a00_0000 + tenant() as u32);
    request.extensions_mut().insert(PeerAddr(SocketAddr::from((address, 40_000))));
    request
}

/// governor's keyed limiter, and the two fields that the quota layer writes.
fn governed() -> Work {
    const RATE_LIMIT: HeaderName = HeaderName::from_static("ratelimit");
    const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
    let limiter: &DefaultKeyedRateLimiter<IpAddr, StateInformationMiddleware> =
        leak(RateLimiter::keyed(Quota::per_second(RATE)).with_middleware());
    awaiting(async move || {
        let request = from_a_client();
        let PeerAddr(peer) = request.extensions().get().ok_or(Failed)?;
        let left = limiter.check_key(&peer.ip()).map_err(|_| Failed)?.remaining_burst_capacity();
        let Ok::<_, Infallible>(mut response) = send(&mut Memory, request).await;
        let standing = HeaderValue::from_str(&format!("\"client\";r={left};t=1")).unwrap();
        response.headers_mut().append(RATE_LIMIT, standing);
        let policy = HeaderValue::from_static("\"client\";q=1000000;w=1");
        response.headers_mut().append(POLICY, policy);
        Ok::<_, Failed>(response)
    })
}

/// Its file is never used, since no request has a key.
fn store() -> KeyStore {
    let folder = std::env::temp_dir().join(format!("paceline-bench-{}", std::process::id()));
    fs::create_dir(&folder).unwrap();
    let store = KeyStore::sqlite(folder.join("keys.db")).unwrap();
    fs::remove_dir_all(folder).unwrap();
    store
}

pub fn rows() -> Vec<Row> {
    let quota = QuotaLayer::builder().per_client(Rate::per_second(RATE.get()), RATE.get());
    let overload = OverloadLayer::builder().max_concurrency(SLOTS as u32).build().unwrap();
    let shedding = || ServiceBuilder::new().load_shed().concurrency_limit(SLOTS).service(Memory);
    vec![
        Row::new(
            format!("QuotaLayer, {TENANTS} clients"),
            TARGET,
            through(quota.build().unwrap().layer(Memory), from_a_client),
            governed(),
        )
        .over(through(Memory, from_a_client)),
        Row::new(
            "OverloadLayer",
            TARGET,
            through(overload.layer(Memory), real_request),
            through(shedding(), real_request),
        )
        .over(through(Memory, real_request)),
        Row::new(
            "IdempotencyLayer, no key, beside no layer",
            1.15,
            through(IdempotencyLayer::new(store()).layer(Memory), real_request),
            through(Memory, real_request),
        ),
    ]
}
