//! Real proxies and gateways, with a real Redis and a real Prometheus.

mod members;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/operated.rs"]
mod operated;
mod prometheus;
#[path = "../../../paceline/tests/support/redis.rs"]
mod redis;
mod sharing;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/support.rs"]
mod support;
#[cfg(unix)]
mod trouble;
