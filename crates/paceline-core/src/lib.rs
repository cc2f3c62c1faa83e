//! The decisions behind paceline, with no I/O.

mod verdict;

pub use verdict::{Class, Quota, Reset, Verdict};
