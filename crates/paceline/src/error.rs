//! How a call fails.

use std::any::Any;
use std::convert::Infallible;
use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use paceline_core::{GaveUp, Reason};

/// A call that ended without success: what its last attempt returned, and why it was the last.
///
/// It is a standard error whenever `E` can be printed and borrows nothing, so `?` works with `anyhow` and
/// `Box<dyn Error>` even if `E` is one of those. `V` is the type of a value that was judged a
/// failure, for calls that judge values.
pub struct Error<E, V = Infallible> {
    /// Boxed, so that a successful `Result` stays small.
    inner: Box<(Last<E, V>, GaveUp)>,
}

type Last<E, V> = Option<Result<V, Opaque<E>>>;

/// Makes a standard error of anything that can be printed.
#[derive(Clone, Debug)]
struct Opaque<E>(E);

impl<E: fmt::Display> fmt::Display for Opaque<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: fmt::Debug + fmt::Display> StdError for Opaque<E> {}

impl<E, V> Error<E, V> {
    #[cold]
    pub(crate) fn new(last: Option<Result<V, E>>, gave_up: GaveUp) -> Self {
        Self { inner: Box::new((last.map(|last| last.map_err(Opaque)), gave_up)) }
    }

    /// The line's whole account of the call.
    pub fn gave_up(&self) -> &GaveUp {
        &self.inner.1
    }

    /// Why the call ended.
    pub fn reason(&self) -> Reason {
        self.gave_up().reason
    }

    /// How many attempts it made.
    pub fn attempts(&self) -> u32 {
        self.gave_up().attempts
    }

    /// How long to leave it before trying again, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.gave_up().retry_after
    }

    /// The last attempt's error. There is none if nothing was sent, or that attempt timed out or
    /// returned a value.
    pub fn last_error(&self) -> Option<&E> {
        self.inner.0.as_ref()?.as_ref().err().map(|error| &error.0)
    }

    /// What the last attempt returned, unless nothing was sent or it timed out.
    pub fn into_last(self) -> Option<Result<V, E>> {
        self.inner.0.map(|last| last.map_err(|error| error.0))
    }

    /// The last attempt's error, or else the line's account converted to that type.
    pub fn into_inner(self) -> E
    where
        E: From<GaveUp>,
    {
        let gave_up = *self.gave_up();
        self.into_last().and_then(Result::err).unwrap_or_else(|| gave_up.into())
    }
}

impl<E: StdError + 'static, V> Error<E, V> {
    /// The last attempt's error, as a source.
    ///
    /// Behind `dyn Error` it is the source too, but can be downcast only if it is `io::Error`, an
    /// error of anyhow, reqwest or tonic, or in a box. Any other gives only its message.
    pub fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.last_error().map(|error| error as _)
    }
}

impl<E: Clone, V: Clone> Clone for Error<E, V> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone() }
    }
}

impl<E: fmt::Debug, V> fmt::Debug for Error<E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("last_error", &self.last_error())
            .field("gave_up", self.gave_up())
            .finish()
    }
}

impl<E: fmt::Display, V> fmt::Display for Error<E, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gave_up = self.gave_up();
        match &self.inner.0 {
            // The alternate form is how `anyhow` and its kind show their causes.
            Some(Err(error)) => write!(f, "{error:#} ({gave_up})"),
            Some(Ok(_)) => write!(f, "the result was not accepted ({gave_up})"),
            None if gave_up.attempts > 0 => write!(f, "timed out ({gave_up})"),
            None => gave_up.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display + 'static, V> StdError for Error<E, V> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let opaque = self.inner.0.as_ref()?.as_ref().err()?;
        let error: &dyn Any = &opaque.0;
        Some(crate::judge::known::as_std_error(error).unwrap_or(opaque))
    }
}
