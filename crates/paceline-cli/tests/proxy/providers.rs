//! The presets, and what a user says of a server's replies.

use http::Request;

use crate::support::{Api, OK, Proxy, Step, UNAVAILABLE, header, problem};

const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

async fn start(provider: &str, steps: &[Step]) -> (Api, Proxy) {
    let api = Api::start(steps).await;
    let proxy = Proxy::start(&api.url(), &["--provider", provider, "--max-wait", "20s"]).await;
    (api, proxy)
}

#[tokio::test]
async fn a_spent_github_resource_holds_no_other() {
    let spent = &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "900")];
    let paths = ["/user", "/search/issues", "/search/code", "/graphql"];
    for held in paths {
        let (api, proxy) = start("github", &[Step::Reply(403, spent, ""), OK]).await;
        assert_eq!(proxy.get(held).await.status(), 403);
        for path in paths {
            let expected = if path == held { 429 } else { 200 };
            assert_eq!(proxy.get(path).await.status(), expected, "{path} after {held}");
        }
        assert_eq!(api.seen().len(), paths.len());
    }
}

#[tokio::test]
async fn a_secondary_limit_is_waited_out_for_a_minute_unless_it_names_a_wait() {
    let message = r#"{"message":"You have exceeded a secondary rate limit."}"#;
    let named = Step::Reply(403, &[("retry-after", "1")], message);
    let (api, proxy) = start("github", &[named, OK, Step::Reply(403, JSON, message)]).await;
    let created = proxy.send(Request::post("/repos/a/b/issues"), "{}").await;
    assert_eq!((created.body().as_str(), header(&created, "paceline-attempts")), ("ok", Some("2")));

    assert_eq!(proxy.get("/user").await.body(), message);
    let held = proxy.get("/user").await;
    problem(&held, 429);
    assert!((21..=60).contains(&header(&held, "retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(api.seen().len(), 3);
}

#[tokio::test]
async fn a_graphql_rate_limit_inside_a_200_is_retried_and_a_failed_mutation_is_not() {
    let limited = Step::Reply(200, JSON, r#"{"errors":[{"type":"RATE_LIMITED"}]}"#);
    let missing = r#"{"data":null,"errors":[{"type":"NOT_FOUND"}]}"#;
    let steps = [limited, UNAVAILABLE, Step::Reply(200, JSON, missing), UNAVAILABLE];
    let (api, proxy) = start("github", &steps).await;
    let query = proxy.send(Request::post("/graphql"), r#"{"query":"{ viewer { id } }"}"#).await;
    assert_eq!((query.body().as_str(), api.seen().len()), (missing, 3));
    let mutation = proxy.send(Request::post("/graphql"), r#"{"query":"mutation { a }"}"#).await;
    assert_eq!((mutation.status().as_u16(), api.seen().len()), (503, 4));
}

#[tokio::test]
async fn stripe_gets_one_key_a_call_and_the_callers_own_is_kept() {
    let (api, proxy) = start("stripe", &[Step::Break, OK]).await;
    let charge = || Request::post("/v1/charges");
    for head in [charge(), charge(), charge().header("idempotency-key", "mine")] {
        assert_eq!(proxy.send(head, "amount=1").await.status(), 200);
    }
    let keys: Vec<_> = api.seen().iter().map(|r| r.headers()["idempotency-key"].clone()).collect();
    assert_eq!(keys[0], keys[1]);
    assert_ne!(keys[1], keys[2]);
    assert_eq!(keys[3], "mine");
}

#[tokio::test]
async fn stripes_retry_header_overrides_the_status() {
    let yes = Step::Reply(400, &[("stripe-should-retry", "true")], "");
    let no = Step::Reply(500, &[("stripe-should-retry", "false")], "stored");
    let (api, proxy) = start("stripe", &[yes, no, OK]).await;
    assert_eq!(proxy.send(Request::post("/v1/charges"), "amount=1").await.body(), "stored");
    assert_eq!(api.seen().len(), 2);
}

#[tokio::test]
async fn an_error_that_a_preset_finds_in_a_200_is_retried() {
    let throttled = r#"{"errors":[{"extensions":{"code":"THROTTLED"}}]}"#;
    for (provider, path, body) in [
        ("shopify", "/admin/api/2026-10/graphql.json", throttled),
        ("openai", "/chat/completions", "\n\n\n"),
    ] {
        let (api, proxy) = start(provider, &[Step::Reply(200, JSON, body), OK]).await;
        let answer = proxy.send(Request::post(path), r#"{"model":"m"}"#).await;
        assert_eq!((answer.body().as_str(), api.seen().len()), ("ok", 2), "{provider}");
    }
}

#[tokio::test]
async fn a_post_is_sent_again_after_a_declared_refusal() {
    let api = Api::start(&[UNAVAILABLE, Step::Reply(403, JSON, ""), OK]).await;
    let proxy = Proxy::start(&api.url(), &["--refusal-status", "503,403"]).await;
    assert_eq!(proxy.send(Request::post("/orders"), "{}").await.body(), "ok");
}

#[tokio::test]
async fn a_401_leaves_even_a_payment_to_its_client() {
    let (_api, proxy) = start("stripe", &[Step::Reply(401, JSON, "")]).await;
    let answer = proxy.send(Request::post("/v1/charges"), "amount=1").await;
    assert_eq!((answer.status().as_u16(), header(&answer, "x-should-retry")), (401, None));
}
