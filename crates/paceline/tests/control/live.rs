use paceline::{Rate, Reason, StallCause};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::*;

/// Starts calls, each of which gives the second in which it succeeded.
fn start(line: &Line, count: usize) -> JoinSet<u64> {
    let began = Instant::now();
    let timed = |line: Line| async move {
        assert_eq!(call(&line, Class::Success).await, None);
        began.elapsed().as_secs_f64().round() as u64
    };
    (0..count).map(|_| timed(line.clone())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_calls_within_their_limits() {
    let line = Line::default();
    call(&line, Class::Success).await;
    line.pause();
    assert_eq!(line.snapshot().stall.unwrap().cause, StallCause::Paused);
    let end = call(&line, Class::Success).await.unwrap();
    assert_eq!((end.reason, end.attempts, end.waited), (Reason::MaxWait, 0, secs(60)));
    let calls = start(&line, 3);
    sleep(secs(30)).await;
    line.resume();
    assert_eq!(calls.join_all().await, [30; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_reaches_calls_that_already_wait() {
    for (rate, expected) in
        [(Some("1/2s"), [0, 6, 8]), (Some("1/20s"), [0, 15, 35]), (None, [0, 5, 5])]
    {
        let line = line(&[("rate", "1/10s")]);
        let calls = start(&line, 3);
        sleep(secs(5)).await;
        line.set_rate(rate.map(|rate| rate.parse::<Rate>().unwrap())).unwrap();
        assert_eq!(calls.join_all().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_line_can_be_given_a_rate_but_not_a_bad_one() {
    let line = Line::default();
    call(&line, Class::Success).await;
    line.set_rate(Rate::per_second(1)).unwrap();
    assert!(line.set_rate(Rate::per_second(0)).is_err());
    assert_eq!(start(&line, 3).join_all().await, [0, 1, 2]);
}
