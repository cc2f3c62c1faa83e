//! The config file: its mistakes, its upstreams and its rules.

use http::Request;

use crate::operated::{Operated, file};
use crate::support::{Api, OK, Step, UNAVAILABLE, UNUSED, finish, header, paceline, problem};

const EXAMPLE: &str = include_str!("../../paceline.example.toml");

async fn check(contents: impl AsRef<[u8]>) -> (Option<i32>, String, String) {
    finish(paceline().arg("check").arg(file(contents).path())).await
}

#[tokio::test]
async fn the_example_reads_the_same_however_it_was_saved() {
    let clean = check(EXAMPLE).await;
    assert!(clean.1.contains("openai: https://api.openai.com as openai"), "{clean:?}");
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(check(&windows).await, clean);
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(check(utf16).await, clean);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line_key_and_fix_but_never_its_value() {
    for (mistake, key, fix) in [
        ("max_wiat = '5s'", "upstream.a.max_wiat", "`max_wait`"),
        ("max_wait = 5", "upstream.a.max_wait", "500ms"),
        ("rate = 'hunter2'", "upstream.a.rate", "/s"),
        ("rate = hunter2", "rate", "quotes"),
        ("jitter = 'hunter2'", "upstream.a.jitter", "full"),
        ("api_key = 'hunter2'", "upstream.a.api_key", "no such key"),
        ("sk-hunter2 = 1", "upstream.a.", "no such key"),
        ("url = 'hunter2'", "url", "only one"),
        ("base = '5m'", "upstream.a.base", "cap"),
        ("workers = 2", "upstream.a.workers", "top of the file"),
        ("provider = 'opnai'", "upstream.a.provider", "openai"),
        ("prefix = 'a'", "upstream.a.prefix", "starts with /"),
        ("rule.r.path = '/a?key=hunter2'", "rule.r.path", "no query"),
        ("rule.r.path = '/a*'", "rule.r.path", "/**"),
        ("rule.r.method = 'PSOT'", "rule.r.method", "POST"),
        ("rule.r.priority = 8", "rule.r.priority", "0 to 7"),
        ("rule.r.repeatable = 'yes'", "rule.r.repeatable", "true or false"),
        ("[[upstream.a.rule]]", "upstream.a.rule", "[upstream.a.rule.NAME]"),
        ("[upstream.b]", "upstream.b.url", "add url"),
        ("[limit]", "limit", "`limits`"),
    ] {
        let config = file(format!("[upstream.a]\nurl = '{UNUSED}'\n{mistake}\n"));
        for command in [&["check"][..], &["proxy", "--listen", "0", "--config"]] {
            let (code, _, error) = finish(paceline().args(command).arg(config.path())).await;
            assert_eq!((code, error.lines().count()), (Some(1), 1), "{mistake}: {error}");
            assert!(
                ["line 3: ", key, fix].iter().all(|it| error.contains(it)),
                "{mistake}: {error}"
            );
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
    for (config, words) in [
        ("", "no upstream"),
        ("[limits]\nmax_header_size = 10", "line 2: limits.max_header_size: write a size"),
        ("upstream.a.url = 'http://me:hunter2@localhost'", "line 1: upstream.a.url: the URL holds"),
        ("upstream.a.url = 'http://a.test'\nupstream.b.url = 'http://b.test'", "same prefix"),
    ] {
        let (_, _, error) = check(config).await;
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_longest_prefix_of_whole_segments_chooses_the_upstream() {
    let (outer, inner) = (Api::start(&[OK]).await, Api::start(&[OK]).await);
    let config =
        format!("prefix = '/a'\n[upstream.b]\nurl = '{}/v1'\nprefix = '/a/b/'", inner.url());
    let proxy = Operated::start(&outer, &config, &[]).await;
    for path in ["/a/x?q=1", "/a/b/y", "/a/bc", "/a"] {
        assert_eq!(proxy.send(Request::get(path)).await.status(), 200);
    }
    assert_eq!(problem(&proxy.send(Request::get("/ab")).await, 404)["reason"], "unknown_route");
    assert_eq!(outer.targets(), ["/x?q=1", "/bc", "/"]);
    assert_eq!(inner.targets(), ["/v1/y"]);
}

#[tokio::test]
async fn rules_decide_what_is_repeated_and_flags_override_the_file() {
    let api = Api::start(&[Step::Reply(500, &[], "")]).await;
    let config = "prefix = '/p'\nbase = '1ms'\nmax_attempts = 9
        rule.search = { method = 'post', path = '/p/search/**', repeatable = true }
        rule.pay = { path = '/p/pay', generate_key = true }";
    let proxy = Operated::start(&api, config, &["--max-attempts", "2"]).await;
    for (head, attempts) in [
        (Request::post("/p/search/a"), "2"),
        (Request::patch("/p/search/a"), "1"),
        (Request::post("/p/search/../send"), "1"),
        (Request::post("/p/search/%2e%2e/send"), "1"),
        (Request::post("/p/pay"), "2"),
    ] {
        assert_eq!(header(&proxy.send(head).await, "paceline-attempts"), Some(attempts));
    }
    let seen = api.seen();
    assert_eq!(seen[5].headers()["idempotency-key"], seen[6].headers()["idempotency-key"]);
}

#[tokio::test]
async fn a_rule_s_rate_counts_retries_and_holds_no_other_call() {
    let api = Api::start(&[UNAVAILABLE, UNAVAILABLE, OK]).await;
    let config = "base = '1ms'\nmax_concurrency = 1\nmax_wait = '2h'
        rule.slow = { path = '/slow', rate = '1/h', burst = 2 }";
    let proxy = Operated::start(&api, config, &[]).await;
    let _slow = proxy.begin(Request::get("/slow"));
    proxy.status_when("attempts", 2).await;
    let status = proxy.status_when("queued", 1).await;
    assert!(status["waiting_because"].is_string());
    assert_eq!(proxy.send(Request::get("/other")).await.status(), 200);
    let impatient = proxy.send(Request::get("/slow").header("paceline-max-wait", "10ms")).await;
    assert_eq!(problem(&impatient, 429)["reason"], "max_wait");
    assert_eq!(api.targets(), ["/slow", "/slow", "/other"]);
}

#[tokio::test]
async fn a_rule_s_concurrency_holds_no_other_call() {
    let api = Api::start(&[Step::Hang, OK]).await;
    let config = "max_concurrency = 2\nrule.export = { path = '/export', max_concurrency = 1 }";
    let proxy = Operated::start(&api, config, &[]).await;
    let running = proxy.occupy(&api, "/export").await;
    let waiting = proxy.begin(Request::get("/export"));
    let status = proxy.status_when("queued", 1).await;
    assert_eq!(status["waiting_because"], "the rule `export` is at its rate or concurrency");
    assert_eq!(proxy.send(Request::get("/other")).await.status(), 200);
    drop(running);
    assert_eq!(waiting.await.unwrap().status(), 200);
    assert_eq!(api.targets(), ["/export", "/other", "/export"]);
}

#[tokio::test]
async fn a_rule_s_timeout_ends_an_attempt() {
    let api = Api::start(&[Step::Hang]).await;
    let proxy =
        Operated::start(&api, "rule.all.attempt_timeout = '50ms'\nmax_attempts = 1", &[]).await;
    problem(&proxy.send(Request::post("/")).await, 504);
}

#[tokio::test]
async fn limits_come_from_the_file() {
    let api = Api::start(&[OK]).await;
    let proxy = Operated::start(&api, "[limits]\nmax_header_size = '8KiB'", &[]).await;
    let large = Request::get("/").header("cookie", "x".repeat(9000));
    assert_eq!(proxy.send(large).await.status(), 431);
}
