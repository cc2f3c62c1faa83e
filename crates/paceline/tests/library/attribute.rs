//! What the attribute's options do.

use std::error::Error;
use std::future::pending;
use std::io;
use std::sync::LazyLock;

use paceline::{GaveUp, Line, Rate, Reason, retry};
use tokio::time::{Instant, sleep};

use crate::{SECOND, build, succeed_on};

#[tokio::test(start_paused = true)]
async fn the_fifth_error_is_returned_and_no_call_affects_the_next() {
    #[retry]
    async fn hopeless(attempts: &mut u32) -> io::Result<u32> {
        succeed_on(u32::MAX, attempts)
    }
    for _ in 0..50 {
        assert_eq!(hopeless(&mut 0).await.unwrap_err().to_string(), "failure 5");
    }
}

#[test]
fn no_budget_or_breaker_cuts_its_attempts_short() {
    #[retry(max_attempts = 200, base = "1us", cap = "1us")]
    fn stubborn(attempts: &mut u32) -> io::Result<u32> {
        succeed_on(u32::MAX, attempts)
    }
    assert_eq!(stubborn(&mut 0).unwrap_err().to_string(), "failure 200");
}

#[tokio::test(start_paused = true)]
async fn settings_shape_the_delays() {
    #[retry(schedule = "linear", base = "2s", jitter = "none")]
    async fn fourth(attempts: &mut u32) -> io::Result<u32> {
        succeed_on(4, attempts)
    }
    let start = Instant::now();
    fourth(&mut 0).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 2 + 4 + 6);
}

#[tokio::test(start_paused = true)]
async fn max_elapsed_counts_the_first_attempt_and_needs_no_conversion() {
    #[retry(max_elapsed = "10s")]
    async fn slow(attempts: &mut u32) -> Result<(), u32> {
        sleep(11 * SECOND).await;
        assert_eq!(*attempts, 0, "an attempt started too late");
        *attempts += 1;
        Err(*attempts)
    }
    assert_eq!(slow(&mut 0).await, Err(1));
}

#[test]
fn when_takes_a_closure_or_a_path() {
    fn is_small(error: &u32) -> bool {
        *error < 2
    }
    #[retry(base = "1us", when = |error| error.count_ones() == 1)]
    fn by_closure(attempts: &mut u32) -> Result<(), u32> {
        *attempts += 1;
        Err(*attempts)
    }
    #[retry(base = "1us", when = is_small)]
    fn by_path(attempts: &mut u32) -> Result<(), u32> {
        *attempts += 1;
        Err(*attempts)
    }
    assert_eq!((by_closure(&mut 0), by_path(&mut 0)), (Err(3), Err(2)));
}

#[tokio::test(start_paused = true)]
async fn time_limits_convert_to_the_usual_error_types() {
    #[retry(deadline = "3s")]
    async fn as_io() -> io::Result<()> {
        pending().await
    }
    #[retry(attempt_timeout = "1s", max_attempts = 2)]
    async fn as_anyhow() -> anyhow::Result<()> {
        pending().await
    }
    #[retry(line = Line::default(), deadline = "1.5s")]
    async fn as_boxed() -> Result<(), Box<dyn Error>> {
        pending().await
    }
    assert_eq!(as_io().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(as_anyhow().await.unwrap_err().downcast::<GaveUp>().unwrap().attempts, 2);
    let start = Instant::now();
    assert_eq!(
        as_boxed().await.unwrap_err().downcast::<GaveUp>().unwrap().reason,
        Reason::Deadline
    );
    assert_eq!(start.elapsed().as_millis(), 1500);
}

#[test]
fn a_static_line_is_shared_and_can_refuse() {
    static LINE: LazyLock<Line> = LazyLock::new(|| build(Line::builder().skip_waits()));
    #[retry(line = LINE)]
    fn fetch(nth: u32, attempts: &mut u32) -> anyhow::Result<u32> {
        Ok(succeed_on(nth, attempts)?)
    }
    assert_eq!(fetch(2, &mut 0).unwrap(), 2);
    assert_eq!(fetch(9, &mut 0).unwrap_err().to_string(), "failure 5");
    assert_eq!(LINE.snapshot().attempts, 7);
    LINE.close();
    assert_eq!(fetch(1, &mut 0).unwrap_err().downcast::<GaveUp>().unwrap().reason, Reason::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_refused_retry_returns_the_last_real_error() {
    #[retry(line = line)]
    async fn fetch(line: &Line) -> io::Result<u32> {
        succeed_on(2, &mut 0)
    }
    let line = build(Line::builder());
    let (result, ()) = tokio::join!(biased; fetch(&line), async { line.close() });
    assert_eq!(result.unwrap_err().to_string(), "failure 1");
}

#[tokio::test(start_paused = true)]
async fn per_call_options_reach_the_line() {
    #[retry(line = line, cost = tokens, max_wait = "1s")]
    async fn chat(line: &Line, tokens: u64) -> Result<(), GaveUp> {
        Ok(())
    }
    let line = build(Line::builder().cost_rate(Rate::per_minute(100)));
    assert_eq!(chat(&line, 500).await.unwrap_err().reason, Reason::TooLarge);
    assert_eq!(chat(&line, 60).await, Ok(()));
    assert_eq!(chat(&line, 60).await.unwrap_err().reason, Reason::MaxWait);
}

#[tokio::test(start_paused = true)]
async fn a_slow_first_attempt_counts_against_the_deadline() {
    use std::time::Duration;

    #[paceline::retry(deadline = "10s", base = "1ms")]
    async fn slow() -> std::io::Result<()> {
        tokio::time::sleep(Duration::from_secs(7)).await;
        Err(std::io::Error::other("down"))
    }
    let began = tokio::time::Instant::now();
    assert_eq!(slow().await.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    assert_eq!(began.elapsed().as_secs(), 10);
}

#[async_trait::async_trait]
trait Store {
    async fn load(&mut self, name: &str, skip: u32, owned: String) -> io::Result<String>;
}

struct Remote {
    line: Line,
    attempts: u32,
}

#[async_trait::async_trait]
impl Store for Remote {
    #[paceline::retry(line = self.line, max_attempts = 7)]
    async fn load(&mut self, name: &str, mut skip: u32, owned: String) -> io::Result<String> {
        skip += 1;
        tokio::task::yield_now().await;
        succeed_on(7, &mut self.attempts)?;
        Ok(format!("{name} {skip} {owned}"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_under_async_trait_is_retried_with_fresh_arguments() {
    let mut store: Box<dyn Store + Send> =
        Box::new(Remote { line: build(Line::builder()), attempts: 0 });
    let load = tokio::spawn(async move { store.load("a", 0, "b".into()).await });
    assert_eq!(load.await.unwrap().unwrap(), "a 1 b");
}

#[paceline::retry(base = "1ms", on_retry = |error, retry| seen.push(format!("{} {}", retry.attempt, error.unwrap())))]
fn noisy(seen: &mut Vec<String>, attempts: &mut u32) -> io::Result<u32> {
    succeed_on(3, attempts)
}

#[test]
fn on_retry_sees_each_error_before_its_wait() {
    let mut seen = Vec::new();
    assert_eq!(noisy(&mut seen, &mut 0).unwrap(), 3);
    assert_eq!(seen, ["1 failure 1", "2 failure 2"]);
}
