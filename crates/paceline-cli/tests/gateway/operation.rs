//! Variables, the access log, a store that could forget, and stopping behind a load balancer.

use http::Request;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::gateway;
use crate::operated::{Operated, file};
use crate::redis::Redis;
use crate::support::{Api, OK, Step, paceline, soon};

fn signal(daemon: &Operated, signal: Signal) {
    kill_process(Pid::from_raw(daemon.child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// The access log's next line.
async fn logged(daemon: &mut Operated, id: &str) -> Value {
    let log = daemon.log_until(&format!("{id}\"}}")).await;
    assert!(!log.contains("secret"), "{log}");
    let line: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert!(line["waited_ms"].is_u64(), "{line}");
    json!([line["upstream"], line["rule"], line["status"], line["attempts"], line["request_id"]])
}

#[tokio::test]
async fn the_access_log_names_the_route_and_never_the_path() {
    let flags = ["--access-log", "--log=json"];
    let api = Api::start(&[Step::Reply(503, &[], ""), OK]).await;
    let rules = "base = '1ms'\n[upstream.api.rule.users]\npath = '/users/*'\npriority = 1";
    let mut proxy = Operated::start(&api, rules, &flags).await;
    let request = |id| Request::get("/users/secret").header("x-request-id", id);
    for (id, attempts) in [("r1", 2), ("r2", 1)] {
        proxy.send(request(id)).await;
        assert_eq!(logged(&mut proxy, id).await, json!(["api", "users", 200, attempts, id]));
    }
    let mut gateway = gateway(&api.url(), "", &flags).await;
    gateway.send(request("r3")).await;
    assert_eq!(logged(&mut gateway, "r3").await, json!(["api", null, 200, 1, "r3"]));
}

#[tokio::test]
async fn health_fails_while_the_listener_still_serves() {
    let api = Api::start(&[OK]).await;
    let mut gateway = gateway(&api.url(), "", &["--shutdown-delay=1h"]).await;
    signal(&gateway, Signal::TERM);
    gateway.log_until("shutdown_delay").await;
    assert_eq!(gateway.page("/healthz").await.status(), 503);
    assert_eq!(gateway.send(Request::get("/")).await.body(), "ok");
    signal(&gateway, Signal::TERM);
    assert!(soon(gateway.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_variable_names_the_store_or_is_an_error() {
    let config = file("[gateway.a]\nurl = 'http://127.0.0.1:9'\nidempotency = '${REDIS_URL}'");
    let mut check = paceline();
    check.arg("check").arg(config.path());
    let unset = check.env_remove("REDIS_URL").output().await.unwrap();
    assert!(String::from_utf8_lossy(&unset.stderr).contains("REDIS_URL is not set"), "{unset:?}");
    let set = check.env("REDIS_URL", "redis://127.0.0.1:9").output().await.unwrap();
    assert!(String::from_utf8_lossy(&set.stdout).contains("keys in Redis"), "{set:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_could_forget_must_be_accepted_by_name() {
    let api = Api::start(&[OK]).await;
    for settings in [["--appendonly", "no"], ["--appendfsync", "everysec"]] {
        let redis = Redis::start_with(&settings);
        let mut command = paceline();
        command.args([
            "gateway",
            "--listen=0",
            "--upstream",
            &api.url(),
            "--idempotency",
            &redis.url(),
        ]);
        let refused = soon(command.output()).await.unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("--accept-key-loss"));
        assert!(!refused.status.success());
        let flags = ["--idempotency", &redis.url(), "--accept-key-loss"];
        let pay = Request::post("/").header("idempotency-key", "k");
        assert_eq!(gateway(&api.url(), "", &flags).await.send(pay).await.body(), "ok");
    }
}
