//! Carries out the core's steps on tokio's timers.

use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use paceline_core::{Call, CallOptions, Class, GaveUp, Next, Step, Verdict};
use tokio::time::Sleep;

use crate::Line;
use crate::line::Shared;

/// Something that can be attempted more than once.
pub(crate) trait Operation {
    type Output;

    /// Makes attempt `number`, counted from 1.
    fn attempt(&mut self, number: u32) -> impl Future<Output = Self::Output>;

    fn judge(&mut self, output: &Self::Output) -> Verdict;

    /// Asked only after a failed attempt that may have run.
    fn is_repeatable(&mut self) -> bool;

    /// False once the request can no longer be sent as it first was.
    fn can_resend(&mut self) -> bool;
}

/// How a call ended.
pub(crate) struct Finished<T> {
    /// The last attempt's output, unless nothing was sent or that attempt timed out.
    pub last: Option<T>,
    pub gave_up: Option<GaveUp>,
    pub attempts: u32,
    pub waited: Duration,
}

/// Runs one call to its end.
pub(crate) async fn drive<O: Operation>(
    line: &Line,
    options: CallOptions,
    operation: &mut O,
) -> Finished<O::Output> {
    let mut call = Call::new(&*line.shared, options);
    let mut last = None;
    let gave_up = loop {
        let timeout = match turn(&mut call).await {
            Ok(timeout) => timeout,
            Err(gave_up) => break Some(gave_up),
        };
        drop(last);
        last = within(timeout, operation.attempt(call.attempts())).await;
        let mut verdict = match &last {
            Some(output) => operation.judge(output),
            None => Verdict::new(Class::TimedOut),
        };
        if !matches!(verdict.class, Class::Success | Class::Permanent) {
            verdict.is_final |=
                !operation.can_resend() || (verdict.may_have_run && !operation.is_repeatable());
        }
        match call.report(&verdict) {
            Next::Done => break None,
            Next::Retry { .. } => {}
            Next::Stop(gave_up) => break Some(gave_up),
        }
    };
    Finished { last, gave_up, attempts: call.attempts(), waited: call.waited() }
}

/// Waits for the call's turn, and gives the timeout of its attempt.
fn turn(call: &mut Call<&Shared>) -> impl Future<Output = Result<Option<Duration>, GaveUp>> {
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    poll_fn(move |cx| {
        loop {
            let until = match call.poll(cx.waker()) {
                Step::Send { timeout } => return Poll::Ready(Ok(timeout)),
                Step::Stop(gave_up) => return Poll::Ready(Err(gave_up)),
                Step::Wait { resume_at, give_up_at } => resume_at.min(give_up_at),
            };
            let Some(until) = call.line().clock.instant(until) else { return Poll::Pending };
            let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(until)));
            timer.as_mut().reset(until);
            std::task::ready!(timer.as_mut().poll(cx));
        }
    })
}

/// Runs an attempt, arming the timer only if it does not finish at once.
async fn within<T>(timeout: Option<Duration>, attempt: impl Future<Output = T>) -> Option<T> {
    let mut attempt = pin!(attempt);
    let mut timer = pin!(None::<Sleep>);
    poll_fn(|cx| {
        if let Poll::Ready(output) = attempt.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        if timer.is_none() {
            timer.set(timeout.map(tokio::time::sleep));
        }
        timer.as_mut().as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx).map(|()| None))
    })
    .await
}
