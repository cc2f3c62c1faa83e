//! The proxy that `demo` starts for itself.

use std::num::NonZeroUsize;
use std::sync::Arc;

use paceline::Settings;
use paceline::http::Provider;

use super::{Outcomes, Route, Worker};
use crate::config::proxy::Proxied;
use crate::forward::{Destination, Upstream};
use crate::serve::{self, Guard, Limits, Server};

/// A proxy on a free loopback port that serves only those who know its URL. Stops when dropped.
pub struct Private {
    base_url: String,
    _server: Server,
}

impl Private {
    /// Stands for the upstream URL, base path included. It has no trailing slash.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }
}

/// Starts a [`Private`] proxy on a thread of its own.
pub fn spawn_private(
    upstream: &str,
    provider: Provider,
    settings: Settings,
) -> anyhow::Result<Private> {
    let mount = format!("/{}", serve::new_token()?);
    let listener = serve::bind_any_port()?;
    let base_url = format!("http://{}{mount}", listener.local_addr()?);
    let to = Destination::open(String::new(), Upstream::parse(upstream)?, mount)?;
    let side = Proxied { provider: Some(provider), settings, ..Proxied::default() };
    let route = Arc::new(Route::new(to, side, Outcomes::default())?);
    let guard = Guard::new(listener.local_addr()?, Vec::new());
    let new_worker = || Worker::new(guard.clone(), std::slice::from_ref(&route));
    let server = Server::start(listener, NonZeroUsize::MIN, Limits::default(), new_worker)?;
    Ok(Private { base_url, _server: server })
}
