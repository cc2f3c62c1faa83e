//! The parts that limits are made of, for clients and servers alike.

mod bucket;
pub(crate) mod concurrency;
pub(crate) mod pacing;
mod queue;
mod sent;
mod table;
mod timetable;

pub(crate) use bucket::{Bucket, Gcra};
pub(crate) use queue::{Queue, Rank};
pub(crate) use sent::{Sent, Traffic, Under};
pub use table::Table;
pub(crate) use timetable::Timetable;
