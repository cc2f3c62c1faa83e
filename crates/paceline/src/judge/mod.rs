//! What an operation's result means.
//!
//! The functions are ready judges, for [`judge`](crate::CallBuilder::judge) on a call or in the
//! attribute. The types are what a [`CallBuilder`](crate::CallBuilder)'s methods build; name them
//! only to store or return a builder.

pub(crate) mod known;
#[cfg(feature = "http")]
mod replies;

use std::convert::Infallible;

use paceline_core::{Class, Verdict};

pub use self::known::sources;
#[cfg(feature = "http")]
pub use self::replies::*;
use crate::Retry;

/// The verdict on an attempt's result, which is `None` if it timed out.
#[inline(always)]
pub(crate) fn verdict_on<T, E>(
    judge: &mut impl Judge<T, E>,
    result: Option<&Result<T, E>>,
) -> Verdict {
    let mut verdict = result.map_or(Class::TimedOut.into(), |result| judge.judge(result));
    if verdict.class == Class::Success && !matches!(result, Some(Ok(_))) {
        // An error ends the call as an error, however harmless it is judged to be.
        verdict.class = Class::Permanent;
    }
    verdict
}

/// Turns an attempt's result into a verdict. Only this crate can implement it.
pub trait Judge<T, E>: sealed::Sealed {
    /// What is kept of a value that is judged a failure.
    type Rejected;

    /// Whether its verdicts on errors were not asked for, and so yield to the user's word.
    #[doc(hidden)]
    const IS_GUESS: bool;

    #[doc(hidden)]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict;

    #[doc(hidden)]
    fn reject(value: T) -> Option<Self::Rejected>;

    #[doc(hidden)]
    fn notify(&mut self, _: Option<&E>, _: &Retry) {}
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::AnyError {}
    impl Sealed for crate::expansion::AnyStdError {}
    impl<J, F> Sealed for super::When<J, F> {}
    impl<J, F> Sealed for super::WhenValue<J, F> {}
    impl<F> Sealed for super::ByVerdict<F> {}
    impl<J, F> Sealed for super::Notify<J, F> {}
}

/// Every value is a success, and every error may pass, unless it is a known one of reqwest or tonic.
#[derive(Clone, Copy, Debug)]
pub struct AnyError;

impl<T, E> Judge<T, E> for AnyError {
    type Rejected = Infallible;
    const IS_GUESS: bool = true;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        result.as_ref().map_or_else(known::guess, |_| Class::Success.into())
    }

    fn reject(_: T) -> Option<Infallible> {
        None
    }
}

/// Retries only some errors: see [`when`](crate::CallBuilder::when).
#[derive(Clone, Copy, Debug)]
pub struct When<J, F>(pub(crate) J, pub(crate) F);

impl<T, E, J: Judge<T, E>, F: FnMut(&E) -> bool> Judge<T, E> for When<J, F> {
    type Rejected = J::Rejected;
    const IS_GUESS: bool = J::IS_GUESS;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        match result {
            Err(error) if !(self.1)(error) => Class::Permanent.into(),
            _ => match self.0.judge(result) {
                guess if J::IS_GUESS && result.is_err() && guess.class == Class::Permanent => {
                    Class::Transient.into()
                }
                verdict => verdict,
            },
        }
    }

    fn reject(value: T) -> Option<J::Rejected> {
        J::reject(value)
    }

    fn notify(&mut self, error: Option<&E>, retry: &Retry) {
        self.0.notify(error, retry);
    }
}

/// Also retries some values: see [`when_value`](crate::CallBuilder::when_value).
#[derive(Clone, Copy, Debug)]
pub struct WhenValue<J, F>(pub(crate) J, pub(crate) F);

impl<T, E, J: Judge<T, E>, F: FnMut(&T) -> bool> Judge<T, E> for WhenValue<J, F> {
    type Rejected = T;
    const IS_GUESS: bool = J::IS_GUESS;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        match result {
            Ok(value) if (self.1)(value) => Class::Transient.into(),
            _ => self.0.judge(result),
        }
    }

    fn reject(value: T) -> Option<T> {
        Some(value)
    }

    fn notify(&mut self, error: Option<&E>, retry: &Retry) {
        self.0.notify(error, retry);
    }
}

/// Judges each result in full: see [`judge`](crate::CallBuilder::judge).
#[derive(Clone, Copy, Debug)]
pub struct ByVerdict<F>(pub(crate) F);

impl<T, E, V: Into<Verdict>, F: FnMut(&Result<T, E>) -> V> Judge<T, E> for ByVerdict<F> {
    type Rejected = T;
    const IS_GUESS: bool = false;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        (self.0)(result).into()
    }

    fn reject(value: T) -> Option<T> {
        Some(value)
    }
}

/// Runs a hook before each retry: see [`on_retry`](crate::CallBuilder::on_retry).
#[derive(Clone, Copy, Debug)]
pub struct Notify<J, F>(pub(crate) J, pub(crate) F);

impl<T, E, J: Judge<T, E>, F: FnMut(Option<&E>, &Retry)> Judge<T, E> for Notify<J, F> {
    type Rejected = J::Rejected;
    const IS_GUESS: bool = J::IS_GUESS;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        self.0.judge(result)
    }

    fn reject(value: T) -> Option<J::Rejected> {
        J::reject(value)
    }

    fn notify(&mut self, error: Option<&E>, retry: &Retry) {
        self.0.notify(error, retry);
        (self.1)(error, retry);
    }
}
