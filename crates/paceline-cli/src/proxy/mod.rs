//! `paceline proxy`: the library's tower layer between a listener and its upstreams.

mod answer;
mod args;
mod flags;
mod handler;
mod options;
mod route;
mod rules;
mod status;

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use paceline::fleet::Fleet;
use paceline::http::{Provider, Throttle};
use paceline::{Line, Settings};

use crate::config::Api;
use crate::config::proxy::{Proxied, RuleEntry};
use crate::forward::Upstream;
use crate::serve::{self, Guard, Limits, Server};
use crate::{daemon, logs};
pub use args::Args;
pub use flags::LineFlags;
use handler::Worker;
pub use route::Route;
use rules::Rule;

pub fn run(args: Args) -> ExitCode {
    daemon::run(&args.shared, |apis| args.apply(apis), async |api| open_route(api), Worker::new)
}

fn open_route(api: Api<Proxied>) -> anyhow::Result<Route> {
    let provider = api.provider();
    let Proxied { settings, rules, .. } = api.side;
    let line = logs::observe(settings.clone().into(), &api.name);
    let mut route = Route::new(api.upstream, provider, line, api.prefix)?;
    if let Some(obstacle) = route.connector.obstacle() {
        bail!(obstacle);
    }
    route.name = api.name;
    for RuleEntry { name, selector, options, mut ceilings } in rules {
        (ceilings.profile, ceilings.max_queue) = (settings.profile, settings.max_queue);
        let has_ceiling = ceilings.rate.is_some() || ceilings.max_concurrency.is_some();
        let throttle = has_ceiling.then(|| Throttle::new(&ceilings)).transpose()?;
        route.rules.push(Rule { name, selector, options, throttle });
    }
    Ok(route)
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

    pub fn join(&self, fleet: &Fleet) {
        daemon::Served::join(&*self.route, fleet);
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
    let guard = Guard::new(listener.local_addr()?, Vec::new());
    let new_worker = || Worker::new(guard.clone(), std::slice::from_ref(&route));
    let server = Server::start(listener, NonZeroUsize::MIN, Limits::default(), new_worker)?;
    Ok(Private { base_url, route, _server: server })
}
