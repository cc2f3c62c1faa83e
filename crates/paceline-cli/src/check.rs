//! `paceline check`: reads a config as its command would, and says what it holds.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::config::gateway::Gated;
use crate::config::proxy::{Hosted, Proxied};
use crate::config::{Api, Side, Source};
use crate::forward::Upstream;

#[derive(clap::Args)]
pub struct Args {
    /// The TOML file of a proxy or a gateway
    file: PathBuf,
    /// Read it as `paceline run` does, where upstreams need no prefix
    #[arg(long)]
    run: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// What is particular to a side, in words and as JSON, and the names of its rules.
type Summary = (String, Value, Vec<String>);

pub fn run(args: Args) -> anyhow::Result<()> {
    let source = Source::read(&args.file)?;
    if args.run {
        report(&source, args.json, |api: &Api<Hosted>| {
            summarize_proxied(&api.side.0, &api.upstream)
        })
    } else if source.is_for::<Gated>() {
        report(&source, args.json, summarize_gated)
    } else {
        report(&source, args.json, |api: &Api<Proxied>| summarize_proxied(&api.side, &api.upstream))
    }
}

fn summarize_proxied(side: &Proxied, upstream: &Upstream) -> Summary {
    let rules = side.rules.iter().map(|rule| rule.name.clone()).collect();
    let provider = side.provider_for(upstream).to_string();
    (format!("as {provider}"), json!({ "provider": provider }), rules)
}

fn summarize_gated(Api { side, .. }: &Api<Gated>) -> Summary {
    let each = side.client.rates.iter().map(|rate| format!("{rate} for each client"));
    let all = side.total.rates.iter().map(|rate| format!("{rate} in all"));
    let keys = side.store.as_ref().map(|store| format!("keys in {}", store.kind()));
    let guards = Vec::from_iter(each.chain(all).chain(keys).chain(["load shedding".into()]));
    let rules = side.rules.iter().map(|(name, _)| name.clone()).collect();
    (format!("behind {}", guards.join(", ")), json!({ "guards": guards }), rules)
}

fn report<S: Side>(
    source: &Source,
    as_json: bool,
    summarize: fn(&Api<S>) -> Summary,
) -> anyhow::Result<()> {
    let config = source.parse::<S>()?;
    config.require_upstream()?;
    if S::ROUTES_BY_PREFIX {
        config.refuse_loop()?;
    }
    let mut out = std::io::stdout().lock();
    if as_json {
        let describe = |api: &Api<S>| {
            let (_, mut upstream, rules) = summarize(api);
            upstream["name"] = json!(api.name);
            upstream["origin"] = json!(api.upstream.to_string());
            upstream["rules"] = json!(rules);
            upstream
        };
        let summary = json!({
            "command": S::COMMAND,
            "listen": config.listen,
            "admin": config.admin,
            "upstreams": Vec::from_iter(config.apis.iter().map(describe)),
        });
        return Ok(writeln!(out, "{summary}")?);
    }
    let listens = format!(" The {} listens on {}.", S::COMMAND, config.listen);
    writeln!(out, "The file is valid.{}", if S::ROUTES_BY_PREFIX { &listens } else { "" })?;
    for api in &config.apis {
        let (words, _, rules) = summarize(api);
        let rules = if rules.is_empty() { "none".into() } else { rules.join(", ") };
        writeln!(out, "{}: {} {words}; rules: {rules}", api.name, api.upstream)?;
    }
    Ok(())
}
