//! The real gateway, over real loopback sockets.

mod config;
mod forwarding;
#[cfg(unix)]
mod idempotency;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/operated.rs"]
mod operated;
mod overload;
#[cfg(unix)]
mod payments;
mod quotas;
#[path = "../../../paceline/tests/support/redis.rs"]
mod redis;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/support.rs"]
mod support;

use operated::Operated;

/// Guards `url` as the upstream `api`, with `rest` under its heading.
async fn gateway(url: &str, rest: &str, flags: &[&str]) -> Operated {
    Operated::launch("gateway", &format!("[gateway.api]\nurl = '{url}'\n{rest}"), flags).await
}
