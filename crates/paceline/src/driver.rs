//! Runs an operation that knows whether it may be repeated.

use std::time::Duration;

use paceline_core::{CallOptions, Class, GaveUp, Verdict};

use crate::Line;
use crate::attempts::Settled;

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
    let mut attempts = line.attempts("http", options);
    let mut last = None;
    let gave_up = loop {
        let attempt = match attempts.turn().await {
            Ok(attempt) => attempt,
            Err(gave_up) => break Some(gave_up),
        };
        drop(last);
        last = attempt.run(operation.attempt(attempt.number)).await;
        let mut verdict = match &last {
            Some(output) => operation.judge(output),
            None => Verdict::new(Class::TimedOut),
        };
        if !matches!(verdict.class, Class::Success | Class::Permanent) {
            verdict.is_final |=
                !operation.can_resend() || (verdict.may_have_run && !operation.is_repeatable());
        }
        match attempts.settle(&verdict) {
            Settled::Done => break None,
            Settled::Retry(_) => {}
            Settled::GaveUp(gave_up) => break Some(gave_up),
        }
    };
    Finished { last, gave_up, attempts: attempts.count(), waited: attempts.waited() }
}
