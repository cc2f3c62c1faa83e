//! Fleets over a real Redis.

mod faults;
mod presence;
#[path = "../support/redis.rs"]
mod redis;
mod sharing;

use std::time::{Duration, Instant};

use paceline::fleet::{Fleet, FleetState, MemberReport, Survey};
use paceline::{Line, Rate};

use crate::redis::Redis;

/// Generous, for a loaded machine.
const PATIENCE: Duration = Duration::from_secs(30);
const API: &str = "https://api.test";

fn start_redis() -> Redis {
    Redis::start_with(&["--appendonly", "no"])
}

/// A member with one line, whose configured rate is 100/s.
fn member(redis: &Redis, fleet: &str) -> (Fleet, Line) {
    let fleet = Fleet::connect(&redis.url(), fleet).unwrap();
    let line = Line::builder().rate(Rate::per_second(100)).build().unwrap();
    fleet.join(API, &line);
    until("it has joined", || fleet.wait_until_joined(PATIENCE) == FleetState::Connected);
    (fleet, line)
}

fn is_allowed(line: &Line, per_second: f64) -> bool {
    line.snapshot().allowed_rate.is_some_and(|rate| (rate / per_second - 1.0).abs() < 0.05)
}

fn members(survey: &Survey) -> Vec<MemberReport> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(survey.members()).unwrap()
}

fn keys(redis: &Redis) -> Vec<String> {
    redis.command(&["KEYS", "*"]).lines().map(String::from).collect()
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
