//! A circuit breaker on its own.

use paceline_core::{BreakerRule, BreakerState, SettingError, Settings};

use crate::judge::{AnyError, When};
use crate::{CallBuilder, Error, Line, LineBuilder};

/// A circuit breaker with no retries and no queue: each call is made once, or refused at once.
/// Clones are cheap, and are the same breaker.
///
/// ```
/// use paceline::{Breaker, BreakerRule, Reason};
///
/// let breaker = Breaker::new(BreakerRule::in_a_row(1))?;
/// assert!(breaker.call_blocking(|| "x".parse::<u8>()).is_err());
/// let refused = breaker.call_blocking(|| "7".parse::<u8>()).unwrap_err();
/// assert_eq!(refused.reason(), Reason::BreakerOpen);
/// # Ok::<(), paceline::SettingError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Breaker {
    line: Line,
}

impl Default for Breaker {
    fn default() -> Self {
        Self::new(BreakerRule::Default).expect("the default rule is valid")
    }
}

impl Breaker {
    /// A closed breaker.
    ///
    /// # Errors
    /// The rule has a count or a time of zero.
    pub fn new(rule: BreakerRule) -> Result<Self, SettingError> {
        Ok(Self { line: Line::new(Settings::breaker_alone(rule))? })
    }

    /// A closed breaker with a listener, as in [`LineBuilder::on_breaker_change`].
    ///
    /// # Errors
    /// The rule has a count or a time of zero.
    pub fn with_listener(
        rule: BreakerRule,
        listener: impl Fn(BreakerState, BreakerState) + Send + Sync + 'static,
    ) -> Result<Self, SettingError> {
        let builder = LineBuilder::from(Settings::breaker_alone(rule));
        Ok(Self { line: builder.on_breaker_change(listener).build()? })
    }

    /// Runs `operation` once, unless the breaker is open. Any error counts as a failure.
    ///
    /// # Errors
    /// The operation's error, or the breaker's refusal.
    pub async fn call<T, E, F>(&self, operation: impl FnOnce() -> F) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.line.call(once(operation)).await
    }

    /// Like [`call`](Self::call), for an operation that blocks.
    ///
    /// # Errors
    /// The operation's error, or the breaker's refusal.
    pub fn call_blocking<T, E>(
        &self,
        operation: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.line.call_blocking(once(operation))
    }

    /// Starts a call in which only the errors that `predicate` accepts count as failures.
    pub fn when<E, F: FnMut(&E) -> bool>(
        &self,
        predicate: F,
    ) -> CallBuilder<'_, When<AnyError, F>> {
        self.line.when(predicate)
    }

    /// The present state. It stays open until a call comes to be its probe.
    pub fn state(&self) -> BreakerState {
        self.line.breaker_state()
    }

    /// Refuses every call until [`reset`](Self::reset).
    pub fn open(&self) {
        self.line.open_breaker();
    }

    /// Closes the breaker, and forgets its failures.
    pub fn reset(&self) {
        self.line.reset_breaker();
    }
}

fn once<T>(operation: impl FnOnce() -> T) -> impl FnMut() -> T {
    let mut operation = Some(operation);
    move || operation.take().expect("a breaker makes one attempt")()
}
