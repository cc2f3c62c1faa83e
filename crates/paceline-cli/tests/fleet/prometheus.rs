//! The metrics and the alert rules, as Prometheus's own tools see them.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Stdio;

use http::Request;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::members::*;
use crate::operated::{Operated, file, until};
use crate::support::{Api, OK, Step, finish, listen, send};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/alerts.yml");
const RULE_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/alerts.test.yml");

async fn promtool(args: &[&str], input: impl Into<Stdio>) {
    let (code, out, error) = finish(Command::new("promtool").args(args).stdin(input)).await;
    assert_eq!(code, Some(0), "{out}{error}");
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn the_alert_rules_are_valid_and_fire_when_they_should() {
    promtool(&["check", "rules", RULES], Stdio::null()).await;
    promtool(&["test", "rules", RULE_TESTS], Stdio::null()).await;
}

#[tokio::test]
#[ignore = "needs promtool and redis-server"]
async fn the_pages_pass_promtool_and_hold_every_metric_that_a_rule_reads() {
    let (api, redis) = (Api::start(&[OK, TOLD_TO_WAIT]).await, redis());
    let store = format!("--idempotency={}", redis.url());
    let members = [
        gateway(&api, &redis, &["--rate=5/s", "--accept-key-loss", &store]).await,
        proxy(&api, &redis, &[]).await,
    ];
    let mut pages = String::new();
    for member in &members {
        member.send(call()).await;
        let page = member.page("/metrics").await.into_body();
        promtool(&["check", "metrics"], file(&page).reopen().unwrap()).await;
        pages += &page;
    }
    let rules = fs::read_to_string(RULES).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("paceline_")) {
        assert!(pages.contains(&format!("# TYPE {name} ")), "{name} in {pages}");
    }
    assert_eq!(metric(&members[0], "paceline_backing_off").await, None, "a gateway is no client");
}

#[tokio::test]
async fn an_idle_proxy_backs_off_for_as_long_as_its_wait() {
    let api = Api::start(&[Step::Reply(429, &[("retry-after", "1")], ""), TOLD_TO_WAIT]).await;
    let proxy = Operated::start(&api, "", &["--max-attempts=1"]).await;
    assert_eq!(metric(&proxy, "paceline_backing_off").await, Some(0.0));
    proxy.send(call()).await;
    until_metric(&proxy, "paceline_paced", 1.0).await;
    assert_eq!(metric(&proxy, "paceline_backing_off").await, Some(0.0));
    proxy.send(call()).await;
    for (name, value) in [
        ("paceline_backing_off", 1.0),
        ("paceline_upstream_backing_off", 1.0),
        ("paceline_paced", 0.0),
        ("paceline_queued", 0.0),
    ] {
        assert_eq!(metric(&proxy, name).await, Some(value), "{name}");
    }
}

struct Prometheus {
    address: SocketAddr,
    _child: Child,
    _files: TempDir,
}

impl Prometheus {
    async fn scraping(targets: &[Operated]) -> Self {
        let (files, (_, address)) = (TempDir::new().unwrap(), listen().await);
        let targets = Vec::from_iter(targets.iter().map(|target| target.admin.to_string()));
        // JSON is YAML too.
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [RULES],
            "scrape_configs": [{ "job_name": "app", "static_configs": [{ "targets": targets }] }],
        });
        fs::write(files.path().join("prometheus.yml"), config.to_string()).unwrap();
        let log = files.path().join("log");
        let mut child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(files.path())
            .stderr(File::create(&log).unwrap())
            .kill_on_drop(true)
            .spawn()
            .expect("prometheus must be installed");
        tokio::select! {
            _ = until(async || TcpStream::connect(address).await.ok()) => {}
            _ = child.wait() => panic!("{}", fs::read_to_string(log).unwrap()),
        }
        Self { address, _child: child, _files: files }
    }

    async fn get(&self, path: &str) -> Value {
        let response = send(self.address, Request::get(path), "").await;
        serde_json::from_str(response.body()).unwrap_or_default()
    }

    async fn until_query(&self, query: &str, value: &str) {
        let query = String::from_iter(url::form_urlencoded::byte_serialize(query.as_bytes()));
        until(async || {
            let answer = self.get(&format!("/api/v1/query?query={query}")).await;
            (answer["data"]["result"][0]["value"][1] == value).then_some(())
        })
        .await;
    }

    /// The alerts that are pending or firing.
    async fn alerts(&self) -> Vec<Value> {
        self.get("/api/v1/alerts").await["data"]["alerts"].as_array().unwrap().clone()
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_sees_the_share_in_backoff_pass_30_percent() {
    let api = Api::start(&[TOLD_TO_WAIT]).await;
    let mut proxies = Vec::new();
    for _ in 0..4 {
        proxies.push(Operated::start(&api, "", &[]).await);
    }
    let prometheus = Prometheus::scraping(&proxies).await;
    let the_alert = async || {
        let mut alerts = prometheus.alerts().await.into_iter();
        alerts.find(|alert| alert["labels"]["alertname"] == "PacelineFleetBackingOff")
    };
    prometheus.until_query("count(paceline_backing_off == 0)", "4").await;

    proxies[0].send(call()).await;
    prometheus.until_query("avg(paceline_backing_off)", "0.25").await;
    assert_eq!(the_alert().await, None);

    proxies[1].send(call()).await;
    let alert = until(the_alert).await;
    assert_eq!(alert["annotations"]["summary"], "50% of app's clients are backing off");
}
