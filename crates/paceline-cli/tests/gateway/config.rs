//! Flags, the config file and the admin listener.

use http::Request;

use crate::gateway;
use crate::operated::file;
use crate::support::{Api, OK, UNUSED, finish, paceline};

#[tokio::test]
async fn the_example_is_valid() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/gateway.example.toml");
    let (code, said, error) = finish(paceline().args(["check", example])).await;
    assert_eq!(code, Some(0), "{error}");
    for words in
        ["The gateway", "40/s for each client", "SQLite", "checkout, reports, login, internal"]
    {
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn a_mistake_in_the_file_is_named_with_its_fix_but_never_its_value() {
    for (mistake, fix) in [
        ("rate = 'hunter2'", "40/s"),
        ("burst = 5", "add `rate`"),
        ("total_burst = 0", "from 1"),
        ("key = 'hunter2'", "header:NAME"),
        ("trust_proxies = ['10.0.0.0/33']", "10.0.0.0/8"),
        ("idempotency = 'redsi://:hunter2@127.0.0.1'", "redis://"),
        ("idempotency = 'localhost:6379'", "redis://"),
        ("key_ttl = '0s'", "from 1s"),
        ("max_reply_size = 'big'", "64KiB"),
        ("timeuot = '1s'", "`timeout`"),
        ("rule.r.path = '/a'", "priority: missing"),
        ("max_attempts = 3", "belongs to `paceline proxy`"),
        ("rule.r.repeatable = true", "belongs to `paceline proxy`"),
        ("[upstream.b]", "belongs to `paceline proxy`"),
    ] {
        let config = file(format!("[gateway.a]\nurl = '{UNUSED}'\n{mistake}\n"));
        for command in [&["check"][..], &["gateway", "--listen", "0", "--config"]] {
            let (code, _, error) = finish(paceline().args(command).arg(config.path())).await;
            assert_eq!((code, error.lines().count()), (Some(1), 1), "{mistake}: {error}");
            assert!(error.contains("line 3: ") && error.contains(fix), "{mistake}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}

#[tokio::test]
async fn the_proxy_refuses_what_is_the_gateway_s() {
    for table in ["[gateway.a]", "[upstream.a]\ntotal_rate = '1/s'"] {
        let config = file(format!("{table}\nurl = '{UNUSED}'"));
        let command = ["proxy", "--listen", "0", "--config"];
        let (_, _, error) = finish(paceline().args(command).arg(config.path())).await;
        assert!(error.contains("belongs to `paceline gateway`"), "{error}");
    }
}

#[tokio::test]
async fn a_bad_flag_or_a_store_that_is_down_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let nowhere = folder.path().join("missing/keys");
    for (flag, value, words) in [
        ("--rate", "40", "40/s"),
        ("--burst", "5", "add --rate"),
        ("--total-burst", "5", "add --total-rate"),
        ("--max-concurrency", "0", "from 1"),
        ("--key", "cookie", "header:NAME"),
        ("--trust-proxy", "all", "10.0.0.0/8"),
        ("--idempotency", "postgres://a:hunter2@127.0.0.1", "redis://"),
        ("--idempotency", "redis://:hunter2@127.0.0.1:9", "Redis"),
        ("--idempotency", nowhere.to_str().unwrap(), "SQLite"),
    ] {
        let command = ["gateway", "--upstream", UNUSED, "--listen", "0", flag, value];
        let (code, _, error) = finish(paceline().args(command)).await;
        assert!(code != Some(0) && error.contains(words), "{flag}: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_admin_pages_count_by_upstream_and_name_no_client() {
    let api = Api::start(&[OK]).await;
    let gateway = gateway(&api.url(), "rate = '1/h'\nkey = 'header:x-user'", &[]).await;
    for status in [200, 429] {
        let head = Request::get("/hunter2").header("x-user", "hunter2");
        assert_eq!(gateway.send(head).await.status(), status);
    }
    assert_eq!(gateway.page("/healthz").await.status(), 200);
    let status = gateway.status_when("over_quota", 1).await;
    assert_eq!((&status["side"], &status["forwarded"]), (&"gateway".into(), &1.into()));
    let metrics = gateway.page("/metrics").await.into_body();
    assert!(
        metrics.contains("paceline_gateway_over_quota_total{upstream=\"api\"} 1\n"),
        "{metrics}"
    );
    let admin = gateway.admin.to_string();
    let (_, said, _) = finish(paceline().args(["status", "--admin", &admin])).await;
    assert!(said.contains("api: forwarded 1, over quota 1,"), "{said}");
    assert!(!format!("{status}{metrics}").contains("hunter2"));
}
