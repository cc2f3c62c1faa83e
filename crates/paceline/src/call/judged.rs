//! One call whose attempts return a `Result`: keeps the last, and turns it into the call's own.

use std::ops::ControlFlow;

use paceline_core::GaveUp;

use crate::Error;
use crate::attempts::{Attempts, Reported};
use crate::judge::{Judge, verdict_on};

pub(super) type CallResult<T, E, J> = Result<T, Error<E, <J as Judge<T, E>>::Rejected>>;

pub(super) struct Judged<'a, T, E, J: Judge<T, E>> {
    pub attempts: Attempts<'a>,
    judge: J,
    last: Option<Result<J::Rejected, E>>,
}

impl<'a, T, E, J: Judge<T, E>> Judged<'a, T, E, J> {
    #[inline(always)]
    pub fn new(attempts: Attempts<'a>, judge: J) -> Self {
        Self { attempts, judge, last: None }
    }

    /// The call's error, when the line ends it.
    pub fn error(&mut self, gave_up: GaveUp) -> Error<E, J::Rejected> {
        Error::new(self.last.take(), gave_up)
    }

    /// Takes an attempt's result, which is `None` if it timed out.
    #[inline(always)]
    pub fn report(&mut self, result: Option<Result<T, E>>) -> ControlFlow<CallResult<T, E, J>> {
        match (self.attempts.report(&verdict_on(&mut self.judge, result.as_ref())), result) {
            (Reported::Done, Some(Ok(value))) => ControlFlow::Break(Ok(value)),
            (reported, result) => self.fail(reported, result),
        }
    }

    #[cold]
    fn fail(
        &mut self,
        reported: Reported,
        result: Option<Result<T, E>>,
    ) -> ControlFlow<CallResult<T, E, J>> {
        self.last = result.and_then(|result| result.map(J::reject).transpose());
        match reported {
            Reported::GaveUp(gave_up) => return ControlFlow::Break(Err(self.error(gave_up))),
            Reported::Retry(retry) => {
                self.judge.notify(self.last.as_ref().and_then(|last| last.as_ref().err()), &retry);
            }
            Reported::Done => unreachable!("only a value is a success"),
        }
        ControlFlow::Continue(())
    }
}
