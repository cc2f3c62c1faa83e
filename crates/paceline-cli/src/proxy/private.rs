//! The proxy that `run` and `demo` start for themselves.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Context;
use paceline::fleet::Fleet;
use paceline::http::Provider;
use paceline::{Line, Settings};

use super::{Route, Worker};
use crate::daemon::Served;
use crate::forward::{Destination, Upstream};
use crate::serve::{self, Guard, Limits, Server};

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
        self.route.join(fleet);
    }

    pub fn upstream(&self) -> &Upstream {
        &self.route.to.upstream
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
    let listener = serve::bind_any_port()?;
    let base_url = format!("http://{}{mount}", listener.local_addr()?);
    let to = Destination::unchecked(String::new(), Upstream::parse(upstream)?, mount)?;
    let route = Arc::new(Route::new(to, provider, settings.into())?);
    let guard = Guard::new(listener.local_addr()?, Vec::new());
    let new_worker = || Worker::new(guard.clone(), std::slice::from_ref(&route));
    let server = Server::start(listener, NonZeroUsize::MIN, Limits::default(), new_worker)?;
    Ok(Private { base_url, route, _server: server })
}
