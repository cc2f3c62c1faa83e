//! One call whose attempts return a `Result`: keeps the last, and turns it into the call's own.

use std::ops::{ControlFlow, Deref};

use paceline_core::{Class, GaveUp, Verdict};

use crate::Error;
use crate::attempts::{Attempts, Settled};
use crate::judge::Judge;
use crate::line::Shared;

pub(crate) type CallResult<T, E, J> = Result<T, Error<E, <J as Judge<T, E>>::Rejected>>;

#[inline(always)]
pub(crate) fn verdict_on<T, E>(
    judge: &mut impl Judge<T, E>,
    result: &Option<Result<T, E>>,
) -> Verdict {
    let mut verdict = match result {
        Some(result) => judge.judge(result),
        None => Verdict::new(Class::TimedOut),
    };
    if verdict.class == Class::Success && !matches!(result, Some(Ok(_))) {
        // An error ends the call as an error, however harmless it is judged to be.
        verdict.class = Class::Permanent;
    }
    verdict
}

pub(crate) struct Judged<L: Deref<Target = Shared>, T, E, J: Judge<T, E>> {
    pub attempts: Attempts<L>,
    judge: J,
    last: Option<Result<J::Rejected, E>>,
}

impl<L: Deref<Target = Shared>, T, E, J: Judge<T, E>> Judged<L, T, E, J> {
    #[inline(always)]
    pub fn new(attempts: Attempts<L>, judge: J) -> Self {
        Self { attempts, judge, last: None }
    }

    /// The call's error, when the line refuses it a turn.
    pub fn refused(&mut self, gave_up: GaveUp) -> Error<E, J::Rejected> {
        Error::new(self.last.take(), gave_up)
    }

    /// Takes an attempt's result, which is `None` if it timed out.
    #[inline(always)]
    pub fn settle(&mut self, result: Option<Result<T, E>>) -> ControlFlow<CallResult<T, E, J>> {
        let verdict = verdict_on(&mut self.judge, &result);
        self.settle_as(verdict, result)
    }

    /// The same, for a result that has been judged.
    #[inline]
    pub fn settle_as(
        &mut self,
        verdict: Verdict,
        result: Option<Result<T, E>>,
    ) -> ControlFlow<CallResult<T, E, J>> {
        match (self.attempts.settle(&verdict), result) {
            (Settled::Done, Some(Ok(value))) => ControlFlow::Break(Ok(value)),
            (settled, result) => self.set_back(settled, result),
        }
    }

    #[cold]
    fn set_back(
        &mut self,
        settled: Settled,
        result: Option<Result<T, E>>,
    ) -> ControlFlow<CallResult<T, E, J>> {
        self.last = result.and_then(|result| result.map(J::reject).transpose());
        match settled {
            Settled::GaveUp(gave_up) => return ControlFlow::Break(Err(self.refused(gave_up))),
            Settled::Retry(retry) => {
                self.judge.notify(self.last.as_ref().and_then(|last| last.as_ref().err()), &retry);
            }
            Settled::Done => unreachable!("only a value is a success"),
        }
        ControlFlow::Continue(())
    }
}
