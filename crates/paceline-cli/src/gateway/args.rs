//! The flags of `gateway`, and how they override its file.

use anyhow::ensure;
use ipnet::IpNet;
use paceline::Rate;

use crate::config::Api;
use crate::config::gateway::{Gated, Key, Store, parse_count, parse_network, parse_rate};
use crate::daemon;

const GUIDE: &str = "\
Clients call the gateway, and it calls your API. Load shedding is always on.

Examples:
  paceline gateway --upstream http://127.0.0.1:3000 --rate 40/s --key header:x-api-key
  paceline gateway --upstream http://127.0.0.1:3000 --listen 0.0.0.0:8080 --idempotency keys.sqlite";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = GUIDE)]
pub struct Args {
    #[command(flatten)]
    pub(super) shared: daemon::Flags,
    /// Each client's quota, such as 40/s or 500/min; repeat it for several [default: none]
    #[arg(long, value_parser = parse_rate, allow_hyphen_values = true)]
    rate: Vec<Rate>,
    /// How many requests a client may send at once [default: the count in --rate]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    burst: Option<u32>,
    /// The quota of all clients together [default: none]
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_hyphen_values = true)]
    total_rate: Vec<Rate>,
    /// How many requests all may send at once [default: the count in --total-rate]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    total_burst: Option<u32>,
    /// The most requests in flight to the upstream [default: learned from its answers]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_concurrency: Option<u32>,
    /// What tells clients apart [default: peer; for idempotency keys, their credentials first]
    #[arg(long, value_name = "peer|header:NAME", value_parser = Key::parse)]
    key: Option<Key>,
    /// Believe X-Forwarded-For, -Host and -Proto from this address or network (repeatable)
    #[arg(long, value_name = "CIDR", value_parser = parse_network)]
    trust_proxy: Vec<IpNet>,
    /// Honour Idempotency-Key, keeping keys in this SQLite file or in Redis [default: pass it on]
    #[arg(long, value_name = "PATH|REDIS_URL")]
    idempotency: Option<String>,
    /// Use a Redis that could forget idempotency keys in a crash
    #[arg(long)]
    accept_key_loss: bool,
    /// Whether the upstream gets the client's Host [default: true for an http:// upstream at an IP address]
    #[arg(long, value_name = "BOOL")]
    preserve_host: Option<bool>,
}

impl Args {
    pub(super) fn apply(&self, apis: &mut [Api<Gated>]) -> anyhow::Result<()> {
        // Not left to clap, which would quote a URL and its password.
        let store = self.idempotency.as_deref().map(Store::parse).transpose();
        let store = store.map_err(|fix| anyhow::anyhow!("--idempotency: {fix}"))?;
        for Api { side, .. } in apis {
            side.client.set(&self.rate, self.burst);
            side.total.set(&self.total_rate, self.total_burst);
            side.accepts_key_loss |= self.accept_key_loss;
            side.preserves_host = self.preserve_host.or(side.preserves_host);
            side.max_concurrency = self.max_concurrency.or(side.max_concurrency);
            side.key = self.key.clone().or(side.key.take());
            side.trusted_proxies.extend(&self.trust_proxy);
            side.store = store.clone().or(side.store.take());
            ensure!(!side.client.lacks_rate(), "--burst limits nothing alone; add --rate");
            ensure!(
                !side.total.lacks_rate(),
                "--total-burst limits nothing alone; add --total-rate"
            );
        }
        Ok(())
    }
}
