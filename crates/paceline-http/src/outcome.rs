//! How a call ended.

use std::time::Duration;

use http::HeaderValue;
use paceline_core::GaveUp;

/// What it took to get an answer.
///
/// It is in a response's extensions whenever the call waited, retried, gave up or generated a
/// key, and in every error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// How many attempts were made.
    pub attempts: u32,
    /// Time spent queueing and sleeping.
    pub waited: Duration,
    /// Why the call stopped, unless it succeeded.
    pub gave_up: Option<GaveUp>,
    /// Whether the server may have acted on any attempt, not only on the last.
    pub may_have_run: bool,
    /// Whether the call failed and left open if it took effect. A final 4xx settles its own
    /// attempt, but not an earlier one that may have run.
    pub is_unknown: bool,
    /// The request may have run and could act on the world, so the caller must not send it again
    /// as it was, even if the response's body breaks off.
    #[doc(hidden)]
    pub is_unrepeatable: bool,
    /// The `Idempotency-Key` that was added. Send it again to repeat the call safely.
    pub generated_key: Option<HeaderValue>,
}
