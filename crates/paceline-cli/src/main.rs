//! The `paceline` command.

mod admin;
mod check;
mod completions;
mod config;
mod daemon;
mod demo;
mod example;
mod explain;
mod forward;
mod gateway;
mod logs;
mod net;
mod priority;
mod proxy;
mod routing;
mod run;
mod schedule;
mod serve;
mod sim;
mod status;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Reuses the buffers of requests and uploads, which the system's allocator hands back and forth
/// to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Retries and adaptive throttling for API clients.
#[derive(Parser)]
#[command(name = "paceline", version)]
#[command(after_help = "Start with `paceline demo`, then `paceline run -- python job.py`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with its API calls paced and retried
    Run(run::Args),
    /// Serve a proxy that paces and retries calls to APIs
    Proxy(proxy::Args),
    /// Serve a gateway that guards your own API with quotas, load shedding and idempotency keys
    Gateway(gateway::Args),
    /// Print a proxy's or gateway's config file to start from
    Example(example::Args),
    /// Find the mistakes in a proxy's or gateway's config file
    Check(check::Args),
    /// Show what a running proxy, gateway or fleet is doing, and why calls wait
    Status(status::Args),
    /// Compare plain backoff with paceline on a built-in API; needs no key or network
    Demo(demo::Args),
    /// Show how a reply is read; give it the output of `curl -i` on stdin
    Explain(explain::Args),
    /// Print the delay range of each retry, and the total
    Schedule(schedule::Args),
    /// Compare retry strategies in virtual time
    Sim(sim::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::report(error),
    };
    let mut code = ExitCode::SUCCESS;
    let result = match cli.command {
        Command::Run(args) => run::run(args).map(|child_code| code = child_code),
        Command::Proxy(args) => return proxy::run(args),
        Command::Gateway(args) => return gateway::run(args),
        Command::Example(args) => example::run(args),
        Command::Check(args) => check::run(args),
        Command::Status(args) => status::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Schedule(args) => schedule::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
    };
    match result {
        Ok(()) => code,
        Err(error) => {
            usage::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
