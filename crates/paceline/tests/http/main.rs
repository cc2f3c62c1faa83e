//! The tower layer, against scripted services in virtual time and against hyper over loopback.

mod bodies;
mod caching;
mod repeating;
#[cfg(feature = "reqwest")]
mod reqwest;
mod script;
mod sockets;
mod throttle;
mod waiting;
