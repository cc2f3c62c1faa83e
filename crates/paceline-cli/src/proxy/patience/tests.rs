use tokio::time::advance;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn arrive(headers: &[(&str, &str)]) -> (Caller, Request<()>) {
    let head =
        headers.iter().fold(Request::post("/"), |head, (name, value)| head.header(*name, *value));
    let request = head.body(()).unwrap();
    (Caller::of(request.headers()), request)
}

fn max_elapsed(patience: &Arc<Patience>, headers: &[(&str, &str)]) -> Option<Duration> {
    let (caller, request) = arrive(headers);
    patience.limits(caller, &request, None).0
}

/// The next blackout of a new call, in milliseconds from its arrival.
fn blackout(patience: &Patience, is_safe: bool) -> Option<Range<u128>> {
    let (caller, _) = arrive(&[]);
    let since = |instant: Instant| (instant - caller.arrived).as_millis();
    patience.blackout(caller, is_safe).map(|blackout| since(blackout.start)..since(blackout.end))
}

async fn answer_after(patience: &Patience, elapsed: Duration, waited: Duration) {
    let ((caller, _), mut outcome) = (arrive(&[]), Outcome::default());
    (outcome.attempts, outcome.waited) = (1, waited);
    advance(elapsed).await;
    patience.note_answer(caller, true, Some(&outcome));
}

async fn leave_after(patience: &Patience, callers: usize, elapsed: Duration) {
    let (caller, _) = arrive(&[]);
    advance(elapsed).await;
    (0..callers).for_each(|_| patience.note_departure(caller));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_keeps_back_what_recent_calls_needed_once_sent() {
    let patience = Arc::<Patience>::default();
    let declared = |seconds| max_elapsed(&patience, &[("x-stainless-timeout", seconds)]).unwrap();
    assert_eq!(declared("60"), 54 * SECOND);
    answer_after(&patience, 50 * SECOND, 30 * SECOND).await;
    assert_eq!((declared("60"), declared("10")), (40 * SECOND, SECOND));
    for _ in 0..100 {
        answer_after(&patience, 2 * SECOND, Duration::ZERO).await;
    }
    assert_eq!(declared("10"), 8 * SECOND);
}

#[test]
fn a_timeout_that_is_no_number_is_ignored() {
    for junk in ["None", "NOT_GIVEN", "0", "-1", "NaN", "inf", "1e300", ""] {
        assert_eq!(seconds(&HeaderValue::from_static(junk)), None, "{junk}");
    }
}

#[test]
fn fetch_leaves_after_five_minutes_whatever_is_declared() {
    let patience = Arc::default();
    let sdk = |timeout| [("accept-language", "*"), ("x-stainless-timeout", timeout)];
    assert_eq!(max_elapsed(&patience, &[("user-agent", "node")]), Some(270 * SECOND));
    assert_eq!(max_elapsed(&patience, &sdk("600")), Some(270 * SECOND));
    assert_eq!(max_elapsed(&patience, &sdk("10")), Some(9 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn an_unsafe_call_sits_out_a_common_timeout_until_a_caller_has_outwaited_it() {
    let patience = Patience::default();
    answer_after(&patience, SECOND, Duration::ZERO).await;
    assert_eq!((blackout(&patience, false), blackout(&patience, true)), (Some(3600..5300), None));
    answer_after(&patience, 7 * SECOND, 6 * SECOND).await;
    assert_eq!(blackout(&patience, false), Some(8600..10_300));
}

#[tokio::test(start_paused = true)]
async fn callers_that_leave_cause_a_blackout_but_turn_nobody_away() {
    let patience = Arc::<Patience>::default();
    for late in [0, 100, 200] {
        leave_after(&patience, 8, 3 * SECOND + Duration::from_millis(late)).await;
    }
    assert_eq!(blackout(&patience, true), Some(2700..3300));
    assert_eq!(max_elapsed(&patience, &[]), None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_that_sits_out_a_guess_can_finish_before_the_next() {
    for tenths in (1..400).step_by(3) {
        let (patience, need) = (Patience::default(), Duration::from_millis(100) * tenths);
        answer_after(&patience, need, Duration::ZERO).await;
        let (caller, _) = arrive(&[]);
        while let Some(blackout) = patience.blackout(caller, false) {
            tokio::time::sleep_until(blackout.end).await;
            let age = caller.arrived.elapsed();
            let next = COMMON_TIMEOUTS.map(Duration::from_secs).into_iter().find(|it| *it > age);
            assert!(age + need < next.unwrap(), "{need:?} at {age:?}");
            assert!(patience.blackout(caller, false).is_none_or(|it| it.start > Instant::now()));
        }
    }
}
