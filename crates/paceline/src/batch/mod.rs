//! Requests that carry many items, each of which can fail alone.
//!
//! Give [`Line::batch`] the items and a function that sends some of them and returns a result for
//! each. Only the items that can still succeed are sent again.
//!
//! ```
//! use paceline::{Class, Line, batch::Failure};
//!
//! # async fn put_records(records: &[&&str]) -> std::io::Result<Vec<u16>> { Ok(vec![200; records.len()]) }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let (line, records) = (Line::default(), ["a", "b", "c"]);
//! let results = line
//!     .batch(&records)
//!     .chunk_size(500)
//!     .send(|records| async move {
//!         let statuses = put_records(&records).await?;
//!         Ok(statuses.into_iter().map(|status| match status {
//!             200 => Ok(()),
//!             429 => Err(Failure::new(std::io::Error::other("throttled"), Class::RateLimited)),
//!             _ => Err(Failure::new(std::io::Error::other("rejected"), Class::Permanent)),
//!         }))
//!     })
//!     .await;
//! assert!(results.iter().all(Result::is_ok));
//! # }
//! ```
//!
//! An item that succeeded is never sent again. Nor is one that may have run, as after a timeout,
//! unless the batch is [`repeatable`](Batch::repeatable). A reply with too few or too many results
//! fails every item of its request.
//!
//! Requests go one at a time, each when the line allows. Throttled items slow the line, and their
//! waits hold it. Any other item's wait delays only the batch.
//!
//! A request in which any item succeeds is no failure
//! to the breaker or the budget, and gives the rest their `max_wait` and the default 5 failures
//! afresh. A `max_attempts` that you set counts every send of each item, even one refused as too
//! large, and `max_elapsed` counts from the start of its chunk. A deadline covers the whole batch.

mod failure;
mod ledger;
mod run;

pub use failure::{Cause, Failure, ItemError};

use crate::{CallBuilder, Line};
use run::Run;

impl Line {
    /// Starts a [batch](crate::batch). Items are cloned for each send, so pass references to
    /// large ones.
    pub fn batch<I: Clone>(&self, items: impl IntoIterator<Item = I>) -> Batch<'_, I> {
        self.with().batch(items)
    }
}

impl<'a> CallBuilder<'a> {
    /// Starts a [batch](crate::batch) whose requests have these options.
    pub fn batch<I: Clone>(self, items: impl IntoIterator<Item = I>) -> Batch<'a, I> {
        Batch { call: self, items: items.into_iter().collect(), plan: Plan::default() }
    }
}

/// Items to send, and how, from [`Line::batch`].
#[derive(Clone, Debug)]
#[must_use = "nothing is sent until `send` or `send_blocking`"]
pub struct Batch<'a, I> {
    call: CallBuilder<'a>,
    items: Vec<I>,
    plan: Plan,
}

#[derive(Clone, Debug, Default)]
struct Plan {
    max_items: Option<usize>,
    /// The most weight in one request, and the weight of each item.
    weights: Option<(usize, Vec<usize>)>,
    is_repeatable: bool,
    on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum OnFailure {
    #[default]
    ResendTogether,
    ResendSingly,
    FailBatch,
}

impl<I: Clone> Batch<'_, I> {
    /// The most items in one request, which always has at least one. By default all go together.
    pub fn chunk_size(mut self, items: usize) -> Self {
        self.plan.max_items = Some(items);
        self
    }

    /// The most weight, such as bytes, in one request. An item over the limit is sent alone.
    ///
    /// ```
    /// # let (line, lines) = (paceline::Line::default(), ["a", "b"]);
    /// let batch = line.batch(lines).chunk_weight(5_000_000, |line| line.len());
    /// ```
    pub fn chunk_weight(mut self, limit: usize, weigh: impl FnMut(&I) -> usize) -> Self {
        self.plan.weights = Some((limit, self.items.iter().map(weigh).collect()));
        self
    }

    /// Declares that an item is safe to send again after it may have run.
    pub fn repeatable(mut self) -> Self {
        self.plan.is_repeatable = true;
        self
    }

    /// Resends each failed item in a request of its own. By default they go together.
    pub fn resend_singly(mut self) -> Self {
        self.plan.on_failure = OnFailure::ResendSingly;
        self
    }

    /// Ends the batch at the first reply with a failed item, or the first request that is given
    /// up. The results still say which items succeeded; those never sent are [`Cause::NotSent`].
    pub fn fail_whole_batch(mut self) -> Self {
        self.plan.on_failure = OnFailure::FailBatch;
        self
    }

    /// Sends the items, and returns one result for each, in their order.
    ///
    /// `send` returns a result for each item that it was given, in that order, or a [`Failure`]
    /// of the whole request. Dropping the future loses the results so far, so bound a batch with
    /// a [`deadline`](CallBuilder::deadline) instead.
    pub async fn send<T, E, R, F>(
        self,
        mut send: impl FnMut(Vec<I>) -> F,
    ) -> Vec<Result<T, ItemError<E>>>
    where
        F: Future<Output = Result<R, Failure<E>>>,
        R: IntoIterator<Item = Result<T, Failure<E>>>,
    {
        let mut run = Run::new(self);
        while let Some(attempts) = run.next_request() {
            match attempts.acquire().await {
                Ok(attempt) => {
                    let sending = send(run.items());
                    let reply = attempt.run(sending).await;
                    run.settle(reply);
                }
                Err(gave_up) => run.give_up(&gave_up),
            }
        }
        run.finish()
    }

    /// Like [`send`](Self::send), but waits by blocking the thread, and needs no runtime. A
    /// running request cannot be cut short, so give it a timeout of its own.
    ///
    /// ```
    /// let line = paceline::Line::default();
    /// let results = line.batch(["1", "x"]).send_blocking(|texts| {
    ///     let permanent = |error| paceline::batch::Failure::new(error, paceline::Class::Permanent);
    ///     Ok(texts.into_iter().map(move |text| text.parse::<u8>().map_err(permanent)))
    /// });
    /// assert!(matches!(results[..], [Ok(1), Err(_)]));
    /// ```
    pub fn send_blocking<T, E, R>(
        self,
        mut send: impl FnMut(Vec<I>) -> Result<R, Failure<E>>,
    ) -> Vec<Result<T, ItemError<E>>>
    where
        R: IntoIterator<Item = Result<T, Failure<E>>>,
    {
        let mut run = Run::new(self);
        while let Some(attempts) = run.next_request() {
            match attempts.acquire_blocking() {
                Ok(_) => run.settle(Some(send(run.items()))),
                Err(gave_up) => run.give_up(&gave_up),
            }
        }
        run.finish()
    }
}
