//! A ceiling on some of a line's requests, in virtual time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use paceline::http::{Outcome, PaceLayer, Throttle};
use paceline::{Line, Settings};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

#[tokio::test(start_paused = true)]
async fn calls_that_the_line_held_still_leave_at_the_throttle_s_rate() {
    let mut settings = Settings::default();
    settings.set("rate", "1/s").unwrap();
    let throttle = Throttle::new(&settings).unwrap();
    let line = Line::builder().attempt_timeout(Duration::from_millis(10)).build().unwrap();
    let sends = Arc::new(Mutex::new(Vec::new()));
    let record = sends.clone();
    let client = PaceLayer::new(line.clone()).layer(service_fn(move |_| {
        record.lock().unwrap().push(Instant::now());
        async { Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())) }
    }));
    line.pause();
    let calls = JoinSet::from_iter((0..5).map(|_| {
        let request = Request::get("http://localhost/").extension(throttle.clone());
        client.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap())
    }));
    sleep(Duration::from_secs(10)).await;
    line.resume();
    for response in calls.join_all().await {
        let outcome = response.unwrap().extensions_mut().remove::<Outcome>().unwrap();
        assert!(outcome.attempts == 1 && outcome.waited.as_secs() >= 10, "{outcome:?}");
    }
    let gaps = Vec::from_iter(sends.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]));
    assert!(gaps.iter().all(|gap| (950..1100).contains(&gap.as_millis())), "{gaps:?}");
    let totals = line.snapshot();
    assert_eq!((totals.calls, totals.attempts, totals.retries), (5, 5, 0));
    assert_eq!((totals.in_flight, totals.sleeping), (0, 0));
}
