//! Resets in whole seconds of Unix time, over several replies.

use std::time::{Duration, UNIX_EPOCH};

use paceline_core::Moment;
use paceline_http::{Provider, Resets};

use crate::{NOW, headers, read};

/// The wait after a reply at `millis` past `NOW`, whose window of 10 calls ends at second `reset`.
fn wait(resets: &Resets, millis: u64, status: u16, remaining: u64, reset: u64) -> Option<u128> {
    let since = Duration::from_millis(millis);
    let lines = [
        &format!("date: {}", httpdate::fmt_http_date(UNIX_EPOCH + NOW + since)),
        "x-ratelimit-limit: 10",
        &format!("x-ratelimit-remaining: {remaining}"),
        &format!("x-ratelimit-reset: {}", NOW.as_secs() + reset),
    ];
    let (mut verdict, now) =
        (read(Provider::Generic, status, &lines, b"").verdict, Moment::ZERO + since);
    resets.narrow(0, &headers(&lines), &mut verdict, resets.stamp(&now), &now);
    verdict.wait.map(|wait| wait.as_millis())
}

#[test]
fn a_window_that_its_first_call_starts_lasts_one_second_and_not_two() {
    let resets = Resets::default();
    assert_eq!(wait(&resets, 300, 200, 9, 2), None);
    assert_eq!(wait(&resets, 400, 200, 0, 2), Some(900));
    assert_eq!(wait(&resets, 1310, 200, 9, 3), None);
    assert_eq!(wait(&resets, 1350, 200, 0, 3), Some(960));
}

#[test]
fn one_reply_alone_is_read_as_it_stands() {
    assert_eq!(wait(&Resets::default(), 300, 200, 0, 2), Some(2000));
    assert_eq!(wait(&Resets::default(), 300, 429, 0, 2), Some(2000));
}

#[test]
fn a_refusal_ends_the_inference_that_it_contradicts() {
    let resets = Resets::default();
    wait(&resets, 100, 200, 9, 2);
    assert_eq!(wait(&resets, 1150, 429, 0, 2), Some(1000));
    wait(&resets, 2200, 200, 9, 4);
    assert_eq!(wait(&resets, 2900, 200, 0, 4), Some(1200), "the clock's bound is left");
    wait(&resets, 4150, 429, 0, 4);
    wait(&resets, 4500, 200, 9, 6);
    assert_eq!(wait(&resets, 4900, 200, 0, 6), Some(2000));
}
