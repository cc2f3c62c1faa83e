//! The calls of a function that keeps no state between them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use paceline_core::{CallOptions, Class, GaveUp, Settings};
use tokio::time::Instant;

use super::refusable::Refusable;
use super::{Returns, class_of};
use crate::attempts::{Attempts, Settled};
use crate::line::Shared;
use crate::{Attempt, Line};

/// Names and values for `Settings::set`, which the attribute has checked.
type Texts = &'static [(&'static str, &'static str)];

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
