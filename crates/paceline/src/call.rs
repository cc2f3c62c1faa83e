//! Calling through a line, with the options of one call.

mod judged;
mod run;

use std::borrow::Cow;
use std::hash::Hash;
use std::time::Duration;

use paceline_core::{CallOptions, Verdict};

use crate::attempts::{Attempts, UNNAMED};
use crate::judge::{AnyError, ByVerdict, Notify, When, WhenValue};
use crate::{Error, Line, Retry};

impl Line {
    /// Runs `operation` when the line allows, and again after an error, until it succeeds or the
    /// line gives up. Wrapping an operation in `call` declares that it is safe to repeat.
    ///
    /// With the `reqwest` or `tonic` feature their errors are read, so that a 429 sets the pace
    /// and a 404 is final. Any other error is retried.
    ///
    /// Waiting needs a tokio runtime with its timer on.
    ///
    /// ```
    /// # async fn fetch(_: u32) -> std::io::Result<String> { Ok(String::new()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let line = paceline::Line::default();
    /// let page = line.call(|| fetch(7)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The last attempt's error, with the reason for giving up.
    #[inline]
    pub fn call<T, E, F>(
        &self,
        operation: impl FnMut() -> F,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.with().call(operation)
    }

    /// Like [`call`](Self::call), but waits by blocking the thread, and needs no runtime.
    ///
    /// ```
    /// let line = paceline::Line::default();
    /// let dir = line.call_blocking(|| std::env::current_dir())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The last attempt's error, with the reason for giving up.
    #[inline]
    pub fn call_blocking<T, E>(
        &self,
        operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.with().call_blocking(operation)
    }

    /// Starts a call that has options of its own.
    #[inline]
    pub fn with(&self) -> CallBuilder<'_> {
        CallBuilder { line: self, name: UNNAMED, options: CallOptions::default(), judge: AnyError }
    }

    /// Short for `line.with().when(predicate)`.
    #[inline]
    pub fn when<E, F: FnMut(&E) -> bool>(
        &self,
        predicate: F,
    ) -> CallBuilder<'_, When<AnyError, F>> {
        self.with().when(predicate)
    }
}

/// The options of one call, from [`Line::with`].
///
/// ```
/// # use std::{io, time::Duration};
/// # let line = paceline::Line::default();
/// let answer = line
///     .with()
///     .name("lookup")
///     .priority(0)
///     .deadline(Duration::from_secs(5))
///     .when(|error: &io::Error| error.kind() != io::ErrorKind::NotFound)
///     .call_blocking(|| Ok(42))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `call` or `call_blocking`"]
pub struct CallBuilder<'a, J = AnyError> {
    pub(crate) line: &'a Line,
    pub(crate) name: &'static str,
    pub(crate) options: CallOptions,
    judge: J,
}

impl<'a> CallBuilder<'a> {
    /// Judges each result in full, with any wait or quota that the server named. Only a verdict
    /// of [`Class::RateLimited`](crate::Class::RateLimited) teaches the line its pace.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use paceline::{Class, Verdict};
    /// # enum ApiError { SlowDown(Duration), Broken, Denied }
    /// # let line = paceline::Line::default();
    /// let result = line
    ///     .with()
    ///     .judge(|result: &Result<u32, ApiError>| match result {
    ///         Ok(_) => Verdict::new(Class::Success),
    ///         Err(ApiError::SlowDown(wait)) => Verdict::new(Class::RateLimited).with_wait(*wait),
    ///         Err(ApiError::Broken) => Verdict::new(Class::Transient),
    ///         Err(ApiError::Denied) => Verdict::new(Class::Permanent),
    ///     })
    ///     .call_blocking(|| Ok(1));
    /// # assert!(result.is_ok());
    /// ```
    #[inline]
    pub fn judge<T, E, V, F>(self, judge: F) -> CallBuilder<'a, ByVerdict<F>>
    where
        F: FnMut(&Result<T, E>) -> V,
        V: Into<Verdict>,
    {
        self.map_judge(|_| ByVerdict(judge))
    }
}

impl<'a, J> CallBuilder<'a, J> {
    /// Names the operation in hooks and `tracing` events.
    #[inline]
    pub fn name(mut self, name: &'static str) -> Self {
        self.name = name;
        self
    }

    /// From 0, the most urgent, to 7. The default is 3.
    #[inline]
    pub fn priority(mut self, priority: u8) -> Self {
        self.options.priority = priority.min(CallOptions::LEAST_URGENT);
        self
    }

    /// What the call takes from `cost_rate` and from reported quotas of cost, such as tokens.
    /// A call that costs more than the whole quota is refused at once.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        (self.options.cost, self.options.cost_is_declared) = (cost, true);
        self
    }

    /// Paces the call with others of the same key, such as a tenant, and apart from the rest. All
    /// keys share the line's ceilings, breaker and budget.
    #[inline]
    pub fn key(mut self, key: impl Hash) -> Self {
        self.options.key = crate::key::hash(key);
        self
    }

    /// Names the endpoint or model that the call is for. Replies then show which routes of a key share
    /// a limit, and a route that fails alone stops no other.
    #[inline]
    pub fn route(mut self, route: impl Hash) -> Self {
        self.options.route = (crate::key::hash(route) as u32).max(1);
        self
    }

    /// The most sends, in place of the line's limit. There is always one.
    #[inline]
    pub fn max_attempts(mut self, max_attempts: u32) -> Self {
        self.options.max_attempts = Some(max_attempts);
        self
    }

    /// The longest that the whole call may take.
    #[inline]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.options.deadline = Some(deadline);
        self
    }

    /// No attempt starts later than this after the call began, and none is cut short. The line's
    /// limit on attempts, by default 5 failures, still holds.
    #[inline]
    pub fn max_elapsed(mut self, max_elapsed: Duration) -> Self {
        self.options.max_elapsed = Some(max_elapsed);
        self
    }

    /// The longest that one attempt may take.
    #[inline]
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.options.attempt_timeout = Some(timeout);
        self
    }

    /// The longest that the call may queue and sleep.
    #[inline]
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.options.max_wait = Some(max_wait);
        self
    }

    /// Retries only the errors for which `predicate` is true. The rest are permanent.
    #[inline]
    pub fn when<E, F: FnMut(&E) -> bool>(self, predicate: F) -> CallBuilder<'a, When<J, F>> {
        self.map_judge(|judge| When(judge, predicate))
    }

    /// Also retries the values for which `predicate` is true. If the line gives up, the last one
    /// is in [`Error::into_last`].
    #[inline]
    pub fn when_value<T, F: FnMut(&T) -> bool>(
        self,
        predicate: F,
    ) -> CallBuilder<'a, WhenValue<J, F>> {
        self.map_judge(|judge| WhenValue(judge, predicate))
    }

    /// Runs `hook` before each wait for a retry, with the attempt's error if it had one.
    #[inline]
    pub fn on_retry<E, F: FnMut(Option<&E>, &Retry)>(
        self,
        hook: F,
    ) -> CallBuilder<'a, Notify<J, F>> {
        self.map_judge(|judge| Notify(judge, hook))
    }

    #[inline(always)]
    pub(crate) fn attempts(&self, options: CallOptions) -> Attempts<'a> {
        Attempts::new(Cow::Borrowed(self.line), self.name, options)
    }

    #[inline]
    fn map_judge<K>(self, map: impl FnOnce(J) -> K) -> CallBuilder<'a, K> {
        let Self { line, name, options, judge } = self;
        CallBuilder { line, name, options, judge: map(judge) }
    }
}
