//! Reads a scenario from TOML.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use paceline_core::fleet::SYNC_EVERY;
use paceline_core::{Rate, Settings, parse_duration};
use paceline_sim::{
    Api, Change, Hints, Job, Limit, Load, Period, Requests, Scenario, Sharing, Split, ideal_seconds,
};

use crate::config::section::{self, Section};

/// The longest scenario file, in bytes: far more than every key with a comment.
pub const LONGEST_FILE: usize = 64 * 1024;
/// Every request is recorded, so these bound a run's memory and time.
const MOST_CALLS: u32 = 100_000;
const MOST_CALLERS: u32 = 10_000;
const MOST_CLIENTS: u32 = 10_000;
const MOST_NEIGHBOUR_REQUESTS: f64 = 1e6;
const MOST_SYNCS: f64 = 5e6;
const MOST_RETRIES: f64 = 5e6;
/// About as many requests for each call as the engine allows a run.
const RETRIES_PER_CALL: f64 = 200.0;
const LONGEST_JOB_SECONDS: f64 = 86_400.0;
/// How far from its first size the quota may move, either way.
const WIDEST_CHANGE: f64 = 1_000.0;
/// From one timer tick to an hour, past which the clock's rounding would show.
const SECONDS: RangeInclusive<f64> = 0.001..=3600.0;
/// From one a day to more than any client sends.
const RATES: RangeInclusive<f64> = 1.0 / 86_400.0..=100_000.0;
/// The job of a file that does not say.
const DEFAULT_CALLS: u32 = 600;
const DEFAULT_CALLERS: u32 = 64;

const API_KEYS: &[&str] = &[
    "limit",
    "rate",
    "burst",
    "concurrency",
    "hints",
    "latency",
    "latency_spread",
    "round_trip",
    "charges_refusals",
    "changes",
    "neighbour",
    "outage",
    "outage_at",
    "stall",
    "stall_at",
    "workers",
    "failing_attempts",
    "failing_calls",
    "turns",
];
const FLEET_KEYS: &[&str] = &[
    "calls",
    "clients",
    "callers",
    "arrivals",
    "idle",
    "rivals_give_up",
    "split",
    "stagger",
    "kill_at",
    "shared",
    "sync_round_trip",
    "redis_outage",
    "redis_outage_at",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bucket,
    Fixed,
    Sliding,
}

/// Refuses a text that has a mistake, or describes a job too large to simulate.
pub fn parse(text: &str) -> Result<Scenario> {
    ensure!(text.len() <= LONGEST_FILE, "a scenario has at most {LONGEST_FILE} bytes");
    let table = section::parse(text, "[api]")?;
    // The file and the seed alone decide a run.
    let top = Section::top(text, &table).without_variables();
    top.allow_only(&["api", "fleet", "policy"], API_KEYS, "under [api]")?;
    let api = top.table_or_empty("api")?;
    let fleet = top.table_or_empty("fleet")?;
    let policy = top.table_or_empty("policy")?;
    ensure!(!api.keys().is_empty(), "describe the API under [api], as in rate = \"40/s\"");
    let mut scenario = Scenario::bulk(read_api(&api)?, read_job(&fleet)?);
    scenario.unlimited_attempts = !fleet.flag("rivals_give_up")?.unwrap_or(false);
    read_policy(&policy, &mut scenario.policy)?;
    check_it_can_finish(&scenario, &api, &fleet, &policy)?;
    Ok(scenario)
}

fn read_api(api: &Section) -> Result<Api> {
    api.allow_only(API_KEYS, FLEET_KEYS, "under [fleet]")?;
    let (default, limit) = (Api::default(), read_limit(api)?);
    for key in ["hints", "charges_refusals", "changes", "neighbour"] {
        api.require(key, limit != Limit::None, "needs a quota; add `rate` or `concurrency`")?;
    }
    Ok(Api {
        limit,
        hints: api.choice("hints", &Hints::NAMED)?.unwrap_or(default.hints),
        turns: read_turns(api, limit)?,
        latency: api.take("latency", parse_seconds)?.unwrap_or(default.latency),
        latency_spread: api.take("latency_spread", parse_share)?.unwrap_or(0.0),
        round_trip: api.take("round_trip", parse_seconds)?.unwrap_or(default.round_trip),
        charges_refusals: api.flag("charges_refusals")?.unwrap_or(false),
        changes: read_changes(api)?,
        neighbour: api.take("neighbour", parse_rate)?.map_or(0.0, Rate::as_per_second),
        outage: read_period(api, "outage", "outage_at")?,
        stall: read_period(api, "stall", "stall_at")?,
        workers: api.number("workers", 1, MOST_CALLERS)?,
        failing_attempts: api.take("failing_attempts", parse_share)?.unwrap_or(0.0),
        failing_calls: api.take("failing_calls", parse_share)?.unwrap_or(0.0),
    })
}

fn read_limit(api: &Section) -> Result<Limit> {
    let kinds = [
        ("bucket", Kind::Bucket),
        ("fixed-window", Kind::Fixed),
        ("sliding-window", Kind::Sliding),
    ];
    let kind = api.choice("limit", &kinds)?.unwrap_or(Kind::Bucket);
    let Some(rate) = api.take("rate", parse_rate)? else {
        for key in ["limit", "burst"] {
            api.require(key, false, "needs a rate; add one, as in rate = \"40/s\"")?;
        }
        let slots = api.number("concurrency", 1, MOST_CALLERS)?;
        return Ok(slots.map_or(Limit::None, |slots| Limit::Concurrency(slots.into())));
    };
    api.require("concurrency", false, "an API has one quota; remove this or `rate`")?;
    if kind == Kind::Bucket {
        let burst = api.number("burst", 1, MOST_CALLS)?.map_or(rate.count.max(1.0), f64::from);
        return Ok(Limit::TokenBucket { rate: rate.as_per_second(), burst });
    }
    let (count, window) = (rate.count, rate.period.as_secs_f64());
    api.require("burst", false, "only a bucket has a burst; remove this or `limit`")?;
    let is_whole = count.fract() == 0.0 && (0.001..=LONGEST_JOB_SECONDS).contains(&window);
    api.require("rate", is_whole, "write a whole count in 1ms to a day, such as 100/10s")?;
    Ok(match kind {
        Kind::Fixed => Limit::FixedWindow { count, window, phase: 0.0 },
        _ => Limit::SlidingWindow { count, window },
    })
}

fn read_turns(api: &Section, limit: Limit) -> Result<Option<Requests>> {
    let is_bucket = matches!(limit, Limit::TokenBucket { .. });
    api.require("turns", is_bucket, "needs a bucket; add `rate`, and remove `limit`")?;
    for key in ["hints", "charges_refusals", "changes", "neighbour"] {
        api.require(key, !api.has("turns"), "does not go with `turns`; remove one of them")?;
    }
    let looks = [
        ("distinct", Requests::Distinct),
        ("identical", Requests::Identical),
        ("identical-unmarked", Requests::Unmarked),
    ];
    api.choice("turns", &looks)
}

fn read_period(api: &Section, key: &str, start: &str) -> Result<Option<Period>> {
    api.require(start, api.has(key), &format!("needs a length; add {key} = \"10s\""))?;
    let at = api.take(start, parse_seconds)?.unwrap_or(0.0);
    Ok(api.take(key, parse_seconds)?.map(|lasts| Period { at, lasts }))
}

fn read_changes(api: &Section) -> Result<Vec<Change>> {
    let advice = "write times and factors above zero, such as { 30s = 0.2, 60s = 10 }";
    let misshapen = || api.error("changes", advice);
    let table = api.table_or_empty("changes").map_err(|_| misshapen())?;
    let mut changes = Vec::new();
    for time in table.keys() {
        let at = parse_seconds(time).map_err(|problem| api.error("changes", problem))?;
        let factor = table.take(time, str::parse::<f64>).ok().flatten().filter(|&it| it > 0.0);
        changes.push(Change { at, factor: factor.ok_or_else(misshapen)? });
    }
    changes.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut size = 1.0;
    for change in &changes {
        size *= change.factor;
        if size.max(1.0 / size) > WIDEST_CHANGE {
            let problem = format!("keep the quota within {WIDEST_CHANGE} times its first size");
            return Err(api.error("changes", problem));
        }
    }
    Ok(changes)
}

fn read_job(fleet: &Section) -> Result<Job> {
    fleet.allow_only(FLEET_KEYS, API_KEYS, "under [api]")?;
    let calls = fleet.number("calls", 1, MOST_CALLS)?.unwrap_or(DEFAULT_CALLS);
    let clients = fleet.number("clients", 1, MOST_CLIENTS.min(calls))?.unwrap_or(1);
    let load = if let Some(rate) = fleet.take("arrivals", parse_rate)? {
        for key in ["callers", "idle", "split", "stagger", "kill_at"] {
            fleet.require(key, false, "does not go with `arrivals`; remove one of them")?;
        }
        Load::Arrivals(rate.as_per_second())
    } else {
        let most = MOST_CALLERS / clients;
        Load::Callers(fleet.number("callers", 1, most)?.unwrap_or(DEFAULT_CALLERS.min(most)))
    };
    for (key, other) in
        [("split", "idle"), ("split", "kill_at"), ("kill_at", "idle"), ("stagger", "idle")]
    {
        fleet.require(
            key,
            !fleet.has(other),
            &format!("does not go with `{other}`; remove one of them"),
        )?;
    }
    fleet.require("kill_at", clients > 1, "would leave no client; add `clients`")?;
    let splits = [("pooled", Split::Pooled), ("even", Split::Even), ("halving", Split::Halving)];
    Ok(Job {
        calls,
        clients,
        load,
        idle: fleet.take("idle", parse_seconds)?,
        split: fleet.choice("split", &splits)?.unwrap_or(Split::Pooled),
        stagger: fleet.take("stagger", parse_seconds)?.unwrap_or(0.0),
        kill_at: fleet.take("kill_at", parse_seconds)?,
        sharing: read_sharing(fleet)?,
    })
}

fn read_sharing(fleet: &Section) -> Result<Option<Sharing>> {
    let is_shared = fleet.flag("shared")?.unwrap_or(false);
    for key in ["sync_round_trip", "redis_outage"] {
        fleet.require(key, is_shared, "needs a fleet; add shared = true")?;
    }
    let round_trip =
        fleet.take("sync_round_trip", parse_seconds)?.unwrap_or(Sharing::default().round_trip);
    let outage = read_period(fleet, "redis_outage", "redis_outage_at")?;
    Ok(is_shared.then_some(Sharing { round_trip, outage }))
}

fn read_policy(policy: &Section, settings: &mut Settings) -> Result<()> {
    policy.allow_only(Settings::NAMES, FLEET_KEYS, "under [fleet]")?;
    policy.fill(settings, Settings::NAMES)?;
    // These keep virtual time, and so a neighbour's requests, within bounds.
    for key in ["base", "floor", "cap", "attempt_timeout"] {
        policy.take(key, |text| match parse_duration(text) {
            Ok(time) if time.as_secs() > 3600 => Err("write a time of at most 1h"),
            _ => Ok(()),
        })?;
    }
    Ok(())
}

fn check_it_can_finish(
    scenario: &Scenario,
    api: &Section,
    fleet: &Section,
    policy: &Section,
) -> Result<()> {
    let Scenario { api: server, job, policy: settings, .. } = scenario;
    let fastest = server.latency * (1.0 - server.latency_spread) + server.round_trip;
    for (key, limit) in
        [("attempt_timeout", settings.attempt_timeout), ("deadline", settings.deadline)]
    {
        let is_enough = limit.is_none_or(|limit| limit.as_secs_f64() > fastest);
        policy.require(key, is_enough, "no reply comes that soon; raise it above api.latency")?;
    }
    let least_quota = server.quota_steps().iter().map(|step| step.1).fold(f64::INFINITY, f64::min);
    let problem = "would use the whole quota; make it slower than the API's rate";
    api.require("neighbour", server.neighbour < least_quota, problem)?;

    let calls = f64::from(job.calls);
    let at_ceiling = settings.rate.map_or(0.0, |rate| calls / rate.as_per_second());
    let ceilings = if job.sharing.is_some() { 1 } else { job.clients };
    let at_ceiling = at_ceiling / f64::from(ceilings);
    let too_long = "the job would take over a day; make fewer calls, or allow a faster pace";
    policy.require("rate", at_ceiling <= LONGEST_JOB_SECONDS, too_long)?;
    let ideal = ideal_seconds(scenario, 0);
    if ideal > LONGEST_JOB_SECONDS {
        api.require("rate", fleet.has("calls"), too_long)?;
        return Err(fleet.error("calls", too_long));
    }
    if let Load::Callers(each) = job.load {
        // On a fixed delay, every waiting caller retries once a second.
        let retries = (f64::from(each * job.clients) * ideal).min(calls * RETRIES_PER_CALL);
        let key = if fleet.has("callers") { "callers" } else { "calls" };
        let problem = "would make millions of retries; use fewer callers or calls";
        fleet.require(key, retries <= MOST_RETRIES, problem)?;
    }
    let syncs = f64::from(job.clients) * ideal.max(at_ceiling) / SYNC_EVERY.as_secs_f64();
    let is_modest = job.sharing.is_none() || syncs <= MOST_SYNCS;
    fleet.require(
        "shared",
        is_modest,
        "would make millions of syncs; use fewer clients or calls",
    )?;
    let is_bounded = server.neighbour * ideal.max(at_ceiling) <= MOST_NEIGHBOUR_REQUESTS;
    api.require("neighbour", is_bounded, "would send over a million requests; shorten the job")
}

fn parse_seconds(text: &str) -> Result<f64, String> {
    let seconds = parse_duration(text).map_err(|error| error.problem().to_owned())?.as_secs_f64();
    if SECONDS.contains(&seconds) { Ok(seconds) } else { Err("write a time from 1ms to 1h".into()) }
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("write a share from 0 to below 1, such as 0.1 for 10%")
}

fn parse_rate(text: &str) -> Result<Rate, String> {
    let rate = text.parse::<Rate>().map_err(|error| error.problem().to_owned())?;
    if RATES.contains(&rate.as_per_second()) {
        Ok(rate)
    } else {
        Err("write a rate from 1/day to 100000/s".into())
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_mistake_names_its_line_its_key_and_the_fix() {
        for (mistake, key, fix) in [
            ("latancy = '1s'", "latancy", "did you mean `latency`"),
            ("latency = 100", "latency", "such as 500ms"),
            ("latency = 100ms", "latency", "quoted"),
            ("latency = '0s'", "latency", "from 1ms to 1h"),
            ("burst = 0", "burst", "from 1 to"),
            ("hints = 'qouta'", "hints", "did you mean `quota`"),
            ("failing_calls = nan", "failing_calls", "from 0 to below 1"),
            ("changes = { 1s = inf }", "changes", "within 1000 times"),
            ("changes = { 1s = nan }", "changes", "above zero"),
            ("neighbour = '2/s'", "neighbour", "whole quota"),
            ("outage_at = '1s'", "outage_at", "add outage"),
            ("changes = 2", "changes", "such as { 30s"),
            ("calls = 5", "calls", "move it under [fleet]"),
            ("hints = '${HINTS}'", "hints", "choose from"),
            ("[flet]", "flet", "`fleet`"),
            ("[fleet]\ncalls = 99999999999", "calls", "from 1 to 100000"),
            ("[fleet]\ncalls = 100000", "calls", "over a day"),
            ("[fleet]\ncalls = 50000\ncallers = 9000", "callers", "fewer callers"),
            ("[policy]\nmax_wiat = '1s'", "max_wiat", "did you mean `max_wait`"),
            ("[policy]\nbase = '2m'", "base", "raise the cap"),
            ("[policy]\nattempt_timeout = '5ms'", "attempt_timeout", "raise it"),
        ] {
            let text = format!("[api]\nrate = '1/s'\n{mistake}");
            let message = parse(&text).unwrap_err().to_string();
            for part in [&format!("line {}:", text.lines().count()), key, fix] {
                assert!(message.contains(part), "{part:?} is not in {message:?}");
            }
        }
    }
}
