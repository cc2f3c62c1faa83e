//! Reads HTTP requests and replies: can trying again help, might the request have run, and
//! should everyone slow down. Pure functions, with no I/O and no clock of their own.
//!
//! ```
//! use http::{HeaderMap, StatusCode};
//! use paceline_core::Class;
//! use paceline_http::{Provider, Reply};
//! use std::time::{Duration, SystemTime};
//!
//! let mut headers = HeaderMap::new();
//! headers.insert("retry-after", "1.5".parse()?);
//! let status = StatusCode::TOO_MANY_REQUESTS;
//! let reply = Reply { status, headers: &headers, body: b"", keyed: false };
//!
//! let verdict = Provider::Generic.read(&reply, SystemTime::now).verdict;
//! assert_eq!(verdict.class, Class::RateLimited);
//! assert_eq!(verdict.wait, Some(Duration::from_millis(1500)));
//! # Ok::<(), http::header::InvalidHeaderValue>(())
//! ```

mod cache;
mod classify;
mod codes;
mod covers;
mod credential;
mod decode;
mod effects;
mod error_body;
mod events;
mod exchange;
mod fields;
mod grpc;
mod hidden;
mod hop;
mod hosts;
mod json;
mod options;
mod outcome;
mod provider;
mod quota;
mod read;
mod refusals;
mod repeat;
mod request;
mod resets;
mod route;
mod signature;
mod skim;
mod time;
mod tokens;
mod usage;
mod vendors;
mod wait;

pub use cache::{Advance, CacheMisses};
pub use classify::says_not_run;
pub use credential::{credential_key, is_credential_header, is_signature};
pub use decode::BODY_LIMIT;
pub use events::has_first_event;
pub use exchange::{Exchange, Request, Response};
pub use fields::has_media_type;
pub use grpc::read_grpc;
pub use hidden::Peek;
pub use hop::{lists_token, strip_hop_by_hop};
pub use hosts::model_domains;
pub use options::RequestOptions;
pub use outcome::Outcome;
pub use provider::{Provider, UnknownProvider};
pub use quota::is_quota_header;
pub use read::{Reading, Reply};
pub use refusals::RefusalStatuses;
pub use repeat::Repetition;
pub use request::{Head, priority};
pub use resets::Resets;
pub use route::route;
pub use signature::Signature;
pub use tokens::Estimate;
pub use usage::{Charge, Usage};
