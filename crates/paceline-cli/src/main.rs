//! The `paceline` command.

mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Retries and adaptive throttling for API clients.
#[derive(Parser)]
#[command(name = "paceline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error),
    };
    let result: anyhow::Result<()> = match cli.command {
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            usage::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
