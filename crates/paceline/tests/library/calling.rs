//! Async calls, on tokio's paused clock.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::future::{pending, ready};
use std::io;
use std::task::{Context, Waker};
use std::time::Duration;

use paceline::{Class, Line, Profile, Rate, Reason, Verdict};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use crate::{SECOND, build, succeed_on};

fn ok() -> impl Future<Output = io::Result<()>> {
    ready(Ok(()))
}

/// An error is the number of seconds that the server asks everyone to wait.
fn told_to_wait(result: &Result<(), u32>) -> Verdict {
    match result {
        Ok(()) => Class::Success.into(),
        Err(seconds) => Verdict::new(Class::RateLimited).with_wait(*seconds * SECOND),
    }
}

#[tokio::test(start_paused = true)]
async fn a_spawned_call_may_borrow_and_mutate_its_surroundings() {
    let task = tokio::spawn(async {
        let (line, text, mut attempts) = (Line::default(), String::from("ab"), 0);
        let first = line.call(|| {
            let (result, text) = (succeed_on(3, &mut attempts), &text);
            async move {
                yield_now().await;
                result.map(|n| &text[n as usize - 2..])
            }
        });
        assert_eq!(first.await.unwrap(), "b");
        let second = line.with().call_mut(&mut attempts, |attempts| {
            Box::pin(async {
                yield_now().await;
                succeed_on(6, attempts)
            })
        });
        second.await.unwrap()
    });
    assert_eq!(task.await.unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn when_stops_at_the_first_error_that_it_rejects() {
    let line = Line::default();
    let call = line.when(|n: &u32| *n < 3).call_with(|attempt| ready(Err::<(), _>(attempt.number)));
    let error = call.await.unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (Reason::Permanent, 3));
    assert_eq!(error.last_error(), Some(&3));
}

#[tokio::test(start_paused = true)]
async fn when_value_retries_values_and_keeps_the_last() {
    let line = Line::default();
    let until = |least| {
        let call = line.with().when_value(move |n: &u32| *n < least);
        call.call_with(|attempt| ready(Ok::<_, ()>(attempt.number)))
    };
    assert_eq!(until(3).await.unwrap(), 3);
    assert_eq!(until(9).await.unwrap_err().into_last(), Some(Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn a_servers_wait_holds_its_key_and_no_other() {
    let (line, start, sent) = (Line::default(), Instant::now(), RefCell::new(Vec::new()));
    let call = |key, mut replies: Vec<_>| {
        let sent = &sent;
        line.with().key(key).judge(told_to_wait).call(move || {
            sent.borrow_mut().push((key, start.elapsed() >= 20 * SECOND));
            ready(replies.pop().map_or(Ok(()), Err))
        })
    };
    let all = tokio::try_join!(biased; call('a', vec![20]), call('a', vec![]), call('b', vec![]));
    all.unwrap();
    assert_eq!(*sent.borrow(), [('a', false), ('b', false), ('a', true), ('a', true)]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_too_long_to_afford_is_reported_at_once() {
    let (line, start) = (Line::default(), Instant::now());
    let error = line.with().judge(told_to_wait).call(|| ready(Err(3600))).await.unwrap_err();
    assert_eq!((error.reason(), error.retry_after()), (Reason::MaxWait, Some(3600 * SECOND)));
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_go_by_priority_then_age() {
    let (line, order) =
        (build(Line::builder().rate(Rate::per_second(1))), RefCell::new(String::new()));
    let call = |name, priority| {
        let order = &order;
        line.with().priority(priority).call(move || {
            order.borrow_mut().push(name);
            ok()
        })
    };
    tokio::try_join!(biased; call('a', 3), call('b', 7), call('c', 3), call('d', 0), call('e', 3))
        .unwrap();
    assert_eq!(*order.borrow(), "adceb");
}

#[tokio::test(start_paused = true)]
async fn cost_is_paced_and_refused_when_it_can_never_fit() {
    let (line, start) = (build(Line::builder().cost_rate(Rate::per_minute(60))), Instant::now());
    assert_eq!(line.with().cost(61).call(ok).await.unwrap_err().reason(), Reason::TooLarge);
    for _ in 0..2 {
        line.with().cost(40).call(ok).await.unwrap();
    }
    assert_eq!(start.elapsed().as_secs_f64().round(), 20.0);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_cuts_a_running_attempt_short() {
    let (line, start) = (Line::default(), Instant::now());
    let error = line.with().deadline(7 * SECOND).call(pending::<io::Result<()>>).await.unwrap_err();
    assert_eq!((error.reason(), error.attempts()), (Reason::Deadline, 1));
    assert_eq!(start.elapsed(), 7 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_times_out_is_made_again() {
    let line = Line::default();
    let call = line.with().attempt_timeout(2 * SECOND).call_with(|attempt| async move {
        sleep(if attempt.number < 3 { 9 * SECOND } else { SECOND }).await;
        io::Result::Ok((attempt.number, attempt.timeout))
    });
    assert_eq!(call.await.unwrap(), (3, Some(2 * SECOND)));
}

#[tokio::test(start_paused = true)]
async fn errors_pass_through_question_marks_with_their_causes() {
    async fn into<To: From<paceline::Error<E>>, E>(error: fn() -> E) -> Result<(), To> {
        Ok(Line::default().call(|| ready(Err(error()))).await?)
    }
    let account = "(gave up after 5 attempts: no attempts are left)";
    let error = into::<anyhow::Error, _>(|| anyhow::anyhow!("reset").context("load")).await;
    assert_eq!(error.unwrap_err().to_string(), format!("load: reset {account}"));
    let error = into::<Box<dyn Error + Send + Sync>, _>(|| String::from("busy")).await;
    assert_eq!(error.unwrap_err().to_string(), format!("busy {account}"));
    let error = into::<anyhow::Error, _>(|| io::Error::other("gone")).await.unwrap_err();
    assert_eq!(error.downcast::<paceline::Error<io::Error>>().unwrap().attempts(), 5);
}

/// The paused clock stands still, so nothing slept.
#[tokio::test(start_paused = true)]
async fn skipped_waits_outlast_a_five_minute_outage() {
    let (line, start) =
        (build(Line::builder().profile(Profile::Bulk).skip_waits()), Instant::now());
    let call = line.with().judge(|_: &Result<(), ()>| Class::Unreachable).max_wait(300 * SECOND);
    let error = call.call(|| ready(Err(()))).await.unwrap_err();
    assert!(error.gave_up().waited > 240 * SECOND, "{error:?}");
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_sends_no_more_and_frees_its_slot() {
    let (line, sends) = (build(Line::builder().max_concurrency(1)), Cell::new(0));
    assert!(timeout(SECOND, line.call(pending::<io::Result<()>>)).await.is_err());
    let refused = line.with().judge(told_to_wait).call(|| {
        sends.set(sends.get() + 1);
        ready(Err(30))
    });
    assert!(timeout(SECOND, refused).await.is_err());
    line.call(ok).await.unwrap();
    let snapshot = line.snapshot();
    assert_eq!((sends.get(), snapshot.attempts, snapshot.in_flight), (1, 3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_no_longer_polled_stalls_nobody() {
    let (line, start) = (build(Line::builder().rate(Rate::per_second(1))), Instant::now());
    line.call(ok).await.unwrap();
    let mut forgotten = Box::pin(line.call(ok));
    assert!(forgotten.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    line.call(ok).await.unwrap();
    assert!(start.elapsed() < 3 * SECOND, "{:?}", start.elapsed());
}

#[test]
fn the_last_error_is_the_source() {
    fn fail<E: std::fmt::Display + std::fmt::Debug + Send + Sync + 'static>(
        error: fn() -> E,
    ) -> anyhow::Error {
        Line::default()
            .with()
            .max_attempts(1)
            .call_blocking(|| Err::<(), _>(error()))
            .unwrap_err()
            .into()
    }
    assert!(fail(|| io::Error::other("disk")).root_cause().is::<io::Error>());
    assert!(
        fail(|| anyhow::Error::from(std::fmt::Error).context("x"))
            .root_cause()
            .is::<std::fmt::Error>()
    );
    assert_eq!(fail(|| "text").root_cause().to_string(), "text");
    let own =
        Line::default().with().max_attempts(1).call_blocking(|| "x".parse::<u8>()).unwrap_err();
    assert!(own.source().unwrap().is::<std::num::ParseIntError>());
}
