//! `paceline proxy`: the library's tower layer between a listener and its upstreams.

mod answer;
mod args;
mod call;
mod events;
mod failure;
mod flags;
mod forwarder;
mod handler;
mod options;
mod outcomes;
mod patience;
mod private;
mod route;
mod rules;
mod status;

use std::process::ExitCode;

use crate::daemon;
pub use args::Args;
pub use failure::Failure;
pub use flags::LineFlags;
pub use forwarder::{Answer, Forwarder};
use handler::Worker;
pub use outcomes::{Count, Outcomes};
pub use private::spawn_private;
pub use route::Route;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), Route::open, Worker::new)
}
