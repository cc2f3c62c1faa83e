//! The line's rules, checked in virtual time.

mod breaker;
mod fleet;
mod giving_up;
mod harness;
mod ledger;
mod pacing;
mod properties;
mod queue;
mod scopes;
mod server;
mod settings;
mod snapshots;
mod waits;
