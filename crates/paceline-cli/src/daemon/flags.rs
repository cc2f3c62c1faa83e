//! The flags that `proxy` and `gateway` share, and how they override the file.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use tracing::level_filters::LevelFilter;

use crate::config::{Api, Config, FleetChoice, MAX_WORKERS, Side, Source};
use crate::forward::Upstream;
use crate::logs;
use crate::serve::{self, Guard};

#[derive(clap::Args)]
pub struct Flags {
    #[arg(
        long,
        value_name = "URL",
        required_unless_present = "config",
        help = "The API's base URL, such as https://api.example.com/v1"
    )]
    upstream: Option<String>,
    /// A TOML file of upstreams, rules and limits (see `paceline example`); flags override it, and SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to listen: a port on loopback, or an address such as 0.0.0.0:8080; port 0 picks a free one [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = serve::parse_address)]
    listen: Option<SocketAddr>,
    /// Where to serve the dashboard, /healthz, /status and /metrics, such as 127.0.0.1:9090 [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = serve::parse_address)]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    fleet: FleetChoice,
    /// Also accept this name in Host and Origin on a loopback listener (repeatable)
    #[arg(long, value_name = "NAME", value_parser = Guard::parse_name)]
    allow_host: Vec<String>,
    /// Threads that serve connections; all share each upstream's limits [default: 1]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    workers: Option<usize>,
    /// The form of the log on stderr [default: plain]
    #[arg(long, value_name = "FORMAT")]
    pub(super) log: Option<logs::Format>,
    /// off, error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// Log each request's route, status, attempts, wait and id, at the level info
    #[arg(long)]
    access_log: bool,
    /// After a signal to stop, fail /healthz but serve on for this long [default: 0s]
    #[arg(long, value_name = "TIME", value_parser = paceline::parse_duration)]
    shutdown_delay: Option<Duration>,
}

impl Flags {
    pub(super) fn config<S: Side>(&self) -> anyhow::Result<Config<S>> {
        let mut config = match &self.config {
            Some(path) => Source::read(path)?.parse()?,
            None => Config::default(),
        };
        if let Some(url) = &self.upstream {
            ensure!(
                config.apis.len() <= 1,
                "--upstream is for one upstream, but the file has several; set `url` there"
            );
            let upstream = Upstream::parse(url).context("--upstream")?;
            match config.apis.first_mut() {
                Some(api) => api.upstream = upstream,
                None => config.apis.push(Api::new("default", upstream)),
            }
        }
        config.require_upstream()?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.admin = self.admin.or(config.admin);
        config.workers = self.workers.unwrap_or(config.workers);
        config.log = self.log.unwrap_or(config.log);
        config.log_level = self.log_level.unwrap_or(config.log_level);
        config.access_log |= self.access_log;
        config.limits.shutdown_delay = self.shutdown_delay.unwrap_or(config.limits.shutdown_delay);
        config.fleet = self.fleet.over(config.fleet);
        config.allow_hosts.extend(self.allow_host.iter().cloned());
        Ok(config)
    }
}
