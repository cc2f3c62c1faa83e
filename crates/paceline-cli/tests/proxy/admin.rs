//! The admin listener and the log.

use http::Request;
use serde_json::Value;

use crate::operated::{Operated, file};
use crate::support::{Api, OK, Step, UNAVAILABLE, finish, paceline, problem, send};

const NOT_FOUND: Step = Step::Reply(404, &[], "hunter2");

#[tokio::test]
async fn metrics_count_what_happened_by_upstream() {
    let api = Api::start(&[UNAVAILABLE, OK, NOT_FOUND]).await;
    let proxy = Operated::start(&api, "base = '1ms'", &[]).await;
    for status in [200, 404] {
        assert_eq!(proxy.send(Request::get("/hunter2?key=hunter2")).await.status(), status);
    }
    let metrics = proxy.page("/metrics").await.into_body();
    for sample in [
        r#"paceline_calls_total{upstream="api"} 2"#,
        r#"paceline_attempts_total{upstream="api"} 3"#,
        r#"paceline_retries_total{upstream="api",cause="overloaded"} 1"#,
        r#"paceline_give_ups_total{upstream="api",reason="permanent"} 1"#,
        r#"paceline_breaker_state{upstream="api",state="closed"} 1"#,
        r#"paceline_refusals_total{limit="too_many_connections"} 0"#,
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample} in {metrics}");
    }
    assert!(!(metrics + proxy.page("/status").await.body()).contains("hunter2"));
}

#[tokio::test]
async fn status_says_why_calls_wait() {
    let api = Api::start(&[Step::Reply(429, &[("retry-after", "50")], "")]).await;
    let proxy = Operated::start(&api, "", &[]).await;
    proxy.send(Request::get("/").header("paceline-max-wait", "1s")).await;
    let _held = proxy.begin(Request::get("/"));
    let status = proxy.status_when("queued", 1).await;
    assert_eq!(status["waiting_because"], "the server asked for a wait, on one route");
    let (_, said, _) =
        finish(paceline().args(["status", "--admin", &proxy.admin.to_string()])).await;
    assert!(said.contains("api: the server asked for a wait, on one route (calls 2,"), "{said}");
}

#[tokio::test]
async fn the_admin_listener_refuses_foreign_pages_and_forwards_nothing() {
    let api = Api::start(&[OK]).await;
    let proxy = Operated::start(&api, "", &[]).await;
    for (name, value) in [("host", "other.test"), ("origin", "http://other.test")] {
        problem(&send(proxy.admin, Request::get("/status").header(name, value), "").await, 403);
    }
    problem(&proxy.page("/v1/models").await, 404);
    problem(&send(proxy.admin, Request::post("/status"), "").await, 405);
    assert!(api.seen().is_empty());
}

#[cfg(unix)]
#[tokio::test]
async fn health_fails_once_draining_and_a_rule_s_queue_is_answered() {
    use rustix::process::{Pid, Signal, kill_process};

    let api = Api::start(&[Step::Hang]).await;
    let mut proxy = Operated::start(&api, "rule.all.max_concurrency = 1", &[]).await;
    let running = proxy.occupy(&api, "/running").await;
    let queued = proxy.begin(Request::get("/queued"));
    proxy.status_when("queued", 1).await;
    assert_eq!(proxy.page("/healthz").await.status(), 200);
    let child = Pid::from_raw(proxy.child.id().unwrap() as i32).unwrap();
    kill_process(child, Signal::TERM).unwrap();
    problem(&queued.await.unwrap(), 503);
    problem(&proxy.page("/healthz").await, 503);
    drop(running);
    assert!(proxy.log_until("stopped").await.contains("shutting down"));
}

#[tokio::test]
async fn the_log_tells_of_trouble_but_nothing_of_a_request() {
    let api = Api::start(&[NOT_FOUND, Step::Reply(503, &[], "hunter2")]).await;
    let config = "base = '1ms'\nmax_attempts = 2";
    let mut proxy = Operated::start(&api, config, &["--log", "json", "--log-level", "debug"]).await;
    for _ in 0..2 {
        let head = Request::put("/hunter2?key=hunter2").header("authorization", "Bearer hunter2");
        send(proxy.address, head, "hunter2").await;
    }
    let log = proxy.log_until("giving up").await;
    assert!(!log.contains("hunter2"), "{log}");
    let events =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).map(|event| {
            ["level", "upstream", "message"].map(|field| event[field].as_str().unwrap()).join(" ")
        });
    let expected = ["DEBUG api not retrying", "INFO api retrying", "WARN api giving up"];
    assert_eq!(Vec::from_iter(events), expected);
}

#[tokio::test]
async fn an_outage_is_logged_and_a_closed_stderr_stops_nothing() {
    let api = Api::start(&[UNAVAILABLE]).await;
    let mut proxy = Operated::start(&api, "max_attempts = 1", &[]).await;
    for _ in 0..40 {
        proxy.send(Request::get("/")).await;
    }
    assert!(proxy.log_until("breaker opened").await.contains("ERROR"));

    let mut proxy = Operated::start(&api, "max_attempts = 1", &[]).await;
    proxy.log = None;
    for _ in 0..5 {
        assert_eq!(proxy.send(Request::get("/")).await.body(), "down");
    }
}

#[tokio::test]
async fn time_waited_is_a_counter_that_keeps_its_fraction() {
    let api = Api::start(&[Step::Reply(503, &[("retry-after", "0.25")], ""), OK]).await;
    let proxy = Operated::start(&api, "base = '1ms'", &[]).await;
    proxy.send(Request::get("/")).await;
    let waited = proxy.status_when("attempts", 2).await["waited_seconds"].as_f64().unwrap();
    let metrics = proxy.page("/metrics").await.into_body();
    let start = "# TYPE paceline_waited_seconds_total counter\npaceline_waited_seconds_total{upstream=\"api\"} ";
    let sample = metrics.split_once(start).expect(&metrics).1.lines().next().unwrap();
    assert!(waited >= 0.25 && (sample.parse::<f64>().unwrap() - waited).abs() < 1e-6, "{sample}");
}

#[tokio::test]
async fn a_failed_start_is_told_in_the_form_of_the_log() {
    let api = Api::start(&[OK]).await;
    let upstream = format!("[upstream.api]\nurl = '{}'", crate::support::UNUSED);
    let taken = format!("log = 'json'\nlog_level = 'off'\nlisten = '{}'\n{upstream}", api.address);
    for (config, flags, cause) in [
        (taken, &[][..], api.address.to_string()),
        (format!("{upstream}\nrat = '1/s'"), &["--log", "json"], "rat".into()),
    ] {
        let config = file(config);
        let (code, _, said) =
            finish(paceline().args(["proxy", "--config"]).arg(config.path()).args(flags)).await;
        let event: Value = serde_json::from_str(&said).expect(&said);
        assert_eq!((code, event["level"].as_str()), (Some(1), Some("ERROR")));
        assert!(event["message"].as_str().unwrap().contains(&cause), "{said}");
    }
}
