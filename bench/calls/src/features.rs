//! The other ways to call: with a cost or a key, through a set of lines or a breaker, in batches,
//! and with a failure.

use std::cell::Cell;
use std::collections::HashMap;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use backon::BlockingRetryable;
use governor::RateLimiter;
use paceline::batch::Failure;
use paceline::{Breaker, BreakerRule, Line, Lines, Rate};
use tokio::sync::Semaphore;

use crate::closures::{ready, work};
use crate::peers::{BACKOFF, Failed, IN_A_ROW, Peers, QUOTA, RATE};
use crate::row::{Row, TENANTS, awaiting, blocking, leak, tenant};

const COST: NonZeroU32 = NonZeroU32::new(7).unwrap();
/// More than the threads that call, so that no call waits.
const SLOTS: u32 = 64;
const TARGET: f64 = 0.5;

pub fn rows() -> Vec<Row> {
    vec![
        with_cost(),
        with_cost_rate(),
        with_slots(),
        with_keys(),
        through_lines(),
        through_breaker(),
        failing_once(),
        batch_of(10),
        batch_of(10_000),
    ]
}

fn with_cost() -> Row {
    let (line, peers) = (leak(Line::default()), leak(Peers::new()));
    Row::new(
        "call, cost",
        TARGET,
        awaiting(async || line.with().cost(COST.get().into()).call(ready).await),
        awaiting(async || peers.call(ready).await),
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

fn through_lines() -> Row {
    let hosts = leak((0..TENANTS).map(|n| format!("shop-{n}.example.com")).collect::<Vec<_>>());
    let lines = leak(Lines::<String>::new(Line::builder()).unwrap());
    let stacks = hosts.iter().map(|host| (host.clone(), Arc::new(Peers::new())));
    let stacks = leak(Mutex::new(stacks.collect::<HashMap<_, _>>()));
    let stack = |host: &str| Arc::clone(&stacks.lock().unwrap()[host]);
    Row::new(
        format!("Lines, {TENANTS} hosts"),
        TARGET,
        awaiting(async || lines.get(hosts[tenant()].as_str()).call(ready).await),
        awaiting(async move || stack(&hosts[tenant()]).call(ready).await),
    )
}

fn through_breaker() -> Row {
    let (breaker, peers) = (leak(Breaker::default()), leak(Peers::new()));
    Row::new(
        "Breaker, beside failsafe alone",
        TARGET,
        blocking(|| breaker.call_blocking(work)),
        blocking(|| peers.guard(work)),
    )
}

/// Neither side sleeps, and neither has a budget, which would soon be spent.
fn failing_once() -> Row {
    let line = Line::builder().breaker(BreakerRule::in_a_row(IN_A_ROW)).budget(false).skip_waits();
    let (line, peers) = (leak(line.build().unwrap()), leak(Peers::new()));
    let flaky = || {
        let has_failed = Cell::new(false);
        move || if has_failed.replace(true) { work() } else { black_box(Err(Failed)) }
    };
    Row::new(
        "call_blocking, one failure",
        TARGET,
        blocking(move || line.call_blocking(flaky())),
        blocking(move || {
            let flaky = flaky();
            let no_sleep = |delay| _ = black_box(delay);
            (|| peers.guard(&flaky)).retry(BACKOFF).sleep(no_sleep).call()
        }),
    )
}

/// The peers keep the items, send a copy, and look for a failure among the results.
fn batch_of(items: u64) -> Row {
    let (line, peers) = (leak(Line::default()), leak(Peers::new()));
    fn send<E>(items: Vec<u64>) -> impl Iterator<Item = Result<u64, E>> {
        black_box(items).into_iter().map(|item| if black_box(true) { Ok(item) } else { panic!() })
    }
    Row::new(
        format!("batch of {items}"),
        TARGET,
        blocking(move || {
            let batch = line.batch(0..items);
            let results = batch.send_blocking(|items| Ok(send::<Failure<Failed>>(items)));
            if results.iter().all(Result::is_ok) { Ok(results) } else { Err(Failed) }
        }),
        blocking(move || {
            let items: Vec<_> = (0..items).collect();
            peers.call_blocking(|| {
                let results: Vec<_> = send::<Failed>(items.clone()).collect();
                if results.iter().all(Result::is_ok) { Ok(results) } else { Err(Failed) }
            })
        }),
    )
}
