//! Compares paceline's real core with other retry strategies, in seeded virtual time.

mod agenda;
mod engine;
pub mod failures;
mod fleet;
mod gateway;
mod ideal;
mod limiter;
mod quotas;
mod record;
mod report;
mod rivals;
mod scenario;
mod server;
mod strategy;
mod suite;

pub use engine::simulate;
pub use ideal::ideal_seconds;
pub use quotas::Family;
pub use record::{Ending, LedgerWork, Record, Request};
pub use report::{Report, Row};
pub use scenario::{
    Api, Change, Hints, Job, Limit, Load, Period, Requests, Scenario, Sharing, Split,
};
pub use strategy::Strategy;
pub use suite::{Score, Target, Trial};
