//! The server's half, as tower layers.

mod not_run;
mod client_key;
#[allow(missing_docs, reason = "shared with the binary, and no part of the API")]
mod problem;

#[doc(hidden)]
pub use problem::{Problem, REASON, SHOULD_RETRY};
pub use not_run::NotRun;
pub use client_key::{ClientKey, PeerAddr};
