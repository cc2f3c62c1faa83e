//! Quotas for each client and for all.

use std::process::Stdio;

use http::Request;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::gateway;
use crate::operated::Operated;
use crate::support::{Api, OK, Proxy, Step, finish, header, problem};

async fn statuses(gateway: &Operated, name: &str, values: &[&str]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for value in values {
        statuses.push(gateway.send(Request::get("/").header(name, *value)).await.status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn each_client_has_its_own_quota_within_that_of_all() {
    let api = Api::start(&[OK]).await;
    let flags = ["--rate=2/h", "--total-rate=4/h", "--key=header:x-user"];
    let gateway = gateway(&api.url(), "rate = '1000/s'", &flags).await;
    let statuses = statuses(&gateway, "x-user", &["a", "b", "a", "a", "c", "d", "e"]).await;
    assert_eq!(statuses, [200, 200, 200, 429, 200, 429, 429]);
    assert_eq!(api.seen().len(), 4);
}

#[tokio::test]
async fn replies_state_the_quota_and_a_refusal_its_wait() {
    let api = Api::start(&[OK]).await;
    let gateway = gateway(&api.url(), "", &["--rate=1/min", "--workers=2"]).await;
    let served = gateway.send(Request::get("/")).await;
    assert!(header(&served, "ratelimit").unwrap().contains(";r=0"), "{served:?}");
    assert!(header(&served, "ratelimit-policy").unwrap().contains(";q=1"), "{served:?}");
    let refused = gateway.send(Request::get("/")).await;
    problem(&refused, 429);
    let wait = |name| header(&refused, name).unwrap().parse::<u64>().unwrap();
    assert_eq!(wait("retry-after"), wait("retry-after-ms").div_ceil(1000));
}

#[tokio::test]
async fn a_forwarded_address_earns_a_quota_only_through_a_trusted_proxy() {
    let api = Api::start(&[OK]).await;
    let chains = ["192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.1"];
    for (proxies, expected) in [("10.0.0.0/8", [200, 429, 429]), ("127.0.0.1", [200, 200, 429])] {
        let gateway = gateway(&api.url(), "", &["--rate=1/h", "--trust-proxy", proxies]).await;
        assert_eq!(statuses(&gateway, "x-forwarded-for", &chains).await, expected);
    }
}

#[tokio::test]
async fn a_paceline_proxy_is_not_refused_after_its_first_reply() {
    let api = Api::start(&[OK]).await;
    let gateway = gateway(&api.url(), "", &["--rate=20/s", "--burst=5"]).await;
    let proxy = Proxy::start(&format!("http://{}", gateway.address), &[]).await;
    assert_eq!(proxy.get("/").await.status(), 200);
    let call = |_| tokio::spawn(crate::support::send(proxy.address, Request::get("/"), ""));
    for call in Vec::from_iter((0..30).map(call)) {
        assert_eq!(call.await.unwrap().status(), 200);
    }
    assert_eq!(gateway.status_when("forwarded", 31).await["over_quota"], 0);
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn the_openai_sdk_at_its_defaults_loses_at_most_one_call_in_a_hundred() {
    const CHAT: &str = r#"{"choices": [{"message": {"role": "assistant", "content": "pong"}}]}"#;
    let api = Api::start(&[Step::Reply(200, &[("content-type", "application/json")], CHAT)]).await;
    let gateway = gateway(&api.url(), "", &["--rate=20/s", "--burst=5"]).await;
    let python = std::env::var("PACELINE_TEST_PYTHON")
        .expect("set PACELINE_TEST_PYTHON to a Python with bench/requirements.txt installed");
    let mut job = Command::new(python);
    job.args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/calls.py"),
        "openai.chat",
        "120",
        "32",
    ])
    .env_clear()
    .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"))
    .env("OPENAI_BASE_URL", format!("http://{}/v1", gateway.address))
    .env("OPENAI_API_KEY", "dummy")
    .stdin(Stdio::null())
    .kill_on_drop(true);
    let (_, endings, errors) = finish(&mut job).await;
    let endings: Value = serde_json::from_str(&endings).expect(&errors);
    let served = api.seen().len();
    assert!(served >= 119 && endings["pong"] == json!(served), "{endings}");
    let status = gateway.status_when("forwarded", served as u64).await;
    assert!(status["over_quota"].as_u64() > Some(0), "{status}");
}

async fn of_paths(gateway: &Operated, paths: &str) -> Vec<u16> {
    let mut statuses = Vec::new();
    for path in paths.split(' ') {
        statuses.push(gateway.send(Request::get(path)).await.status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn a_rules_rates_hold_for_every_spelling_and_its_refusals_cost_nothing_else() {
    let api = Api::start(&[OK]).await;
    let config = "rate = '3/h'\n[gateway.api.rule.login]\npath = '/login'\nrate = ['10/s', '1/h']";
    let gateway = gateway(&api.url(), config, &[]).await;
    let statuses = of_paths(&gateway, "/login /LOGIN //login /%6cogin /a/../login /a /b /c").await;
    assert_eq!(statuses, [200, 429, 429, 429, 429, 200, 200, 429]);
}

#[tokio::test]
async fn a_prefixs_quota_holds_for_every_spelling() {
    let api = Api::start(&[OK]).await;
    let login =
        format!("[gateway.login]\nurl = '{}/login'\nprefix = '/login'\nrate = '1/h'", api.url());
    let gateway = gateway(&api.url(), &login, &[]).await;
    let statuses = of_paths(&gateway, "/login /LOGIN //login /%6cogin /logins").await;
    assert_eq!(statuses, [200, 429, 429, 429, 200]);
}

#[tokio::test]
async fn only_a_true_preflight_is_free() {
    let api = Api::start(&[OK]).await;
    let gateway = gateway(&api.url(), "rate = '1/h'", &[]).await;
    let asking = || Request::options("/").header("access-control-request-method", "POST");
    let preflight = || asking().header("origin", "http://localhost");
    let requests =
        [preflight(), asking(), preflight(), asking(), preflight().header("cookie", "a=1")];
    for (request, status) in requests.into_iter().zip([200, 200, 200, 429, 429]) {
        assert_eq!(gateway.send(request).await.status(), status);
    }
}
