//! Retries and adaptive throttling.

mod clock;
#[cfg(feature = "tower")]
mod driver;
#[cfg(feature = "tower")]
pub mod http;
mod line;

pub use line::Line;
pub use paceline_core::{
    BreakerState, Class, GaveUp, Profile, Quota, Rate, Reason, Reset, SettingError, Settings,
    Snapshot, Stall, StallCause, Verdict, parse_duration,
};
