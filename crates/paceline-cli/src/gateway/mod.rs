//! `paceline gateway`: the library's server layers between a listener and its upstreams.

mod args;
mod forward;
mod handler;
mod layers;
pub mod priority;
mod route;
mod status;
mod timed;

use std::process::ExitCode;

use crate::daemon;
pub use args::Args;
use handler::Worker;
pub use layers::quota;
use route::Route;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), Route::open, Worker::new)
}
