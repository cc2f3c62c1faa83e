//! The first thing that a user writes around reqwest, and the ready judges.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use paceline::{BreakerState, Class, Line, Reason, judge};
use tokio::time::{Instant, sleep};

use crate::{SECOND, build};

fn response(status: u16, headers: &[(&str, &str)]) -> reqwest::Response {
    let head = http::Response::builder().status(status);
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    head.body("").unwrap().into()
}

/// A hidden bucket of 20 a second, which sends bare 429s.
struct Api {
    full_at: Cell<Instant>,
    refused: Cell<u32>,
}

impl Api {
    const INTERVAL: Duration = Duration::from_millis(50);

    async fn get(&self) -> reqwest::Result<reqwest::Response> {
        let next = self.full_at.get().max(Instant::now()) + Self::INTERVAL;
        let is_served = next <= Instant::now() + Self::INTERVAL * 20;
        if is_served {
            self.full_at.set(next);
        }
        self.refused.update(|refused| refused + u32::from(!is_served));
        sleep(Duration::from_millis(if is_served { 20 } else { 2 })).await;
        response(if is_served { 200 } else { 429 }, &[]).error_for_status()
    }
}

/// Makes 200 calls, 32 at a time. Returns those lost, the refusals and the seconds.
async fn job(seed: u64, call: impl AsyncFn(&Line, &Api) -> bool) -> (usize, u32, f64) {
    let (line, began) = (Line::builder().seed(seed).build().unwrap(), Instant::now());
    let api = Api { full_at: Cell::new(began), refused: Cell::new(0) };
    let results = stream::iter(0..200).map(|_| call(&line, &api)).buffer_unordered(32);
    let lost = results.filter(|&is_ok| async move { !is_ok }).count().await;
    (lost, api.refused.get(), began.elapsed().as_secs_f64())
}

#[paceline::retry(line = line)]
async fn with_attribute(line: &Line, api: &Api) -> anyhow::Result<()> {
    api.get().await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn reqwest_s_429_sets_the_pace_unasked() {
    for seed in 0..10 {
        let boxed = async |api: &Api| Ok::<_, Box<dyn std::error::Error>>(api.get().await?);
        for (lost, refused, seconds) in [
            job(seed, async |line, api| line.call(|| api.get()).await.is_ok()).await,
            job(seed, async |line, api| line.call(|| boxed(api)).await.is_ok()).await,
            job(seed, async |line, api| with_attribute(line, api).await.is_ok()).await,
        ] {
            assert!(lost == 0 && refused < 30 && seconds < 9.8, "{lost}, {refused}, {seconds}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_behind_an_unknown_error_loses_no_call() {
    for seed in 0..20 {
        let get = async |api: &Api| api.get().await.map_err(|error| error.to_string());
        let (lost, ..) = job(seed, async |line, api| line.call(|| get(api)).await.is_ok()).await;
        assert_eq!(lost, 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_4xx_is_sent_once_and_opens_no_breaker_unless_a_predicate_wants_it() {
    let line = build(Line::builder());
    let missing = async || response(404, &[]).error_for_status();
    for _ in 0..50 {
        let error = line.call(missing).await.unwrap_err();
        assert_eq!((error.reason(), error.attempts()), (Reason::Permanent, 1));
    }
    assert_eq!(line.breaker_state(), BreakerState::Closed);
    assert_eq!(line.when(|_| true).call(missing).await.unwrap_err().attempts(), 5);
}

#[tokio::test(start_paused = true)]
async fn an_error_that_borrows_is_still_retried() {
    let text = String::from("down");
    let error =
        build(Line::builder()).call(async || Err::<(), _>(text.as_str())).await.unwrap_err();
    assert_eq!(error.attempts(), 5);
}

#[paceline::retry(line = line, judge = judge::reqwest, max_attempts = 2)]
async fn judged(
    line: &Line,
    script: &RefCell<Vec<reqwest::Response>>,
) -> anyhow::Result<reqwest::Response> {
    Ok(script.borrow_mut().remove(0))
}

#[tokio::test(start_paused = true)]
async fn the_reqwest_judge_obeys_retry_after_in_a_call_and_in_the_attribute() {
    let line = build(Line::builder());
    let script = || RefCell::new(vec![response(429, &[("retry-after", "7")]), response(200, &[])]);
    let (began, replies) = (Instant::now(), script());
    let send = async || reqwest::Result::Ok(replies.borrow_mut().remove(0));
    assert_eq!(line.with().judge(judge::reqwest).call(send).await.unwrap().status(), 200);
    assert_eq!(began.elapsed().as_secs(), 7);
    assert_eq!(judged(&line, &script()).await.unwrap().status(), 200);
    assert_eq!(began.elapsed().as_secs(), 14);

    let failing = RefCell::new(Vec::from([503, 502, 200].map(|status| response(status, &[]))));
    assert_eq!(judged(&line, &failing).await.unwrap().status(), 502);
}

#[test]
fn an_error_of_one_s_own_is_judged_by_its_sources() {
    let refused = response(429, &[]).error_for_status().map(drop);
    let wrapped = Line::default()
        .with()
        .max_attempts(1)
        .call_blocking(|| response(429, &[]).error_for_status().map(drop));
    assert!(wrapped.as_ref().unwrap_err().source().unwrap().is::<reqwest::Error>());
    assert_eq!(
        [judge::sources(&refused).class, judge::sources(&wrapped).class],
        [Class::RateLimited; 2]
    );
    assert_eq!(judge::sources(&"x".parse::<u8>()).class, Class::Transient);
}

#[test]
fn the_attribute_looks_among_the_sources_of_one_s_own_error_unasked() {
    #[derive(Debug)]
    struct Own<'a>(&'a str, reqwest::Error);

    impl std::fmt::Display for Own<'_> {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(self.0)
        }
    }

    impl std::error::Error for Own<'_> {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.1)
        }
    }

    #[paceline::retry(base = "1ms")]
    fn fetch<'a>(name: &'a str, status: u16, sends: &mut u32) -> Result<(), Own<'a>> {
        *sends += 1;
        response(status, &[]).error_for_status().map(drop).map_err(|error| Own(name, error))
    }

    for (status, expected) in [(404, 1), (500, 5)] {
        let mut sends = 0;
        assert!(fetch(&status.to_string(), status, &mut sends).is_err());
        assert_eq!(sends, expected, "{status}");
    }
}

#[cfg(feature = "tonic")]
#[test]
fn grpc_statuses_are_read_with_their_pushback() {
    use tonic::Status;
    let read = |mut status: Status, pushback: &str| {
        if !pushback.is_empty() {
            status.metadata_mut().insert("grpc-retry-pushback-ms", pushback.parse().unwrap());
        }
        let verdict = judge::grpc(&Err::<(), _>(status));
        (verdict.class, verdict.wait, verdict.is_final)
    };
    let too_large = Status::resource_exhausted("received message larger than max (5 vs. 4)");
    assert_eq!(
        read(Status::resource_exhausted(""), "1000"),
        (Class::RateLimited, Some(SECOND), false)
    );
    assert_eq!(read(Status::unavailable(""), "-1"), (Class::Overloaded, None, true));
    assert_eq!(read(too_large, ""), (Class::Permanent, None, false));
    assert_eq!(read(Status::resource_exhausted("Disk full"), "").0, Class::Permanent);
    let missing = Line::default().call_blocking(|| Err::<(), _>(Status::not_found("")));
    assert_eq!(missing.unwrap_err().attempts(), 1);
}

#[paceline::retry(judge = judge::reqwest, base = "1s", jitter = "none", max_elapsed = "4s")]
async fn always_refused(sends: &Cell<u32>) -> std::io::Result<reqwest::Response> {
    sends.update(|sends| sends + 1);
    Ok(response(429, &[]))
}

#[tokio::test(start_paused = true)]
async fn with_no_line_a_429_backs_off_and_the_last_response_is_returned() {
    let sends = Cell::new(0);
    assert_eq!(always_refused(&sends).await.unwrap().status(), 429);
    assert_eq!(sends.get(), 3);
}

#[test]
fn a_reqwest_error_is_known_inside_an_io_error() {
    let missing = || response(404, &[]).error_for_status().map_err(std::io::Error::other);
    assert_eq!(Line::default().call_blocking(missing).unwrap_err().attempts(), 1);
}
