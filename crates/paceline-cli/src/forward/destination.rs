//! An upstream as a listener serves it: under a name and a path prefix, through a connector.

use anyhow::{Result, bail};
use http::header::{EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Request, Version};
use paceline_http::strip_hop_by_hop;

use super::{Connector, Roots, Upstream, usual_roots};
use crate::serve::Problem;

pub struct Destination {
    /// Stands for it in logs and metrics.
    pub name: String,
    pub upstream: Upstream,
    /// The path prefix under which it is served; empty for the root.
    pub mount: String,
    pub connector: Connector,
    /// Whether the upstream gets the client's `Host` in place of its own name.
    pub keeps_host: bool,
}

impl Destination {
    /// Fails if no connection could ever be made.
    pub fn open(name: String, upstream: Upstream, mount: String) -> Result<Self> {
        let connector = Connector::new(&upstream, usual_roots)?;
        if let Some(obstacle) = connector.obstacle() {
            bail!(obstacle);
        }
        Ok(Self { name, upstream, mount, connector, keeps_host: false })
    }

    /// For requests that already name this upstream's origin, and go on as they were written.
    /// It may go unused, so only its calls fail if no connection could be made.
    pub fn as_written(name: String, upstream: &Upstream, roots: Roots) -> Result<Self> {
        let (connector, upstream) = (Connector::new(upstream, roots)?, upstream.without_path());
        Ok(Self { name, upstream, mount: String::new(), connector, keeps_host: true })
    }

    /// Whether the upstream gets another `Host` than this request has.
    pub fn changes_host(&self, headers: &HeaderMap) -> bool {
        !self.keeps_host && headers.get(HOST) != Some(self.connector.host())
    }

    /// Makes a client's request into the upstream's.
    pub fn address<B>(&self, request: &mut Request<B>) -> Result<(), Problem> {
        self.upstream.address(request, self.mount.len())?;
        prepare_to_forward(request);
        if !self.keeps_host {
            request.headers_mut().remove(HOST);
        }
        Ok(())
    }
}

/// Removes what was meant for the client's own connection.
fn prepare_to_forward<B>(request: &mut Request<B>) {
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    let chunked = headers.contains_key(TRANSFER_ENCODING);
    strip_hop_by_hop(headers);
    if chunked {
        // Unless told, hyper takes a GET of unknown length to have no body.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // hyper answers it on our side.
    headers.remove(EXPECT);
}
