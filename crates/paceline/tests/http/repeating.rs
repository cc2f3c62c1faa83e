//! What is sent again, and what the caller is told.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::Request;
use paceline::Reason;
use paceline::http::{ErrorKind, Outcome, RequestOptions};
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};

use crate::script::*;

const KEY: &str = "idempotency-key";

fn post_with(options: RequestOptions) -> Request<TestBody> {
    Request::post(URL).extension(options).body(full("x")).unwrap()
}

fn keyed_post() -> Request<TestBody> {
    Request::post(URL).header(KEY, "mine").body(full("x")).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_healthy_call_is_left_as_it_is() {
    let script = Script::answering(layer(), |_| reply(200, &[], full("hello")));
    let response = script.send(post(URL, full("x"))).await.unwrap();
    assert!(response.extensions().get::<Outcome>().is_none());
    assert!(script.header(KEY).is_empty());
    assert_eq!(read(response.into_body()).await, "hello");
}

#[tokio::test(start_paused = true)]
async fn a_post_that_may_have_run_is_sent_once() {
    let script = Script::answering(layer(), |_| reply(500, &[], full("oops")));
    let response = script.send(post(URL, full("x"))).await.unwrap();
    assert_eq!((script.count(), reason(outcome(&response))), (1, Reason::NotRepeatable));
    assert!(outcome(&response).may_have_run);
    assert_eq!(read(response.into_body()).await, "oops");
}

#[tokio::test(start_paused = true)]
async fn a_post_that_never_ran_is_sent_again() {
    let script = Script::answering(layer(), |number| match number {
        1 => status(429),
        2 => Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
        _ => status(200),
    });
    let response = script.send(post(URL, full("x"))).await.unwrap();
    assert_eq!((response.status().as_u16(), outcome(&response).attempts), (200, 3));
}

#[tokio::test(start_paused = true)]
async fn an_errors_wording_proves_nothing() {
    let script = Script::answering(layer(), |_| Err("connection refused: REFUSED_STREAM".into()));
    let error = script.send(post(URL, full("x"))).await.unwrap_err();
    assert_eq!((script.count(), error.kind()), (1, ErrorKind::Broken));
}

#[tokio::test(start_paused = true)]
async fn a_post_that_answers_after_the_timeout_commits_once() {
    let layer = layer_with(&[("attempt_timeout", "1s")]);
    let script = Script::new(layer, |_, _| async {
        sleep(secs(5)).await;
        status(200)
    });
    let error = script.send(post(URL, full("x"))).await.unwrap_err();
    assert_eq!((script.count(), error.kind()), (1, ErrorKind::TimedOut));
    assert!(error.outcome().may_have_run);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_attempt_that_may_have_run_is_reported_at_the_end() {
    let script = Script::answering(layer(), |number| match number {
        1 => reset(),
        _ => reply(429, &[("retry-after", "3600")], full("")),
    });
    let response = script.send(keyed_post()).await.unwrap();
    assert_eq!(response.status(), 429);
    assert!(outcome(&response).may_have_run);
}

#[tokio::test(start_paused = true)]
async fn the_callers_key_is_never_replaced() {
    let script =
        Script::answering(preset("api.stripe.com"), |n| if n < 3 { reset() } else { status(200) });
    let response = script.send(keyed_post()).await.unwrap();
    assert_eq!(script.header(KEY), ["mine"; 3]);
    assert_eq!(outcome(&response).generated_key, None);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_generated_once_for_each_call() {
    let by_option = RequestOptions::default().generate_key(true);
    for (layer, options) in [(preset("api.stripe.com"), Default::default()), (layer(), by_option)] {
        let script = Script::answering(layer, |n| if n == 1 { reset() } else { status(200) });
        let first = script.send(post_with(options)).await.unwrap();
        let second = script.send(post_with(options)).await.unwrap();
        let [first, second] = [&first, &second]
            .map(|response| outcome(response).generated_key.as_ref().unwrap().to_str().unwrap());
        assert_ne!(first, second);
        assert_eq!(script.header(KEY), [first, first, second]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_post_outlasts_its_own_running_attempt_but_no_other_conflict() {
    let running = r#"{"error":{"type":"idempotency_error","code":"idempotency_key_in_use"}}"#;
    let script = Script::answering(preset("api.stripe.com"), move |number| match number {
        1 => reset(),
        2 => reply(409, &[], full(running)),
        _ => reply(409, &[], full(r#"{"error":{"code":"already_exists"}}"#)),
    });
    let response = script.send(keyed_post()).await.unwrap();
    assert_eq!(script.header(KEY), ["mine"; 3]);
    assert_eq!(reason(outcome(&response)), Reason::Permanent);
}

#[tokio::test(start_paused = true)]
async fn the_option_overrules_the_method() {
    let declared = |is| RequestOptions::default().repeatable(is);
    let script = Script::answering(layer(), |n| status(if n < 3 { 500 } else { 200 }));
    let unrepeatable = Request::get(URL).extension(declared(false)).body(full("")).unwrap();
    assert_eq!(script.send(unrepeatable).await.unwrap().status(), 500);
    assert_eq!(script.send(post_with(declared(true))).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn only_stateless_inference_is_repeated_even_when_answered_unread() {
    for (body, attempts) in [(r#"{"model":"m"}"#, 2), (r#"{"model":"m","background":true}"#, 1)] {
        let script = Script::new(preset("api.openai.com"), move |number, request| async move {
            if number == 1 {
                return status(500);
            }
            assert_eq!(read(request.into_body()).await, body);
            status(200)
        });
        script.send(post(CHAT, full(body))).await.unwrap();
        assert_eq!(script.count(), attempts, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn exhausted_credit_takes_one_attempt_and_arrives_intact() {
    let body = r#"{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}"#;
    let script = Script::answering(preset("api.openai.com"), move |_| reply(429, &[], full(body)));
    let response = script.send(post(CHAT, full("{}"))).await.unwrap();
    assert_eq!((script.count(), reason(outcome(&response))), (1, Reason::Permanent));
    assert_eq!(read(response.into_body()).await, body);
}

#[tokio::test(start_paused = true)]
async fn the_last_refusal_reaches_the_caller_with_its_hint() {
    let layer = layer_with(&[("max_attempts", "2")]);
    let script = Script::answering(layer, |number| {
        reply(429, &[("retry-after", "7")], full(format!("refusal {number}")))
    });
    let response = script.send(get(URL)).await.unwrap();
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "7");
    assert_eq!(reason(outcome(&response)), Reason::Attempts);
    assert!(!outcome(&response).may_have_run);
    assert_eq!(read(response.into_body()).await, "refusal 2");
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_cause_and_nothing_from_the_request() {
    let script = Script::answering(layer(), |_| reset());
    let request = Request::get("http://127.0.0.1/secret?key=secret")
        .header("authorization", "Bearer secret")
        .body(full(""));
    let error = script.send(request.unwrap()).await.unwrap_err();
    assert_eq!((error.outcome().attempts, reason(error.outcome())), (5, Reason::Attempts));
    assert!(error.source().unwrap().is::<io::Error>());
    assert!(!format!("{error} {error:?}").contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_do_not_multiply_attempts() {
    let three = || layer_with(&[("max_attempts", "3")]);
    let answers: [fn() -> Answer; 2] = [|| status(503), reset];
    for answer in answers {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        let client = ServiceBuilder::new().layer(three()).layer(three()).service_fn(move |_| {
            counter.fetch_add(1, SeqCst);
            std::future::ready(answer())
        });
        let _ = client.oneshot(get(URL)).await;
        assert_eq!(sent.load(SeqCst), 3);
    }
}
