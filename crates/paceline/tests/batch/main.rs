//! Batches, in virtual time.

mod invariants;

use std::future::{pending, ready};
use std::time::Duration;

use paceline::batch::{Batch, Cause, Failure, ItemError};
use paceline::{BreakerState, Class, Line, Reason, Verdict};
use tokio::time::Instant;

type Item = Result<usize, Failure<&'static str>>;
type Reply = Result<Vec<Item>, Failure<&'static str>>;
type Results = Vec<Result<usize, ItemError<&'static str>>>;

const SECOND: Duration = Duration::from_secs(1);

fn line() -> Line {
    Line::builder().seed(1).build().unwrap()
}

fn fail<T>(verdict: impl Into<Verdict>) -> Result<T, Failure<&'static str>> {
    Err(Failure::new("no", verdict))
}

fn accept(items: &[usize]) -> Reply {
    Ok(items.iter().copied().map(Ok).collect())
}

/// Returns the results and the requests. `serve` is told each request's number, from 0.
async fn send(
    batch: Batch<'_, usize>,
    mut serve: impl FnMut(usize, &[usize]) -> Reply,
) -> (Results, Vec<Vec<usize>>) {
    let mut sent = Vec::new();
    let sending = batch.send(|items| {
        let reply = serve(sent.len(), &items);
        sent.push(items);
        ready(reply)
    });
    (sending.await, sent)
}

fn odd_ones_fail_once(number: usize, items: &[usize]) -> Reply {
    let unsent = Verdict::new(Class::Transient).never_ran();
    Ok(items
        .iter()
        .map(|&i| if number == 0 && i % 2 == 1 { fail(unsent) } else { Ok(i) })
        .collect())
}

#[tokio::test(start_paused = true)]
async fn failed_items_are_resent_together_or_singly() {
    let (results, sent) = send(line().batch(0..4), odd_ones_fail_once).await;
    assert_eq!(results.into_iter().flatten().collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert_eq!(sent[1..], [[1, 3]]);
    let (_, sent) = send(line().batch(0..4).resend_singly(), odd_ones_fail_once).await;
    assert_eq!(sent[1..], [[1], [3]]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_still_says_which_items_succeeded() {
    let line = line();
    let batch = line.batch(0..3).chunk_size(2).fail_whole_batch();
    let (results, sent) = send(batch, odd_ones_fail_once).await;
    let [Ok(0), Err(failed), Err(unsent)] = &results[..] else { panic!("{results:?}") };
    assert!(matches!((&failed.cause, &unsent.cause), (Cause::Item("no"), Cause::NotSent)));
    assert_eq!(sent.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn chunks_keep_to_count_and_weight_and_an_empty_batch_sends_nothing() {
    let line = line();
    let batch = line.batch([1, 1, 1, 1, 9, 20, 2]).chunk_size(3).chunk_weight(10, |&item| item);
    let (_, sent) = send(batch, |_, items| accept(items)).await;
    assert_eq!(sent, [vec![1, 1, 1], vec![1, 9], vec![20], vec![2]]);
    let (results, sent) = send(line.batch([]), |_, items| accept(items)).await;
    assert!(results.is_empty() && sent.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_request_is_halved_until_the_item_that_is_too_large_fails_alone() {
    let (results, sent) = send(line().batch(0..4), |_, items| {
        if items.contains(&1) { Err(Failure::too_large("big")) } else { accept(items) }
    })
    .await;
    assert_eq!(sent, [vec![0, 1, 2, 3], vec![0, 1], vec![0], vec![1], vec![2, 3]]);
    assert!(matches!(&results[..], [Ok(0), Err(error), Ok(2), Ok(3)] if !error.may_have_run));
}

#[tokio::test(start_paused = true)]
async fn missing_or_extra_results_fail_the_request_as_may_have_run() {
    for count in [0, 1, 3] {
        let line = line();
        let (results, sent) =
            send(line.batch(0..2).repeatable(), |_, _| accept(&[7; 3][..count])).await;
        assert_eq!(sent.len(), 1);
        for error in results.into_iter().map(Result::unwrap_err) {
            assert!(error.may_have_run && matches!(error.cause, Cause::Miscounted { .. }));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_request_is_resent_only_if_repeatable() {
    let line = Line::builder().attempt_timeout(SECOND).build().unwrap();
    for (batch, expected) in [
        (line.batch([0]), (Some(Reason::NotRepeatable), 1)),
        (line.batch([0]).repeatable(), (Some(Reason::Attempts), 5)),
    ] {
        let error = batch.send(|_| pending::<Reply>()).await.remove(0).unwrap_err();
        assert_eq!((error.reason, error.attempts), expected);
        assert!(error.may_have_run && matches!(error.cause, Cause::TimedOut));
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_wait_is_obeyed() {
    for class in [Class::RateLimited, Class::Overloaded] {
        let (line, start) = (line(), Instant::now());
        let wait = |seconds| fail(Verdict::new(class).with_wait(SECOND * seconds));
        let (results, _) = send(line.batch(0..4).repeatable(), |number, items| match number {
            0 => Ok(vec![Ok(0), wait(2), wait(9), wait(3)]),
            _ => accept(items),
        })
        .await;
        assert!(results.iter().all(Result::is_ok) && start.elapsed() >= SECOND * 9, "{class:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn steady_progress_spends_neither_default_attempts_nor_budget_nor_breaker() {
    for class in [Class::RateLimited, Class::Overloaded, Class::Transient] {
        let line = line();
        let (results, sent) = send(line.batch(0..600).chunk_size(20).repeatable(), |_, items| {
            Ok(items.iter().map(|&i| if i == items[0] { Ok(i) } else { fail(class) }).collect())
        })
        .await;
        assert_eq!((results.iter().flatten().count(), sent.len()), (600, 600), "{class:?}");
        assert_eq!(line.snapshot().breaker, BreakerState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_every_chunk_is_partly_throttled_finishes() {
    let line = line();
    let (results, _) = send(line.batch(0..1000).chunk_size(2), |_, items| {
        let throttle = |i| if i == items[0] { Ok(i) } else { fail(Class::RateLimited) };
        Ok(items.iter().copied().map(throttle).collect())
    })
    .await;
    assert_eq!(results.iter().flatten().count(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_covers_the_whole_batch_and_the_future_is_send() {
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let (line, items, pause) = (line(), [0, 1, 2, 3], &(SECOND * 2));
    let batch = line.with().deadline(SECOND * 3).batch(&items).chunk_size(1);
    let results = sendable(batch.send(|items| async move {
        tokio::time::sleep(*pause).await;
        accept(&[*items[0]])
    }));
    let attempts: Vec<_> = results.await.into_iter().map(|r| r.map_err(|e| e.attempts)).collect();
    assert_eq!(attempts, [Ok(0), Err(1), Err(0), Err(0)]);
}

#[test]
fn a_hundred_thousand_items_are_each_sent_at_most_twice_without_a_runtime() {
    let (line, mut sends) = (line(), 0);
    let results = line.batch(0..100_000).resend_singly().send_blocking(|items| {
        let reply = odd_ones_fail_once(sends, &items);
        sends += items.len();
        reply
    });
    assert_eq!(sends, 150_000);
    assert!(results.into_iter().flatten().eq(0..100_000));
}

#[tokio::test(start_paused = true)]
async fn throttled_items_slow_the_line_for_other_callers_even_without_a_wait() {
    let line = line();
    send(line.batch(0..40).chunk_size(2), |_, items| match items {
        [first, _] => Ok(vec![Ok(*first), fail(Class::RateLimited)]),
        _ => accept(items),
    })
    .await;
    let start = Instant::now();
    for _ in 0..5 {
        line.call(|| ready(Ok::<_, ()>(()))).await.unwrap();
    }
    assert!(start.elapsed() > Duration::ZERO);
}

fn only_the_first_passes(_: usize, items: &[usize]) -> Reply {
    let unsent = Verdict::new(Class::Transient).never_ran();
    Ok(items.iter().map(|&i| if i == items[0] { Ok(i) } else { fail(unsent) }).collect())
}

#[tokio::test(start_paused = true)]
async fn max_attempts_counts_every_send_of_an_item() {
    let line = Line::builder().max_attempts(3).build().unwrap();
    let (results, sent) = send(line.batch(0..9), only_the_first_passes).await;
    assert_eq!(sent.len(), 3);
    for error in results[3..].iter().map(|result| result.as_ref().unwrap_err()) {
        assert_eq!((error.attempts, error.reason), (3, Some(Reason::Attempts)));
    }
    let (_, sent) = send(line.batch(0..64), |_, _| Err(Failure::too_large("no"))).await;
    assert_eq!(sent.iter().filter(|items| items.contains(&0)).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn other_items_successes_do_not_extend_max_elapsed() {
    let line = line();
    let batch = line.with().max_elapsed(SECOND * 5).batch(0..9);
    let sending = batch.send(|items| async move {
        tokio::time::sleep(SECOND * 2).await;
        only_the_first_passes(0, &items)
    });
    let error = sending.await.pop().unwrap().unwrap_err();
    assert_eq!((error.attempts, error.reason), (3, Some(Reason::MaxElapsed)));
}

#[tokio::test(start_paused = true)]
async fn only_a_throttled_item_s_wait_holds_other_callers() {
    let wait = |class, seconds| fail(Verdict::new(class).with_wait(SECOND * seconds));
    for (first, held) in [(Ok(0), 0), (wait(Class::RateLimited, 2), 2)] {
        let (line, start) = (line(), Instant::now());
        let batch = send(line.batch(0..2).repeatable(), |number, items| match number {
            0 => Ok(vec![first.clone(), wait(Class::Overloaded, 30)]),
            _ => accept(items),
        });
        let other = line.call(|| ready(Ok::<_, ()>(start.elapsed())));
        let ((results, _), other) = tokio::join!(biased; batch, async { other.await.unwrap() });
        assert!((SECOND * held..SECOND * (held + 5)).contains(&other), "{other:?}");
        assert!(results.iter().all(Result::is_ok) && start.elapsed() >= SECOND * 30);
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_s_own_wait_past_max_wait_fails_it_at_once_and_spares_later_chunks() {
    let (line, start) = (line(), Instant::now());
    let busy = || fail(Verdict::new(Class::Overloaded).with_wait(SECOND * 900));
    let batch = line.batch(0..4).chunk_size(3).repeatable().resend_singly();
    let (results, sent) = send(batch, |number, items| match number {
        0 => Ok(vec![Ok(0), busy(), busy()]),
        _ => accept(items),
    })
    .await;
    assert_eq!((sent, start.elapsed()), (vec![vec![0, 1, 2], vec![3]], Duration::ZERO));
    for error in results[1..3].iter().map(|result| result.as_ref().unwrap_err()) {
        assert_eq!((error.reason, error.retry_after), (Some(Reason::MaxWait), Some(SECOND * 900)));
    }
}
