//! How a call ended.

use std::fmt;

use super::{BoxError, Outcome};

/// Why there is no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The line did not let the request through; [`Outcome::gave_up`] says why.
    Refused,
    /// No connection could be made.
    Connect,
    /// A TLS certificate was rejected.
    Certificate,
    /// The connection or the inner service failed before a response came.
    Broken,
    /// No response came within the attempt timeout or the deadline.
    TimedOut,
    /// The caller's own request body ended with an error.
    RequestBody,
    /// This process has no file descriptor left to connect with.
    OutOfDescriptors,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "the request was not sent",
            Self::Connect => "could not connect to the server",
            Self::Certificate => "a TLS certificate was rejected",
            Self::Broken => "the connection broke before a response came",
            Self::TimedOut => "no response came in time",
            Self::RequestBody => "the request body could not be read",
            Self::OutOfDescriptors => "out of file descriptors; raise the limit on open files",
        })
    }
}

/// A call that ended without a response.
///
/// Its message holds nothing from the request. The last attempt's own error, if it had one, is
/// the [`source`](std::error::Error::source).
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    outcome: Outcome,
    source: Option<BoxError>,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, outcome: Outcome, source: Option<BoxError>) -> Self {
        Self(Box::new(Details { kind, outcome, source }))
    }

    /// What went wrong last.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The attempts made, why they stopped, and whether any may have run.
    pub fn outcome(&self) -> &Outcome {
        &self.0.outcome
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, outcome, .. } = &*self.0;
        write!(f, "{kind}")?;
        if outcome.attempts > 1 {
            write!(f, " ({} attempts)", outcome.attempts)?;
        }
        if let Some(gave_up) = &outcome.gave_up {
            write!(f, ": {}", gave_up.reason)?;
        }
        if outcome.may_have_run {
            f.write_str("; the server may have acted on the request")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
