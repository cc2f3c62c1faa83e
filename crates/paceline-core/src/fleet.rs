//! How lines on many machines share a rate and a server's waits.
//!
//! Each line has a [`Member`]. Its driver carries a [`Request`] to the fleet's store and the
//! [`Reply`] back, off the call path. [`Ledger`] is the model of that store. It leases out shares
//! of *pools*, and knows nothing of what they are shares of.

mod estimate;
mod ledger;
mod link;
mod member;
mod opening;
mod protocol;
mod share;
mod tie;

pub use ledger::Ledger;
pub(crate) use link::Link;
pub use member::Member;
pub(crate) use opening::Opening;
pub use protocol::*;
pub(crate) use share::Share;
