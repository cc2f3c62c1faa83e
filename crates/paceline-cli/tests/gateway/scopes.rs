//! Which requests with one key are repeats, and who is shown the reply.

use http::Request;

use crate::gateway;
use crate::support::{Api, Step, header};

const RANDOM: &str = "f47ac10b-58cc-4372-a567-0e02b2c3d479";
const REPLAYED: (usize, bool) = (1, true);
const WITHHELD: (usize, bool) = (1, false);
const BOTH_RUN: (usize, bool) = (2, false);

#[tokio::test]
async fn a_repeat_never_runs_and_a_stranger_never_reads() {
    let cases = [
        ("order-1", "cookie", "AWSALB=1; _ga=1", "AWSALB=2; _ga=2; __cf_bm=2", REPLAYED),
        ("order-1", "traceparent", "00-1-1-01", "00-2-2-01", REPLAYED),
        ("order-1", "x-stainless-retry-count", "0", "1", REPLAYED),
        ("order-1", "x-signature", "a", "b", REPLAYED),
        ("order-1", "x-shard", "a", "b", REPLAYED),
        (RANDOM, "x-forwarded-for", "192.0.2.1", "192.0.2.2", REPLAYED),
        (RANDOM, "x-access-token", "old", "refreshed", WITHHELD),
        (RANDOM, "stripe-account", "a", "b", WITHHELD),
        ("order-1", "cookie", "csrf_token=1", "csrf_token=2", REPLAYED),
        ("order-1", "cookie", "_gateway_token=a", "_gateway_token=b", WITHHELD),
        ("order-1", "cookie", "mp_session=a", "mp_session=b", WITHHELD),
        ("order-1", "fly-user", "a", "b", WITHHELD),
        ("order-1", "content-owner", "a", "b", WITHHELD),
        ("order-1", "x-time-employee-id", "a", "b", WITHHELD),
        ("order-1", "x-sign-in-id", "a", "b", WITHHELD),
        ("order-1", "x-unheard-of", "a", "b", WITHHELD),
        ("order-1", "x-access-token", "a", "b", BOTH_RUN),
        ("order-1", "x-goog-iap-jwt-assertion", "a", "b", BOTH_RUN),
        ("order-1", "stripe-account", "a", "b", BOTH_RUN),
    ];
    let api = Api::start(&[Step::Reply(500, &[("retry-after", "1")], "failed")]).await;
    let folder = tempfile::tempdir().unwrap();
    for (index, (key, name, first, second, expected)) in cases.into_iter().enumerate() {
        let store = folder.path().join(index.to_string());
        let flags = ["--trust-proxy=127.0.0.1", "--idempotency", store.to_str().unwrap()];
        let gateway = gateway(&api.url(), "ignore_headers = 'x-shard'", &flags).await;
        let pay = |value| {
            let request = Request::post("/pay").header("authorization", "Bearer a");
            gateway.send(request.header("idempotency-key", key).header(name, value))
        };
        let before = api.seen().len();
        let (_, again) = (pay(first).await, pay(second).await);
        let is_replayed = header(&again, "idempotent-replayed").is_some();
        assert_eq!((api.seen().len() - before, is_replayed), expected, "{key} {name}");
        assert_eq!(header(&again, "retry-after").is_some(), expected == BOTH_RUN, "{key} {name}");
    }
}

#[tokio::test]
async fn a_cookie_that_the_reply_set_does_not_make_its_client_another() {
    let api = Api::start(&[Step::Reply(500, &[("set-cookie", "sessionid=1; Path=/")], "")]).await;
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("keys");
    let gateway = gateway(&api.url(), "", &["--idempotency", store.to_str().unwrap()]).await;
    for key in ["order-1", RANDOM] {
        let pay = || Request::post("/pay").header("idempotency-key", key);
        gateway.send(pay()).await;
        for (cookie, is_replayed) in [("sessionid=1", true), ("sessionid=2", false)] {
            let again = gateway.send(pay().header("cookie", cookie)).await;
            assert_eq!(header(&again, "idempotent-replayed").is_some(), is_replayed, "{key}");
        }
    }
    // The other session's `order-1` is its own.
    assert_eq!(api.seen().len(), 3);
}

#[tokio::test]
async fn weak_evidence_neither_runs_a_repeat_nor_shows_its_reply() {
    let (api, folder) = (Api::start(&[crate::support::OK]).await, tempfile::tempdir().unwrap());
    let store = folder.path().join("keys");
    let gateway = gateway(&api.url(), "", &["--idempotency", store.to_str().unwrap()]).await;
    let pay = |key| Request::post("/pay").header("idempotency-key", key);
    let signed = |signature| pay("1").header("x-api-key", "app").header("x-signature", signature);
    let with_cookies = |cookies| pay("2").header("cookie", cookies);
    for pair in [["a", "b"].map(signed), ["uid=1", "uid=1; theme=dark"].map(with_cookies)] {
        for (request, status) in pair.into_iter().zip([200, 422]) {
            assert_eq!(gateway.send(request).await.status(), status);
        }
    }
}
