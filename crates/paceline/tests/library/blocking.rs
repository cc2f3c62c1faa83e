//! Blocking calls, on plain threads with no runtime.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use paceline::{Class, Line, Profile, Reason};

use crate::{SECOND, build, succeed_on};

#[test]
fn a_call_really_sleeps_and_may_mutate_its_surroundings() {
    let (line, start) = (build(Line::builder().base(Duration::from_millis(5))), Instant::now());
    let (mut attempts, mut delays) = (0, Duration::ZERO);
    let call = line.with().on_retry(|_, retry| delays += retry.delay);
    assert_eq!(call.call_blocking(|| succeed_on(3, &mut attempts)).unwrap(), 3);
    assert!(!delays.is_zero() && start.elapsed() >= delays);
}

#[test]
fn an_attempt_is_told_its_number_and_timeout() {
    let line = build(Line::builder().skip_waits().max_attempts(3));
    let call = line.with().attempt_timeout(SECOND);
    let error = call.call_blocking_with(|it| Err::<(), _>((it.number, it.timeout))).unwrap_err();
    assert_eq!((error.reason(), error.last_error()), (Reason::Attempts, Some(&(3, Some(SECOND)))));
}

#[test]
fn skipped_waits_outlast_a_five_minute_outage() {
    let line = build(Line::builder().profile(Profile::Bulk).skip_waits());
    let call = line.with().judge(|_: &Result<(), ()>| Class::Unreachable).max_wait(300 * SECOND);
    let error = call.call_blocking(|| Err(())).unwrap_err();
    assert!(error.gave_up().waited > 240 * SECOND, "{error:?}");
}

#[test]
fn ten_slow_calls_run_at_once() {
    let (line, all_inside) = (Line::default(), Barrier::new(10));
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                line.call_blocking(|| {
                    thread::sleep(Duration::from_millis(200));
                    io::Result::Ok(all_inside.wait())
                })
            });
        }
    });
    assert_eq!(line.snapshot().attempts, 10);
}

#[test]
fn async_and_blocking_callers_share_one_limit() {
    let line = build(Line::builder().max_concurrency(1));
    let (inside, done) = (Mutex::new(()), AtomicU32::new(0));
    let work = || {
        let _alone = inside.try_lock().expect("two attempts ran at once");
        thread::sleep(Duration::from_micros(200));
        io::Result::Ok(done.fetch_add(1, SeqCst))
    };
    thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| _ = line.call_blocking(work).unwrap()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        for _ in 0..50 {
            runtime.block_on(line.call(|| async { work() })).unwrap();
        }
    });
    assert_eq!(done.into_inner(), 100);
}
