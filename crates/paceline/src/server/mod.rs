//! The server's half, as tower layers.

#[allow(missing_docs, reason = "shared with the binary, and no part of the API")]
mod problem;

#[doc(hidden)]
pub use problem::{Problem, REASON, SHOULD_RETRY};
