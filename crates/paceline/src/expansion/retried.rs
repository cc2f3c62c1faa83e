//! One call of a function that has the attribute.

use std::borrow::Cow;
use std::time::Duration;

use paceline_core::{CallOptions, Class, Clock, GaveUp, Moment, Settings};
use tokio::time::Instant;

use super::Returns;
use crate::attempts::{Attempts, Reported};
use crate::judge::{Judge, verdict_on};
use crate::{Attempt, CallBuilder, Line};

/// Names and values for `Settings::set`, which the attribute has checked.
type Texts = &'static [(&'static str, &'static str)];

/// It holds no error, so that one need not be `Send`.
pub struct Retried<'a> {
    stage: Stage<'a>,
    is_alone: bool,
}

enum Stage<'a> {
    /// A call that shares no line gets one of its own, once it fails.
    Alone {
        name: &'static str,
        texts: Texts,
        timeout: Option<Duration>,
        began: Option<Instant>,
    },
    OnLine(Attempts<'a>),
    Over(GaveUp),
}

impl<'a> Retried<'a> {
    #[inline(always)]
    pub fn on_line(call: CallBuilder<'a>) -> Self {
        Self { stage: Stage::OnLine(call.attempts(call.options)), is_alone: false }
    }

    /// `timeout` is the first attempt's. `is_timed` says that a limit counts from the start.
    #[inline(always)]
    pub fn alone(
        name: &'static str,
        texts: Texts,
        timeout: Option<Duration>,
        is_timed: bool,
    ) -> Self {
        let stage = Stage::Alone { name, texts, timeout, began: is_timed.then(Instant::now) };
        Self { stage, is_alone: true }
    }

    #[inline(always)]
    pub async fn acquire(&mut self) -> Result<Attempt, GaveUp> {
        match &mut self.stage {
            Stage::OnLine(attempts) => {
                attempts.acquire().await.map_err(|it| *it).inspect_err(|&it| self.end(it))
            }
            _ => self.acquire_blocking(),
        }
    }

    #[inline(always)]
    pub fn acquire_blocking(&mut self) -> Result<Attempt, GaveUp> {
        match &mut self.stage {
            Stage::OnLine(attempts) => {
                attempts.acquire_blocking().map_err(|it| *it).inspect_err(|&it| self.end(it))
            }
            &mut Stage::Alone { timeout, .. } => Ok(Attempt { number: 1, timeout }),
            &mut Stage::Over(gave_up) => Err(gave_up),
        }
    }

    /// Takes an attempt's result, which is `None` if it timed out. Says whether to try again.
    #[inline(always)]
    pub fn report<T, E>(
        &mut self,
        _: Returns<Result<T, E>>,
        result: Option<&Result<T, E>>,
        mut judge: impl Judge<T, E>,
    ) -> bool {
        let mut verdict = verdict_on(&mut judge, result);
        if self.is_alone && verdict.class != Class::Success {
            // One call has no pace to learn, so it backs off.
            if verdict.class == Class::RateLimited {
                verdict.class = Class::Transient;
            }
            self.make_line();
        }
        let Stage::OnLine(attempts) = &mut self.stage else { return false };
        match attempts.report(&verdict) {
            Reported::Done => return false,
            Reported::Retry(retry) => judge.notify(result.and_then(|it| it.as_ref().err()), &retry),
            Reported::GaveUp(gave_up) => {
                self.end(gave_up);
                // With no result of its own, the call ends as if it were refused.
                return result.is_none();
            }
        }
        true
    }

    #[cold]
    fn end(&mut self, gave_up: GaveUp) {
        self.stage = Stage::Over(gave_up);
    }

    #[cold]
    fn make_line(&mut self) {
        const STATELESS: Texts = &[("breaker", "off"), ("budget", "false")];
        let Stage::Alone { name, texts, began, .. } = self.stage else { return };
        let mut settings = Settings::default();
        let line = (STATELESS.iter().chain(texts))
            .try_for_each(|(name, text)| settings.set(name, text))
            .and_then(|()| Line::new(settings))
            .expect("the attribute checked its settings");
        let shared = line.shared.clone();
        self.stage = Stage::OnLine(Attempts::new(Cow::Owned(line), name, CallOptions::default()));
        // A new line answers at once. Its clock then catches up with the attempt that was made.
        let _ = self.acquire_blocking();
        shared.clock.skip_to(began.map_or(Moment::ZERO, |began| shared.now() + began.elapsed()));
    }
}
