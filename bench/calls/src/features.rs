//! Calls that take the line's lock: with a rate, a cost, a concurrency limit or many keys.

use std::num::NonZeroU32;

use governor::RateLimiter;
use paceline::{Line, Rate};
use tokio::sync::Semaphore;

use crate::closures::{ready, work};
use crate::peers::{Failed, Peers, QUOTA, RATE, limited_line};
use crate::row::{Row, TENANTS, Target, awaiting, leak, tenant};

const COST: NonZeroU32 = NonZeroU32::new(7).unwrap();
/// More than the threads that call, so that no call waits.
const SLOTS: u32 = 64;
const TARGET: Target = Target::Nanos(200.0);

pub fn rows() -> Vec<Row> {
    vec![with_rate(), with_cost_rate(), with_slots(), with_keys()]
}

fn with_rate() -> Row {
    let (line, peers) = (leak(limited_line()), leak(Peers::new()));
    Row::new(
        "call, rate and timeout",
        TARGET,
        awaiting(async || line.call(ready).await),
        awaiting(async || peers.call_limited(ready).await),
    )
}

fn with_cost_rate() -> Row {
    let line = leak(Line::builder().cost_rate(Rate::per_second(RATE.get())).build().unwrap());
    let (peers, limiter) = (leak(Peers::new()), leak(RateLimiter::direct(QUOTA)));
    let limited = || async {
        limiter.until_n_ready(COST).await.map_err(|_| Failed)?;
        work()
    };
    Row::new(
        "call, cost and cost_rate",
        TARGET,
        awaiting(async || line.with().cost(COST.get().into()).call(ready).await),
        awaiting(async move || peers.call(limited).await),
    )
}

fn with_slots() -> Row {
    let line = leak(Line::builder().max_concurrency(SLOTS).build().unwrap());
    let (peers, slots) = (leak(Peers::new()), leak(Semaphore::new(SLOTS as usize)));
    let limited = || async { slots.acquire().await.map_err(|_| Failed).and_then(|_slot| work()) };
    Row::new(
        "call, max_concurrency",
        TARGET,
        awaiting(async || line.call(ready).await),
        awaiting(async move || peers.call(limited).await),
    )
}

fn with_keys() -> Row {
    let line = leak(Line::default());
    let (peers, limiter) = (leak(Peers::new()), leak(RateLimiter::keyed(QUOTA)));
    let limited = || async {
        limiter.until_key_ready(&tenant()).await;
        work()
    };
    Row::new(
        format!("call, {TENANTS} keys"),
        TARGET,
        awaiting(async || line.with().key(tenant()).call(ready).await),
        awaiting(async move || peers.call(limited).await),
    )
}
