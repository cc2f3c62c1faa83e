//! `paceline gateway`: the library's server layers between a listener and its upstreams.

mod args;
mod cors;
mod forward;
mod handler;
mod layers;
mod quotas;
mod route;
mod site;
mod status;
mod timed;

use std::process::ExitCode;

use crate::daemon;
pub use args::Args;
use handler::Worker;
use route::Route;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), Route::open, Worker::new)
}
