//! The real gateway, over real loopback sockets.

mod config;
mod forwarding;
#[cfg(unix)]
mod idempotency;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/operated.rs"]
mod operated;
#[cfg(unix)]
mod operation;
mod overload;
#[cfg(unix)]
mod payments;
mod quotas;
#[path = "../../../paceline/tests/support/redis.rs"]
mod redis;
mod scopes;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/support.rs"]
mod support;
mod upgrade;

use operated::Operated;

/// Guards `url` as the upstream `api`, with `rest` under its heading.
async fn gateway(url: &str, rest: &str, flags: &[&str]) -> Operated {
    Operated::launch("gateway", &format!("[gateway.api]\nurl = '{url}'\n{rest}"), flags).await
}
