//! What the output of `#[retry]` calls. None of it is public API.

mod default_judge;
mod retried;

use std::marker::PhantomData;

use paceline_core::{GaveUp, Verdict};

pub use self::default_judge::{AnyStdError, OfAnyError, OfStdError};
pub use self::retried::Retried;
use crate::judge::{ByVerdict, Notify, When};
use crate::{Attempt, Retry};

/// Stands for the function's return type, which may hold an `impl Trait` and so cannot be named.
pub struct Returns<R>(PhantomData<fn() -> R>);

impl<R> Clone for Returns<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Returns<R> {}

impl<R> Returns<R> {
    #[inline]
    pub fn unknown() -> Self {
        Self(PhantomData)
    }

    #[inline]
    pub fn never(self) -> Option<R> {
        None
    }

    /// Makes a blocking attempt, which cannot time out.
    #[inline]
    pub fn run(self, body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// Makes an async attempt. Gives `None` if it times out.
#[inline]
pub fn run<R>(attempt: Attempt, body: impl Future<Output = R>) -> impl Future<Output = Option<R>> {
    attempt.run(body)
}

#[diagnostic::on_unimplemented(
    message = "`retry` needs a function that returns a `Result`, not `{Self}`",
    label = "return a `Result`, with `Err` to try again",
    note = "in place of a boxed future, put `retry` on an `async fn` and call that"
)]
pub trait IsResult {
    type Same;
}

impl<T, E> IsResult for Result<T, E> {
    type Same = Self;
}

#[inline]
pub fn a_result<R: IsResult>(_: Returns<R>) -> Returns<R::Same> {
    Returns::unknown()
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` must implement `From<paceline::GaveUp>`",
    label = "this function's error type",
    note = "with `line`, `deadline` or `attempt_timeout`, a call can end with no error of its own",
    note = "implement `From<paceline::GaveUp>`, or return `anyhow::Error`, `Box<dyn Error>` or `std::io::Error`"
)]
pub trait FromGaveUp {
    fn convert(gave_up: GaveUp) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<GaveUp>> FromGaveUp for E {
    fn convert(gave_up: GaveUp) -> Self {
        gave_up.into()
    }
}

#[inline]
pub fn converter<T, E: FromGaveUp>(_: Returns<Result<T, E>>) -> fn(GaveUp) -> E {
    E::convert
}

/// Stands in for the converter where `max_elapsed` is the only limit.
pub fn never_converted<E>(_: GaveUp) -> E {
    unreachable!("max_elapsed neither refuses a first attempt nor cuts one short")
}

#[diagnostic::on_unimplemented(
    message = "the next attempt would see what this one did to a `mut` argument of type `{Self}`",
    label = "only a `Copy` argument can start each attempt afresh",
    note = "remove `mut` and clone it inside the function, or borrow it as `&mut` if changes should last"
)]
pub trait Afresh {
    fn afresh(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Copy> Afresh for T {
    #[inline]
    fn afresh(&self) -> Self {
        *self
    }
}

#[inline]
pub fn afresh<T: Afresh>(argument: &T) -> T {
    argument.afresh()
}

/// These give each of the attribute's closures its argument's type.
impl<T, E> Returns<Result<T, E>> {
    #[inline]
    pub fn judge<V: Into<Verdict>, F: FnMut(&Result<T, E>) -> V>(self, judge: F) -> ByVerdict<F> {
        ByVerdict(judge)
    }

    #[inline]
    pub fn when<J, F: FnMut(&E) -> bool>(self, judge: J, predicate: F) -> When<J, F> {
        When(judge, predicate)
    }

    #[inline]
    pub fn on_retry<J, F: FnMut(Option<&E>, &Retry)>(self, judge: J, hook: F) -> Notify<J, F> {
        Notify(judge, hook)
    }
}
