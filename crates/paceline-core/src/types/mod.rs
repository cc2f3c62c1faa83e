//! The plain values that all other folders share.

mod backoff;
mod breaker_rule;
mod error;
mod gave_up;
mod rate;
mod route;
mod settings;
mod snapshot;
mod time;
mod verdict;

pub(crate) use backoff::DelayIter;
pub use backoff::{Backoff, Delays, Jitter, Schedule};
pub use breaker_rule::{BreakerRule, BreakerState};
pub use error::SettingError;
pub(crate) use gave_up::Refusal;
pub use gave_up::{GaveUp, Reason};
pub use rate::Rate;
pub use route::SIBLING_BITS;
pub(crate) use route::family;
pub(crate) use settings::{ABOVE_ZERO, DEFAULT_FAILURES};
pub use settings::{Profile, Settings};
pub use snapshot::{Snapshot, Stall, StallCause, StallScope, WaitCause};
pub use time::{Clock, Moment, parse_duration};
pub(crate) use time::{TIMER_SLACK_SECS, span};
pub use verdict::{Class, Covers, Quota, Reset, Verdict};
