//! The real binary, over real loopback sockets.

mod admin;
mod by_hand;
mod config;
mod faults;
mod flags;
mod forwarding;
#[cfg(unix)]
mod hosts;
mod limits;
mod operated;
mod priority;
mod providers;
mod recovery;
mod retries;
#[cfg(unix)]
mod run;
mod seams;
#[cfg(unix)]
mod shutdown;
mod streams;
mod support;
mod tls;
mod tokens;
mod unprocessed;
