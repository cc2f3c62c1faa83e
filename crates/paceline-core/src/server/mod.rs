//! A server's decisions: who is over a quota, and what to shed under load.

pub(crate) mod overload;
pub mod quota;
