//! An upstream as a listener serves it: under a name and a path prefix, through a connector.

use anyhow::{Result, bail};
use http::Request;

use super::{Connector, Upstream};
use crate::serve::Problem;

pub struct Destination {
    /// Stands for it in logs and metrics.
    pub name: String,
    pub upstream: Upstream,
    /// The path prefix under which it is served; empty for the root.
    pub mount: String,
    pub connector: Connector,
}

impl Destination {
    /// Fails if no connection could ever be made.
    pub fn open(name: String, upstream: Upstream, mount: String) -> Result<Self> {
        let destination = Self::unchecked(name, upstream, mount)?;
        if let Some(obstacle) = destination.connector.obstacle() {
            bail!(obstacle);
        }
        Ok(destination)
    }

    /// For an upstream that may go unused.
    pub fn unchecked(name: String, upstream: Upstream, mount: String) -> Result<Self> {
        Ok(Self { name, connector: Connector::new(&upstream)?, upstream, mount })
    }

    /// Makes a client's request into the upstream's.
    pub fn address<B>(&self, request: &mut Request<B>) -> Result<(), Problem> {
        self.upstream.address(request, self.mount.len())?;
        self.connector.authorize(request.headers_mut());
        Ok(())
    }
}
