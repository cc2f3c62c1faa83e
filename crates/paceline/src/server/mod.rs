//! The server's half, as tower layers.

mod not_run;
mod overload;
mod client_key;
#[allow(missing_docs, reason = "shared with the binary, and no part of the API")]
mod problem;
mod quota;

#[doc(hidden)]
pub use problem::{Problem, REASON, SHOULD_RETRY};
pub use not_run::NotRun;
pub use client_key::{ClientKey, PeerAddr};
pub use overload::{Overload, OverloadBody, OverloadBuilder, OverloadFuture, OverloadLayer, Urgency};
pub use paceline_core::OverloadSnapshot;
pub use quota::{QuotaBody, QuotaBuilder, QuotaFuture, QuotaLayer, QuotaService, QuotaSnapshot};
