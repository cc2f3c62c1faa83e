use std::sync::{Arc, Mutex, OnceLock};

use paceline::BreakerState::{Closed, HalfOpen, Open};
use paceline::Class::{Overloaded, Permanent, RateLimited, Success};
use paceline::{Breaker, BreakerRule, Reason};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::*;

fn ruled(rule: &str) -> Line {
    line(&[("breaker", rule), ("max_attempts", "1")])
}

async fn slow(breaker: Breaker, seconds: u64, result: Result<(), ()>) -> Option<Reason> {
    let call = breaker.call(|| async move {
        sleep(secs(seconds)).await;
        result
    });
    call.await.err().map(|error| error.reason())
}

#[tokio::test(start_paused = true)]
async fn only_successes_and_failures_count() {
    for (rule, classes, state) in [
        ("3 in a row", &[RateLimited; 5][..], Closed),
        ("3 in a row", &[Overloaded, Overloaded, RateLimited, Permanent, Overloaded], Open),
        ("3 in a row", &[Overloaded, Overloaded, Success, Overloaded, Overloaded], Closed),
        ("3 in 60s", &[Overloaded, Success, Overloaded, Success, Overloaded], Open),
        ("off", &[Overloaded; 100], Closed),
    ] {
        let line = ruled(rule);
        for &class in classes {
            assert_eq!(call(&line, class).await.map_or(1, |end| end.attempts), 1);
        }
        assert_eq!(line.breaker_state(), state, "{rule} {classes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_forgets_old_failures_and_the_open_time_is_fixed() {
    let line = ruled("3 in 60s, open 5m");
    for gap in [0, 31, 31, 31] {
        sleep(secs(gap)).await;
        call(&line, Overloaded).await;
        assert_eq!(line.breaker_state(), Closed);
    }
    for _ in 0..2 {
        assert_eq!(call(&line, Overloaded).await.unwrap().attempts, 1);
        sleep(secs(299)).await;
        assert_eq!(call(&line, Success).await.unwrap().retry_after, Some(secs(1)));
        sleep(secs(1)).await;
    }
    assert_eq!(call(&line, Success).await, None);
    assert_eq!(line.breaker_state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn one_probe_goes_late_results_are_ignored_and_nothing_queues() {
    let changes = Arc::new(Mutex::new(Vec::new()));
    let log = changes.clone();
    let listener = move |from, to| log.lock().unwrap().push((from, to));
    let breaker = Breaker::with_listener(BreakerRule::in_a_row(1), listener).unwrap();
    let late =
        [(5, Ok(())), (100, Err(()))].map(|(t, r)| tokio::spawn(slow(breaker.clone(), t, r)));
    slow(breaker.clone(), 1, Err(())).await;
    sleep(secs(60)).await;
    for expected in [1, 100] {
        let began = Instant::now();
        let crowd: JoinSet<_> = (0..100).map(|_| slow(breaker.clone(), 1, Ok(()))).collect();
        let passed = crowd.join_all().await.iter().filter(|end| end.is_none()).count();
        assert_eq!((passed, began.elapsed()), (expected, secs(1)));
    }
    for call in late {
        call.await.unwrap();
    }
    assert_eq!(*changes.lock().unwrap(), [(Closed, Open), (Open, HalfOpen), (HalfOpen, Closed)]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_opened_by_hand_stays_open_until_reset() {
    let breaker = Breaker::default();
    let running = tokio::spawn(slow(breaker.clone(), 2, Ok(())));
    sleep(secs(1)).await;
    breaker.open();
    sleep(secs(86_400)).await;
    assert_eq!(running.await.unwrap(), None);
    let refused = breaker.call_blocking(|| Ok::<_, ()>(())).unwrap_err();
    assert_eq!((refused.reason(), refused.retry_after()), (Reason::BreakerOpen, None));
    breaker.reset();
    assert!(breaker.call_blocking(|| Ok::<_, ()>(())).is_ok());
}

#[test]
fn a_listener_may_steer_the_line_and_still_hears_changes_in_order() {
    static LINE: OnceLock<Line> = OnceLock::new();
    static HEARD: Mutex<Vec<paceline::BreakerState>> = Mutex::new(Vec::new());
    let builder = Line::builder().on_breaker_change(|_, to| {
        LINE.get().unwrap().reset_breaker();
        HEARD.lock().unwrap().push(to);
    });
    LINE.get_or_init(|| builder.build().unwrap()).open_breaker();
    assert_eq!(*HEARD.lock().unwrap(), [Open, Closed]);
}
