//! The decisions behind paceline, with no I/O.
//!
//! A [`Line`] is given its clock and its seed. Each [`Call`] on it returns steps (send, wait
//! or stop), which a driver carries out: asynchronously, on a thread, or in virtual time.
//! Programs should use the `paceline` crate, which has the drivers.
//!
//! The folders are `client`, `server`, `fleet`, `retry`, `limit` and `types`. Each imports only from
//! those after it.

mod client;
pub mod fleet;
mod limit;
mod retry;
mod server;
mod types;

pub use client::{
    BreakerListener, Call, CallOptions, Line, Member, Next, Occupied, Step, Throttle, ThrottleSlot,
};
pub use limit::Table;
pub use retry::PlannedRetry;
pub use server::overload::{Admission, Ending, Entry, OverloadSnapshot, Permit, Waiting};
pub use server::quota;
pub use types::*;
