//! `paceline example`: prints a config to start from, since an installed binary has no checkout.

use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    /// The command that will read the config
    command: Reader,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Reader {
    Proxy,
    Gateway,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = match args.command {
        Reader::Proxy => include_str!("../paceline.example.toml"),
        Reader::Gateway => include_str!("../gateway.example.toml"),
    };
    Ok(std::io::stdout().write_all(config.as_bytes())?)
}
