//! Replaying request bodies and peeking at response bodies.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use paceline::Reason;
use paceline::http::{ErrorKind, PaceLayer};
use tokio::time::{Instant, sleep};
use tower::BoxError;

use crate::script::*;

const MIB: usize = 1 << 20;
const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];
const MESSAGES: &str = "http://127.0.0.1/v1/messages";
const START: &str = "event: message_start\ndata: {\"type\":\"message_start\"}\n\n";
const OVERLOAD: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";

async fn next_chunk(body: &mut (impl Body<Data = Bytes, Error = BoxError> + Unpin)) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

fn checksum() -> HeaderMap {
    HeaderMap::from_iter([("checksum".parse().unwrap(), "1".parse().unwrap())])
}

fn mebibytes(count: usize) -> TestBody {
    let (feed, body) = stream();
    let chunk = Bytes::from(vec![0; MIB]);
    (0..count).for_each(|_| feed.data(chunk.clone()));
    body
}

/// Answers the first request with this body, and later ones with a plain 200.
fn first_reply(
    layer: PaceLayer,
    code: u16,
    headers: &'static [(&str, &str)],
    body: TestBody,
) -> Script {
    let body = Parcel::new(Some(body));
    Script::answering(
        layer,
        move |n| if n == 1 { reply(code, headers, body.take()) } else { status(200) },
    )
}

#[tokio::test(start_paused = true)]
async fn a_one_shot_body_is_replayed_whole_however_much_was_read() {
    for frames_read in 0..=4 {
        let script = Script::new(layer(), move |number, mut request| async move {
            if number == 1 {
                for _ in 0..frames_read {
                    request.body_mut().frame().await;
                }
                return status(503);
            }
            let body = request.into_body().collect().await?;
            assert_eq!(body.trailers(), Some(&checksum()));
            assert_eq!(body.to_bytes(), "one two");
            status(if number == 2 { 503 } else { 200 })
        });
        let (feed, body) = stream();
        feed.data("one ");
        feed.data("two");
        feed.trailers(checksum());
        assert_eq!(script.send(put(body)).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_knows_the_exact_size() {
    let script = Script::new(layer(), |number, request| async move {
        let mut body = request.into_body();
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(5), false));
        assert_eq!(next_chunk(&mut body).await, "hello");
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), true));
        status(if number == 1 { 503 } else { 200 })
    });
    assert_eq!(script.send(put(full("hello"))).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_stale_attempt_ends_with_an_error_and_steals_nothing() {
    let (feed, body) = stream();
    feed.data("one ");
    let (feed, stale) = (Parcel::new(Some(feed)), Parcel::new(None));
    let script = Script::new(layer(), move |number, request| {
        let (feed, stale) = (feed.clone(), stale.clone());
        async move {
            let mut body = request.into_body();
            if number == 1 {
                next_chunk(&mut body).await;
                stale.put(tokio::spawn(body.collect()));
                sleep(secs(1)).await;
                return status(503);
            }
            assert!(stale.take().await?.is_err());
            feed.take().data("two");
            assert_eq!(read(body).await, "one two");
            status(200)
        }
    });
    assert_eq!(script.send(put(body)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_stale_attempt_cannot_overflow_the_recording_during_the_wait() {
    let script = Script::new(layer(), |number, request| async move {
        if number == 1 {
            tokio::spawn(async {
                sleep(secs(1)).await;
                request.into_body().collect().await
            });
            return reply(429, &[("retry-after", "5")], full(""));
        }
        assert_eq!(read(request.into_body()).await.len(), 33 * MIB);
        status(200)
    });
    assert_eq!(script.send(put(mebibytes(33))).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_only_the_retry_is_lost() {
    for (size, attempts) in [(32, 2), (33, 1)] {
        let script = Script::new(layer(), move |number, request| async move {
            assert_eq!(read(request.into_body()).await.len(), size * MIB);
            status(if number == 1 { 429 } else { 200 })
        });
        script.send(put(mebibytes(size))).await.unwrap();
        assert_eq!(script.count(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_goes_on_after_an_early_success() {
    let script = Script::new(layer(), |number, mut request| async move {
        if number == 1 {
            next_chunk(request.body_mut()).await;
            return status(503);
        }
        reply(200, &[], request.into_body().boxed())
    });
    let (feed, body) = stream();
    feed.data("one ");
    let echo = script.send(put(body)).await.unwrap();
    feed.data("two");
    drop(feed);
    assert_eq!(read(echo.into_body()).await, "one two");
}

#[tokio::test(start_paused = true)]
async fn the_callers_broken_body_is_final_and_not_held_against_the_server() {
    let script = Script::answering(layer(), |_| status(200));
    for _ in 0..100 {
        let (feed, body) = stream();
        feed.data("part");
        feed.fail(io::Error::from(io::ErrorKind::ConnectionRefused));
        let error = script.send(put(body)).await.unwrap_err();
        assert_eq!((error.kind(), error.outcome().attempts), (ErrorKind::RequestBody, 1));
        assert!(error.source().unwrap().is::<io::Error>());
    }
    assert_eq!(script.send(get(URL)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_long_error_body_arrives_intact_with_its_size() {
    let page: Bytes = (0..MIB).map(|index| index as u8).collect();
    let script = first_reply(layer(), 400, &[], full(page.clone()));
    let body = script.send(get(URL)).await.unwrap().into_body();
    assert_eq!(body.size_hint().exact(), Some(MIB as u64));
    assert_eq!(read(body).await, page);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_error_body_does_not_hang_the_call_and_loses_nothing() {
    let (feed, body) = stream();
    feed.data("before ");
    let response = first_reply(layer(), 400, &[], body).send(get(URL)).await.unwrap();
    feed.data("after");
    feed.trailers(checksum());
    let body = response.into_body().collect().await.unwrap();
    assert_eq!(body.trailers(), Some(&checksum()));
    assert_eq!(body.to_bytes(), "before after");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_refusal_is_not_mistaken_for_a_timeout() {
    let layer = layer_with(&[("attempt_timeout", "1s")]);
    let (_feed, body) = stream();
    let script = first_reply(layer, 429, &[], body);
    assert_eq!(script.send(post(URL, full("x"))).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_cut_error_body_reaches_the_caller_as_an_error() {
    let (feed, body) = stream();
    feed.data("part");
    feed.fail(io::Error::from(io::ErrorKind::ConnectionReset));
    let mut body = first_reply(layer(), 400, &[], body).send(get(URL)).await.unwrap().into_body();
    assert_eq!(next_chunk(&mut body).await, "part");
    assert!(!body.is_end_stream());
    assert!(body.frame().await.unwrap().unwrap_err().is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn a_success_is_returned_before_its_body_and_each_event_as_it_comes() {
    let ((feed, body), start) = (stream(), Instant::now());
    let mut body = first_reply(layer(), 200, &[], body).send(get(URL)).await.unwrap().into_body();
    for count in 0..5 {
        feed.data("event");
        assert_eq!(next_chunk(&mut body).await, "event");
        assert_eq!(start.elapsed(), Duration::from_millis(200) * count);
        sleep(Duration::from_millis(200)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_overload_as_the_first_event_is_retried() {
    let (feed, body) = stream();
    feed.data(&OVERLOAD[..20]);
    feed.data(&OVERLOAD[20..]);
    let script = first_reply(preset("api.anthropic.com"), 200, EVENTS, body);
    let response = script.send(post(MESSAGES, full("{}"))).await.unwrap();
    assert_eq!(outcome(&response).attempts, 2);
}

#[tokio::test(start_paused = true)]
async fn an_overload_after_the_first_event_goes_to_the_caller() {
    let ((feed, body), start) = (stream(), Instant::now());
    feed.data(START);
    let script = first_reply(preset("api.anthropic.com"), 200, EVENTS, body);
    let response = script.send(post(MESSAGES, full("{}"))).await.unwrap();
    feed.data(OVERLOAD);
    drop(feed);
    assert_eq!(read(response.into_body()).await, [START, OVERLOAD].concat());
    assert_eq!((script.count(), start.elapsed()), (1, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_stream_cut_before_its_first_event_is_a_failure_that_may_have_run() {
    let (feed, body) = stream();
    feed.fail("cut");
    let script = first_reply(preset("api.anthropic.com"), 200, EVENTS, body);
    let request = post(MESSAGES, full(r#"{"mcp_servers":[{"type":"url"}]}"#));
    let response = script.send(request).await.unwrap();
    assert_eq!(reason(outcome(&response)), Reason::NotRepeatable);
    assert!(response.into_body().collect().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_overload_that_follows_only_a_ping_is_retried() {
    let (feed, body) = stream();
    feed.data("event: ping\ndata: {\"type\": \"ping\"}\n\n");
    let script = first_reply(preset("api.anthropic.com"), 200, EVENTS, body);
    let later = async {
        sleep(Duration::from_secs(1)).await;
        feed.data(OVERLOAD);
    };
    let (response, ()) = tokio::join!(script.send(post(MESSAGES, full("{}"))), later);
    assert_eq!((response.unwrap().status().as_u16(), script.count()), (200, 2));
}
