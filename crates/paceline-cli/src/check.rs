//! `paceline check`: reads a config as the proxy would, and says what it holds.

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use crate::config::{Api, Config};

#[derive(clap::Args)]
pub struct Args {
    /// The proxy's TOML file
    file: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = Config::read(&args.file)?;
    config.require_upstream()?;
    let mut out = std::io::stdout().lock();
    if args.json {
        let describe = |api: &Api| {
            json!({
                "name": api.name,
                "origin": api.upstream.to_string(),
                "provider": api.provider().to_string(),
                "rules": rule_names(api),
            })
        };
        let upstreams = Vec::from_iter(config.apis.iter().map(describe));
        let summary =
            json!({ "listen": config.listen, "admin": config.admin, "upstreams": upstreams });
        return Ok(writeln!(out, "{summary}")?);
    }
    writeln!(out, "The file is valid. It listens on {}.", config.listen)?;
    for api in &config.apis {
        let rules = if api.rules.is_empty() { "none".into() } else { rule_names(api).join(", ") };
        writeln!(out, "{}: {} as {}; rules: {rules}", api.name, api.upstream, api.provider())?;
    }
    Ok(())
}

fn rule_names(api: &Api) -> Vec<&str> {
    api.rules.iter().map(|rule| rule.name.as_str()).collect()
}
