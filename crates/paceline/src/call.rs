//! Calling through a line, with the options of one call.

use std::hash::Hash;
use std::ops::ControlFlow;
use std::time::Duration;

use paceline_core::{CallOptions, Verdict};

use crate::attempts::{Attempts, Pass, UNNAMED};
use crate::judge::{AnyError, ByVerdict, Judge, Notify, When, WhenValue};
use crate::judged::{CallResult, Judged, verdict_on};
use crate::line::Shared;
use crate::{Attempt, Error, Line, Retry};

impl Line {
    /// Runs `operation` in its turn, and again after any error, until it succeeds or the line
    /// gives up. Wrapping an operation in `call` declares that it is safe to repeat.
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
        self.options.priority = priority.min(7);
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

    /// Makes the call, as [`Line::call`] does.
    ///
    /// # Errors
    /// The last attempt's result, with the reason for giving up.
    #[inline]
    pub fn call<T, E, F>(
        self,
        mut operation: impl FnMut() -> F,
    ) -> impl Future<Output = CallResult<T, E, J>>
    where
        F: Future<Output = Result<T, E>>,
        J: Judge<T, E>,
    {
        self.call_with(move |_| operation())
    }

    /// Like [`call`](Self::call), and tells the operation which [`Attempt`] it is making.
    ///
    /// # Errors
    /// The last attempt's result, with the reason for giving up.
    #[inline]
    pub fn call_with<T, E, F>(
        self,
        mut operation: impl FnMut(Attempt) -> F,
    ) -> impl Future<Output = CallResult<T, E, J>>
    where
        F: Future<Output = Result<T, E>>,
        J: Judge<T, E>,
    {
        let mut stage = Stage::Unsent(self);
        async move {
            let Stage::Unsent(unsent) = &mut stage else { unreachable!("it has just begun") };
            let call = match unsent.line.pass(&unsent.options) {
                None => stage.record(None),
                Some(pass) => {
                    let attempt = Attempt::first(&pass, &unsent.options);
                    let result = attempt.run(operation(attempt)).await;
                    let verdict = verdict_on(&mut unsent.judge, &result);
                    let Err(pass) = pass.succeed(&verdict, &unsent.options) else {
                        let Some(Ok(value)) = result else {
                            unreachable!("only a value is a success")
                        };
                        return Ok(value);
                    };
                    let call = stage.record(Some(pass));
                    if let ControlFlow::Break(result) = call.settle_as(verdict, result) {
                        return result;
                    }
                    call
                }
            };
            loop {
                let attempt =
                    call.attempts.turn().await.map_err(|gave_up| call.refused(gave_up))?;
                let result = attempt.run(operation(attempt)).await;
                if let ControlFlow::Break(result) = call.settle(result) {
                    return result;
                }
            }
        }
    }

    /// Like [`call`](Self::call), for an operation that holds `&mut state` across an `await`. The
    /// future is `Send` if the operation's is.
    ///
    /// ```
    /// # #[derive(Default)] struct Connection;
    /// # impl Connection { async fn query(&mut self, _: &str) -> std::io::Result<u32> { Ok(1) } }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let (line, mut connection) = (paceline::Line::default(), Connection);
    /// let rows = line.with().call_mut(&mut connection, |db| Box::pin(db.query("select 1"))).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The last attempt's result, with the reason for giving up.
    pub async fn call_mut<'env, S: ?Sized, T, E>(
        self,
        state: &'env mut S,
        mut operation: impl for<'s> FnMut(&'s mut &'env mut S) -> Borrowing<'s, Result<T, E>>,
    ) -> CallResult<T, E, J>
    where
        J: Judge<T, E>,
    {
        let (mut call, mut state) = (self.begin(), state);
        loop {
            let attempt = call.attempts.turn().await.map_err(|gave_up| call.refused(gave_up))?;
            let result = attempt.run(operation(&mut state)).await;
            if let ControlFlow::Break(result) = call.settle(result) {
                return result;
            }
        }
    }

    /// Makes the call, as [`Line::call_blocking`] does.
    ///
    /// # Errors
    /// The last attempt's result, with the reason for giving up.
    #[inline]
    pub fn call_blocking<T, E>(
        self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> CallResult<T, E, J>
    where
        J: Judge<T, E>,
    {
        self.call_blocking_with(|_| operation())
    }

    /// Like [`call_blocking`](Self::call_blocking), and tells the operation which [`Attempt`] it
    /// is making.
    ///
    /// # Errors
    /// The last attempt's result, with the reason for giving up.
    #[inline]
    pub fn call_blocking_with<T, E>(
        mut self,
        mut operation: impl FnMut(Attempt) -> Result<T, E>,
    ) -> CallResult<T, E, J>
    where
        J: Judge<T, E>,
    {
        let mut call = match self.line.pass(&self.options) {
            None => self.begin(),
            Some(pass) => {
                let attempt = Attempt::first(&pass, &self.options);
                let result = Some(operation(attempt));
                let verdict = verdict_on(&mut self.judge, &result);
                let Err(pass) = pass.succeed(&verdict, &self.options) else {
                    let Some(Ok(value)) = result else { unreachable!("only a value is a success") };
                    return Ok(value);
                };
                let mut call = self.resume(pass);
                if let ControlFlow::Break(result) = call.settle_as(verdict, result) {
                    return result;
                }
                call
            }
        };
        loop {
            let attempt = call.attempts.turn_blocking().map_err(|gave_up| call.refused(gave_up))?;
            if let ControlFlow::Break(result) = call.settle(Some(operation(attempt))) {
                return result;
            }
        }
    }

    #[inline(always)]
    fn begin<T, E>(self) -> Judged<&'a Shared, T, E, J>
    where
        J: Judge<T, E>,
    {
        Judged::new(self.line.attempts(self.name, self.options), self.judge)
    }

    #[inline(always)]
    fn resume<T, E>(self, pass: Pass<'a>) -> Judged<&'a Shared, T, E, J>
    where
        J: Judge<T, E>,
    {
        Judged::new(Attempts::after(pass, self.name, self.options), self.judge)
    }

    #[inline]
    fn map_judge<K>(self, map: impl FnOnce(J) -> K) -> CallBuilder<'a, K> {
        let Self { line, name, options, judge } = self;
        CallBuilder { line, name, options, judge: map(judge) }
    }
}

/// An async call's options and then its record, in one place. Apart, its future would hold both.
enum Stage<'a, T, E, J: Judge<T, E>> {
    Unsent(CallBuilder<'a, J>),
    Recorded(Judged<&'a Shared, T, E, J>),
    Changing,
}

impl<'a, T, E, J: Judge<T, E>> Stage<'a, T, E, J> {
    #[inline(always)]
    fn record(&mut self, pass: Option<Pass<'a>>) -> &mut Judged<&'a Shared, T, E, J> {
        if let Self::Unsent(unsent) = std::mem::replace(self, Self::Changing) {
            *self = Self::Recorded(match pass {
                Some(pass) => unsent.resume(pass),
                None => unsent.begin(),
            });
        }
        let Self::Recorded(call) = self else { unreachable!("a call is recorded once") };
        call
    }
}

/// An async closure cannot serve here: the compiler cannot yet prove its future `Send`.
type Borrowing<'s, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 's>>;
