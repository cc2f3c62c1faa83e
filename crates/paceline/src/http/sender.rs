//! What the HTTP rules need of a client, so that each can keep to its own types.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode};
use http_body::Body;
use paceline_core::Verdict;

use super::replay::Replay;
use super::response::Held;
use super::{BoxError, ErrorKind};

/// One request, and the means to send it any number of times.
pub(super) trait Sender: paceline_http::Request {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Unpin;
    type Response: Answer;
    /// A response as the client hands it over.
    type Received;
    type Error;

    /// Of use only before the first attempt.
    fn headers_mut(&mut self) -> &mut HeaderMap;

    fn replay(&self) -> &Replay<Self::Body>;

    fn replay_mut(&mut self) -> &mut Replay<Self::Body>;

    /// Shows as much of the body as has been read, and its whole length if that is known.
    fn inspect_start<T>(&self, look: impl FnOnce(&[u8], Option<u64>) -> T) -> T {
        self.replay().inspect_start(look)
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>>;

    fn send(&mut self) -> impl Future<Output = Result<Self::Received, Self::Error>>;

    fn accept(received: Self::Received) -> Self::Response;

    /// What the latest attempt's error means.
    fn sort(&self, error: Self::Error) -> (ErrorKind, Verdict, BoxError);

    /// Whether some other URL answered, after this one had taken the request.
    fn was_redirected(&self, response: &Self::Response) -> bool;
}

/// A response whose body has not been handed to the caller.
pub(super) trait Answer: Sized {
    fn status(&self) -> StatusCode;

    fn headers(&self) -> &HeaderMap;

    fn extensions(&self) -> &Extensions;

    fn extensions_mut(&mut self) -> &mut Extensions;

    /// Whether the server is known to have no more to send.
    fn has_arrived(&self) -> bool;

    /// Reads the start of the body, which the caller will still get.
    fn peek(self, longest: Duration, is_enough: IsEnough) -> impl Future<Output = (Self, Peeked)>;

    /// Keeps something until the body ends or is dropped.
    fn hold(self, held: Held) -> Self;
}

/// The start of a response's body.
pub(super) struct Peeked {
    pub start: Bytes,
    pub is_broken: bool,
    pub has_arrived: bool,
}

/// Whether a body's start is all that is needed, given the response's headers.
pub(super) type IsEnough = fn(&HeaderMap, &[u8]) -> bool;
