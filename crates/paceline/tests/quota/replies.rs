use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full};
use paceline::Rate;
use paceline::server::{QuotaBody, QuotaLayer};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::{Server, call, millis, wait};

#[tokio::test(start_paused = true)]
async fn every_reply_reports_the_quota_and_a_refusal_its_turn() {
    let server = Server::per_client("30/min", 2);
    for (status, left) in [(200, "r=1;t=2"), (200, "r=0;t=4"), (429, "r=0;t=3")] {
        let response = server.send(call(1, "")).await;
        let headers = response.headers();
        assert_eq!(response.status(), status);
        assert_eq!(headers["ratelimit"], format!(r#""paceline-client";{left}"#));
        assert_eq!(headers["ratelimit-policy"], r#""paceline-client";q=30;w=60;paceline-burst=2"#);
        if status == 429 {
            assert_eq!(headers["content-type"], "application/problem+json");
            assert_eq!(headers["retry-after"], "3");
            // The turn is at 2,150 ms, and the last token was kept for 80.
            assert_eq!(wait(headers), millis(2_070));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_published_in_whole_numbers() {
    for (rate, policy) in [("2.5/s", "q=5;w=2"), ("3/500ms", "q=6;w=1"), ("1/1500ms", "q=4;w=6")] {
        let response = Server::total(rate, 1).send(call(1, "")).await;
        let expected = format!(r#""paceline-total";{policy};paceline-burst=1"#);
        assert_eq!(response.headers()["ratelimit-policy"], expected);
    }
}

#[test]
fn unusable_settings_are_named() {
    let setting = |rate: f64, burst| {
        let built = QuotaLayer::builder().total(Rate::per_second(rate), burst).build();
        built.unwrap_err().setting().to_owned()
    };
    assert_eq!([0.0, f64::NAN, 1e12].map(|rate| setting(rate, 1)), ["rate"; 3]);
    assert_eq!([0, u32::MAX].map(|burst| setting(1.0, burst)), ["burst"; 2]);
    assert_eq!(QuotaLayer::builder().build().unwrap_err().setting(), "rate");
}

#[tokio::test(start_paused = true)]
async fn under_axum_the_handler_s_own_quota_is_kept() {
    let layer = QuotaLayer::builder().per_client(Rate::per_second(1), 1).build().unwrap();
    let handler = post(async || [("ratelimit", r#""own";r=5"#)]);
    let router: Router = Router::new().route("/", handler).layer(layer);
    let response = router.clone().oneshot(call(1, "")).await.unwrap();
    let lines: Vec<_> = response.headers().get_all("ratelimit").iter().collect();
    assert_eq!(lines, [r#""own";r=5"#, r#""paceline-client";r=0;t=1"#]);
    assert_eq!(router.oneshot(call(1, "")).await.unwrap().status(), 429);
}

/// Stalls for ever at a `None`.
struct Frames(VecDeque<Option<Result<Frame<Bytes>, &'static str>>>);

impl Body for Frames {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match self.0.front() {
            Some(None) => Poll::Pending,
            _ => Poll::Ready(self.0.pop_front().flatten()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_returner_is_known_however_its_body_is_cut_and_arrives_whole() {
    for length in [10, 200_000] {
        let content: Bytes = (0..length).map(|index| index as u8).collect();
        let layer = QuotaLayer::builder().per_client(Rate::per_second(1), 1).build().unwrap();
        let service = layer.layer(service_fn(async |request: Request<QuotaBody<Frames>>| {
            let body = request.into_body().collect().await?;
            assert!(body.trailers().is_some());
            Ok::<_, &str>(Response::new(Full::new(body.to_bytes())))
        }));
        let send = |size, last| {
            let data = content.chunks(size).map(|chunk| Frame::data(content.slice_ref(chunk)));
            let frames = data.map(|frame| Some(Ok(frame))).chain([last]).collect();
            service.clone().oneshot(call(1, "").map(|_| Frames(frames)))
        };
        let trailers = || Some(Ok(Frame::trailers(HeaderMap::new())));
        send(1_000, trailers()).await.unwrap();
        sleep(wait(send(7, trailers()).await.unwrap().headers())).await;
        let echo = send(50_000, trailers()).await.unwrap().into_body();
        assert_eq!(echo.collect().await.unwrap().to_bytes(), content);
        assert_eq!(layer.snapshot().turns_kept, 1);

        sleep(wait(send(1_000, Some(Err("broken"))).await.unwrap().headers())).await;
        assert_eq!(send(1_000, Some(Err("broken"))).await.unwrap_err(), "broken");
        assert_eq!(send(1_000, None).await.unwrap().status(), 429);
    }
}
