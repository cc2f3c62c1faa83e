//! The calls of a function that was given a line.

use std::future::poll_fn;
use std::task::Poll;

use paceline_core::{Class, GaveUp};

use super::Returns;
use super::refusable::Refusable;
use crate::attempts::{Attempts, Pass};
use crate::line::Shared;
use crate::{Attempt, CallBuilder};

/// A call on a shared line. It makes no record of itself unless it leaves the healthy path.
pub struct OnLine<'a, T, E> {
    call: CallBuilder<'a>,
    convert: fn(GaveUp) -> E,
    pass: Option<Pass<'a>>,
    rest: Option<Box<Refusable<&'a Shared, T, E>>>,
}

#[inline(always)]
pub fn on_line<T, E>(
    _: Returns<Result<T, E>>,
    call: CallBuilder<'_>,
    convert: fn(GaveUp) -> E,
) -> OnLine<'_, T, E> {
    OnLine { call, convert, pass: None, rest: None }
}

impl<'a, T, E> OnLine<'a, T, E> {
    #[inline(always)]
    pub fn turn(&mut self) -> impl Future<Output = Result<Attempt, E>> {
        poll_fn(|cx| match self.first() {
            Some(attempt) => Poll::Ready(Ok(attempt)),
            None => self.rest().poll_turn(cx),
        })
    }

    #[inline(always)]
    pub fn turn_blocking(&mut self) -> Result<Attempt, E> {
        match self.first() {
            Some(attempt) => Ok(attempt),
            None => self.rest().turn_blocking(),
        }
    }

    /// The call's result, if this attempt was its last.
    #[inline(always)]
    pub fn settle(
        &mut self,
        result: Option<Result<T, E>>,
        when: impl FnOnce(&E) -> bool,
    ) -> Option<Result<T, E>> {
        if let Some(pass) = self.pass.take_if(|_| matches!(result, Some(Ok(_)))) {
            match pass.succeed(&Class::Success.into(), &self.call.options) {
                Ok(()) => return result,
                Err(pass) => self.pass = Some(pass),
            }
        }
        self.rest().settle(result, when)
    }

    #[inline(always)]
    fn first(&mut self) -> Option<Attempt> {
        if self.rest.is_some() {
            return None;
        }
        let pass = self.pass.insert(self.call.line.pass(&self.call.options)?);
        Some(Attempt::first(pass, &self.call.options))
    }

    #[cold]
    fn rest(&mut self) -> &mut Refusable<&'a Shared, T, E> {
        self.rest.get_or_insert_with(|| {
            let CallBuilder { line, name, options, .. } = self.call;
            let attempts = match self.pass.take() {
                Some(pass) => Attempts::after(pass, name, options),
                None => line.attempts(name, options),
            };
            Box::new(Refusable::new(attempts, self.convert))
        })
    }
}
