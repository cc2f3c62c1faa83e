//! Whether a call is tried again, and after how long.

mod backoff;
mod budget;
mod plan;
mod policy;

pub(crate) use backoff::{PROBE_SHARE_OF_OUTAGE, probe_gap};
pub(crate) use budget::Budget;
pub use plan::PlannedRetry;
pub(crate) use policy::{Evidence, Retries, Situation};
