//! How requests and items fail.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::{Class, Reason, Verdict};

/// An error of one item or of a whole request, with its verdict.
///
/// `?` makes one from any `E`, as a [`Class::Transient`] failure that may have run.
///
/// ```
/// # use std::time::Duration;
/// use paceline::{Class, Verdict, batch::Failure};
///
/// let invalid = Failure::new("no such field", Class::Permanent);
/// let unsent = Failure::new("no route", Verdict::new(Class::Unreachable).never_ran());
/// let wait = Duration::from_secs(2);
/// let throttled = Failure::new("slow down", Verdict::new(Class::RateLimited).with_wait(wait));
/// ```
#[derive(Clone, Debug)]
pub struct Failure<E> {
    pub(super) error: E,
    /// Boxed, since every item's `Result` has room for it.
    pub(super) verdict: Box<Verdict>,
    pub(super) is_too_large: bool,
}

impl<E> Failure<E> {
    /// A failure with a [`Verdict`], or just a [`Class`].
    pub fn new(error: E, verdict: impl Into<Verdict>) -> Self {
        let mut verdict = verdict.into();
        if verdict.class == Class::Success {
            verdict.class = Class::Permanent;
        }
        Self { error, verdict: Box::new(verdict), is_too_large: false }
    }

    /// The request was refused for its size, and did not run. It is sent again in halves; an item
    /// that is too large by itself fails alone.
    pub fn too_large(error: E) -> Self {
        Self { is_too_large: true, ..Self::new(error, Verdict::new(Class::Permanent).never_ran()) }
    }
}

impl<E> From<E> for Failure<E> {
    fn from(error: E) -> Self {
        Self::new(error, Class::Transient)
    }
}

/// What last happened to an item that did not succeed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Cause<E> {
    /// It was never sent.
    NotSent,
    /// The reply gave it this error.
    Item(E),
    /// Its whole request failed, with an error that all of its items share.
    Request(Arc<E>),
    /// Its request got no reply in time.
    TimedOut,
    /// The reply did not have one result for each item, so none can be trusted.
    Miscounted {
        /// How many items were sent.
        sent: usize,
        /// How many results came back. Counting stops at one too many.
        results: usize,
    },
}

/// Why one item of a batch did not succeed.
#[derive(Debug)]
#[non_exhaustive]
pub struct ItemError<E> {
    /// What last happened to it.
    pub cause: Cause<E>,
    /// Why it was not sent again. `None` if [`fail_whole_batch`](super::Batch::fail_whole_batch)
    /// ended the batch first.
    pub reason: Option<Reason>,
    /// How many requests carried it.
    pub attempts: u32,
    /// Whether any of them may have taken effect for it.
    pub may_have_run: bool,
    /// How long to leave it before trying again, where that is known.
    pub retry_after: Option<Duration>,
}

impl<E> ItemError<E> {
    /// The last error that the send function gave for the item or its request.
    pub fn last_error(&self) -> Option<&E> {
        match &self.cause {
            Cause::Item(error) => Some(error),
            Cause::Request(error) => Some(error),
            Cause::NotSent | Cause::TimedOut | Cause::Miscounted { .. } => None,
        }
    }
}

impl<E: fmt::Display> fmt::Display for ItemError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::NotSent => f.write_str("not sent"),
            Cause::Item(error) => write!(f, "{error:#}"),
            Cause::Request(error) => write!(f, "{error:#}"),
            Cause::TimedOut => f.write_str("timed out"),
            Cause::Miscounted { sent, results } if results > sent => {
                write!(f, "the reply has more results than the {sent} sent")
            }
            Cause::Miscounted { sent, results } => {
                write!(f, "the reply has results for {results} of the {sent} sent")
            }
        }?;
        match self.reason {
            Some(reason) => write!(f, " ({reason})"),
            None => f.write_str(" (the batch ended at its first failure)"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for ItemError<E> {}
