//! `paceline demo`: one job against a built-in limited API, with plain backoff and then through
//! the proxy.

mod api;
mod job;
mod report;

use std::io::Write;

use anyhow::Context;
use paceline::Settings;
use paceline::http::Provider;

use crate::proxy;
use api::Api;
use job::Retries;
use report::{Measured, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Calls in the job
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    calls: u32,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// Runs the job both ways and prints what was measured.
pub fn run(args: Args) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut stdout = std::io::stdout();
    if !args.json {
        writeln!(stdout, "{}", report::introduction(args.calls))?;
    }

    let api = runtime.block_on(Api::start())?;
    let job = job::run("plain backoff", api.base_url(), args.calls, Retries::Backoff, &api);
    let backoff = Measured::new(runtime.block_on(job)?, &api.counts(), args.calls);

    // A fresh API, so that both runs start with a full burst.
    let api = runtime.block_on(Api::start())?;
    let mut settings = Settings::default();
    settings.set("profile", "bulk")?;
    let proxy = proxy::spawn_private(api.base_url(), Provider::OpenAi, settings)
        .context("cannot start the demo's proxy")?;
    let job = job::run("paceline", proxy.base_url(), args.calls, Retries::None, &api);
    let paceline = Measured::new(runtime.block_on(job)?, &api.counts(), args.calls);

    let report = Report { calls: args.calls, backoff, paceline };
    if args.json {
        writeln!(stdout, "{:#}", report.to_json())?;
    } else {
        write!(stdout, "{report}")?;
    }
    Ok(())
}
