//! The idempotency layer, with one suite of behaviour run against both stores.

mod behaviour;
mod passing;
#[path = "../support/redis.rs"]
mod redis;
mod stores;
mod support;
