//! `paceline proxy`: the library's tower layer between a listener and its upstreams.

mod answer;
mod args;
mod flags;
mod handler;
mod options;
mod route;
pub mod rules;
mod upload;

use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use paceline::http::{Provider, Throttle};
use paceline::{Line, Settings};
use tracing::info;

use crate::admin::{self, Admin};
use crate::config::{Api, Config, RuleEntry};
use crate::forward::Upstream;
use crate::logs;
use crate::serve::{self, Guard, Limits, Server};
pub use args::Args;
pub use flags::LineFlags;
use handler::Worker;
pub use route::Route;
use rules::Rule;

/// Enough for every scraper and probe, and few descriptors to take from the proxy's clients.
const ADMIN_CONNECTIONS: usize = 64;

pub fn run(args: Args) -> ExitCode {
    let mut format = args.log.unwrap_or(logs::Format::Plain);
    let result = args.into_config().and_then(|config| {
        format = config.log;
        serve_until_signal(config)
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    logs::fatal(format, &error);
    ExitCode::FAILURE
}

fn serve_until_signal(mut config: Config) -> anyhow::Result<()> {
    let routes: Vec<_> = config.apis.drain(..).map(open_route).collect::<Result<_, _>>()?;
    serve::raise_descriptor_limit();
    let signals = serve::Signals::catch()?;
    let listener = serve::bind(config.listen)?;
    let address = listener.local_addr()?;
    let admin = config.admin.map(serve::bind).transpose();
    let admin = admin.map_err(|error| anyhow!(error.to_string().replace("--listen", "--admin")))?;
    let admin_address = admin.as_ref().map(TcpListener::local_addr).transpose()?;
    let metrics = admin.as_ref().map(|_| admin::metrics::install()).transpose()?;
    let _log = logs::start(config.log, config.log_level)?;
    let server = start(listener, &config, &routes)?;
    let _admin = match admin.zip(metrics) {
        Some((listener, metrics)) => {
            let guard = Guard::new(listener.local_addr()?, config.allow_hosts);
            let admin = Admin { guard, routes: routes.clone(), metrics, stats: server.stats() };
            let limits = Limits { max_connections: ADMIN_CONNECTIONS, ..config.limits };
            Some(Server::start(listener, NonZeroUsize::MIN, limits, || admin.clone())?)
        }
        None => None,
    };
    let upstreams = Vec::from_iter(routes.iter().map(|route| route.upstream.to_string()));
    info!("listening on http://{address} for {}", upstreams.join(", "));
    if let Some(address) = admin_address {
        info!("admin on http://{address} serves /healthz, /status and /metrics");
    }
    server.run_until_signal(signals, || {
        info!("shutting down: refusing queued calls, and letting running ones finish");
        routes.iter().for_each(|route| route.close());
    })?;
    info!("stopped");
    Ok(())
}

fn open_route(api: Api) -> anyhow::Result<Arc<Route>> {
    let provider = api.provider();
    let line = logs::observe(api.settings.clone().into(), &api.name);
    let mut route = Route::new(api.upstream, provider, line, api.prefix)?;
    if let Some(obstacle) = route.connector.obstacle() {
        bail!(obstacle);
    }
    route.name = api.name;
    for RuleEntry { name, methods, path, options, mut ceilings } in api.rules {
        (ceilings.profile, ceilings.max_queue) = (api.settings.profile, api.settings.max_queue);
        let has_ceiling = ceilings.rate.is_some() || ceilings.max_concurrency.is_some();
        let throttle = has_ceiling.then(|| Throttle::new(&ceilings)).transpose()?;
        route.rules.push(Rule { name, methods, path, options, throttle });
    }
    Ok(Arc::new(route))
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
    let route = Arc::new(Route::new(Upstream::parse(upstream)?, provider, settings.into(), mount)?);
    let server = start(listener, &Config::default(), std::slice::from_ref(&route))?;
    Ok(Private { base_url, route, _server: server })
}

fn start(listener: TcpListener, config: &Config, routes: &[Arc<Route>]) -> anyhow::Result<Server> {
    let guard = Guard::new(listener.local_addr()?, config.allow_hosts.clone());
    let new_worker = || Worker::new(guard.clone(), routes);
    Server::start(listener, config.workers.try_into()?, config.limits, new_worker)
}
