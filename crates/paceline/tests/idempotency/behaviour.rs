//! What must hold on every store. Leases run on a store's own clock, so these use real time.

use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use paceline::Line;
use paceline::http::{Outcome, PaceLayer};
use paceline::server::{ClientKey, IdempotencyLayer, KeyStore, PeerAddr};
use tower::{Layer, ServiceExt};

use crate::support::{Api, piped, reason, request, until};

macro_rules! on_both_stores {
    ($(async fn $name:ident($store:ident) $body:block)*) => {$(
        async fn $name($store: &KeyStore) $body

        mod $name {
            #[tokio::test]
            async fn sqlite() {
                let directory = tempfile::tempdir().unwrap();
                super::$name(&super::KeyStore::sqlite(directory.path().join("k")).unwrap()).await;
            }

            #[tokio::test]
            #[ignore = "needs redis-server"]
            async fn redis() {
                let server = crate::redis::Redis::start();
                super::$name(&super::KeyStore::redis(server.url()).unwrap()).await;
            }
        }
    )*};
}

on_both_stores! {
    async fn a_repeat_gets_the_stored_reply_and_other_content_is_refused(store) {
        let api = Api::new(store);
        assert!(!api.post("/pay", "k").await.headers().contains_key("idempotent-replayed"));
        let again = api.post("/pay", "\"k\"").await;
        assert_eq!((again.status().as_u16(), &again.body()[..]), (201, &b"run 1"[..]));
        assert_eq!(again.headers()["idempotent-replayed"], "true");
        assert_eq!(Vec::from_iter(again.headers().get_all("link")), ["a", "b"]);
        for passing in ["x-hop", "ratelimit", "x-rate-limit-remaining"] {
            assert!(!again.headers().contains_key(passing), "{passing}");
        }
        assert_eq!(api.post("/pay?x", "k").await.status(), 422);
        assert_eq!(api.send(request("/pay", "k", &[]).map(|_| "6".into())).await.status(), 422);
        assert_eq!((api.runs(), api.layer.snapshot().mismatched), (1, 2));
    }

    async fn bad_keys_and_uploads_claim_nothing(store) {
        let api = Api::with(IdempotencyLayer::new(store.clone()).max_request_size(8));
        for key in ["", "\"\"", "\"open", &"k".repeat(256)] {
            assert_eq!(api.post("/pay", key).await.status(), 400);
        }
        assert_eq!(api.send(request("/pay", "k", &[("idempotency-key", "j")])).await.status(), 400);
        for (piece, status) in [(Err("cut"), 400), (Ok("123456789"), 413)] {
            let upload = request("/pay", "k", &[]).map(|_| piped(piece).1);
            assert_eq!(api.send(upload).await.status(), status);
        }
        let mut nobody = request("/pay", "k", &[]);
        nobody.extensions_mut().clear();
        assert_eq!(reason(&api.send(nobody).await), "no_peer_address");
        assert_eq!(api.post("/pay", "k").await.body(), "run 1");
    }

    async fn nobody_reads_the_reply_of_another(store) {
        let key = ClientKey::header("x-tenant".parse().unwrap());
        let api = Api::with(IdempotencyLayer::new(store.clone()).key(key));
        let signed = |text| [("authorization", text)];
        let callers: [&[_]; 7] = [
            &[], &signed("Bearer a"), &signed("Bearer b"), &[("x-api-key", "c")],
            &[("cookie", "sid=1")], &[("x-tenant", "t")], &signed("AWS id:one"),
        ];
        for (index, headers) in callers.iter().enumerate().chain(callers.iter().enumerate()) {
            let reply = api.send(request("/pay", "k", headers)).await;
            assert_eq!(reply.body(), &format!("run {}", index + 1));
        }
        let in_doubt: [&[_]; 3] =
            [&[("x-tenant", "t"), ("x-api-key", "c")], &signed("AWS id:two"), &[("cookie", "s=1")]];
        for other in in_doubt {
            assert_eq!(api.send(request("/pay", "k", other)).await.status(), 422);
        }
        let mut elsewhere = request("/pay", "k", &[]);
        elsewhere.extensions_mut().insert(PeerAddr(([127, 0, 0, 2], 1).into()));
        assert_eq!(api.send(elsewhere).await.body(), "run 8");
        assert_eq!(api.post("/pay?key=d", "k").await.body(), "run 9");
    }

    async fn a_call_outlives_its_client_and_its_first_lease(store) {
        let api = Api::new(store);
        api.abandon("k").await;
        tokio::time::sleep(Duration::from_secs(6)).await;
        let meanwhile = api.post("/wait", "k").await;
        assert_eq!(meanwhile.status(), 409);
        assert!(meanwhile.headers().contains_key("retry-after"));
        api.open_gate();
        api.layer.drained().await;
        assert_eq!(api.post("/wait", "k").await.body(), "run 1");
    }

    async fn a_crash_leaves_the_outcome_unknown(store) {
        let api = Api::new(store);
        let crashing = api.clone();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        std::thread::spawn(move || runtime.block_on(crashing.abandon("k"))).join().unwrap();
        until(async || reason(&api.post("/wait", "k").await) == "outcome_unknown").await;
        assert_eq!(api.runs(), 1);
    }

    async fn the_service_s_own_still_running_is_no_result_but_another_conflict_is(store) {
        for (path, runs) in [("/busy", 2), ("/conflict", 1), ("/409", 1)] {
            let api = Api::new(store);
            api.post(path, path).await;
            let again = api.post(path, path).await;
            let is_final = again.headers().contains_key("x-should-retry");
            assert_eq!((api.runs(), is_final), (runs, runs == 1), "{path}");
        }
    }

    async fn racing_requests_run_once(store) {
        let api = Api::new(store);
        let mut racers = tokio::task::JoinSet::new();
        for index in 0..200 {
            let api = api.clone();
            racers.spawn(async move { api.post("/pay", &(index % 10).to_string()).await.status() });
        }
        assert!(racers.join_all().await.iter().all(|status| *status == 201 || *status == 409));
        assert_eq!(api.runs(), 10);
    }

    async fn failures_are_final_and_refusals_are_not_stored(store) {
        let api = Api::new(store);
        let paths = [("/error", 1), ("/panic", 1), ("/cut", 1), ("/503", 1), ("/402", 1)];
        for (path, runs) in paths.into_iter().chain([("/401", 2), ("/429", 2), ("/shed", 2)]) {
            let before = api.runs();
            for _ in 0..2 {
                let reply = api.post(path, path).await;
                assert_eq!(reply.headers().contains_key("x-should-retry"), runs == 1, "{path}");
            }
            assert_eq!(api.runs() - before, runs, "{path}");
        }
        assert_eq!(api.layer.snapshot().unknown, 6);
    }

    async fn events_flow_at_once_and_large_replies_block_a_second_run(store) {
        for (limit, repeat) in [(6, ""), (4, "reply_not_stored")] {
            let api = Api::with(IdempotencyLayer::new(store.clone()).max_reply_size(limit));
            let key = &limit.to_string();
            let events = api.service().oneshot(request("/events", key, &[])).await;
            let mut body = events.unwrap().into_body();
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
            api.open_gate();
            assert_eq!(body.collect().await.unwrap().to_bytes(), "two");
            let again = api.post("/events", key).await;
            assert_eq!((reason(&again), again.body() == "onetwo"), (repeat, limit == 6));
            assert_eq!(api.post("/pay", &key.repeat(2)).await.body(), "run 2");
            assert_eq!(reason(&api.post("/pay", &key.repeat(2)).await), repeat);
        }
    }

    async fn keys_expire(store) {
        let api = Api::with(IdempotencyLayer::new(store.clone()).ttl(Duration::from_millis(50)));
        until(async || api.post("/pay", "k").await.body() == "run 2").await;
    }

    async fn our_client_retries_only_what_is_still_running(store) {
        let api = Api::new(store);
        let service = api.service().map_request(|it: http::Request<_>| it.map(Body::new));
        let client = PaceLayer::new(Line::default()).layer(service);
        for path in ["/500", "/500", "/error", "/error"] {
            let reply = client.clone().oneshot(request(path, path, &[])).await.unwrap();
            let outcome = reply.extensions().get::<Outcome>().unwrap();
            assert_eq!((outcome.attempts, outcome.may_have_run, outcome.is_unknown), (1, true, true));
        }
        api.abandon("k").await;
        let (reply, ()) = tokio::join!(client.oneshot(request("/wait", "k", &[])), async {
            until(async || api.layer.snapshot().in_progress > 0).await;
            api.open_gate();
        });
        assert_eq!(reply.unwrap().headers()["idempotent-replayed"], "true");
        assert_eq!(api.runs(), 3);
    }
}
