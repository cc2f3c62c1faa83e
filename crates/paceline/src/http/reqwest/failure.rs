//! Carries a reqwest error inside the line's own, and finds either again.

use std::error::Error as StdError;
use std::fmt;

use reqwest_middleware::Error as ChainError;

use crate::http::Error;

/// An attempt's error.
#[derive(Debug)]
pub(super) struct Failure(pub ChainError);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the last attempt failed")
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        // `ChainError` is transparent, and would hide the error that it holds.
        Some(match &self.0 {
            ChainError::Reqwest(error) => error,
            ChainError::Middleware(error) => error.as_ref(),
        })
    }
}

impl Error {
    /// Finds the line's error in the one that a client with [`PaceMiddleware`](super::PaceMiddleware) returned.
    ///
    /// ```
    /// # fn report(error: reqwest_middleware::Error) {
    /// if let Some(error) = paceline::http::Error::from_middleware(&error) {
    ///     let timed_out = error.reqwest_error().is_some_and(reqwest::Error::is_timeout);
    ///     println!("timed out: {timed_out}, may have run: {}", error.outcome().may_have_run);
    /// }
    /// # }
    /// ```
    pub fn from_middleware(error: &ChainError) -> Option<&Self> {
        match error {
            ChainError::Middleware(error) => error.downcast_ref(),
            ChainError::Reqwest(_) => None,
        }
    }

    /// The last attempt's error as reqwest gave it. Unlike this one, it may show the URL.
    pub fn reqwest_error(&self) -> Option<&reqwest::Error> {
        std::iter::successors(self.source(), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref())
    }
}
