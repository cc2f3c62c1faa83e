//! A paceline client over the layer.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::Request;
use http_body_util::{BodyExt, Full};
use paceline::http::{PaceLayer, RequestBody};
use paceline::{Line, Profile, Rate};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::{Server, call, job, millis};

const CALLS: u32 = 600;

/// The refusals and the seconds of a job, over a network that takes 1 to 5 ms.
async fn run(server: &Server, callers: u32, starts_alone: bool) -> (u64, f64) {
    let (remote, sent) = (server.clone(), Arc::new(AtomicU64::new(0)));
    let network = service_fn(move |request: Request<RequestBody<Full<bytes::Bytes>>>| {
        let (server, number) = (remote.clone(), sent.fetch_add(1, Ordering::Relaxed));
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            sleep(millis(fastrand::Rng::with_seed(number).u64(1..=5))).await;
            let response = server.send(call(1, str::from_utf8(&body).unwrap())).await;
            Ok::<_, Infallible>(response.map(Full::new))
        }
    });
    let line = Line::builder().profile(Profile::Bulk).build().unwrap();
    let client = PaceLayer::new(line).layer(network);
    let send = |number| {
        let reply = client.clone().oneshot(call(1, number));
        async { reply.await.is_ok_and(|reply| reply.status() == 200) }
    };
    if starts_alone {
        assert!(send(CALLS).await);
    }
    let (lost, seconds) = job(CALLS, callers, send).await;
    assert_eq!(lost, 0);
    (server.layer.snapshot().refused, seconds)
}

#[tokio::test(start_paused = true)]
async fn after_one_reply_it_runs_at_the_full_rate_and_is_never_refused() {
    let quotas =
        [("40/s", 20), ("5/s", 1), ("40/s", 1), ("100/min", 100), ("10/s", 50), ("2.5/s", 3)];
    for (rate, burst) in quotas {
        for (callers, latency) in [(64, 100), (300, 1), (200, 2_000)] {
            for server in [Server::per_client(rate, burst), Server::total(rate, burst)] {
                let server = Server { latency: millis(latency), ..server };
                let (refused, seconds) = run(&server, callers, true).await;
                let per_second = rate.parse::<Rate>().unwrap().as_per_second();
                let ideal = f64::from(CALLS - burst) / per_second + latency as f64 / 1e3;
                let case = format!("{rate} burst {burst}, {callers} callers");
                assert!(refused == 0 && seconds < 1.02 * ideal, "{case}: {refused}, {seconds} s");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_is_refused_only_in_its_first_wave_and_keeps_its_turns() {
    for callers in [64, 200, 600] {
        let server = Server { latency: millis(100), ..Server::per_client("40/s", 20) };
        let (refused, seconds) = run(&server, callers, false).await;
        let is_first_wave = refused <= u64::from(callers - 20);
        assert!(is_first_wave && seconds < 1.02 * 14.6, "{callers}: {refused} in {seconds} s");
    }
}
