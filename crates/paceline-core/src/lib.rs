//! The decisions behind paceline, with no I/O.
//!
//! A [`Line`] is given its clock and its seed. Each [`Call`] on it returns steps (send, wait
//! or stop), which a driver carries out: asynchronously, on a thread, or in virtual time.
//! Programs should use the `paceline` crate, which has the drivers.

mod admission;
mod backoff;
mod breaker;
mod bucket;
mod budget;
mod call;
mod ceiling;
mod concurrency;
mod control;
pub mod fleet;
mod gate;
mod gave_up;
mod lane;
mod lanes;
mod line;
#[cfg(all(test, loom))]
mod model;
mod pacing;
mod plan;
mod queue;
mod rate;
mod recent;
mod settings;
mod snapshot;
mod state;
mod sync;
mod ticket;
mod time;
pub mod turns;
mod verdict;

pub use admission::{Admission, Ending, Entry, OverloadSnapshot, Permit, Waiting};
pub use backoff::{Backoff, Delays, Jitter, Schedule};
pub use breaker::{BreakerListener, BreakerRule, BreakerState};
pub use call::{Call, CallOptions, Next, Pass, Step};
pub use gave_up::{GaveUp, Reason};
pub use line::Line;
pub use plan::PlannedRetry;
pub use rate::Rate;
pub use settings::{Profile, SettingError, Settings, parse_duration};
pub use snapshot::{Snapshot, Stall, StallCause, WaitCause};
pub use time::{Clock, Moment};
pub use verdict::{Class, Quota, Reset, Verdict};
