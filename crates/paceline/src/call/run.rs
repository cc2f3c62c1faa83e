//! Makes a call: its first attempt on the healthy path, and the rest in their turns.

use std::ops::ControlFlow;

use super::CallBuilder;
use crate::Attempt;
use crate::attempts::{Attempts, Pass};
use crate::judge::Judge;
use crate::judged::{CallResult, Judged, verdict_on};
use crate::line::Shared;

impl<'a, J> CallBuilder<'a, J> {
    /// Makes the call, as [`Line::call`](crate::Line::call) does.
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

    /// Makes the call, as [`Line::call_blocking`](crate::Line::call_blocking) does.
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
