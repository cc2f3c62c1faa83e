//! Reads a scenario from TOML.

mod section;

use paceline_core::fleet::SYNC_EVERY;
use paceline_core::{Rate, Settings};
use serde::Deserialize;
use toml::Value;

pub use self::section::{FileError, suggest};
use self::section::{Section, Table, plain, seconds};
use crate::{
    Api, Change, Hints, Job, Limit, Load, Period, Requests, Scenario, Sharing, Split, ideal_seconds,
};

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
/// The job of a file that does not say.
const DEFAULT_CALLS: u32 = 600;
const DEFAULT_CALLERS: u32 = 64;

const API_KEYS: &str = "limit rate burst concurrency hints latency latency_spread round_trip \
    charges_refusals changes neighbour outage outage_at stall stall_at workers failing_attempts \
    failing_calls turns";
const FLEET_KEYS: &str = "calls clients callers arrivals idle rivals_give_up split stagger \
    kill_at shared sync_round_trip redis_outage redis_outage_at";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    api: Table,
    fleet: Table,
    policy: Table,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bucket,
    Fixed,
    Sliding,
}

impl Scenario {
    /// Reads the text of a scenario file.
    ///
    /// # Errors
    /// The text has a mistake, or describes a job too large to simulate.
    pub fn from_toml(text: &str) -> Result<Self, FileError> {
        if text.len() > LONGEST_FILE {
            return Err(FileError(format!("a scenario has at most {LONGEST_FILE} bytes")));
        }
        let file: File = toml::from_str(text).map_err(|error| {
            FileError::at(text, error.span().map_or(0, |span| span.start), error.message())
        })?;
        let [api, fleet, policy] =
            [("api", &file.api), ("fleet", &file.fleet), ("policy", &file.policy)]
                .map(|(name, table)| Section { text, name, table });
        if file.api.is_empty() {
            return Err(FileError("describe the API under [api], as in rate = \"40/s\"".into()));
        }
        let mut scenario = Self::bulk(read_api(&api)?, read_job(&fleet)?);
        scenario.unlimited_attempts = !fleet.flag("rivals_give_up")?.unwrap_or(false);
        read_policy(&policy, &mut scenario.policy)?;
        check_it_can_finish(&scenario, &api, &fleet, &policy)?;
        Ok(scenario)
    }
}

fn read_api(api: &Section) -> Result<Api, FileError> {
    api.allow_only(API_KEYS)?;
    let (default, limit) = (Api::default(), read_limit(api)?);
    for key in ["hints", "charges_refusals", "changes", "neighbour"] {
        api.require(key, limit != Limit::None, "needs a quota; add `rate` or `concurrency`")?;
    }
    Ok(Api {
        limit,
        hints: api.choice("hints", &Hints::NAMED)?.unwrap_or(default.hints),
        turns: read_turns(api, limit)?,
        latency: api.seconds("latency")?.unwrap_or(default.latency),
        latency_spread: api.share("latency_spread")?.unwrap_or(0.0),
        round_trip: api.seconds("round_trip")?.unwrap_or(default.round_trip),
        charges_refusals: api.flag("charges_refusals")?.unwrap_or(false),
        changes: api.take("changes", read_changes)?.unwrap_or_default(),
        neighbour: api.rate("neighbour")?.map_or(0.0, Rate::as_per_second),
        outage: read_period(api, "outage", "outage_at")?,
        stall: read_period(api, "stall", "stall_at")?,
        workers: api.count("workers", MOST_CALLERS)?,
        failing_attempts: api.share("failing_attempts")?.unwrap_or(0.0),
        failing_calls: api.share("failing_calls")?.unwrap_or(0.0),
    })
}

fn read_limit(api: &Section) -> Result<Limit, FileError> {
    let kinds = [
        ("bucket", Kind::Bucket),
        ("fixed-window", Kind::Fixed),
        ("sliding-window", Kind::Sliding),
    ];
    let kind = api.choice("limit", &kinds)?.unwrap_or(Kind::Bucket);
    let Some(rate) = api.rate("rate")? else {
        for key in ["limit", "burst"] {
            api.require(key, false, "needs a rate; add one, as in rate = \"40/s\"")?;
        }
        let slots = api.count("concurrency", MOST_CALLERS)?;
        return Ok(slots.map_or(Limit::None, |slots| Limit::Concurrency(slots.into())));
    };
    api.require("concurrency", false, "an API has one quota; remove this or `rate`")?;
    if kind == Kind::Bucket {
        let burst = api.count("burst", MOST_CALLS)?.map_or(rate.count.max(1.0), f64::from);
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

fn read_turns(api: &Section, limit: Limit) -> Result<Option<Requests>, FileError> {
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

fn read_period(api: &Section, key: &str, start: &str) -> Result<Option<Period>, FileError> {
    api.require(start, api.has(key), &format!("needs a length; add {key} = \"10s\""))?;
    let at = api.seconds(start)?.unwrap_or(0.0);
    Ok(api.seconds(key)?.map(|lasts| Period { at, lasts }))
}

fn read_changes(value: &Value) -> Result<Vec<Change>, String> {
    let advice =
        || "write times and factors above zero, such as { 30s = 0.2, 60s = 10 }".to_owned();
    let mut changes = Vec::new();
    for (at, factor) in value.as_table().ok_or_else(advice)? {
        let factor = plain(factor).parse().ok().filter(|&factor| factor > 0.0);
        changes.push(Change { at: seconds(at)?, factor: factor.ok_or_else(advice)? });
    }
    changes.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut size = 1.0;
    for change in &changes {
        size *= change.factor;
        if size.max(1.0 / size) > WIDEST_CHANGE {
            return Err(format!("keep the quota within {WIDEST_CHANGE} times its first size"));
        }
    }
    Ok(changes)
}

fn read_job(fleet: &Section) -> Result<Job, FileError> {
    fleet.allow_only(FLEET_KEYS)?;
    let calls = fleet.count("calls", MOST_CALLS)?.unwrap_or(DEFAULT_CALLS);
    let clients = fleet.count("clients", MOST_CLIENTS.min(calls))?.unwrap_or(1);
    let load = if let Some(rate) = fleet.rate("arrivals")? {
        for key in ["callers", "idle", "split", "stagger", "kill_at"] {
            fleet.require(key, false, "does not go with `arrivals`; remove one of them")?;
        }
        Load::Arrivals(rate.as_per_second())
    } else {
        let most = MOST_CALLERS / clients;
        Load::Callers(fleet.count("callers", most)?.unwrap_or(DEFAULT_CALLERS.min(most)))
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
        idle: fleet.seconds("idle")?,
        split: fleet.choice("split", &splits)?.unwrap_or(Split::Pooled),
        stagger: fleet.seconds("stagger")?.unwrap_or(0.0),
        kill_at: fleet.seconds("kill_at")?,
        sharing: read_sharing(fleet)?,
    })
}

fn read_sharing(fleet: &Section) -> Result<Option<Sharing>, FileError> {
    let is_shared = fleet.flag("shared")?.unwrap_or(false);
    for key in ["sync_round_trip", "redis_outage"] {
        fleet.require(key, is_shared, "needs a fleet; add shared = true")?;
    }
    let round_trip = fleet.seconds("sync_round_trip")?.unwrap_or(Sharing::default().round_trip);
    let outage = read_period(fleet, "redis_outage", "redis_outage_at")?;
    Ok(is_shared.then_some(Sharing { round_trip, outage }))
}

fn read_policy(policy: &Section, settings: &mut Settings) -> Result<(), FileError> {
    policy.allow_only(&Settings::NAMES.join(" "))?;
    let mut set =
        policy.table.iter().map(|(key, value)| settings.set(key.get_ref(), &plain(value)));
    let first_error = set.find_map(Result::err);
    match first_error.or_else(|| settings.validate().err()) {
        Some(error) => Err(policy.error(error.setting(), error.problem())),
        // These keep virtual time, and so a neighbour's requests, within bounds.
        None => ["base", "floor", "cap", "attempt_timeout"].into_iter().try_for_each(|key| {
            let time =
                policy.take(key, |value| Ok(paceline_core::parse_duration(&plain(value))))?;
            let is_short = !matches!(time, Some(Ok(time)) if time.as_secs() > 3600);
            policy.require(key, is_short, "write a time of at most 1h")
        }),
    }
}

fn check_it_can_finish(
    scenario: &Scenario,
    api: &Section,
    fleet: &Section,
    policy: &Section,
) -> Result<(), FileError> {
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
