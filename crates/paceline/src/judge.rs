//! The types that a [`CallBuilder`](crate::CallBuilder)'s methods build, to decide what an
//! operation's result means. Name them only to store or return a builder.

use std::convert::Infallible;

use paceline_core::{Class, Verdict};

use crate::Retry;

/// Turns an attempt's result into a verdict. Only this crate can implement it.
pub trait Judge<T, E>: sealed::Sealed {
    /// What is kept of a value that is judged a failure.
    type Rejected;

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
    impl<J, F> Sealed for super::When<J, F> {}
    impl<J, F> Sealed for super::WhenValue<J, F> {}
    impl<F> Sealed for super::ByVerdict<F> {}
    impl<J, F> Sealed for super::Notify<J, F> {}
}

/// Every error may pass, and every value is a success.
#[derive(Clone, Copy, Debug)]
pub struct AnyError;

impl<T, E> Judge<T, E> for AnyError {
    type Rejected = Infallible;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        Verdict::new(if result.is_ok() { Class::Success } else { Class::Transient })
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

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        match result {
            Err(error) if !(self.1)(error) => Class::Permanent.into(),
            _ => self.0.judge(result),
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
