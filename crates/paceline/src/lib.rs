//! Retries and adaptive throttling for API clients.
//!
//! Calls to one API share a [`Line`], which learns the allowed pace, obeys the server's waits,
//! backs off with jitter, rations retries and breaks the circuit in an outage.
//!
//! ```
//! # async fn fetch(_: u32) -> std::io::Result<String> { Ok(String::new()) }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let line = paceline::Line::default();
//! let page = line.call(|| fetch(7)).await?;
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! With none, there are [`Line`], [`Lines`], [`Breaker`], [`batch`] and [`macro@retry`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` | `judge::http`, for any client that returns an `http::Response` |
//! | `tower` | `http::PaceLayer`, for any tower HTTP or gRPC client; implies `http` |
//! | `reqwest` | `http::PaceMiddleware` and `judge::reqwest`, and `call` knows reqwest's errors; implies `tower` |
//! | `tonic` | `judge::grpc`, and `call` knows gRPC statuses; implies `http` |
//! | `server` | `server::QuotaLayer` and `server::OverloadLayer`; implies `tower` |
//! | `sqlite` | `server::IdempotencyLayer`, with its keys in a file; implies `server` |
//! | `redis` | `fleet`, to share quotas between processes; with `server`, idempotency keys in Redis |
//! | `metrics` | `LineBuilder::metrics`, which publishes through the `metrics` facade |

mod attempts;
pub mod batch;
mod breaker;
mod builder;
mod call;
mod clock;
mod control;
mod error;
mod events;
#[doc(hidden)]
pub mod expansion;
#[cfg(feature = "redis")]
pub mod fleet;
#[cfg(feature = "tower")]
pub mod http;
pub mod judge;
mod key;
mod line;
mod lines;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "server")]
pub mod server;

pub use attempts::Attempt;
pub use breaker::Breaker;
pub use builder::LineBuilder;
pub use call::CallBuilder;
pub use error::Error;
pub use events::Retry;
pub use line::Line;
pub use lines::Lines;
pub use paceline_core::{
    Backoff, BreakerRule, BreakerState, Class, Covers, Delays, GaveUp, Jitter, PlannedRetry,
    Profile, Quota, Rate, Reason, Reset, Schedule, SettingError, Settings, Snapshot, Stall,
    StallCause, StallScope, Verdict, WaitCause, parse_duration,
};
/// Retries a function or method, sync or async, that returns a `Result`.
///
/// ```
/// #[paceline::retry(max_attempts = 3, base = "10ms", when = |e| e.kind() != std::io::ErrorKind::NotFound)]
/// fn load(path: &str) -> std::io::Result<String> {
///     std::fs::read_to_string(path)
/// }
/// ```
///
/// It takes `when`, `judge`, `on_retry`, `name`, and either the settings of one call's retries, as text, or
/// `line = ..` with `priority`, `cost`, `key`, `max_attempts`, `deadline`, `attempt_timeout` and
/// `max_wait`.
/// Without a line it keeps no state between calls. With `line`, `deadline` or `attempt_timeout`,
/// the error type must implement `From<`[`GaveUp`]`>`.
pub use paceline_macros::retry;

// `docs` is a link, so that these paths hold in the published package too.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "reqwest")]
    #[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
    struct Readme;

    #[doc = include_str!("../docs/library.md")]
    struct Library;

    #[doc = include_str!("../docs/migrating.md")]
    struct Migrating;

    #[cfg(feature = "metrics")]
    #[doc = include_str!("../docs/metrics.md")]
    struct Metrics;

    #[cfg(feature = "server")]
    #[doc = include_str!("../docs/overload.md")]
    struct Overload;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/idempotency.md")]
    struct Idempotency;
}
