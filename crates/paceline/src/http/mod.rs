//! Pacing and safe retries for any [tower](https://docs.rs/tower) HTTP client.
//!
//! ```no_run
//! use bytes::Bytes;
//! use http_body_util::Empty;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use paceline::{Line, http::PaceLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = ServiceBuilder::new()
//!     .layer(PaceLayer::new(Line::default()))
//!     .service(Client::builder(TokioExecutor::new()).build_http());
//!
//! let request = http::Request::get("http://localhost:8080/models").body(Empty::<Bytes>::new())?;
//! let response = client.oneshot(request).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # What is sent again
//!
//! A request that was refused for rate, or that never left, is always safe to send again. One
//! that may have run is sent again only if its method is idempotent, it has an
//! `Idempotency-Key`, or the [`Provider`] or its [`RequestOptions`] declare it repeatable.
//! Nothing is retried once the response has been returned.
//!
//! A request body streams through and is kept for replay, up to 32 MiB a request and 256 MiB for
//! the process ([`BodyMemory`]). Past either bound it is still sent, but only once. A body of at
//! most 16 KiB that comes in one piece is always kept, and does not count.
//!
//! # Tokens
//!
//! Under the presets for language models, an inference request's body is read before the call
//! queues. Each model gets a pace of its own, and the call's cost in tokens is estimated unless
//! [`RequestOptions::cost`] gives it.
//!
//! # What comes back
//!
//! If the last attempt had a response, that response is returned as it was sent, whatever its
//! status, with an [`Outcome`] in its extensions unless the call simply went through. Otherwise
//! the call ends with an [`Error`].

mod error;
mod exchange;
mod layer;
mod memory;
mod meter;
mod recording;
#[cfg(feature = "reqwest")]
mod redirect;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
mod response;
mod sender;
mod throttle;
mod transport;

pub use error::{Error, ErrorKind};
pub use exchange::Blackouts;
pub use layer::{PaceLayer, PaceService};
pub use memory::{BodyMemory, HeldMemory};
pub use paceline_http::{Outcome, Provider, Reading, Reply, RequestOptions, UnknownProvider};
pub use replay::RequestBody;
#[cfg(feature = "reqwest")]
pub use reqwest::PaceMiddleware;
#[cfg(feature = "reqwest")]
pub(crate) use reqwest::sort_reqwest_error;
pub use response::ResponseBody;
pub use throttle::Throttle;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
