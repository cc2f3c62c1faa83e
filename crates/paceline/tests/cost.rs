//! The costs that do not depend on the machine: allocations, and the memory of a waiting call.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use allocation_counter::measure;
use paceline::{Line, Rate};

fn work() -> io::Result<u32> {
    Ok(1)
}

#[paceline::retry]
fn alone_blocking() -> io::Result<u32> {
    work()
}

#[paceline::retry]
async fn alone() -> io::Result<u32> {
    work()
}

#[paceline::retry(line = line)]
fn on_line_blocking(line: &Line) -> io::Result<u32> {
    work()
}

#[paceline::retry(line = line)]
async fn on_line(line: &Line) -> io::Result<u32> {
    work()
}

#[paceline::retry(deadline = "1m", attempt_timeout = "5s")]
async fn timed() -> io::Result<u32> {
    work()
}

fn poll_once<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// The allocations of many calls, once as many have shown the line to be healthy.
fn allocations(succeeds: impl Fn() -> bool) -> u64 {
    let calls = || (0..1000).for_each(|_| assert!(succeeds()));
    calls();
    measure(calls).count_total
}

#[test]
fn a_healthy_call_allocates_nothing() {
    let limited = Line::builder().rate(Rate::per_second(1000)).burst(100_000);
    let limited = limited.attempt_timeout(Duration::from_secs(30)).build().unwrap();
    for line in [Line::default(), limited] {
        let call = || poll_once(line.call(|| async { work() }));
        assert_eq!(allocations(|| matches!(call(), Poll::Ready(Ok(1)))), 0);
        assert_eq!(allocations(|| line.call_blocking(work).is_ok()), 0);
        assert_eq!(allocations(|| matches!(poll_once(on_line(&line)), Poll::Ready(Ok(1)))), 0);
        assert_eq!(allocations(|| on_line_blocking(&line).is_ok()), 0);
    }
}

#[test]
fn the_attribute_without_a_line_allocates_nothing() {
    assert_eq!(allocations(|| matches!(poll_once(alone()), Poll::Ready(Ok(1)))), 0);
    assert_eq!(allocations(|| matches!(poll_once(timed()), Poll::Ready(Ok(1)))), 0);
    assert_eq!(allocations(|| alone_blocking().is_ok()), 0);
}

#[test]
fn a_line_is_cheap_again_once_a_second_key_goes_quiet() {
    let line = Line::default();
    line.call_blocking(work).unwrap();
    line.with().key("another tenant").call_blocking(work).unwrap();
    // Off the healthy path, the attribute boxes its call.
    assert_eq!(allocations(|| on_line_blocking(&line).is_ok()), 0);
    let totals = line.snapshot();
    assert_eq!((totals.calls, totals.in_flight), (2002, 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_takes_under_a_kibibyte() {
    const CALLS: usize = 100_000;
    let line = Line::builder().rate(Rate::per_minute(1)).build().unwrap();
    line.call_blocking(work).unwrap();
    let mut calls = Vec::new();
    let memory = measure(|| {
        calls.extend((0..CALLS).map(|_| Box::pin(line.call(|| async { work() }))));
        calls.iter_mut().for_each(|call| assert!(poll_once(call).is_pending()));
    });
    assert_eq!(line.snapshot().queued, CALLS);
    let each = memory.bytes_current as usize / CALLS;
    println!("{each} bytes for each waiting call");
    // A tokio task adds up to 400 bytes, with its alignment.
    assert!(each < 600);

    let straggler = calls.pop();
    let kept = memory.bytes_current + measure(|| drop(calls)).bytes_current;
    assert!(kept < memory.bytes_current / 500, "{kept} bytes outlast the burst");
    drop(straggler);
}
