//! What the output of `#[retry]` calls. None of it is public API.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use paceline_core::{CallOptions, Class, GaveUp, Settings};
use tokio::time::Instant;

use crate::attempts::{Attempts, Pass, Settled};
use crate::line::Shared;
use crate::{Attempt, CallBuilder, Line};

/// Names and values for `Settings::set`, which the attribute has checked.
type Texts = &'static [(&'static str, &'static str)];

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
    note = "in place of a boxed future, as from `async_trait`, put `retry` on an `async fn` and call that"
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

/// A call that its line can refuse or cut short, so that it may have no error of its own.
struct Refusable<L: Deref<Target = Shared>, T, E> {
    attempts: Attempts<L>,
    last: Option<E>,
    convert: fn(GaveUp) -> E,
    _returns: Returns<Result<T, E>>,
}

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

/// A call that shares nothing and has a limit on time. It has no line until it fails.
pub struct Timed<T, E> {
    name: &'static str,
    texts: Texts,
    convert: fn(GaveUp) -> E,
    first_timeout: Option<Duration>,
    /// Read only if a limit counts from it.
    started: Option<Instant>,
    rest: Option<Box<Refusable<Arc<Shared>, T, E>>>,
}

#[inline]
pub fn timed<T, E>(
    _: Returns<Result<T, E>>,
    name: &'static str,
    texts: Texts,
    convert: fn(GaveUp) -> E,
    first_timeout: Option<Duration>,
    counts_from_start: bool,
) -> Timed<T, E> {
    let started = counts_from_start.then(Instant::now);
    Timed { name, texts, convert, first_timeout, started, rest: None }
}

impl<T, E> Timed<T, E> {
    #[inline]
    pub fn turn(&mut self) -> impl Future<Output = Result<Attempt, E>> {
        poll_fn(|cx| match &mut self.rest {
            Some(rest) => rest.poll_turn(cx),
            None => Poll::Ready(Ok(Attempt { number: 1, timeout: self.first_timeout })),
        })
    }

    #[inline]
    pub fn turn_blocking(&mut self) -> Result<Attempt, E> {
        match &mut self.rest {
            Some(rest) => rest.turn_blocking(),
            None => Ok(Attempt { number: 1, timeout: self.first_timeout }),
        }
    }

    /// The call's result, if this attempt was its last.
    #[inline]
    pub fn settle(
        &mut self,
        result: Option<Result<T, E>>,
        when: impl FnOnce(&E) -> bool,
    ) -> Option<Result<T, E>> {
        if matches!(result, Some(Ok(_))) {
            return result;
        }
        let convert = self.convert;
        match self.rest() {
            Ok(rest) => rest.settle(result, when),
            Err(gave_up) => result.or_else(|| Some(Err(convert(gave_up)))),
        }
    }

    #[cold]
    fn rest(&mut self) -> Result<&mut Refusable<Arc<Shared>, T, E>, GaveUp> {
        let rest = match self.rest.take() {
            Some(rest) => rest,
            None => {
                let attempts = on_own_line(self.name, self.texts, self.started)?;
                Box::new(Refusable::new(attempts, self.convert))
            }
        };
        Ok(self.rest.insert(rest))
    }
}

impl<L: Deref<Target = Shared>, T, E> Refusable<L, T, E> {
    fn new(attempts: Attempts<L>, convert: fn(GaveUp) -> E) -> Self {
        Self { attempts, last: None, convert, _returns: Returns::unknown() }
    }

    #[inline]
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<Attempt, E>> {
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

/// A call that shares nothing and always ends with an attempt's own result. It has no line until
/// it fails, and holds no error while it waits, so the error need not be `Send`.
pub struct Alone<T, E> {
    attempts: Option<Box<Attempts<Arc<Shared>>>>,
    /// The line refused a turn. With no limit on time it should not, and there is no error to return.
    is_last: bool,
    name: &'static str,
    _returns: Returns<Result<T, E>>,
}

impl<T, E> Alone<T, E> {
    #[inline]
    pub fn new(_returns: Returns<Result<T, E>>, name: &'static str) -> Self {
        Self { attempts: None, is_last: false, name, _returns }
    }

    /// Whether to wait and try again after this result.
    #[inline]
    pub fn retries(
        &mut self,
        result: &Result<T, E>,
        when: impl FnOnce(&E) -> bool,
        texts: Texts,
    ) -> bool {
        result.as_ref().is_err_and(|error| self.retries_after(class_of(error, when), texts))
    }

    pub fn wait(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            if let Some(attempts) = &mut self.attempts {
                self.is_last = std::task::ready!(attempts.poll_turn(cx)).is_err();
            }
            Poll::Ready(())
        })
    }

    pub fn wait_blocking(&mut self) {
        if let Some(attempts) = &mut self.attempts {
            self.is_last = attempts.turn_blocking().is_err();
        }
    }

    #[cold]
    fn retries_after(&mut self, class: Class, texts: Texts) -> bool {
        if self.attempts.is_none() {
            self.attempts = on_own_line(self.name, texts, None).ok().map(Box::new);
        }
        let attempts = self.attempts.as_mut().filter(|_| !self.is_last);
        attempts.is_some_and(|call| matches!(call.settle(&class.into()), Settled::Retry(_)))
    }
}

#[inline]
fn class_of<E>(error: &E, when: impl FnOnce(&E) -> bool) -> Class {
    if when(error) { Class::Transient } else { Class::Permanent }
}

/// A call on a new line, whose first attempt began at `started` and has yet to be settled.
fn on_own_line(
    name: &'static str,
    texts: Texts,
    started: Option<Instant>,
) -> Result<Attempts<Arc<Shared>>, GaveUp> {
    const STATELESS: Texts = &[("breaker", "off"), ("budget", "false")];
    let mut settings = Settings::default();
    let line = (STATELESS.iter().chain(texts))
        .try_for_each(|(name, text)| settings.set(name, text))
        .and_then(|()| Line::new(settings))
        .expect("the attribute checked its settings");
    let mut attempts = Attempts::new(Arc::clone(&line.shared), name, CallOptions::default());
    // A new line answers at once.
    attempts.turn_blocking()?;
    if let Some(started) = started {
        let clock = &line.shared.clock;
        clock.skip_to(clock.now() + started.elapsed());
    }
    Ok(attempts)
}
