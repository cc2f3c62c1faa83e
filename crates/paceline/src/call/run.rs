//! The loops of `call` and its variants.

use std::ops::ControlFlow;

use super::CallBuilder;
use super::judged::{CallResult, Judged};
use crate::Attempt;
use crate::judge::Judge;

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
        // Made outside the future, which would otherwise hold the builder as well.
        let mut call = self.begin();
        async move {
            loop {
                let attempt =
                    call.attempts.acquire().await.map_err(|gave_up| call.error(*gave_up))?;
                let result = attempt.run(operation(attempt)).await;
                if let ControlFlow::Break(result) = call.report(result) {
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
            let attempt = call.attempts.acquire().await.map_err(|gave_up| call.error(*gave_up))?;
            let result = attempt.run(operation(&mut state)).await;
            if let ControlFlow::Break(result) = call.report(result) {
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
        self,
        mut operation: impl FnMut(Attempt) -> Result<T, E>,
    ) -> CallResult<T, E, J>
    where
        J: Judge<T, E>,
    {
        let mut call = self.begin();
        loop {
            let attempt =
                call.attempts.acquire_blocking().map_err(|gave_up| call.error(*gave_up))?;
            if let ControlFlow::Break(result) = call.report(Some(operation(attempt))) {
                return result;
            }
        }
    }

    #[inline(always)]
    fn begin<T, E>(self) -> Judged<'a, T, E, J>
    where
        J: Judge<T, E>,
    {
        Judged::new(self.attempts(self.options), self.judge)
    }
}

/// An async closure cannot serve here: the compiler cannot yet prove its future `Send`.
type Borrowing<'s, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 's>>;
