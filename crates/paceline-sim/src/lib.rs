//! Compares paceline's real core with other retry strategies, in seeded virtual time.

mod agenda;
mod engine;
pub mod failures;
mod ideal;
mod limiter;
mod quotas;
mod record;
mod rivals;
mod scenario;
mod server;
mod strategy;

pub use engine::simulate;
pub use ideal::ideal_seconds;
pub use quotas::Family;
pub use record::{Ending, Record, Request};
pub use scenario::{Api, Change, Hints, Job, Limit, Load, Period, Scenario};
pub use strategy::Strategy;
