//! How processes on many machines share a rate and a server's waits.
//!
//! A member's driver carries a [`Request`] to the fleet's store and the [`Reply`] back, off the call
//! path. [`Ledger`] is the model of that store. It leases out shares of *pools*, and knows nothing
//! of what they are shares of.

pub(crate) mod estimate;
mod ledger;
mod protocol;
mod share;

pub use ledger::Ledger;
pub use protocol::*;
pub(crate) use share::Share;
