//! Many calls on one line: outages, and futures that are left unpolled.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, poll, stream};
use paceline::{Class, Jitter, Line, Rate, Reason};
use tokio::time::{Instant, sleep};

use crate::{SECOND, build};

/// Runs a job through an outage that begins after a second. Returns the calls lost, the attempts
/// made during the outage, and when the first loss was.
async fn job(items: u32, callers: usize, outage: Duration) -> (usize, u32, Option<Duration>) {
    let (line, began, wasted) = (build(Line::builder()), Instant::now(), Cell::new(0));
    let send = async || {
        let is_down = (SECOND..SECOND + outage).contains(&began.elapsed());
        wasted.update(|wasted| wasted + u32::from(is_down));
        sleep(Duration::from_millis(5)).await;
        if is_down { Err(io::Error::other("down")) } else { Ok(()) }
    };
    let call = async |_| line.call(send).await.err().map(|error| (error.reason(), began.elapsed()));
    let results = stream::iter(0..items).map(call).buffer_unordered(callers);
    let lost: Vec<_> = results.filter_map(async |loss| loss).collect().await;
    assert!(lost.first().is_none_or(|loss| loss.0 == Reason::BreakerOpen), "{:?}", lost[0]);
    (lost.len(), wasted.get(), lost.first().map(|loss| loss.1 - SECOND))
}

#[tokio::test(start_paused = true)]
async fn the_default_line_rides_out_a_short_outage_with_only_probes() {
    assert_eq!(job(100_000, 64, 3 * SECOND).await.0, 0);
    for callers in [8, 64, 500] {
        for seconds in [1, 3, 9] {
            let (lost, wasted, _) = job(400 * callers as u32, callers, seconds * SECOND).await;
            assert!(
                lost == 0 && wasted <= callers as u32 + 25,
                "{callers}, {seconds}: {lost}, {wasted}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_fails_fast_once_an_outage_has_lasted_ten_seconds() {
    let (_, _, first_loss) = job(20_000, 64, 60 * SECOND).await;
    assert_eq!(first_loss.map(|after| after.as_secs()), Some(10));
}

#[tokio::test(start_paused = true)]
async fn cap_holds_in_an_outage_of_a_server_that_was_working() {
    let (base, cap) = (Duration::from_millis(10), Duration::from_millis(100));
    let capped = Line::builder().base(base).cap(cap);
    for builder in [capped.clone(), capped.jitter(Jitter::Equal)] {
        let (line, began) = (build(builder), Instant::now());
        line.call(async || io::Result::Ok(())).await.unwrap();
        let call = line.with().judge(|_| Class::Overloaded);
        assert_eq!(call.call(async || Err::<(), _>("503")).await.unwrap_err().attempts(), 5);
        assert!(began.elapsed() <= 16 * base, "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn futures_that_are_no_longer_polled_do_not_stall_the_others() {
    let line = build(Line::builder().rate(Rate::per_second(1)));
    let call = || Box::pin(line.call(async || io::Result::Ok(Instant::now())));
    let began = call().await.unwrap();
    let (mut live, mut left) = (Vec::from([call(), call()]), Vec::from([call(), call(), call()]));
    for call in live.iter_mut().chain(&mut left) {
        assert!(poll!(call).is_pending());
    }
    for (call, second) in live.into_iter().zip(1..) {
        let late = (call.await.unwrap() - began).abs_diff(second * SECOND);
        assert!(late < Duration::from_millis(150), "{late:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_that_never_collects_its_slot_gives_it_up() {
    let (line, began) = (build(Line::builder().max_concurrency(1)), Instant::now());
    let call = || {
        line.call(async || {
            sleep(SECOND).await;
            io::Result::Ok(())
        })
    };
    let (mut first, mut left, mut last) = (pin!(call()), pin!(call()), pin!(call()));
    assert!(
        [poll!(&mut first), poll!(&mut left), poll!(&mut last)].iter().all(|it| it.is_pending())
    );
    let (first, last) = tokio::join!(first, last);
    assert!(first.is_ok() && last.is_ok() && began.elapsed() < 5 * SECOND, "{:?}", began.elapsed());
    left.await.unwrap();
    let totals = line.snapshot();
    assert_eq!((totals.calls, totals.attempts, totals.in_flight), (3, 3, 0));
}
