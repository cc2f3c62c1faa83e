//! A call that has left the healthy path, and keeps its last error.

use std::ops::Deref;
use std::task::{Context, Poll};

use paceline_core::{Class, GaveUp};

use super::{Returns, class_of};
use crate::Attempt;
use crate::attempts::{Attempts, Settled};
use crate::line::Shared;

/// A call that its line can refuse or cut short, so that it may have no error of its own.
pub(super) struct Refusable<L: Deref<Target = Shared>, T, E> {
    attempts: Attempts<L>,
    last: Option<E>,
    convert: fn(GaveUp) -> E,
    _returns: Returns<Result<T, E>>,
}

impl<L: Deref<Target = Shared>, T, E> Refusable<L, T, E> {
    pub fn new(attempts: Attempts<L>, convert: fn(GaveUp) -> E) -> Self {
        Self { attempts, last: None, convert, _returns: Returns::unknown() }
    }

    #[inline]
    pub fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<Attempt, E>> {
        self.attempts.poll_turn(cx).map_err(|gave_up| self.error(gave_up))
    }

    #[inline]
    pub fn turn_blocking(&mut self) -> Result<Attempt, E> {
        self.attempts.turn_blocking().map_err(|gave_up| self.error(gave_up))
    }

    /// The call's result, if this attempt was its last.
    #[inline]
    pub fn settle(
        &mut self,
        result: Option<Result<T, E>>,
        when: impl FnOnce(&E) -> bool,
    ) -> Option<Result<T, E>> {
        let class = match &result {
            Some(Ok(_)) => Class::Success,
            Some(Err(error)) => class_of(error, when),
            None => Class::TimedOut,
        };
        match self.attempts.settle(&class.into()) {
            Settled::Done => result,
            Settled::GaveUp(gave_up) => result.or_else(|| Some(Err((self.convert)(gave_up)))),
            Settled::Retry(_) => {
                self.last = result.and_then(Result::err);
                None
            }
        }
    }

    #[cold]
    fn error(&mut self, gave_up: GaveUp) -> E {
        self.last.take().unwrap_or_else(|| (self.convert)(gave_up))
    }
}
