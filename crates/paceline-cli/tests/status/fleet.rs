//! `paceline status --redis`, and what the dashboard costs Redis.

use std::time::Instant;

use http::Request;
use paceline::Line;
use paceline::fleet::Fleet;
use serde_json::{Value, json};

use crate::operated::{Operated, until};
use crate::redis::Redis;
use crate::support::{Api, OK, finish, paceline};
use crate::{Watch, held_proxy, json_when, row, status};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_counts_who_is_held_and_who_is_paced_and_forgets_the_dead() {
    let (redis, api) = (Redis::start(), Api::start(&[OK]).await);
    let flags = ["--redis", &redis.url(), "--fleet", "eu"];
    let _idle = Operated::start(&api, "", &flags).await;
    let slow = Api::start(&[OK]).await;
    let paced = Operated::start(&slow, "rate = '1/min'\nmax_wait = '1h'", &flags).await;
    let _calls = [(); 3].map(|()| paced.begin(Request::get("/")));
    let config = format!("[gateway.api]\nurl = '{}'", api.url());
    let _gateway = Operated::launch("gateway", &config, &flags).await;
    let mut held = held_proxy(&flags).await;
    let counts = |it: &Value| json!([it["clients"], it["backing_off"], it["paced"], it["warning"]]);
    let it = json_when(&flags, |it| counts(it) == json!([3, 1, 1, true])).await;
    assert!(it["fleet"] == "eu" && !it.to_string().contains("hunter2"), "{it}");

    let has_all = |said: &String| {
        said.contains("3 clients, 1 in backoff, 1 paced; 1 gateway")
            && said.contains("configured rate")
    };
    let said = until(async || Some(status(&flags).await).filter(has_all)).await;
    assert!(said.contains("WARNING: 33% of clients are in backoff (1 of 3)"), "{said}");
    assert!(said.contains(": the server asked for a wait, on one route; resumes at"), "{said}");
    assert_eq!(row(&said, &format!("{} ", slow.url()))[1..3], ["1", "0 (0%)"]);

    held.child.kill().await.unwrap();
    json_when(&flags, |it| counts(it) == json!([2, 0, 1, false])).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_empty_fleet_is_named_and_the_environment_can_give_the_url() {
    let redis = Redis::start();
    let _elsewhere = held_proxy(&["--redis", &redis.url()]).await;
    let mut command = paceline();
    command.args(["status", "--fleet", "eu"]).env("PACELINE_REDIS", redis.url());
    let (code, said, _) = finish(&mut command).await;
    assert!(code == Some(0) && said.starts_with("The fleet `eu` has no live members"), "{said}");
    let it = json_when(&["--redis", &redis.url(), "--fleet", "eu"], |_| true).await;
    assert_eq!(json!([it["clients"], it["backing_off"], it["upstreams"]]), json!([0, 0, []]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_watch_outlives_redis() {
    let mut redis = Redis::start();
    let _proxy = held_proxy(&["--redis", &redis.url()]).await;
    let mut watch = Watch::start(&["--redis", &redis.url()]);
    watch.line_with("1 client, 1 in backoff").await;
    redis.kill();
    watch.line_with("Trying again: cannot read the fleet `default`").await;
    redis.restart();
    watch.line_with("1 client, 1 in backoff").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_name_cannot_command_the_terminal() {
    const NAME: &str = "a\x1b[2J\u{9b}31m\nb\u{202e}";
    let (redis, line) = (Redis::start(), Line::default());
    let fleet = Fleet::connect(&redis.url(), "default").unwrap();
    fleet.join(NAME, &line);
    line.open_breaker();
    let flags = ["--redis", &redis.url(), "--json"];
    json_when(&flags[..2], |it| it["upstreams"][0]["name"] == NAME).await;
    for flags in [&flags[..2], &flags] {
        let said = until(async || Some(status(flags).await).filter(|it| it.contains("31m"))).await;
        assert!(said.chars().all(|it| it == '\n' || matches!(it, ' '..='~')), "{said:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fleet_is_read_only_for_viewers_and_once_a_second_for_all_of_them() {
    let redis = Redis::start();
    let proxy = held_proxy(&["--redis", &redis.url()]).await;
    let reads = || {
        let stats = redis.command(&["info", "commandstats"]);
        let calls = stats.split_once("cmdstat_hscan:calls=").map(|(_, rest)| rest.split(','));
        calls.map_or(0, |mut fields| fields.next().unwrap().parse::<u64>().unwrap())
    };
    // Past the second sample of its history.
    until(async || {
        let live: Value = serde_json::from_str(proxy.page("/live/process").await.body()).unwrap();
        live["history"].get(1).map(drop)
    })
    .await;
    assert_eq!(reads(), 0);
    let started = Instant::now();
    for _ in 0..50 {
        assert_eq!(proxy.page("/live/fleet").await.status(), 200);
    }
    assert!((1..=1 + started.elapsed().as_secs()).contains(&reads()));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_counts_calls_that_a_rule_holds_and_knows_only_the_origin() {
    let (redis, api) = (Redis::start(), Api::start(&[OK]).await);
    let flags = ["--redis", &redis.url()];
    let config = format!(
        "[upstream.api]\nurl = '{}/hunter2?key=hunter2'\nmax_wait = '1h'\n\
         [upstream.api.rule.slow]\nrate = '1/min'",
        api.url()
    );
    let proxy = Operated::launch("proxy", &config, &flags).await;
    let _calls = [(); 3].map(|()| proxy.begin(Request::get("/")));
    let it = json_when(&flags, |it| it["queued"] == 2).await;
    assert_eq!(it["upstreams"][0]["name"], api.url());
    let mut shown = vec![it.to_string()];
    for key in redis.command(&["KEYS", "*"]).lines() {
        shown.push(key.to_owned());
    }
    shown.push(redis.command(&["HGETALL", "paceline:fleet:1:{default}:reports"]));
    for page in ["/status", "/metrics", "/live/fleet", "/live/process"] {
        shown.push(proxy.page(page).await.into_body());
    }
    assert_eq!(shown.iter().find(|text| text.contains("hunter2")), None);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_shows_its_gateways_traffic() {
    let (redis, api) = (Redis::start(), Api::start(&[OK]).await);
    let flags = ["--redis", &redis.url(), "--json"];
    let config = format!("[gateway.api]\nurl = '{}'", api.url());
    let gateway = Operated::launch("gateway", &config, &flags[..2]).await;
    let it = until(async || {
        gateway.send(Request::get("/")).await;
        let it: Value = serde_json::from_str(&status(&flags).await).unwrap();
        (it["upstreams"][0]["sends_per_second"].as_f64()? > 0.0).then_some(it)
    })
    .await;
    assert_eq!(json!([it["clients"], it["gateways"]]), json!([0, 1]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_watch_drops_its_figures_while_redis_hangs() {
    let redis = Redis::start();
    let _proxy = held_proxy(&["--redis", &redis.url()]).await;
    let mut watch = Watch::start(&["--redis", &redis.url()]);
    watch.line_with("1 client, 1 in backoff").await;
    redis.pause();
    watch.line_with("no answer yet").await;
    redis.resume();
    watch.line_with("1 client, 1 in backoff").await;
}
