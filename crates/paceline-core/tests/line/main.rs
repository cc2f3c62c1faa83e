//! The line's rules, checked in virtual time.

mod breaker;
mod giving_up;
mod harness;
mod pacing;
mod properties;
mod queue;
mod settings;
mod snapshots;
mod waits;
