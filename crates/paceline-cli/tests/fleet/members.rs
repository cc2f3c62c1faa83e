//! Members of a fleet, a steady load on them, and what can be seen of both from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::{Request, request};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::operated::{Operated, until};
use crate::redis::Redis;
use crate::support::{Api, Step, finish, paceline, send};

pub const TOLD_TO_WAIT: Step = Step::Reply(429, &[("retry-after", "600")], "wait");
/// At 20 a second, one request more or less in a window is a third of the tolerance.
const WINDOW: Duration = Duration::from_secs(2);
const WINDOWS: usize = 3;
const TOLERANCE: f64 = 0.075;
const CALLERS: usize = 4;
const MOST_CALLS_EACH: usize = 5_000;
/// Keeps a caller that is refused at once from spinning.
const CALLER_REST: Duration = Duration::from_millis(20);

/// A Redis that restarts empty.
pub fn redis() -> Redis {
    Redis::start_with(&["--appendonly", "no"])
}

/// A proxy that has reached `redis`.
pub async fn proxy(api: &Api, redis: &Redis, flags: &[&str]) -> Operated {
    let started = Instant::now();
    let proxy = Operated::start(api, "", &[&["--redis", &redis.url()], flags].concat()).await;
    let first_sample = metric(&proxy, "paceline_fleet_connected").await;
    // A very busy machine may start serving before its first sync has ended.
    assert!(first_sample.is_some() || started.elapsed() > Duration::from_secs(1));
    until_metric(&proxy, "paceline_fleet_connected", 1.0).await;
    proxy
}

pub async fn gateway(api: &Api, redis: &Redis, flags: &[&str]) -> Operated {
    let config = format!("[gateway.api]\nurl = '{}'", api.url());
    let url = redis.url();
    let gateway = Operated::launch("gateway", &config, &[&["--redis", &url], flags].concat()).await;
    until_metric(&gateway, "paceline_fleet_connected", 1.0).await;
    gateway
}

pub fn call_as(credential: &str) -> request::Builder {
    Request::get("/").header("authorization", format!("Bearer {credential}"))
}

pub fn call() -> request::Builder {
    call_as("one")
}

/// The first sample of a metric.
pub async fn metric(member: &Operated, name: &str) -> Option<f64> {
    let page = member.page("/metrics").await.into_body();
    let sample = page.lines().find(|line| line.split([' ', '{']).next() == Some(name))?;
    sample.rsplit(' ').next()?.parse().ok()
}

pub async fn until_metric(member: &Operated, name: &str, value: f64) {
    until(async || (metric(member, name).await == Some(value)).then_some(())).await;
}

/// Waits until `paceline status` gives these counts for the default fleet.
pub async fn until_counts(redis: &Redis, clients: u64, backing_off: u64) {
    until(async || {
        let (_, said, _) =
            finish(paceline().args(["status", "--json", "--redis", &redis.url()])).await;
        let status: Value = serde_json::from_str(&said).ok()?;
        (status["clients"] == clients && status["backing_off"] == backing_off).then_some(())
    })
    .await;
}

/// Once the shares have settled, the API gets this many requests a second.
pub async fn assert_rate(api: &Api, expected: f64) {
    sleep(WINDOW).await;
    let mut rates = [0.0; WINDOWS];
    for rate in &mut rates {
        let (before, began) = (api.seen().len(), Instant::now());
        sleep(WINDOW).await;
        *rate = (api.seen().len() - before) as f64 / began.elapsed().as_secs_f64();
    }
    let mean = rates.iter().sum::<f64>() / WINDOWS as f64;
    assert!(mean <= expected * (1.0 + TOLERANCE), "{rates:.1?} is over {expected}");
    // A busy machine may stall for one window, which loses sends but cannot add any.
    let slow = rates.iter().filter(|&&rate| rate < expected * (1.0 - TOLERANCE));
    assert!(slow.count() <= 1, "{rates:.1?} is under {expected}");
}

/// Callers that each make one call after another, until stopped or dropped.
pub struct Load {
    callers: JoinSet<usize>,
    is_stopped: Arc<AtomicBool>,
}

impl Load {
    pub fn on<'a>(members: impl IntoIterator<Item = &'a Operated>) -> Self {
        let (mut callers, is_stopped) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for address in members.into_iter().flat_map(|member| [member.address; CALLERS]) {
            let is_stopped = is_stopped.clone();
            callers.spawn(async move {
                let mut lost = 0;
                for _ in (0..MOST_CALLS_EACH).take_while(|_| !is_stopped.load(Ordering::Relaxed)) {
                    lost += usize::from(send(address, call(), "").await.status() != 200);
                    sleep(CALLER_REST).await;
                }
                lost
            });
        }
        Self { callers, is_stopped }
    }

    /// Lets the calls in hand end, and returns how many of all were not answered with 200.
    pub async fn stop(self) -> usize {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.callers.join_all().await.into_iter().sum()
    }
}
