//! `paceline gateway`: the library's server layers between a listener and its upstreams.

mod args;
mod forward;
mod handler;
pub mod priority;
mod route;

use std::process::ExitCode;

use crate::daemon;
pub use args::Args;
use route::Route;
pub use route::quota;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), Route::open, handler::Worker::new)
}
