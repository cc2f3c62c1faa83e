//! `paceline proxy`: the library's tower layer between a listener and one upstream.

mod answer;
mod flags;
mod handler;
mod options;
mod upload;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::builder::RangedU64ValueParser;
use paceline::http::Provider;
use paceline::{Line, Settings};

use crate::forward::Upstream;
use crate::serve::{self, Guard, Server};
use crate::usage::say;
pub use flags::LineFlags;
use handler::{Route, Worker};

/// More than any machine has use for; a larger number is a slip.
const MAX_WORKERS: u64 = 1024;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    #[arg(
        long,
        value_name = "URL",
        help = "The API's base URL, such as https://api.openai.com/v1"
    )]
    upstream: String,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = serve::parse_address)]
    listen: SocketAddr,
    /// openai, anthropic, gemini, github or stripe [default: chosen from the upstream's host]
    #[arg(long, value_name = "NAME")]
    provider: Option<Provider>,
    /// Also accept this name in Host and Origin on a loopback listener (repeatable)
    #[arg(long, value_name = "NAME", value_parser = Guard::parse_name)]
    allow_host: Vec<String>,
    /// Threads that serve connections; all share one line
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS))]
    workers: usize,
    #[command(flatten)]
    line: LineFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let upstream = Upstream::parse(&args.upstream).context("--upstream")?;
    let provider = args.provider.unwrap_or_else(|| Provider::for_host(upstream.host()));
    let route = Route::new(upstream, provider, args.line.settings("standard")?, String::new())?;
    if let Some(obstacle) = route.connector.obstacle() {
        bail!(obstacle);
    }
    let route = Arc::new(route);
    let listener = serve::bind(args.listen)?;
    let address = listener.local_addr()?;
    let _server = start(listener, args.workers.try_into()?, args.allow_host, &route)?;
    say(format_args!("listening on http://{address} for {}", route.upstream));
    loop {
        std::thread::park();
    }
}

/// A proxy on a free loopback port that serves only those who know its URL. Stops when dropped.
pub struct Private {
    base_url: String,
    route: Arc<Route>,
    _server: Server,
}

impl Private {
    /// Stands for the upstream URL, base path included. It has no trailing slash.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn line(&self) -> &Line {
        &self.route.line
    }

    pub fn upstream(&self) -> &Upstream {
        &self.route.upstream
    }
}

/// Starts a [`Private`] proxy on a thread of its own.
///
/// Missing roots or a SOCKS proxy fail each call and not the start: the upstream may go unused.
pub fn spawn_private(
    upstream: &str,
    provider: Provider,
    settings: Settings,
) -> anyhow::Result<Private> {
    let mut token = [0; 16];
    getrandom::fill(&mut token).context("cannot make a random token")?;
    let mount = format!("/{:032x}", u128::from_ne_bytes(token));
    let listener = serve::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let base_url = format!("http://{}{mount}", listener.local_addr()?);
    let route = Arc::new(Route::new(Upstream::parse(upstream)?, provider, settings, mount)?);
    let server = start(listener, NonZeroUsize::MIN, Vec::new(), &route)?;
    Ok(Private { base_url, route, _server: server })
}

fn start(
    listener: TcpListener,
    workers: NonZeroUsize,
    allowed_hosts: Vec<String>,
    route: &Arc<Route>,
) -> anyhow::Result<Server> {
    let guard = Guard::new(listener.local_addr()?, allowed_hosts);
    Server::start(listener, workers, || Worker::new(guard.clone(), route.clone()))
}
