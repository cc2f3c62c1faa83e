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

mod attempts;
mod builder;
mod call;
mod clock;
#[cfg(feature = "tower")]
mod driver;
mod error;
mod events;
#[cfg(feature = "tower")]
pub mod http;
mod judge;
mod judged;
mod line;

pub use attempts::Attempt;
pub use builder::LineBuilder;
pub use call::CallBuilder;
pub use error::Error;
pub use events::Retry;
pub use line::Line;
pub use paceline_core::{
    BreakerState, Class, GaveUp, Profile, Quota, Rate, Reason, Reset, SettingError, Settings,
    Snapshot, Stall, StallCause, Verdict, parse_duration,
};
