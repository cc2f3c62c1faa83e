//! The server's half, as tower layers. Stack them in this order, outermost first:
//!
//! 1. [`QuotaLayer`] limits each client and all together, and gives a refused request its own turn.
//! 2. [`IdempotencyLayer`] runs a request with an `Idempotency-Key` at most once. Its [`KeyStore`]
//!    needs the `sqlite` or the `redis` feature.
//! 3. [`OverloadLayer`] learns how much the service can take, and sheds the least urgent work.
//!
//! A replay then counts against the quota but takes no slot, and a shed request keeps its key free.
//!
//! Extensions carry what the layers cannot see. Put [`PeerAddr`] on every request and [`Priority`] on
//! those that matter more or less, and [`NotRun`] on a response when nothing was done. The
//! `axum_server` example shows a whole server.

mod client_key;
#[cfg(any(feature = "redis", feature = "sqlite"))]
mod idempotency;
mod not_run;
mod overload;
#[allow(missing_docs, reason = "shared with the binary, and no part of the API")]
mod problem;
mod quota;

pub use client_key::{ClientKey, PeerAddr};
#[cfg(any(feature = "redis", feature = "sqlite"))]
pub use idempotency::{
    IdempotencyBody, IdempotencyFuture, IdempotencyLayer, IdempotencyService, IdempotencySnapshot,
    KeyStore, StoreError,
};
#[doc(no_inline)]
pub use ipnet::IpNet;
pub use not_run::NotRun;
pub use overload::{
    OverloadBody, OverloadBuilder, OverloadFuture, OverloadLayer, OverloadService, Priority,
};
pub use paceline_core::OverloadSnapshot;
#[doc(hidden)]
pub use problem::{Problem, REASON, SHOULD_RETRY};
pub use quota::{QuotaBody, QuotaBuilder, QuotaFuture, QuotaLayer, QuotaService, QuotaSnapshot};
