//! `paceline proxy`: the library's tower layer between a listener and its upstreams.

mod answer;
mod args;
mod events;
mod flags;
mod handler;
mod options;
mod private;
mod route;
mod rules;
mod status;

use std::process::ExitCode;

use crate::daemon;
pub use args::Args;
pub use flags::LineFlags;
use handler::Worker;
pub use private::{Private, spawn_private};
use route::Route;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), async |api| Route::open(api), Worker::new)
}
