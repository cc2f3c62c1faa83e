//! The real binary, over real loopback sockets.

mod flags;
mod forwarding;
mod retries;
#[cfg(unix)]
mod run;
mod support;
mod tls;
