//! The real binary, over real loopback sockets.

mod admin;
mod config;
mod flags;
mod forwarding;
mod providers;
mod operated;
mod priority;
mod retries;
#[cfg(unix)]
mod run;
mod support;
mod tls;
mod tokens;
