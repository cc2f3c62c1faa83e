//! Runs an operation that knows whether it may be repeated.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use paceline_core::{CallOptions, Class, GaveUp, Verdict};
use tokio::time::{Instant, timeout_at};

use crate::attempts::{Attempts, Settled};
use crate::line::{Shared, Slot};
use crate::throttle::Throttle;
use crate::{Attempt, Line};

/// The name in the events of these calls.
pub(crate) const NAME: &str = "http";

/// Something that can be attempted more than once.
pub(crate) trait Operation {
    /// Makes an attempt, keeps its result and writes its verdict. Both are large, and handing
    /// them back through each future would cost more than judging them.
    fn attempt(&mut self, line: &Line, verdict: &mut Verdict) -> impl Future<Output = ()>;

    /// Drops whatever an attempt that timed out had got.
    fn discard(&mut self);

    /// Asked only after a failed attempt that may have run.
    fn is_repeatable(&mut self) -> bool;

    /// The next time in which no attempt should start. The answer may change while the call waits.
    fn blackout(&mut self) -> Option<Range<Instant>>;

    /// False once the request can no longer be sent as it first was.
    fn can_resend(&mut self) -> bool;
}

/// How a call ended.
pub(crate) struct Finished {
    pub gave_up: Option<GaveUp>,
    pub attempts: u32,
    pub waited: Duration,
    /// The call's slot at its throttle.
    pub slot: Option<Slot>,
}

fn begun<'a, 'line>(
    attempts: &'a mut Option<Box<Attempts<&'line Shared>>>,
    line: &'line Line,
    options: &CallOptions,
) -> &'a mut Attempts<&'line Shared> {
    attempts.get_or_insert_with(|| Box::new(line.attempts(NAME, *options)))
}

/// Waits for a turn outside the operation's blackouts, during which other calls go first.
async fn turn(
    line: &Line,
    call: &mut Attempts<&Shared>,
    throttle: Option<&Throttle>,
    slot: &mut Option<Slot>,
    operation: &mut impl Operation,
) -> Result<Attempt, GaveUp> {
    loop {
        let look_again = match operation.blackout() {
            Some(blackout) if blackout.start <= Instant::now() => {
                let left = blackout.end.saturating_duration_since(Instant::now());
                call.sleep_until(line.shared.clock.now() + left)?;
                Some(blackout.end)
            }
            later => later.map(|blackout| blackout.start),
        };
        let attempt = match (throttle, look_again) {
            // To cut this wait short would lose the call's place at the throttle.
            (Some(throttle), _) => throttle.turn(line, call, slot).await?,
            (None, None) => poll_fn(|cx| call.poll_turn(cx)).await?,
            (None, Some(then)) => match timeout_at(then, poll_fn(|cx| call.poll_turn(cx))).await {
                Ok(turn) => turn?,
                Err(_) => continue,
            },
        };
        if operation.blackout().is_none_or(|blackout| blackout.start > Instant::now()) {
            return Ok(attempt);
        }
        call.hand_back();
    }
}

/// Runs one call to its end.
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(crate) fn drive(
    line: &Line,
    options: &CallOptions,
    throttle: Option<&Throttle>,
    operation: &mut impl Operation,
) -> impl Future<Output = Finished> {
    async move {
        let mut pass = if throttle.is_none() { line.pass(options) } else { None };
        let mut slot = None;
        // Boxed, so that a healthy call's future is small.
        let mut attempts = None;
        let gave_up = loop {
            let turn = match &pass {
                Some(pass) => Ok(Attempt::first(pass, options)),
                None => {
                    let call = begun(&mut attempts, line, options);
                    Box::pin(turn(line, call, throttle, &mut slot, operation)).await
                }
            };
            let attempt = match turn {
                Ok(attempt) => attempt,
                Err(gave_up) => break Some(gave_up),
            };
            let mut verdict = Verdict::new(Class::TimedOut);
            if attempt.run(pin!(operation.attempt(line, &mut verdict))).await.is_none() {
                operation.discard();
                verdict = Verdict::new(Class::TimedOut);
            }
            if !matches!(verdict.class, Class::Success | Class::Permanent) {
                verdict.is_final |=
                    !operation.can_resend() || (verdict.may_have_run && !operation.is_repeatable());
            }
            match pass.take().map(|pass| pass.succeed(&verdict, options)) {
                Some(Ok(())) => break None,
                Some(Err(pass)) => attempts = Some(Box::new(Attempts::after(pass, NAME, *options))),
                None => {}
            }
            match begun(&mut attempts, line, options).settle(&verdict) {
                Settled::Done => break None,
                Settled::Retry(_) => {}
                Settled::GaveUp(gave_up) => break Some(gave_up),
            }
        };
        let (attempts, waited) =
            attempts.map_or((1, Duration::ZERO), |all| (all.count(), all.waited()));
        Finished { gave_up, attempts, waited, slot }
    }
}
