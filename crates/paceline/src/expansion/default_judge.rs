//! Picks the attribute's default judge by the function's error type.
//!
//! A method on a value is tried before one on a reference to it, so [`OfStdError`] wins where it
//! applies. Only a macro can choose so, since it needs the concrete type.

use std::convert::Infallible;
use std::error::Error;

use paceline_core::{Class, Verdict};

use super::Returns;
use crate::judge::{AnyError, Judge, known};

/// [`AnyError`], which also looks among the error's sources.
#[derive(Clone, Copy, Debug)]
pub struct AnyStdError;

impl<T, E: Error> Judge<T, E> for AnyStdError {
    type Rejected = Infallible;
    const IS_GUESS: bool = true;

    #[inline]
    fn judge(&mut self, result: &Result<T, E>) -> Verdict {
        result.as_ref().map_or_else(known::guess_with_sources, |_| Class::Success.into())
    }

    fn reject(_: T) -> Option<Infallible> {
        None
    }
}

pub trait OfStdError: Sized {
    #[inline]
    fn default_judge(self) -> AnyStdError {
        AnyStdError
    }
}

impl<T, E: Error> OfStdError for Returns<Result<T, E>> {}

pub trait OfAnyError: Sized {
    #[inline]
    fn default_judge(self) -> AnyError {
        AnyError
    }
}

impl<R> OfAnyError for &Returns<R> {}
